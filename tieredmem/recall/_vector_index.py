"""The protocol of a nearest-neighbour index that is kept outside the store."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@runtime_checkable
class VectorIndex(Protocol):
    """Finds the nearest vectors for `LongTermMemory(index=)`. It may lose data or fail, since the store has it all.

    A scope is 32 hexadecimal digits that stand for one long-term memory. It exists while it holds a vector, and its
    vectors have one length. An id is a positive integer below 2**63, and always stands for the same vector. Vectors
    are float32 of unit length. Calls may overlap.
    """

    async def add(self, scope: str, ids: Sequence[int], vectors: Floats) -> None:
        """Hold these vectors, one row for each id. An id that the scope already has is held once."""

    async def remove(self, scope: str, ids: Sequence[int]) -> None:
        """Delete these vectors. An unknown id or scope is no error."""

    async def search(self, scope: str, vector: Floats, k: int) -> Sequence[int]:
        """Return the ids of the `k` vectors with the highest inner product, best first, or all if there are fewer."""

    async def ids(self, scope: str) -> Sequence[int]:
        """Return every id in the scope, in any order."""

    async def scopes(self) -> Sequence[str]:
        """Return every scope that holds a vector, in any order."""
