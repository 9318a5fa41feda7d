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
        """Hold some vectors. An id that the scope already has is held once.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.
            ids: Their ids.
            vectors: A NumPy array with one row for each id.
        """

    async def remove(self, scope: str, ids: Sequence[int]) -> None:
        """Delete some vectors. An unknown id or scope is no error.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.
            ids: Their ids.
        """

    async def search(self, scope: str, vector: Floats, k: int) -> Sequence[int]:
        """Find the vectors that have the highest inner product with a query's.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.
            vector: The query's vector.
            k: How many to find.

        Returns:
            The ids of the best `k`, or of all if there are fewer, best first.
        """

    async def ids(self, scope: str) -> Sequence[int]:
        """List what a scope holds.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.

        Returns:
            Every id in it, in any order. An unknown scope has none.
        """

    async def scopes(self) -> Sequence[str]:
        """List the scopes.

        Returns:
            Every scope that holds a vector, in any order.
        """
