"""Applies a commit's operations on entries, in as few statements as it can."""

import sqlite3
from collections.abc import Sequence
from typing import Any
from zlib import crc32

from ..._model import Put, Touch
from ..protocol import pack_tags
from .schema import insert_values, pack_address, run_in_bulk

_REPLACE = """ ON CONFLICT (address) DO UPDATE SET version = excluded.version, expires = excluded.expires,
    importance = excluded.importance, stale = excluded.stale, tags = excluded.tags, rank = excluded.rank,
    checksum = excluded.checksum, value = excluded.value"""
# Binding None is slow in sqlite3, so the common row leaves its empty columns to their defaults.
_PUT_SIMPLE = "INSERT INTO entries (address, version, expires, importance, checksum, value) VALUES {}" + _REPLACE
_PUT_FULL = "INSERT INTO entries VALUES {}" + _REPLACE


def put(db: sqlite3.Connection, ops: Sequence[Put]) -> None:
    simple: list[Any] = []
    full: list[Any] = []
    tagged: list[bytes] = []
    deleted: list[bytes] = []
    for address, op in {pack_address(op.path, op.key): op for op in ops}.items():
        if op.record is None:
            deleted.append(address)
            continue
        data, version, expires, importance, stale, tags, rank = op.record
        if rank is None and not tags and not stale:
            simple += (address, version, expires, importance, crc32(data), data)
        else:
            full += (address, version, expires, importance, stale, pack_tags(tags), rank, crc32(data), data)
            for tag in tags:
                tagged += (pack_address(op.path, tag), address)
    delete(db, deleted)
    insert_values(db, _PUT_SIMPLE, 6, simple)
    insert_values(db, _PUT_FULL, 9, full)
    run_in_bulk(db, "INSERT INTO tags VALUES {}", 2, tagged)


def delete(db: sqlite3.Connection, addresses: Sequence[bytes]) -> None:
    run_in_bulk(db, "DELETE FROM entries WHERE address IN (VALUES {})", 1, addresses)


def touch(db: sqlite3.Connection, ops: Sequence[Touch]) -> None:
    sql = "UPDATE entries SET expires = column3 FROM (VALUES {}) WHERE address = column1 AND expires > column2"
    rows: dict[bytes, tuple[bytes, float, float]] = {}
    for op in ops:
        address = pack_address(op.path, op.key)
        if address in rows:  # one statement updates a row once
            run_in_bulk(db, sql, 3, rows.pop(address))
        rows[address] = (address, op.now, op.expires)
    run_in_bulk(db, sql, 3, [value for row in rows.values() for value in row])
