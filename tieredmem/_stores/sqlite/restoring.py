"""Puts a backup in a store's place.

Every connection to a store holds a shared lock on it for as long as it is open, so an exclusive lock both proves that
nobody is using it and keeps them out. Under that lock SQLite copies the backup in, as one transaction. A file that
SQLite cannot open, and a log that has lost its file, are never overwritten: they get another name.
"""

import os
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import count

from ..._model import DAMAGED
from ...errors import StoreError
from ..syncing import sync_folder
from .files import _check_identity, _uri, check_sqlite
from .maintenance import check
from .schema import APPLICATION_ID, VISIBLE, verified

Progress = Callable[[int], object]  # told how many more bytes are done

_PAGES_A_STEP = 256  # a signal is noticed between steps
_UNREADABLE = sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT
_ANY_TABLE = "SELECT 1 FROM sqlite_schema LIMIT 1"
_WITH_DATA = "-wal", "-journal", ""


def restore(backup: str, store: str, progress: Progress) -> str | None:
    """Replace the store with a backup, and return the new name of what was set aside, if anything was.

    Both paths are real ones.
    """
    check_sqlite()
    try:
        with closing(_open_checked(backup)) as source:
            if os.path.exists(store):
                if _overwrite(source, store, progress):
                    return None
                _refuse_damaged_in_use(store)
            return _replace(source, store, progress)
    except (sqlite3.Error, OSError, StoreError) as error:
        raise StoreError(f"cannot restore the store {store}: {error}") from error


def is_unclosed(path: str) -> bool:
    """Tell whether a file is a store that is in use, or whose log has changes that the file lacks."""
    if not os.path.exists(path + "-wal"):
        return False
    if os.path.getsize(path + "-wal"):
        return True
    if not os.path.exists(path + "-lock"):  # Apple's SQLite leaves an empty log behind
        return False
    try:
        with closing(_connect(path, "mode=rw")) as db:
            return not _lock(db)
    except (sqlite3.Error, StoreError):
        return True


def _connect(path: str, query: str) -> sqlite3.Connection:
    return sqlite3.connect(_uri(path, query), timeout=0, isolation_level=None, uri=True)


def _open_checked(backup: str) -> sqlite3.Connection:
    db = _connect(backup, "immutable=1")  # which makes no side files, so the backup may be on a read-only disk
    try:
        _check_identity(db)
        if check(db) or _has_damaged_value(db):
            raise StoreError("it is damaged; `tieredmem export --skip-damaged` rescues the rest")
    except BaseException as error:
        db.close()
        if isinstance(error, sqlite3.Error | StoreError):
            raise StoreError(f"the backup {backup} is unusable: {error}") from error
        raise
    return db


def _has_damaged_value(db: sqlite3.Connection) -> bool:
    sql = f"""SELECT checksum, value FROM entries WHERE {VISIBLE} UNION ALL
        SELECT checksum, value FROM items WHERE log IN (SELECT id FROM logs WHERE {VISIBLE})"""
    with closing(db.execute(sql)) as rows:
        return any(verified(*row) == DAMAGED for row in rows)


def _lock(db: sqlite3.Connection) -> bool:
    """Keep everyone else out of the file until `db` is closed. Return False if the file cannot be read."""
    try:
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
        db.execute(_ANY_TABLE).fetchall()
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 255 == sqlite3.SQLITE_BUSY:
            raise StoreError("it is in use; stop every process that has it open, and try again") from None
        if error.sqlite_errorcode & 255 in _UNREADABLE:
            return False
        raise
    return True


def _refuse_damaged_in_use(store: str) -> None:
    """Raise StoreError if a damaged store is in use, or may be.

    SQLite gives up on a bad header before it tries the lock, unless it finds a log that is not empty.

    Locks belong to the file and not to its name, so it is shown the file under another name, beside a log of no frames.
    """
    if not os.path.exists(store + "-shm"):  # whoever has a store open has one
        return
    with tempfile.TemporaryDirectory(".partial", dir=os.path.dirname(store)) as folder:
        try:
            os.link(store, alias := os.path.join(folder, "store"))
        except OSError as error:
            advice = "stop every process that has it open, remove its -shm file, and try again"
            raise StoreError(f"it is damaged, and may be in use; {advice}") from error
        with open(alias + "-wal", "wb") as log:
            log.write(b"\0")
        with closing(_connect(alias, "mode=rw")) as db:
            _lock(db)


def _overwrite(source: sqlite3.Connection, store: str, progress: Progress) -> bool:
    """Copy the backup over the store, in place. Return False if the store is too damaged for SQLite to write to it."""
    with closing(_connect(store, "mode=rw")) as db:
        if not _lock(db):
            return False
        if _setting(db, "application_id") != APPLICATION_ID and db.execute(_ANY_TABLE).fetchall():
            raise StoreError("it is a SQLite database, but not a tieredmem store")
        if _setting(db, "page_size") != _setting(source, "page_size"):
            db.execute("PRAGMA journal_mode = DELETE").fetchall()  # a log cannot change the size of pages
        _copy(source, db, progress)
        _remove(store + "-shm")  # left by a crash; an exclusive connection neither uses nor removes it
    return True


def _replace(source: sqlite3.Connection, store: str, progress: Progress) -> str | None:
    """Put a copy of the backup in the store's place, and return the new name of what was set aside, if anything.

    Nothing moves until the copy is whole.
    """
    folder, name = os.path.split(store)
    old = os.stat(store) if os.path.exists(store) else None
    descriptor, draft = tempfile.mkstemp(".partial", name[:100] + ".", folder)
    try:
        os.close(descriptor)
        with closing(_connect(draft, "mode=rw")) as db:
            _copy(source, db, progress)
        if old is None and os.path.exists(store):
            raise StoreError("another process has made a store there meanwhile; stop it, and try again")
        if old is not None and os.name == "posix":
            with suppress(PermissionError):  # only root may give a file away
                os.chown(draft, old.st_uid, old.st_gid)
            os.chmod(draft, old.st_mode & 0o666)
        aside = _set_aside(store)
        os.replace(draft, store)
    finally:
        _remove(draft)
    sync_folder(folder)
    return aside


def _set_aside(store: str) -> str | None:
    """Set the store's old files aside under a new name, and return that name, or None if there are none.

    SQLite would replay an old log or journal into the restored file.
    """
    names = (f"{store}.damaged{number or ''}" for number in count())
    aside = next(name for name in names if not any(os.path.lexists(name + suffix) for suffix in _WITH_DATA))
    found = [suffix for suffix in _WITH_DATA if os.path.exists(store + suffix)]
    for suffix in found:
        if not suffix:
            with suppress(OSError):  # a link leaves no moment at which a starting program would make an empty store
                os.link(store, aside)
                continue
        os.rename(store + suffix, aside + suffix)
    _remove(store + "-shm")
    _remove(store + "-lock")
    return aside + found[-1] if found else None


def _copy(source: sqlite3.Connection, target: sqlite3.Connection, progress: Progress) -> None:
    step = _PAGES_A_STEP * _setting(source, "page_size")
    target.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
    source.backup(target, pages=_PAGES_A_STEP, progress=lambda *_: progress(step))


def _setting(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchall()[0][0])


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
