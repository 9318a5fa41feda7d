"""An index's unit vectors: whole, or when those do not fit, only their signs, which take a 32nd of the room."""

import numpy as np

from ._bm25 import Array

STORED = np.dtype("<f4")


def grown(rows: Array, length: int) -> Array:
    """Return `rows`, or a larger copy if it has fewer than `length`.

    It grows by a quarter at a time, since spare rows count against the budget too.
    """
    if length <= len(rows):
        return rows
    larger = np.zeros((length + length // 4, *rows.shape[1:]), rows.dtype)
    larger[: len(rows)] = rows
    return larger


def _signs(vectors: Array) -> Array:
    packed = np.packbits(vectors > 0, axis=-1)
    words = np.zeros((*packed.shape[:-1], -(-packed.shape[-1] // 8) * 8), np.uint8)
    words[..., : packed.shape[-1]] = packed
    return words.view(np.uint64)


class Vectors:
    """The rows' vectors in one array, whole or as their signs."""

    def __init__(self, dimensions: int) -> None:
        self.dimensions = dimensions
        self.exact = True
        self.rows: Array = np.zeros((0, dimensions), np.float32)

    def reserve(self, length: int, room: int) -> None:
        if self.exact and length > len(self.rows) and (length + length // 4) * 4 * self.dimensions > room:
            self.exact, self.rows = False, _signs(self.rows)
        self.rows = grown(self.rows, length)

    def put(self, rows: list[int], data: list[bytes]) -> None:
        vectors = np.frombuffer(b"".join(data), STORED).reshape(len(rows), self.dimensions)
        self.rows[rows] = vectors if self.exact else _signs(vectors)


def cosines(rows: Array, query: Array) -> Array:
    """Return each row's cosine with the query.

    It is estimated if the rows are signs: the share of signs that differ tells the angle.
    """
    if rows.dtype == np.float32:
        product: Array = rows @ query
        return product
    differing = np.bitwise_count(rows ^ _signs(query)).sum(axis=1, dtype=np.float32)
    estimate: Array = np.cos(differing * np.float32(np.pi / len(query)))
    return estimate
