"""Takes what was deleted out of the files, by SQL alone.

Deleted data lingers in three places: as names in the feed, as old copies of rows that SQLite moved between pages, and
in the write-ahead log. So a scrub edits the feed, runs VACUUM, and then truncates the log.
"""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..._codec import paths
from ..._model import Cause, Change
from ...errors import StoreError
from ..changes import pack_changes, unpack_changes, without
from . import deletions, feed, leases
from .connection import WritingConnection
from .queries import page_use
from .schema import VISIBLE, in_bulk, pack_address

_READ_BY = 2.0  # seconds after which every instance should have read a record: twice the longest pause between polls
_WAIT_FOR_READERS = 0.25


def scrub(db: WritingConnection, erased: Sequence[bytes] | None, clock: Callable[[], float]) -> bool:
    """Rewrite the store's files so that nothing deleted is left in them.

    Return False if a reader has kept the log from being emptied, which is then all that is left to do.
    """
    assert db.whereabouts is not None
    deletions.finish(db)
    if _edits(db, erased, feed.position(db)):
        with db.transaction(sync=False):
            _edit_feed(db, erased)
    # A scrub holds the lock until it has counted itself. So one that is counted from here on covers all of the above.
    before = _scrubs(db)
    with leases.paused(db, clock):
        db.sync_commits(True)
        if _scrubs(db) == before:
            _vacuum(db, db.whereabouts.path)
            db.execute("REPLACE INTO meta VALUES ('scrubs', ?)", (before + 1,))
        return db.checkpoint("TRUNCATE", _WAIT_FOR_READERS)


def empty_log(db: WritingConnection, clock: Callable[[], float]) -> bool:
    with leases.paused(db, clock):
        return db.checkpoint("TRUNCATE", _WAIT_FOR_READERS)


def _scrubs(db: sqlite3.Connection) -> int:
    count: int = db.execute("SELECT ifnull((SELECT value FROM meta WHERE name = 'scrubs'), 0)").fetchall()[0][0]
    return count


def _vacuum(db: WritingConnection, path: str) -> None:
    needed = page_use(db)[0]
    no_room = StoreError(
        f"there is no room for a copy of its {needed / 1e6:,.1f} MB, both beside it and in the temporary folder"
        " (SQLITE_TMPDIR); what was deleted stays unreadable"
    )
    # Finding out by trying would fill the disk for everyone else.
    if shutil.disk_usage(path).free + os.path.getsize(path + "-wal") < needed:
        raise no_room
    db.execute("PRAGMA temp_store = FILE")  # the copy may be larger than RAM
    try:
        db.execute("VACUUM")
    except sqlite3.OperationalError as error:
        with suppress(sqlite3.Error):
            db.checkpoint("TRUNCATE", _WAIT_FOR_READERS)  # gives back the room that the attempt took
        if error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
            raise no_room from error
        raise
    finally:
        db.execute("PRAGMA temp_store = MEMORY")


def _edit_feed(db: sqlite3.Connection, erased: Sequence[bytes] | None) -> None:
    head = feed.position(db)
    db.execute("DELETE FROM feed WHERE position <= ?", (_last_old(db, head),))  # a late reader merely sees a gap
    for position, data in _edited(db, erased):
        db.execute("UPDATE feed SET changes = ? WHERE position = ?", (data, position))


def _edits(db: sqlite3.Connection, erased: Sequence[bytes] | None, head: int) -> bool:
    return bool(_last_old(db, head) or _edited(db, erased))


def _last_old(db: sqlite3.Connection, head: int) -> int:
    sql = "SELECT ifnull(max(position), 0) FROM feed WHERE position < ? AND at < ?"
    position: int = db.execute(sql, (head, time.time() - _READ_BY)).fetchall()[0][0]
    return position


def _edited(db: sqlite3.Connection, erased: Sequence[bytes] | None) -> list[tuple[int, bytes]]:
    edits = []
    for position, data in db.execute("SELECT position, changes FROM feed").fetchall():
        new = _without_deleted_names(db, data) if erased is None else data
        for path in erased or ():
            if path in new:
                new = without(new, path)
        if new != data:
            edits.append((position, new))
    return edits


def _without_deleted_names(db: sqlite3.Connection, record: bytes) -> bytes:
    """Return a record of the feed without the names of what has been deleted.

    A change that may name what is gone becomes one that names nothing: readers drop its whole namespace.
    """
    if (changes := unpack_changes(record)) is None:
        return b""
    named = [pack_address(path, name) for cause, path, names in changes if cause is Cause.WRITTEN for name in names]
    sql = f"""SELECT column1 FROM (VALUES {{}})
              WHERE NOT EXISTS (SELECT 1 FROM entries WHERE address = column1 AND {VISIBLE})
                AND NOT EXISTS (SELECT 1 FROM logs WHERE address = column1 AND {VISIBLE})"""
    gone = {paths.address_of(address)[0] for cursor in in_bulk(db, sql, 1, named) for (address,) in cursor.fetchall()}
    return pack_changes(
        [
            change
            if change.cause is Cause.ERASED or (change.cause is Cause.WRITTEN and change.path not in gone)
            else Change(Cause.ERASED, paths.digest(change.path))
            for change in changes
        ]
    )
