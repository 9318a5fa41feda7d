"""The marks that erasures leave, by which a write that was issued earlier is kept out. See `_core/erasures.py`.

All processes share the machine's clock, so a mark's time can be put on our monotonic clock almost exactly.
"""

import sqlite3
import time
from collections.abc import Iterable

from ..._codec import paths
from ..._model import NEVER, Erasure
from ..protocol import ERASURES_KEPT, lineage_digests
from .schema import run_in_bulk

_TICK = max(time.get_clock_info(name).resolution for name in ("time", "monotonic"))
_READ_WITHIN = max(20e-6, _TICK)  # both clocks. An erasure takes longer than that from its mark to its return
MARGIN = 0.0 if _TICK < _READ_WITHIN else 4 * _TICK  # Windows' clocks may tick only 64 times a second


def record(db: sqlite3.Connection, erased: Iterable[bytes], writer: int) -> None:
    now = time.time_ns() // 1000
    rows = [value for path in erased for value in (now, paths.digest(path), writer)]
    run_in_bulk(db, "REPLACE INTO erasures VALUES {}", 3, rows)
    forget_old(db)


def forget_old(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM erasures WHERE at < ?", ((time.time() - ERASURES_KEPT) * 1e6,))


def may_concern(db: sqlite3.Connection, latest: int, issued: float) -> bool:
    """Tell whether the latest mark is from after `issued`. It is called within a write transaction."""
    now = time.time()
    if latest > (now + _TICK) * 1e6 + 1:  # the clock was set back, and would come by the marks a second time
        db.execute("DELETE FROM erasures WHERE at > ?", (int(now * 1e6),))
    return latest / 1e6 > now - (time.monotonic() - issued) - 2 * _TICK - _READ_WITHIN


def since(db: sqlite3.Connection, written: Iterable[bytes], issued: float, writer: int) -> list[Erasure]:
    """Return other writers' erasures of these paths, or of any above them, that came after `issued`."""
    if issued == NEVER:
        return []
    offset = _offset()
    sql = "SELECT at, digest FROM erasures WHERE at > ? AND at <= ? AND writer != ?"
    rows = db.execute(sql, (int((issued - offset) * 1e6), time.time_ns() // 1000, writer)).fetchall()
    digests = lineage_digests(written) if rows else set()
    return [Erasure(digest + at.to_bytes(8, "big"), at / 1e6 + offset) for at, digest in rows if digest in digests]


def _offset() -> float:
    """Return what to add to a time of day to get one of `time.monotonic`, erring towards later."""
    while True:
        before, now, after = time.monotonic(), time.time(), time.monotonic()
        if after - before <= _READ_WITHIN:  # or another thread came between
            return after - now + 2 * _TICK
