"""A vector index in this process's RAM.

Each scope is an inverted file: its vectors are filed under the nearest of some centroids, and a search reads only the
lists of the centroids nearest to the query. Unlike a graph, it is built in seconds and can really delete a vector.
"""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import isqrt
from threading import Lock
from typing import Any

import numpy as np

from ... import _checks as checks
from ..._extras import needs_extra
from ..._threads.waiting import offload
from .._search._bm25 import Array
from ._protocol import Floats

with needs_extra("faiss"):
    import faiss

_EXACT_UP_TO = 16_000  # vectors, which one list scans in a millisecond or two
_GROWTH = 4  # centroids are chosen anew after this much, so all refiling costs little more than the last
_SAMPLES = 40  # for each centroid; Faiss warns below 39
_TRAINING_ROUNDS = 8


class _Scope:
    """One scope's inverted file. Only the writing thread changes it, so that thread reads it without the lock."""

    def __init__(self, dimensions: int) -> None:
        self.lock = Lock()
        self.file = _inverted_file(np.zeros((1, dimensions), np.float32))
        self.refile_at = _EXACT_UP_TO

    def lists(self) -> Iterator[Array]:
        """Yield the ids in each of the file's lists that is not empty."""
        lists = self.file.invlists
        for number in range(self.file.nlist):
            if size := lists.list_size(number):
                yield faiss.rev_swig_ptr(lists.get_ids(number), size).copy()

    def remove(self, ids: Array) -> None:
        with self.lock:
            self.file.remove_ids(faiss.IDSelectorArray(len(ids), faiss.swig_ptr(ids)))

    def add(self, ids: Array, vectors: Floats) -> None:
        self.remove(ids)
        with self.lock:
            self.file.add_with_ids(vectors, ids)
        if self.file.ntotal > self.refile_at:
            self._refile()

    def _refile(self) -> None:
        """Cluster the vectors again into a new file, and switch to it. Searches go on in the old file meanwhile."""
        old, ids = self.file, np.concatenate(list(self.lists()))
        count = 2 * isqrt(len(ids))
        sample = np.random.default_rng(0).choice(ids, min(len(ids), _SAMPLES * count), replace=False)
        means = faiss.Kmeans(old.d, count, niter=_TRAINING_ROUNDS, spherical=True)
        means.train(old.reconstruct_batch(sample))
        new = _inverted_file(np.asarray(means.centroids))
        for part in np.array_split(ids, 1 + len(ids) // _EXACT_UP_TO):
            new.add_with_ids(old.reconstruct_batch(part), part)
        with self.lock:
            self.file, self.refile_at = new, _GROWTH * len(ids)

    def search(self, vector: Floats, k: int, probes: int) -> list[int]:
        with self.lock:
            file = self.file
            _check_length(file, len(vector))
            if not (k := min(k, file.ntotal)):
                return []
            while True:
                file.nprobe = min(probes, file.nlist)
                found: list[int] = file.search(vector[None], k)[1][0].tolist()
                if found[-1] >= 0 or probes >= file.nlist:
                    return [id for id in found if id >= 0]
                probes *= 4  # those lists held fewer than k


def _inverted_file(centroids: Floats) -> Any:
    count, dimensions = centroids.shape
    quantizer = faiss.IndexFlatIP(dimensions)
    quantizer.add(centroids)
    file = faiss.IndexIVFFlat(quantizer, dimensions, count, faiss.METRIC_INNER_PRODUCT)
    # With this map a removal scans nothing.
    file.set_direct_map_type(faiss.DirectMap.Hashtable)  # type: ignore[attr-defined]  # its stubs lack it
    return file


def _check_length(file: Any, length: int) -> None:
    if file.d != length:
        raise ValueError(f"this scope's vectors have {file.d} dimensions, not {length}")


class FaissIndex:
    """A `VectorIndex` in this process's RAM, which works in threads. It starts empty, and is filled from the store.

    It needs the `faiss` extra.

    Args:
        probes: How many clusters a search reads. More is slower and more accurate. A scope of up to 16,000 vectors is
            searched exactly.

    Raises:
        TypeError: `probes` is not an integer.
        ValueError: `probes` is below 1.
    """

    def __init__(self, *, probes: int = 32) -> None:
        self._probes = checks.count(probes, "probes", least=1)
        self._scopes: dict[str, _Scope] = {}
        # One thread keeps writes in order, even those whose callers were cancelled.
        self._writer = ThreadPoolExecutor(1, "tieredmem-faiss")

    async def add(self, scope: str, ids: Sequence[int], vectors: Floats) -> None:
        """Hold some vectors. An id that the scope already has is held once.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.
            ids: Their ids.
            vectors: A NumPy array with one row for each id.

        Raises:
            ValueError: There is not one row for each id, or the scope's vectors have another length.
        """
        labels, rows = np.array(ids, np.int64), np.array(vectors, np.float32, order="C")
        if not len(labels):
            return
        if rows.ndim != 2 or len(rows) != len(labels):
            raise ValueError("vectors must have one row for each id")

        def add() -> None:
            held = self._scopes.get(scope) or _Scope(rows.shape[1])
            _check_length(held.file, rows.shape[1])
            self._scopes[scope] = held
            held.add(labels, rows)

        await asyncio.wrap_future(self._writer.submit(add))

    async def remove(self, scope: str, ids: Sequence[int]) -> None:
        """Delete some vectors. An unknown id or scope is no error.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.
            ids: Their ids.
        """
        labels = np.array(ids, np.int64)

        def remove() -> None:
            if len(labels) and (held := self._scopes.get(scope)) is not None:
                held.remove(labels)
                if not held.file.ntotal:
                    del self._scopes[scope]

        await asyncio.wrap_future(self._writer.submit(remove))

    async def search(self, scope: str, vector: Floats, k: int) -> list[int]:
        """Find the vectors that have the highest inner product with a query's.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.
            vector: The query's vector.
            k: How many to find.

        Returns:
            The ids of the best `k`, or of all if there are fewer, best first.

        Raises:
            ValueError: The scope's vectors have another length.
        """
        if (held := self._scopes.get(scope)) is None:
            return []
        return await offload(held.search, np.array(vector, np.float32), k, self._probes)

    async def ids(self, scope: str) -> list[int]:
        """List what a scope holds.

        Args:
            scope: The 32 hexadecimal digits that stand for one long-term memory.

        Returns:
            Every id in it, in any order. An unknown scope has none.
        """
        if (held := self._scopes.get(scope)) is None:
            return []

        def read() -> list[int]:
            with held.lock:
                return [id for ids in held.lists() for id in ids.tolist()]

        return await offload(read)

    async def scopes(self) -> list[str]:
        """List the scopes.

        Returns:
            Every scope that holds a vector, in any order.
        """
        return list(self._scopes)
