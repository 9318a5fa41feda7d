"""Applies a commit's log operations. Appends, to however many logs, take a few statements in all."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from zlib import crc32

from ..._model import NEVER, Append, LogOp, Remove, Trim
from .deletions import Deletions
from .schema import in_bulk, insert_values, pack_address, run_in_bulk


@dataclass(slots=True)
class _Head:
    """A log's row, as it changes during a commit."""

    id: int = 0  # the position of its first item, which no other log has had
    size: int = 0
    expires: float = NEVER


class LogWriter:
    """Applies one commit's operations on logs."""

    def __init__(self, db: sqlite3.Connection, issued: int, deletions: Deletions) -> None:
        self._db = db
        self._deletions = deletions
        self._issued_before = self.issued = issued
        self._unwritten: list[Any] = []

    def apply(self, ops: Sequence[LogOp], version: int) -> None:
        addresses = [pack_address(op.path, op.key) for op in ops]
        heads = {address: _Head() for address in addresses}
        sql = "SELECT address, id, size, expires_at FROM (VALUES {}) CROSS JOIN logs ON address = column1"
        for cursor in in_bulk(self._db, sql, 1, list(heads)):
            heads.update((address, _Head(*rest)) for address, *rest in cursor.fetchall())
        for address, op in zip(addresses, ops, strict=True):
            head = heads[address]
            if isinstance(op, Append):
                self._append(head, op)
            elif head.size and isinstance(op, Trim):
                self._trim(head, op)
            elif head.size and isinstance(op, Remove):
                self._remove(head, op.position)
        self._write_items()
        run_in_bulk(
            self._db,
            """INSERT INTO logs VALUES {} ON CONFLICT (id)
               DO UPDATE SET version = excluded.version, size = excluded.size, expires_at = excluded.expires_at""",
            5,
            [x for at, head in heads.items() if head.size for x in (head.id, at, version, head.size, head.expires)],
        )

    def _append(self, head: _Head, op: Append) -> None:
        if head.expires <= op.now:
            self._drop(head)
        if not (head.size or op.items):  # with no items it only moves the expiry of a log that exists
            return
        head.id = head.id or self.issued + 1
        for item in op.items:
            self.issued += 1
            self._unwritten += (self.issued, head.id, crc32(item.data), item.data)
        head.size += len(op.items)
        if op.expires is not None:
            head.expires = op.expires

    def _trim(self, head: _Head, op: Trim) -> None:
        if op.keep == 0 or (op.through is not None and op.through > self._issued_before):
            self._drop(head)
            return
        if op.through is not None:
            self._delete(head, "log = ?1 AND position <= ?2", op.through)
        if op.keep is not None and head.size > op.keep:
            oldest = "position IN (SELECT position FROM items WHERE log = ?1 ORDER BY position LIMIT ?2)"
            self._delete(head, oldest, head.size - op.keep)

    def _remove(self, head: _Head, position: int | None) -> None:
        if position is None:
            self._delete(head, "position = (SELECT max(position) FROM items WHERE log = ?1)")
        elif position <= self._issued_before:
            self._delete(head, "log = ?1 AND position = ?2", position)

    def _delete(self, head: _Head, where: str, *parameters: int) -> None:
        self._write_items()
        head.size -= self._db.execute(f"DELETE FROM items WHERE {where}", (head.id, *parameters)).rowcount
        if not head.size:
            self._drop(head)

    def _drop(self, head: _Head) -> None:
        self._write_items()
        self._deletions.drop_log(head.id, head.size)
        head.id, head.size, head.expires = 0, 0, NEVER

    def _write_items(self) -> None:
        if self._unwritten:
            insert_values(self._db, "INSERT INTO items VALUES {}", 4, self._unwritten)
            self._unwritten = []
