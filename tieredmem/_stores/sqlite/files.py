"""Opening a store, without harming a file that is not one.

Only SQLite ever opens the store, its `-wal` and its `-shm`. Closing a descriptor of our own would drop every lock that
this process has on them, and writing through one would race whatever else has the store open.
"""

import os
import sqlite3
import tempfile
from contextlib import closing
from typing import Any
from urllib.parse import quote

from ..._formats.sqlite import migrate
from ..._model import FORMAT
from ...errors import StoreError
from ..protocol import check_format
from .connection import PATIENCE, WAL_BYTES, WritingConnection, format_of
from .lock import WriteLock
from .schema import APPLICATION_ID, FOOTPRINT, SCHEMA, TRIGGERS_AND_ERASURES

_OLDEST_SQLITE = (3, 33, 0)  # for UPDATE FROM and sqlite_schema
_WRITERS_CACHE_KIB = 8192  # so that a large commit does not spill its pages to the log, and write them twice


def check_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        found, needed = (".".join(map(str, each)) for each in (sqlite3.sqlite_version_info, _OLDEST_SQLITE))
        raise StoreError(f"this Python has SQLite {found}, and tieredmem needs {needed} or later")


def connect_writer(path: str) -> WritingConnection:
    """Open the connection that writes, making or migrating the store if need be.

    It takes the write lock only to make the store, to migrate it, or to switch a restored copy to WAL.
    """
    _look_before_touching(path)
    if not os.path.exists(path):
        _create_private(path)
    db: WritingConnection = _connect(_uri(path, "mode=rw"), factory=WritingConnection)
    try:
        db.lock = WriteLock(path)
        if not os.path.getsize(path) or db.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
            with db.turn():
                _make_schema(db)  # before the switch to WAL, so that the main file always says whose it is
                _check_identity(db)
                db.execute("PRAGMA journal_mode = WAL").fetchall()
        _check_identity(db)
        # FAST zeroes what costs no more writing. ON would put every freed page in the log, and still miss some copies.
        db.executescript(
            f"PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = {WAL_BYTES // 2};"
            f"PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -{_WRITERS_CACHE_KIB}"
        )
        if format_of(db) < FORMAT:
            with db.turn(), db.lock.pulsing():
                migrate(db, TRIGGERS_AND_ERASURES, FOOTPRINT.format("entries"))
    except BaseException:
        db.close()
        raise
    return db


def connect_reader(path: str) -> sqlite3.Connection:
    db: sqlite3.Connection = _connect(_uri(path, "mode=rw"))
    try:
        db.execute("PRAGMA query_only = ON")
        format_of(db)  # opens the side files
    except BaseException:
        db.close()
        raise
    return db


def connect_for_copy(path: str) -> sqlite3.Connection:
    db: sqlite3.Connection = _connect(_uri(path, "mode=ro"))
    return db


class _InMemory(WritingConnection):
    """It holds the data, so it lasts as long as its store."""

    def __del__(self) -> None:
        self.close()  # from Python 3.13, one that is left open warns


def connect_memory() -> WritingConnection:
    db: WritingConnection = _connect(":memory:", factory=_InMemory)
    _make_schema(db)
    db.execute("PRAGMA temp_store = MEMORY")
    return db


def _make_schema(db: sqlite3.Connection) -> None:
    any_table = "SELECT 1 FROM sqlite_schema LIMIT 1"
    if db.execute("PRAGMA page_count").fetchall()[0][0] <= 1 and not db.execute(any_table).fetchall():
        db.executescript(SCHEMA)


def _uri(path: str, query: str) -> str:
    return f"file:{quote(os.fsencode(path), safe='')}?{query}"  # SQLite would take a share's `//name` for a host


def _connect(uri: str, **options: Any) -> Any:
    return sqlite3.connect(uri, timeout=PATIENCE, isolation_level=None, check_same_thread=False, uri=True, **options)


def _create_private(path: str) -> None:
    """Have SQLite make the empty file, with the mode of one that only its owner can read."""
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(path)) as private:
        _connect(_uri(path, f"modeof={quote(os.fsencode(private.name))}")).close()


def _check_identity(db: sqlite3.Connection) -> None:
    if db.execute("PRAGMA application_id").fetchall()[0][0] != APPLICATION_ID:
        raise StoreError("it is a SQLite database, but not a tieredmem store")
    check_format(format_of(db))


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
        with closing(_connect(_uri(path, "immutable=1"))) as db:
            if logged:
                db.execute("PRAGMA writable_schema = ON")  # accept a header that is ahead of an unfinished checkpoint
            _check_identity(db)
    except (sqlite3.DatabaseError, StoreError) as error:
        # Beside a lock file, another process may be creating the store or checkpointing it right now.
        if not os.path.exists(path + "-lock") or (logged and isinstance(error, StoreError)):
            raise
