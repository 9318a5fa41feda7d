"""The tables, and how rows map to records."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from zlib import crc32

from ..._codec import paths
from ..._model import ANYONE, DAMAGED, FORMAT, Record
from ..protocol import make_record

APPLICATION_ID = int.from_bytes(b"TMEM", "big")

# About what an entry takes in the file: its address is in an index too, and each tag is in a table and an index.
FOOTPRINT = "length({0}.value) + 2 * length({0}.address) + 4 * ifnull(length({0}.notes), 0) + 80"
_COUNT = "UPDATE meta SET value = value {sign} ({size}) WHERE name = 'evictable' AND {row}.rank IS NOT NULL"
_COUNT_NEW = _COUNT.format(sign="+", size=FOOTPRINT.format("new"), row="new")
_COUNT_OLD = _COUNT.format(sign="-", size=FOOTPRINT.format("old"), row="old")

# The triggers keep `tags` in step with the entries, and count the bytes of those that are evictable.
TRIGGERS_AND_ERASURES = f"""
CREATE TRIGGER entry_added AFTER INSERT ON entries WHEN new.rank IS NOT NULL BEGIN {_COUNT_NEW}; END;
CREATE TRIGGER entry_deleted AFTER DELETE ON entries WHEN old.notes IS NOT NULL OR old.rank IS NOT NULL
    BEGIN DELETE FROM tags WHERE address = old.address; {_COUNT_OLD}; END;
CREATE TRIGGER entry_replaced AFTER UPDATE OF value ON entries
    WHEN old.notes IS NOT NULL OR old.rank IS NOT NULL OR new.rank IS NOT NULL
    BEGIN DELETE FROM tags WHERE address = old.address AND new.version != old.version; {_COUNT_OLD}; {_COUNT_NEW}; END;

CREATE TABLE erasures (
    at INTEGER, -- microseconds since 1970
    digest BLOB,
    writer INTEGER NOT NULL,
    PRIMARY KEY (at, digest)
) WITHOUT ROWID;
"""

# Values come last in their rows, so that reading the other columns never walks overflow pages. 9e999 is infinity.
SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN IMMEDIATE;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};

CREATE TABLE meta (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT INTO meta VALUES ('issued', 0), ('claimant', 0), ('claimed_until', 0), ('keys', x''), ('evictable', 0);

CREATE TABLE entries (
    address BLOB NOT NULL UNIQUE,
    version INTEGER NOT NULL,
    expires_at REAL NOT NULL,
    importance REAL NOT NULL,
    stale REAL NOT NULL DEFAULT 0,
    notes BLOB, -- see `pack_notes`
    rank REAL,
    checksum INTEGER NOT NULL,
    value BLOB NOT NULL
);
CREATE INDEX entries_by_expiry ON entries (expires_at + stale) WHERE expires_at < 9e999;
CREATE INDEX entries_by_rank ON entries (rank) WHERE rank IS NOT NULL;

CREATE TABLE tags (tag BLOB NOT NULL, address BLOB NOT NULL, PRIMARY KEY (tag, address)) WITHOUT ROWID;
CREATE INDEX tags_by_address ON tags (address);

CREATE TABLE logs (
    id INTEGER PRIMARY KEY,
    address BLOB NOT NULL UNIQUE,
    version INTEGER NOT NULL,
    size INTEGER NOT NULL,
    expires_at REAL NOT NULL
);
CREATE INDEX logs_by_expiry ON logs (expires_at) WHERE expires_at < 9e999;
CREATE TABLE items (position INTEGER PRIMARY KEY, log INTEGER NOT NULL, checksum INTEGER NOT NULL, value BLOB NOT NULL);
CREATE INDEX items_by_log ON items (log);
CREATE TRIGGER empty_deleted_log AFTER DELETE ON logs BEGIN DELETE FROM items WHERE log = old.id; END;

CREATE TABLE feed (
    position INTEGER PRIMARY KEY,
    previous INTEGER NOT NULL,
    writer INTEGER NOT NULL,
    at REAL NOT NULL,
    changes BLOB NOT NULL
);
CREATE TABLE writers (
    id INTEGER PRIMARY KEY,
    applied INTEGER NOT NULL, -- the number of its last commit
    issued INTEGER NOT NULL,
    seen REAL NOT NULL,
    ring BLOB -- NULL once it has closed
);
{TRIGGERS_AND_ERASURES}
COMMIT;
"""

# Whether the row with this `address` may be seen: it is in none of the ranges that `deletions.py` is working through.
# Usually there are none, which SQLite finds out once for a statement, and not for each row.
VISIBLE = """(NOT EXISTS (SELECT 1 FROM meta WHERE name >= x'') OR address >= ifnull(
    (SELECT meta.value FROM meta WHERE name BETWEEN x'' AND address ORDER BY name DESC LIMIT 1), x''))"""

RECORD_COLUMNS = "version, expires_at, importance, stale, notes, rank, checksum, value"


def pack_address(path: bytes, key: str) -> bytes:
    """Return a path and a key as one address in bytes. It is `paths.order`, inlined for speed."""
    return path + b"\0" + key.encode("utf-8", "surrogatepass")


def span(prefix: bytes) -> tuple[bytes, bytes]:
    return prefix, prefix + paths.END


def verified(checksum: int, value: Any) -> bytes:
    """Return the value if it matches its checksum, or else `DAMAGED`.

    SQLite does not notice a flipped bit in a value.
    """
    return value if type(value) is bytes and crc32(value) == checksum else DAMAGED


def to_record(row: Sequence[Any]) -> Record:
    """Make a record from a row of one leading column and then RECORD_COLUMNS."""
    _, version, expires, importance, stale, notes, rank, checksum, value = row
    data = value if type(value) is bytes and crc32(value) == checksum else DAMAGED  # `verified`, inlined for speed
    if notes is None and rank is None:  # and so is the usual case of `make_record`
        return tuple.__new__(Record, (data, version, expires, importance, stale, (), None, ANYONE))
    return make_record(data, version, expires, importance, stale, notes, rank)


_MOST_ROWS = 1024
_BINDINGS_KEPT = 256 * 1024


def in_bulk(db: sqlite3.Connection, sql: str, width: int, values: Sequence[Any]) -> Iterator[sqlite3.Cursor]:
    """Run `sql` with its `{}` standing for rows of `width` values.

    `executemany` gives up the GIL for every row, and a busy event loop is slow to give it back. Row counts are powers
    of two, so that few statements need preparing.
    """
    start = 0
    while left := (len(values) - start) // width:
        rows = min(_MOST_ROWS, 1 << left.bit_length() - 1)
        yield db.execute(_for_rows(sql, width, rows), values[start : start + rows * width])
        start += rows * width


@lru_cache(256)
def _for_rows(sql: str, width: int, rows: int) -> str:
    return sql.format(",".join([f"({','.join('?' * width)})"] * rows))


def run_in_bulk(db: sqlite3.Connection, sql: str, width: int, values: Sequence[Any]) -> None:
    for _ in in_bulk(db, sql, width, values):
        pass


def insert_values(db: sqlite3.Connection, sql: str, width: int, values: Sequence[Any]) -> None:
    """Insert rows that end in a stored value with `run_in_bulk`, and free the copies that large values leave."""
    run_in_bulk(db, sql, width, values)
    size, rows = sum(map(len, values[width - 1 :: width])), len(values) // width
    if size > _BINDINGS_KEPT and size > 1024 * rows:
        # A cached statement keeps a copy of what was last bound to it. Binding nulls, which it refuses, frees that.
        for bit in range(_MOST_ROWS.bit_length()):
            if (count := 1 << bit) & rows or count == _MOST_ROWS < rows:
                with suppress(sqlite3.IntegrityError):
                    run_in_bulk(db, sql, width, [None] * (count * width))
