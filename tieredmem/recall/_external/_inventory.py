"""What a vector index is believed to hold of one long-term memory, row by row of its `FactIndex`."""

from hashlib import blake2b
from math import inf

import numpy as np

from ..._codec.paths import to_bytes
from .._search._bm25 import Array

UNKNOWN, HELD, ABSENT = 0, 1, 2  # a new row is unknown: another process may have sent its vector to a shared index

_UNSORTED = 4096  # rows, which a look-up scans


def vector_id(id: str, embedder: str, text_sum: int, dimensions: int) -> int:
    """Compute the id under which an index holds a memory's vector.

    It is the same in every process, and another for another text or model, so that an id's vector never changes.
    """
    digest = blake2b(to_bytes(f"{text_sum} {dimensions} {len(id)} {id}{embedder}"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1 or 1


class Inventory:
    """Each row's id in the vector index, and whether the index has it."""

    def __init__(self, dimensions: int) -> None:
        self.dimensions = dimensions
        self.ids: Array = np.zeros(0, np.int64)
        self.states: Array = np.zeros(0, np.uint8)
        self.trusted = False  # it has been compared with the index, which has not failed since
        self.audited_at = self.doubted_at = -inf
        self._order: Array = np.zeros(0, np.intp)

    def extend(self, ids: Array) -> None:
        self.ids = np.concatenate((self.ids, ids))
        self.states = np.concatenate((self.states, np.full(len(ids), UNKNOWN, np.uint8)))

    @property
    def untidy(self) -> bool:
        return len(self.ids) - len(self._order) > _UNSORTED

    def tidy(self) -> None:
        self._order = np.argsort(self.ids, kind="stable")

    def held(self, length: int) -> Array:
        """Tell for each of the first `length` rows whether the index holds its vector."""
        held = np.zeros(length, np.bool_)
        held[: len(self.states)] = self.states[:length] == HELD
        return held

    def rows(self, wanted: Array) -> Array:
        """Return the rows of the vector ids in `wanted` that it knows.

        A text that came back has two rows, of which only the later can be live.
        """
        order = self._order
        rows = len(order) + np.flatnonzero(np.isin(self.ids[len(order) :], wanted))
        if len(order):
            found = order[np.searchsorted(self.ids, wanted, "right", order) - 1]
            rows = np.concatenate((rows, found[self.ids[found] == wanted]))
        return rows
