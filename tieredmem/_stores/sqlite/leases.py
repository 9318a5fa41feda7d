"""Stops the leases' time while a scrub keeps their holders from renewing them."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..._codec import paths
from .connection import WritingConnection
from .schema import span


@contextmanager
def paused(db: WritingConnection, clock: Callable[[], float]) -> Iterator[None]:
    """Hold the write lock for long work, and then give every lease the time that it took."""
    assert db.lock is not None
    with db.turn(), db.lock.pulsing():
        started = clock()
        with _transaction(db):
            resume_after_crash(db)
            db.execute("INSERT INTO meta VALUES ('paused', ?)", (time.time(),))
        try:
            yield
        finally:
            with suppress(sqlite3.Error), _transaction(db):  # otherwise the next commit does it
                _resume(db, clock() - started)


def resume_after_crash(db: sqlite3.Connection) -> None:
    """End a pause whose process died. It is called within a write transaction."""
    for (since,) in db.execute("SELECT value FROM meta WHERE name = 'paused'").fetchall():
        _resume(db, time.time() - since)


def _resume(db: sqlite3.Connection, seconds: float) -> None:
    sql = "UPDATE entries SET expires_at = expires_at + ? WHERE address >= ? AND address < ?"
    db.execute(sql, (max(0.0, seconds), *span(paths.LEASES)))
    db.execute("DELETE FROM meta WHERE name = 'paused'")


@contextmanager
def _transaction(db: WritingConnection) -> Iterator[None]:
    db.sync_commits(False)
    db.begin()
    with db:
        yield
