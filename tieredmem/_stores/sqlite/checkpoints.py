"""Copies the write-ahead log into the store's file. It is done here, and not by SQLite, so that slack is wiped too.

The caller holds the write lock, except for `scrub`.
"""

import os
import time

from ...errors import StoreError
from . import files, slack
from .files import WritingConnection

_FRAMES = 1000  # SQLite's own threshold


def bound_log(db: WritingConnection) -> None:
    if db.raw is None:
        return
    with open(db.raw.path + "-wal", "rb", buffering=0) as log:  # SQLite holds no locks on this file
        header = log.read(slack.LOG_HEADER)
        log.seek(slack.LOG_HEADER + _FRAMES * (slack.FRAME_HEADER + int.from_bytes(header[8:12], "big")))
        long = log.read(16)[8:] == header[16:24] != b""  # frames left from before a restart have other salts
        size = os.fstat(log.fileno()).st_size
    if size > files.WAL_BYTES:  # readers that always overlap keep it from restarting
        checkpoint(db, "RESTART", 0.1)
    elif long:
        checkpoint(db, "PASSIVE", 0)


def checkpoint(db: WritingConnection, mode: str, wait: float) -> bool:
    """Returns whether nothing was in its way."""
    if db.raw is None:
        return True
    path = db.raw.path
    marked = slack.is_marked(path) and _has_pointer_maps(db)
    busy, frames, copied = _run(db, mode, wait)
    if marked:
        if frames == copied > 0:  # until then the file is a mix of states, and the log is not restarted
            page_size = db.execute("PRAGMA page_size").fetchall()[0][0]
            with open(path + "-wal", "rb") as log:
                slack.wipe_copied(db.raw.opened(), log, frames, page_size)
        slack.mark(path)
    return not busy


def scrub(db: WritingConnection) -> None:
    deadline = time.monotonic() + files.PATIENCE
    while db.raw is not None:
        with db.turn():
            if checkpoint(db, "RESTART", 0.25) and not _run(db, "TRUNCATE", 0.25)[0]:
                if not _has_pointer_maps(db):
                    raise StoreError("its auto_vacuum was turned off; set it to INCREMENTAL and run VACUUM")
                if not slack.is_marked(db.raw.path):
                    slack.wipe(db.raw.opened())
                    slack.mark(db.raw.path)
                db.execute("PRAGMA shrink_memory")  # a cached page would bring its old bytes back
                return
        if time.monotonic() > deadline:
            raise StoreError("a long read keeps deleted data in the write-ahead log; try again when it has ended")
        time.sleep(0.05)


def _has_pointer_maps(db: WritingConnection) -> bool:
    return bool(db.execute("PRAGMA auto_vacuum").fetchall()[0][0])


def _run(db: WritingConnection, mode: str, wait: float) -> tuple[int, int, int]:
    db.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}").fetchall()
    try:
        outcome: tuple[int, int, int] = db.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()[0]
        return outcome
    finally:
        db.execute(f"PRAGMA busy_timeout = {int(files.PATIENCE * 1000)}").fetchall()
