"""One bounded step of upkeep: sweep what has expired, evict what was chosen, give back free pages."""

import sqlite3
import time

from ..._model import Tidy
from . import entries, erasures
from .deletions import delete_logs
from .queries import page_use
from .schema import in_bulk, pack_address, run_in_bulk

_WRITERS_KEPT = 7 * 86400  # how long a commit whose reply was lost can be retried without applying twice
_PAGES_A_STEP = 256


def tidy(db: sqlite3.Connection, step: Tidy) -> list[bytes]:
    """Do one step of sweeping, evicting and reranking, and return the addresses that were dropped."""
    sql = "SELECT address FROM entries WHERE expires_at < 9e999 AND expires_at + stale <= ? LIMIT ?"
    dropped = [address for (address,) in db.execute(sql, (step.expired_before, step.limit)).fetchall()]
    chosen = [value for entry in step.evict for value in (pack_address(entry.path, entry.key), entry.version)]
    sql = "SELECT address FROM (VALUES {}) CROSS JOIN entries ON address = column1 AND version = column2"
    dropped += [address for cursor in in_bulk(db, sql, 2, chosen) for (address,) in cursor.fetchall()]
    entries.delete(db, dropped)
    run_in_bulk(
        db,
        "UPDATE entries SET rank = column3 FROM (VALUES {}) WHERE address = column1 AND version = column2",
        3,
        [value for entry in step.rerank for value in (pack_address(entry.path, entry.key), entry.version, entry.rank)],
    )
    db.execute("DELETE FROM writers WHERE seen < ?", (time.time() - _WRITERS_KEPT,))
    erasures.forget_old(db)
    sql = "SELECT id, address, size FROM logs WHERE expires_at < 9e999 AND expires_at <= ? LIMIT ?"
    logs = db.execute(sql, (step.expired_before, step.limit)).fetchall()
    return dropped + delete_logs(db, logs, step.limit)


def shrink(db: sqlite3.Connection) -> bool:
    """Give some spare pages back to the file system, and tell whether the last of them has just gone.

    It runs outside a transaction.
    """
    if spare_pages := page_use(db)[1]:
        db.executescript(f"PRAGMA incremental_vacuum({min(spare_pages, _PAGES_A_STEP)})")  # execute() frees only one
    return 0 < spare_pages <= _PAGES_A_STEP
