"""What search needs to know about every memory, in columns. It holds no text, and is derived from three keys for each:

- `m` and the id: the memory, a dict of `text`, `importance`, `created`, `updated`, `serial` and `origin`, and where
  they were given, `category`, `metadata`, `at`, `until`, `pinned`, `author` and `after` (the id of the turn before it).
- `u` and the id: how often it was used, and when last.
- `v` and the id: the embedder's name, the checksum of the text that it embedded, and the unit vector as float32.
"""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from itertools import groupby
from sys import getsizeof
from typing import Any
from zlib import crc32

import numpy as np

from ..._codec.paths import to_bytes
from ..._layers import PRIVATE, Row
from ..._layers.copies import MEMORY, USES, VECTOR
from ...errors import LimitError
from . import _terms
from ._bm25 import Array, Keywords
from ._labels import Labels
from ._packing import pack_list, unpack_list
from ._speakers import Speakers
from ._vectors import STORED, Vectors, grown
from ._vocabulary import Vocabulary

LAYOUT = 3  # of a snapshot. It must change with the arrays, and with the way that terms, labels or speakers are found

_COLUMNS = {
    "expires": np.float64,  # 0 once it is gone
    "updated": np.float64,
    "used": np.float64,
    "at": np.float64,
    "serial": np.int64,
    "importance": np.float32,
    "uses": np.float32,
    "length": np.float32,
    "checksum": np.uint32,  # which its vectors are stored with
    "digest": np.int64,  # which tells whether its text has changed
    "until": np.float64,
    "group": np.int64,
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
_MANY = 64  # texts, above which their terms are found together
_VECTORS_SHARE = 0.8  # of the room, which others need too


def checksum(text: str) -> int:
    return crc32(to_bytes(text))


def _digest(text: str) -> int:
    return int.from_bytes(blake2b(to_bytes(text), digest_size=8).digest(), signed=True)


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
        self._vocabulary = Vocabulary(language)  # of the rows that came since the last `tidy`
        self.ids: list[str] = []
        self.rows: dict[str, int] = {}
        self.categories: dict[str | None, int] = {None: 0}
        self.keywords = Keywords()
        self.labels = Labels()
        self.speakers = Speakers(language)
        self.vectors = None if dimensions is None else Vectors(dimensions)
        self.linked = False
        self.has_other_dimensions = False  # its vectors are of another size than the embedder's now are
        self.refused: dict[str, float] = {}  # ids that the embedder fails on, and when to try them again
        self.inventories: dict[int, Any] = {}  # what each vector index holds of these rows

    def __getitem__(self, column: str) -> Array:
        return self._columns[column][: len(self.ids)]

    def alive(self, now: float, category: str | None = None) -> Array:
        """Tell for each row whether its memory is live, and in `category` if one is given."""
        alive = self["expires"] > max(now, 0.0)
        return alive if category is None else alive & (self["category"] == self.categories.get(category, -1))

    def live(self, now: float, category: str | None = None) -> Array:
        """Return the rows of the live memories, or of those in `category`."""
        return np.flatnonzero(self.alive(now, category))

    @property
    def size(self) -> int:
        return self._size_without_vectors + (0 if self.vectors is None else self.vectors.rows.nbytes)

    @property
    def _size_without_vectors(self) -> int:
        parts = self.keywords.size + self.labels.items.size + self.speakers.size
        return self._names_bytes + parts + _ROW_BYTES * len(self._columns["expires"])

    @property
    def needs_rebuild(self) -> bool:
        return (
            self.has_other_dimensions or max(self._gone, self.labels.count - len(self.ids)) > 256 + len(self.ids) // 3
        )

    @property
    def untidy(self) -> bool:
        return bool(self._vocabulary) or self.keywords.untidy or self.labels.items.untidy or self.speakers.names.untidy

    def tidy(self) -> None:
        self._vocabulary.clear()
        for keywords in self._keyword_indexes.values():
            if keywords.untidy:
                keywords.tidy()

    def has_dead(self, now: float) -> bool:
        """Tell whether it has rows of memories that are gone or have expired."""
        return not self.alive(now).all()

    @property
    def _keyword_indexes(self) -> dict[str, Keywords]:
        return {"text": self.keywords, "label": self.labels.items, "name": self.speakers.names}

    def to_arrays(self) -> dict[str, Array]:
        """Return the index as arrays for a snapshot.

        They are not copies, and the index must have no row that is gone.
        """
        arrays = self._columns | {
            "ids": pack_list(self.ids),
            "categories": pack_list(list(self.categories)),
            "awaited": pack_list(list(self._awaited.items())),
            "speakers": self.speakers.to_array(),
            "numbers": np.array([self._names_bytes, self.labels.count, self.linked], np.int64),
        }
        for name, keywords in self._keyword_indexes.items():
            arrays |= keywords.to_arrays(name)
        if self.vectors is not None:
            arrays |= {"vectors": self.vectors.rows, "dimensions": np.array([self.vectors.dimensions])}
        return arrays

    def from_arrays(self, arrays: Mapping[str, Array]) -> None:
        """Fill a new index from a snapshot. Raises ValueError if its vectors are of another size."""
        if "vectors" in arrays:
            dimensions = int(arrays["dimensions"][0])
            if self.vectors is not None and self.vectors.dimensions != dimensions:
                raise ValueError("the snapshot's vectors are of another size")
            self.vectors = Vectors(dimensions)
            self.vectors.rows, self.vectors.exact = arrays["vectors"], arrays["vectors"].dtype == np.float32
        self._columns = {name: arrays[name] for name in _COLUMNS}
        self.ids = list(unpack_list(arrays["ids"]))
        self.rows = {id: row for row, id in enumerate(self.ids)}
        self.categories = {name: code for code, name in enumerate(unpack_list(arrays["categories"]))}
        self._awaited = dict(unpack_list(arrays["awaited"]))
        self.speakers.from_array(arrays["speakers"])
        self._names_bytes, self.labels.count, linked = arrays["numbers"].tolist()
        self.linked = bool(linked)
        for name, keywords in self._keyword_indexes.items():
            keywords.from_arrays(name, arrays)
        self._reserve_vectors()

    def apply(self, rows: Iterable[Row]) -> None:
        for kind, group in groupby(rows, lambda row: row[0][0]):
            if kind == MEMORY:
                self._apply_memories(group)
            elif kind == VECTOR:
                self._apply_vectors(group)
            elif kind == USES:
                for key, value, _ in group:
                    if (row := self.rows.get(key[1:])) is not None:
                        self._columns["uses"][row], self._columns["used"][row] = value or (0, 0.0)
        self._reserve_vectors()

    def _apply_memories(self, changes: Iterable[Row]) -> None:
        """Bring the rows up to date with memories that were added, changed or removed.

        Columns are written for all of them at once, which is several times faster than a row at a time.
        """
        new_ids: list[str] = []
        rows, memories, expiries, new_texts = [], [], [], []
        for key, memory, expires in changes:
            row = self.rows.get(id := key[1:])
            if row is not None and not self._renew(row, memory):
                row = None
            if memory is None:
                continue
            if row is None:
                row = len(self.ids) + len(new_ids)
                new_ids.append(id)
                new_texts.append(memory["text"])
            rows.append(row)
            memories.append(memory)
            expiries.append(expires)
        if new_ids:
            self._add_rows(new_ids, new_texts)
        if rows:
            self._describe(np.array(rows), memories)
            self._columns["expires"][rows] = expiries

    def _renew(self, row: int, memory: dict[str, Any] | None) -> bool:
        """Keep a row if its memory has the same text, or else mark it as gone. Returns whether it is kept."""
        columns = self._columns
        if memory is None or columns["digest"][row] != _digest(memory["text"]):
            self._gone += bool(columns["expires"][row])
            columns["expires"][row] = 0.0
            return False
        self._gone -= not columns["expires"][row]
        if columns["expires"][row] <= memory["updated"]:  # its other keys expired with it
            columns["uses"][row] = columns["used"][row] = columns["embedded"][row] = 0
        return True

    def _add_rows(self, ids: list[str], texts: list[str]) -> None:
        first, end, columns = len(self.ids), len(self.ids) + len(ids), self._columns
        if end > _MOST_ROWS:
            raise LimitError(f"one LongTermMemory can search at most {_MOST_ROWS:,} entries")
        if end > len(columns["expires"]):
            columns.update({name: grown(column, end) for name, column in columns.items()})
        if self.linked:
            self._relink({self.rows[id]: row for row, id in enumerate(ids, first) if id in self.rows})
        self.ids += ids
        self.rows.update(zip(ids, range(first, end), strict=True))
        self._names_bytes += _ID_BYTES * len(ids) + sum(map(str.__sizeof__, ids))
        columns["checksum"][first:end] = list(map(checksum, texts))
        columns["digest"][first:end] = list(map(_digest, texts))
        self._add_terms(first, texts)
        if self._awaited:
            for id in self._awaited.keys() & ids:
                columns["previous"][self._awaited.pop(id)] = self.rows[id]
            if not self._awaited:
                self._awaited = {}  # which frees its table

    def _relink(self, moved: dict[int, int]) -> None:
        """Point the turns that follow a moved row at its new row.

        A turn whose text has changed has a new row, which the turn after it must follow.
        """
        if moved:
            previous = self["previous"]
            followers = np.flatnonzero(np.isin(previous, list(moved)))
            previous[followers] = [moved[row] for row in previous[followers].tolist()]

    def _add_terms(self, first: int, texts: list[str]) -> None:
        lengths, together = self._columns["length"], []
        for row, text in enumerate(texts, first):
            if len(texts) > _MANY and text.isascii():
                together.append(row)
            else:
                terms = _terms.of_document(text, self._language)
                self.keywords.add(row, terms)
                lengths[row] = terms.total()
        if together:
            hashes, positions = self._vocabulary.occurrences([texts[row - first] for row in together])
            rows = np.array(together)
            self.keywords.add_occurrences(hashes, rows[positions])
            lengths[rows] = np.bincount(positions, minlength=len(rows))

    def _describe(self, rows: Array, memories: list[dict[str, Any]]) -> None:
        columns, categories = self._columns, [memory.get("category") for memory in memories]
        for category in dict.fromkeys(categories):
            if category not in self.categories:
                self.categories[category] = len(self.categories)
                self._names_bytes += _ID_BYTES + getsizeof(category)
        columns["category"][rows] = [self.categories[category] for category in categories]
        for name in ("updated", "serial", "importance"):
            columns[name][rows] = [memory[name] for memory in memories]
        columns["at"][rows] = [memory.get("at", memory["created"]) for memory in memories]
        columns["until"][rows] = [memory.get("until", np.inf) for memory in memories]
        columns["group"][rows] = [origin[1] if (origin := memory.get("origin")) else PRIVATE for memory in memories]
        columns["pinned"][rows] = [memory.get("pinned", False) for memory in memories]
        columns["labels"][rows] = [self.labels.add(each["metadata"]) if "metadata" in each else 0 for each in memories]
        columns["speaker"][rows] = list(map(self.speakers.of, memories))
        columns["previous"][rows] = -1
        for row, memory in zip(rows.tolist(), memories, strict=True):
            if after := memory.get("after"):
                self.linked = True
                if after in self.rows:
                    columns["previous"][row] = self.rows[after]
                else:
                    self._awaited.setdefault(after, []).append(row)

    def _apply_vectors(self, changes: Iterable[Row]) -> None:
        embedded, checksums, rows, found = self._columns["embedded"], self._columns["checksum"], [], []
        for key, value, _ in changes:
            if (row := self.rows.get(key[1:])) is None:
                continue
            embedded[row] = False
            if value is not None and value[0] == self._embedder and value[1] == checksums.item(row):
                self.vectors = self.vectors or Vectors(len(value[2]) // STORED.itemsize)
                if len(value[2]) == self.vectors.dimensions * STORED.itemsize:
                    rows.append(row)
                    found.append(value[2])
        if rows and self.vectors is not None:
            self._reserve_vectors()
            self.vectors.put(rows, found)
            embedded[rows] = True

    def _reserve_vectors(self) -> None:
        if self.vectors is not None:
            self.vectors.reserve(len(self.ids), int(_VECTORS_SHARE * self._room) - self._size_without_vectors)
