"""What search needs to know about every memory, in columns. It holds no text, and is derived from three keys for each:

- `m` and the id: the memory, a dict of `text`, `importance`, `created`, `updated` and `serial`, and where they were
  given, `category`, `metadata`, `at`, `pinned`, `author` and `after` (the id of the turn before it).
- `u` and the id: how often it was used, and when last.
- `v` and the id: the embedder's name, the checksum of the text that it embedded, and the unit vector as float32.
"""

from collections.abc import Iterable
from sys import getsizeof
from typing import Any
from zlib import crc32

import numpy as np

from .._codec.paths import to_bytes
from .._layers import Row
from ..errors import LimitError
from . import _terms
from ._keywords import Array, Keywords
from ._labels import Labels
from ._speakers import Speakers
from ._vectors import STORED, Vectors, grown

MEMORY, USES, VECTOR = "m", "u", "v"

_COLUMNS = {
    "expires": np.float64,  # 0 once it is gone
    "updated": np.float64,
    "used": np.float64,
    "at": np.float64,
    "serial": np.int64,
    "importance": np.float32,
    "uses": np.float32,
    "length": np.float32,
    "checksum": np.uint32,
    "category": np.int32,
    "previous": np.int32,  # a row, or -1
    "speaker": np.int32,
    "labels": np.int32,  # its metadata's number
    "embedded": np.bool_,
    "pinned": np.bool_,
}
_ROW_BYTES = sum(np.dtype(kind).itemsize for kind in _COLUMNS.values())
_ID_BYTES = 100  # in a list and a dict, with its row's number
_MOST_ROWS = 2**24
_VECTORS_SHARE = 0.8  # of the room, which others need too


def checksum(text: str) -> int:
    return crc32(to_bytes(text))


class FactIndex:
    """The index of one long-term memory: a row of numbers for each text, with its terms and vector."""

    def __init__(self, language: str, embedder: str | None, dimensions: int | None, room: int) -> None:
        self._language = language
        self._embedder = embedder
        self._room = room
        self._columns: dict[str, Array] = {name: np.zeros(0, kind) for name, kind in _COLUMNS.items()}
        self._awaited: dict[str, list[int]] = {}  # by a turn's id: rows that follow it, but came first
        self._names_bytes = 4000
        self._gone = 0
        self.ids: list[str] = []
        self.rows: dict[str, int] = {}
        self.categories: dict[str | None, int] = {None: 0}
        self.keywords = Keywords()
        self.labels = Labels()
        self.speakers = Speakers(language)
        self.vectors = None if dimensions is None else Vectors(dimensions)
        self.linked = False
        self.misfit = False  # its vectors are of another size than the embedder's now are
        self.refused: dict[str, float] = {}  # ids that the embedder fails on, and when to try them again

    def __getitem__(self, column: str) -> Array:
        return self._columns[column][: len(self.ids)]

    def alive(self, now: float, category: str | None = None) -> Array:
        """For each row."""
        alive = self["expires"] > max(now, 0.0)
        return alive if category is None else alive & (self["category"] == self.categories.get(category, -1))

    def live(self, now: float, category: str | None = None) -> Array:
        """Their rows."""
        return np.flatnonzero(self.alive(now, category))

    @property
    def size(self) -> int:
        return self._size_without_vectors + (0 if self.vectors is None else self.vectors.rows.nbytes)

    @property
    def _size_without_vectors(self) -> int:
        parts = self.keywords.size + self.labels.items.size + self.speakers.size
        return self._names_bytes + parts + _ROW_BYTES * len(self._columns["expires"])

    @property
    def worn(self) -> bool:
        return self.misfit or max(self._gone, self.labels.count - len(self.ids)) > 256 + len(self.ids) // 3

    @property
    def untidy(self) -> bool:
        return self.keywords.untidy or self.labels.items.untidy or self.speakers.names.untidy

    def tidy(self) -> None:
        for keywords in (self.keywords, self.labels.items, self.speakers.names):
            if keywords.untidy:
                keywords.tidy()

    def apply(self, rows: Iterable[Row]) -> None:
        columns = self._columns
        for key, value, expires in rows:
            kind, id = key[0], key[1:]
            row = self.rows.get(id)
            if kind == MEMORY and value is not None:
                self._put(id, row, value, expires)
            elif row is None:
                continue
            elif kind == MEMORY:
                self._drop(row)
            elif kind == USES:
                columns["uses"][row], columns["used"][row] = value or (0, 0.0)
            elif kind == VECTOR:
                columns["embedded"][row] = value is not None and self._put_vector(row, *value)
        self._reserve_vectors()

    def _drop(self, row: int) -> None:
        self._gone += bool(self._columns["expires"][row])
        self._columns["expires"][row] = 0.0

    def _put(self, id: str, row: int | None, memory: dict[str, Any], expires: float) -> None:
        columns, text_sum = self._columns, checksum(memory["text"])
        if row is not None and columns["checksum"][row] == text_sum:
            self._gone -= not columns["expires"][row]
            if columns["expires"][row] <= memory["updated"]:  # its other keys expired with it
                columns["uses"][row] = columns["used"][row] = columns["embedded"][row] = 0
        else:
            if row is not None:
                self._drop(row)
            row = self._new_row(id, memory["text"])
            columns["checksum"][row] = text_sum
        category = memory.get("category")
        if category not in self.categories:
            self.categories[category] = len(self.categories)
            self._names_bytes += _ID_BYTES + getsizeof(category)
        columns["category"][row] = self.categories[category]
        columns["expires"][row] = expires
        for name in ("updated", "serial", "importance"):
            columns[name][row] = memory[name]
        columns["at"][row] = memory.get("at", memory["created"])
        columns["pinned"][row] = memory.get("pinned", False)
        columns["labels"][row] = self.labels.add(memory.get("metadata"))
        columns["speaker"][row] = self.speakers.of(memory)
        after = memory.get("after")
        columns["previous"][row] = self.rows.get(after, -1) if after else -1
        if after:
            self.linked = True
            if after not in self.rows:
                self._awaited.setdefault(after, []).append(row)

    def _new_row(self, id: str, text: str) -> int:
        row, columns = len(self.ids), self._columns
        if row == _MOST_ROWS:
            raise LimitError(f"one LongTermMemory can search at most {_MOST_ROWS:,} entries")
        if row == len(columns["expires"]):
            columns.update({name: grown(column, row + 1) for name, column in columns.items()})
        self.ids.append(id)
        self.rows[id] = row
        self._names_bytes += _ID_BYTES + getsizeof(id)
        terms = _terms.of_document(text, self._language)
        self.keywords.add(row, terms)
        columns["length"][row] = terms.total()
        if (followers := self._awaited.pop(id, None)) is not None:
            columns["previous"][followers] = row
            if not self._awaited:
                self._awaited = {}  # which frees its table
        return row

    def _put_vector(self, row: int, embedder: str, text_sum: int, data: bytes) -> bool:
        if embedder != self._embedder or text_sum != self._columns["checksum"][row]:
            return False
        vectors = self.vectors = self.vectors or Vectors(len(data) // STORED.itemsize)
        if len(data) != vectors.dimensions * STORED.itemsize:
            return False
        if row >= len(vectors.rows):
            self._reserve_vectors()
        vectors.put(row, data)
        return True

    def _reserve_vectors(self) -> None:
        if self.vectors is not None:
            self.vectors.reserve(len(self.ids), int(_VECTORS_SHARE * self._room) - self._size_without_vectors)
