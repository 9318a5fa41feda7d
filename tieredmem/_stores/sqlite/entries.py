"""Applies a commit's operations on entries, in as few statements as it can."""

import sqlite3
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any
from zlib import crc32

from ..._model import Put, Touch
from ..protocol import pack_notes
from .schema import insert_values, pack_address, run_in_bulk

_REPLACE = """ ON CONFLICT (address) DO UPDATE SET version = excluded.version, expires_at = excluded.expires_at,
    importance = excluded.importance, stale = excluded.stale, notes = excluded.notes, rank = excluded.rank,
    checksum = excluded.checksum, value = excluded.value"""
# Binding None is slow in sqlite3, so the common row leaves its empty columns to their defaults.
_PUT_SIMPLE = "INSERT INTO entries (address, version, expires_at, importance, checksum, value) VALUES {}" + _REPLACE
_PUT_FULL = "INSERT INTO entries VALUES {}" + _REPLACE
_WORTH_COPYING = 2048
_path = attrgetter("path")


def put(db: sqlite3.Connection, ops: Sequence[Put]) -> dict[bytes, dict[str, Put]]:
    """Write or delete entries, and return the last operation for each, by path and key."""
    by_path: dict[bytes, dict[str, Put]] = {}
    for path, run in groupby(ops, _path):
        by_path.setdefault(path, {}).update({op.key: op for op in run})
    simple: list[Any] = []
    full: list[Any] = []
    tagged: list[bytes] = []
    deleted: list[Any] = []
    for path in sorted(by_path):  # so that neighbours in the index are written together
        keys = by_path[path]
        start = bytearray(path + b"\0")  # sqlite3 binds a bytearray directly, but first tries to adapt bytes
        for key in sorted(keys):
            op = keys[key]
            address = start + key.encode("utf-8", "surrogatepass")
            if op.record is None:
                deleted.append(address)
                continue
            data, version, expires, importance, stale, tags, rank, maker = op.record
            value = bytearray(data) if len(data) < _WORTH_COPYING else data
            if rank is None and not tags and not stale and not maker:
                simple += (address, version, expires, importance, crc32(data), value)
            else:
                notes = pack_notes(op.record)
                full += (address, version, expires, importance, stale, notes, rank, crc32(data), value)
                for tag in tags:
                    tagged += (pack_address(path, tag), bytes(address))
    delete(db, deleted)
    insert_values(db, _PUT_SIMPLE, 6, simple)
    insert_values(db, _PUT_FULL, 9, full)
    run_in_bulk(db, "REPLACE INTO tags VALUES {}", 2, tagged)
    return by_path


def delete(db: sqlite3.Connection, addresses: Sequence[bytes]) -> None:
    run_in_bulk(db, "DELETE FROM entries WHERE address IN (VALUES {})", 1, addresses)


def touch(db: sqlite3.Connection, ops: Sequence[Touch]) -> None:
    sql = "UPDATE entries SET expires_at = column3 FROM (VALUES {}) WHERE address = column1 AND expires_at > column2"
    rows: dict[bytes, tuple[bytes, float, float]] = {}
    for op in ops:
        address = pack_address(op.path, op.key)
        if address in rows:  # one statement updates a row once
            run_in_bulk(db, sql, 3, rows.pop(address))
        rows[address] = (address, op.now, op.expires)
    run_in_bulk(db, sql, 3, [value for row in rows.values() for value in row])
