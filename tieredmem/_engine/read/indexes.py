"""Indexes over all the keys at a path: held by the tiers, built off the loop, and then told only what has changed."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from ..._codec import paths
from ..._core.cache import Cache
from ..._core.delta import UNKNOWN
from ..._core.index import CachedIndex, Index
from ..._model import Address, Record
from ...errors import ClosedError
from ..runtime import Runtime
from ..waiting import fail
from .gate import Gate
from .keys import KeyReader
from .scans import PAGE, Scanner

T = TypeVar("T")
Queries = list[tuple[Callable[[Any], Any], asyncio.Future[Any]]]

_ON_THE_LOOP, _BYTES_ON_THE_LOOP = 64, 64 * 1024  # a hop to a thread costs more than applying this much


class Keeper(Protocol):
    """May have a stored copy of an index."""

    async def restore(self) -> Index | None:
        """An index that shows every write from before this call, if that is quicker than building one."""

    def built(self, records: int) -> None:
        """The index had to be built from that many records."""


class IndexReader:
    """Brings an index up to date for those who query it. While that takes the store, the tiers do not hold it."""

    def __init__(self, runtime: Runtime, cache: Cache, gate: Gate, keys: KeyReader, scans: Scanner) -> None:
        self._runtime = runtime
        self._cache = cache
        self._gate = gate
        self._keys = keys
        self._scans = scans
        self._waiting: dict[Address, Queries] = {}

    def start(self) -> None:
        self._waiting = {}

    def stop(self) -> None:
        for queries in self._waiting.values():
            fail((answer for _, answer in queries), ClosedError("the memory was closed during this call"))

    async def query(
        self, path: bytes, name: str, make: Callable[[], Index], query: Callable[[Any], T], keeper: Keeper | None = None
    ) -> T:
        """Call `query` with the index, once it shows every earlier write. Nothing changes the index meanwhile."""
        if not self._gate.lets_in():
            await self._gate.wait()
        queries = self._waiting.get((path, name))
        if queries is None:
            entry = self._cache.tiers.find(path + paths.DERIVED, name)
            cached: CachedIndex = CachedIndex(path) if entry is None else entry.payload
            if self._refresh_from_ram(path, cached):
                self._keep(path, name, cached)
                return query(cached.index)
            self._cache.tiers.discard(path + paths.DERIVED, name)
            self._cache.freshness.add(cached.watch)
            queries = self._waiting[path, name] = []
            task = self._runtime.spawn(self._serve(path, name, cached, make, keeper, queries))
            task.add_done_callback(lambda _: self._finish(path, name, cached, queries) if task.cancelled() else None)
        answer: asyncio.Future[T] = self._runtime.loop.create_future()
        queries.append((query, answer))
        return await answer

    def _refresh_from_ram(self, path: bytes, cached: CachedIndex) -> bool:
        index = cached.index
        if index is None or index.worn or index.untidy or len(cached.changed) > _ON_THE_LOOP:
            return False
        found, size = [], 0
        for key in sorted(cached.changed):
            record = self._cache.peek(path, key)
            if record is UNKNOWN or (size := size + len(record.data if record else b"")) > _BYTES_ON_THE_LOOP:
                return False
            found.append((key, record))
        self.apply(index, found)
        cached.changed.clear()
        return True

    async def _serve(
        self, path: bytes, name: str, cached: CachedIndex, make: Callable[[], Index], keeper: Keeper | None,
        queries: Queries,
    ) -> None:  # fmt: skip
        """A round answers those who asked before it began, so steady writes cannot keep anyone waiting."""
        while any(not answer.done() for _, answer in queries):
            asked = len(queries)
            try:
                await self._refresh(path, cached, make, keeper)
            except Exception as error:
                fail((answer for _, answer in queries), error)
                cached.watch.broken = True
            if cached.watch.broken:
                continue
            for query, answer in queries[:asked]:
                try:
                    if not answer.done():
                        answer.set_result(query(cached.index))
                except Exception as error:
                    answer.set_exception(error)
            del queries[:asked]
        if not cached.watch.broken:
            self._keep(path, name, cached)
        self._finish(path, name, cached, queries)

    async def _refresh(
        self, path: bytes, cached: CachedIndex, make: Callable[[], Index], keeper: Keeper | None
    ) -> None:
        index, changed = cached.index, sorted(cached.changed)
        cached.changed.clear()
        if index is None or cached.watch.broken or index.worn:
            index = cached.index = make()
            cached.watch.broken = False
            index = cached.index = await self._fill(path, index, keeper)
        else:
            for start in range(0, len(changed), PAGE):
                records = await self._keys.peek_many(path, changed[start : start + PAGE])
                await asyncio.to_thread(self.apply, index, sorted(records.items()))
        if index.untidy:
            await asyncio.to_thread(index.tidy)

    async def _fill(self, path: bytes, index: Index, keeper: Keeper | None) -> Index:
        """Records that fit in one page are spared the look for a stored copy."""
        page, after = await self._scans.page(path, "", None, True)
        if after is not None and keeper is not None and (restored := await keeper.restore()) is not None:
            return restored
        records = 0
        while True:
            if page:
                await asyncio.to_thread(self.apply, index, page)
                records += len(page)
            if after is None:
                break
            page, after = await self._scans.page(path, "", after, True)
        if keeper is not None:
            keeper.built(records)
        return index

    def apply(self, index: Index, records: Sequence[tuple[str, Record | None]]) -> None:
        decode = self._cache.decode
        index.apply([(key, decode(each.data), each.expires) if each else (key, None, 0.0) for key, each in records])

    def _keep(self, path: bytes, name: str, cached: CachedIndex) -> None:
        if cached.index is not None:
            cached.bytes = cached.index.size
            self._cache.tiers.put_view(path + paths.DERIVED, name, cached)

    def _finish(self, path: bytes, name: str, cached: CachedIndex, queries: Queries) -> None:
        self._cache.freshness.remove(cached.watch)
        if self._waiting.get((path, name)) is queries:
            del self._waiting[path, name]
        fail((answer for _, answer in queries), ClosedError("the memory was closed during this call"))
