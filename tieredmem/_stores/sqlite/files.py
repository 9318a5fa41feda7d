"""Opening a store's file without harming one that is not ours, and the lock that its writers take turns with."""

import os
import random
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

from ...errors import StoreError
from . import slack
from .schema import APPLICATION_ID, FORMAT, SCHEMA

PATIENCE = 10.0  # seconds to wait for another writer
WAL_BYTES = 16 * 2**20  # past this the write-ahead log is restarted, even if that means waiting for readers

# Closing any descriptor of a file drops all of the process's locks on it, so no thread may be connecting meanwhile.
_creating = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_creating.acquire, after_in_parent=_creating.release, after_in_child=_creating.release)


class WriteLock:
    """Held around every write transaction and checkpoint, by every process.

    Before SQLite 3.51.3, a checkpoint that races another connection's commit can lose that commit; SQLite's own locks
    allow the two to overlap and this one does not. It is a transaction on a second, empty database, which works
    wherever SQLite does and is released when its holder dies.
    """

    def __init__(self, path: str) -> None:
        _create_private(path + "-lock", like=path)
        self._db = sqlite3.connect(path + "-lock", timeout=0, isolation_level=None, check_same_thread=False)
        self._configured = False

    def acquire(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while True:
            try:
                if not self._configured:
                    self._db.execute("PRAGMA journal_mode = MEMORY").fetchall()
                    self._configured = True
                self._db.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
            if time.monotonic() > deadline:
                raise StoreError(f"another writer has kept the store locked for {patience:g} s")
            # SQLite's own waiting backs off to 100 ms, which lets a steady writer starve the others.
            time.sleep(random.uniform(0.0002, 0.002))

    def release(self) -> None:
        self._db.execute("ROLLBACK")

    def close(self) -> None:
        self._db.close()


class RawFile:
    """A store's file as bytes. It stays open until this process has no connection to the store that has locks on it."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._file: FileIO | None = None
        self._users = 0

    @staticmethod
    def share(path: str) -> "RawFile":
        with _creating:
            raw = _raw_files.setdefault(path, RawFile(path))
            raw._users += 1
            return raw

    def opened(self) -> FileIO:
        """Only for the holder of the write lock."""
        self._file = self._file or FileIO(self.path, "r+")
        return self._file

    def release(self) -> None:
        with _creating:
            self._users -= 1
            if not self._users:
                del _raw_files[self.path]
                if self._file is not None:
                    self._file.close()


_raw_files: dict[str, RawFile] = {}


class WritingConnection(sqlite3.Connection):
    lock: WriteLock | None = None
    raw: RawFile | None = None
    synchronous = True

    @contextmanager
    def turn(self, patience: float | None = None) -> Iterator[None]:
        """Holds the write lock."""
        if self.lock is not None:
            self.lock.acquire(PATIENCE if patience is None else patience)
        try:
            yield
        finally:
            if self.lock is not None:
                self.lock.release()

    def close(self) -> None:
        super().close()
        if self.lock is not None:
            self.lock.close()
        if self.raw is not None:
            self.raw.release()
            self.raw = None


def connect_writer(path: str) -> WritingConnection:
    _look_before_touching(path)
    _create_private(path)
    db: WritingConnection = _connect(path, factory=WritingConnection)
    try:
        db.raw = RawFile.share(path)
        db.lock = WriteLock(path)
        with db.turn():
            created = prepare(db)
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            db.executescript(
                f"PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = {WAL_BYTES // 2};"
                "PRAGMA wal_autocheckpoint = 0"
            )
            if created:
                slack.mark(path)
    except BaseException:
        db.close()
        raise
    return db


def connect_reader(path: str) -> sqlite3.Connection:
    db: sqlite3.Connection = _connect(path)
    db.execute("PRAGMA query_only = ON")
    return db


def connect_memory(name: str) -> WritingConnection:
    db: WritingConnection = _connect(f"file:{name}?mode=memory&cache=shared", uri=True, factory=WritingConnection)
    prepare(db)
    return db


def prepare(db: sqlite3.Connection) -> bool:
    """Returns whether it made the schema."""
    # The schema is made before the switch to WAL, so that the main file always says whose it is.
    empty = bool(db.execute("PRAGMA page_count").fetchall()[0][0] <= 1 and not db.execute(_ANY_TABLE).fetchall())
    if empty:
        db.executescript(SCHEMA)
    _check_identity(db)
    db.executescript("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
    return empty


_ANY_TABLE = "SELECT 1 FROM sqlite_schema LIMIT 1"


def _connect(target: str, **options: Any) -> Any:
    return sqlite3.connect(target, timeout=PATIENCE, isolation_level=None, check_same_thread=False, **options)


def _check_identity(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA application_id").fetchall()[0][0] != APPLICATION_ID:
        raise StoreError("it is a SQLite database, but not a tieredmem store")
    version = db.execute("PRAGMA user_version").fetchall()[0][0]
    if version > FORMAT:
        raise StoreError(f"it has format {version}, and this release reads up to format {FORMAT}; upgrade tieredmem")


def _look_before_touching(path: str) -> None:
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        raise StoreError("its folder does not exist")
    if os.path.isdir(path):
        raise StoreError("it is a folder")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise StoreError("its folder is not writable")
    if not os.path.exists(path):
        return
    if not os.access(path, os.R_OK | os.W_OK):
        raise StoreError("the file is not writable")
    logged = os.path.exists(path + "-wal")
    if not os.path.getsize(path) or (os.path.exists(path + "-lock") and not logged):
        return
    try:
        # An immutable connection takes no locks, makes no side files and replays no journal.
        with closing(sqlite3.connect(Path(path).as_uri() + "?immutable=1", uri=True)) as db:
            if logged:
                db.execute("PRAGMA writable_schema = ON")  # accept a header that is ahead of an unfinished checkpoint
            _check_identity(db)
    except (sqlite3.DatabaseError, StoreError) as error:
        # Beside a lock file, another process may be creating the store or checkpointing it right now.
        if not os.path.exists(path + "-lock") or (logged and isinstance(error, StoreError)):
            raise


def _create_private(path: str, like: str | None = None) -> None:
    """SQLite gives its side files the main file's permissions, and so do we."""
    with _creating, suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        if like is not None:
            os.chmod(path, os.stat(like).st_mode & 0o666)
