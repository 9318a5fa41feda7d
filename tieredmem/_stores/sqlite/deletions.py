"""Deletions of any size, which take effect at once and free their space in steps.

One transaction puts every page that it changes in the write-ahead log, so deleting most of a store in one would need
room for a second copy. Instead, a commit with much to delete only *hides* it. It notes ranges of addresses in `meta`,
each a row whose name is the low end and whose value is the high end, and every read skips those (`schema.VISIBLE`).
Small transactions then delete what is hidden, and the ranges last. The committer begins that, and any
instance's sweeps go on with it, also after a crash.

The ranges never overlap, and hold nothing but deleted rows: a write to a hidden address first cuts it out of its range.
"""

import sqlite3
import time
from collections.abc import Collection, Sequence

from ..._model import NEVER
from . import entries
from .connection import WritingConnection
from .schema import VISIBLE, in_bulk, run_in_bulk, span

STEP = 512  # rows in one transaction. If each is on a page of its own, that is a few MiB of log

_GRAVEYARD = b"\xff\0\0"  # beyond every namespace. A long log moves here, which frees its address at once
_IN_RANGES = "FROM (VALUES {{}}) CROSS JOIN {} ON address >= column1 AND address < column2"
_TAGGED = "FROM (VALUES {}) CROSS JOIN tags ON tag = column1"


class Deletions:
    """Those of one transaction."""

    def __init__(self, db: sqlite3.Connection, hiding: bool) -> None:
        self._db = db
        self.hiding = hiding  # whether there are any ranges
        self.begun = False  # whether this transaction has added to them

    def delete_under(self, prefixes: Sequence[bytes]) -> None:
        bounds = [bound for prefix in prefixes for bound in span(prefix)]
        rows = self._rows("1", _IN_RANGES.format("entries"), 2, bounds)
        if rows + self._rows("size", _IN_RANGES.format("logs"), 2, bounds) > STEP:
            for prefix in prefixes:
                self._hide(*span(prefix))
            return
        for table in ("entries", "logs"):
            sql = f"DELETE FROM {table} WHERE rowid IN (SELECT {table}.rowid {_IN_RANGES.format(table)})"
            run_in_bulk(self._db, sql, 2, bounds)

    def delete_tagged(self, tags: Sequence[bytes]) -> None:
        if self._rows("1", _TAGGED, 1, tags) <= STEP:
            run_in_bulk(self._db, f"DELETE FROM entries WHERE address IN (SELECT address {_TAGGED})", 1, tags)
            return
        sql = f"REPLACE INTO meta SELECT address, CAST(address || x'00' AS BLOB) {_TAGGED} WHERE {VISIBLE}"
        run_in_bulk(self._db, sql, 1, tags)
        self.hiding = self.begun = True

    def drop_log(self, log: int, size: int) -> None:
        sql = "UPDATE logs SET address = ?, size = ?, expires_at = 9e999 WHERE id = ?"
        if size > STEP and self._db.execute(sql, (_GRAVEYARD + b"%d" % log, size, log)).rowcount:
            self._hide(*span(_GRAVEYARD))
        else:
            self._db.execute("DELETE FROM items WHERE log = ?", (log,))  # a log made in this commit has no row yet
            self._db.execute("DELETE FROM logs WHERE id = ?", (log,))

    def make_way(self, addresses: Collection[bytes]) -> None:
        """Finish deleting those of these addresses that are hidden, and cut them out of their ranges.

        It is called before writing to them.
        """
        sql = """SELECT name, value, column1 FROM (VALUES {}) CROSS JOIN meta
                 ON name = (SELECT max(name) FROM meta WHERE name BETWEEN x'' AND column1) AND value > column1"""
        found = sorted(row for cursor in in_bulk(self._db, sql, 1, list(addresses)) for row in cursor.fetchall())
        ranges: dict[bytes, bytes] = {}
        start = b""
        for low, high, address in found:
            start = max(start, low)
            ranges[start] = address
            start = address + b"\0"
            ranges[start] = high
        hidden = [address for _, _, address in found]
        run_in_bulk(self._db, "DELETE FROM meta WHERE name IN (VALUES {})", 1, [low for low, _, _ in found])
        parts = [bound for low, high in ranges.items() if low < high for bound in (low, high)]
        run_in_bulk(self._db, "INSERT INTO meta VALUES {}", 2, parts)
        entries.delete(self._db, hidden)
        sql = "SELECT id, size FROM (VALUES {}) CROSS JOIN logs ON address = column1"
        for log, size in [row for cursor in in_bulk(self._db, sql, 1, hidden) for row in cursor.fetchall()]:
            self.drop_log(log, size)

    def _rows(self, each: str, source: str, width: int, values: Sequence[bytes]) -> float:
        """Count the rows that a deletion would take, but only until there are more than a step."""
        sql = f"SELECT total(rows) FROM (SELECT {each} AS rows {source} LIMIT {STEP + 1})"
        return sum(cursor.fetchall()[0][0] for cursor in in_bulk(self._db, sql, width, values))

    def _hide(self, low: bytes, high: bytes) -> None:
        sql = "SELECT name, value FROM meta WHERE name BETWEEN x'' AND ? ORDER BY name DESC LIMIT 1"
        for end in (low, high):  # join the ranges that its ends lie in
            for other_low, other_high in self._db.execute(sql, (end,)).fetchall():
                if other_high > end:
                    low, high = min(low, other_low), max(high, other_high)
        self._db.execute("DELETE FROM meta WHERE name >= ? AND name < ?", (low, high))
        self._db.execute("INSERT INTO meta VALUES (?, ?)", (low, high))
        self.hiding = self.begun = True


def _any_hidden(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM meta WHERE name >= x'' LIMIT 1").fetchall())


def finish(db: WritingConnection, within: float = NEVER) -> None:
    """Delete what is hidden, until that is done or has taken `within` seconds."""
    deadline = time.monotonic() + within
    while (started := time.monotonic()) < deadline and _any_hidden(db):
        with db.transaction(sync=False):
            _step(db)
        time.sleep(min(0.002, (time.monotonic() - started) / 4))  # another writer's turn


def _step(db: sqlite3.Connection) -> None:
    first = f"SELECT name AS low, value AS high FROM meta WHERE name >= x'' ORDER BY name LIMIT {STEP}"
    rows = f"FROM ({first}) CROSS JOIN {{}} ON address >= low AND address < high LIMIT {STEP}"
    if db.execute(f"DELETE FROM entries WHERE rowid IN (SELECT entries.rowid {rows.format('entries')})").rowcount:
        return
    if logs := db.execute(f"SELECT id, address, size {rows.format('logs')}").fetchall():
        delete_logs(db, logs, STEP)
    else:
        db.execute(f"DELETE FROM meta WHERE name IN (SELECT low FROM ({first}))")


def delete_logs(db: sqlite3.Connection, logs: Sequence[tuple[int, bytes, int]], room: int) -> list[bytes]:
    """Delete up to `room` values of logs, given by id, address and size. Returns the addresses that it got to."""
    reached, whole = [], []
    for log, address, size in logs:
        reached.append(address)
        if size > room:
            oldest = "SELECT position FROM items WHERE log = ? ORDER BY position LIMIT ?"
            db.execute(f"DELETE FROM items WHERE position IN ({oldest})", (log, room))
            db.execute("UPDATE logs SET size = size - ? WHERE id = ?", (room, log))
            break
        whole.append(log)
        room -= size
    run_in_bulk(db, "DELETE FROM logs WHERE id IN (VALUES {})", 1, whole)
    return reached
