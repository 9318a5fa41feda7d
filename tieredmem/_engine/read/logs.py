"""Reading logs. The newest items of a log are kept in the tiers, with queued appends already applied."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from ..._core.cache import Cache
from ..._core.curve import FETCHED, HIT, WRITTEN
from ..._core.delta import log_ops
from ..._core.entry import LRU
from ..._core.freshness import Watch
from ..._core.logview import LogView
from ..._model import Item, Remove
from ..._stores.protocol import Store
from ...errors import StoreError
from ..runtime import Runtime
from ..waiting import counted
from ..write.writer import Writer
from .gate import Gate

_PAGE = 256


class LogReader:
    """Answers from a log's view, or reads the store and makes one."""

    def __init__(self, runtime: Runtime, store: Store, cache: Cache, gate: Gate, writer: Writer) -> None:
        self._runtime = runtime
        self._store = store
        self._cache = cache
        self._gate = gate
        self._writer = writer

    async def tail(self, path: bytes, key: str, count: int) -> list[Item]:
        return (await self.view(path, key, count)).tail(count, self._cache.now())

    async def values(self, path: bytes, key: str, count: int, keep: bool = True) -> list[Any]:
        """The newest, decoded. Many are decoded over several turns of the loop."""
        items = (await self.view(path, key, count, keep)).tail(count, self._cache.now())
        values, decode = [], self._cache.decode
        for start in range(0, len(items), 4 * _PAGE):
            if start:
                await asyncio.sleep(0)
            values += [decode(item.data) for item in items[start : start + 4 * _PAGE]]
        return values

    async def size(self, path: bytes, key: str) -> int:
        view = await self.view(path, key, 1)
        while view.size is None:
            await self.settle(path, key)
            view = await self._read(path, key, view.depth)
        return view.size if view.expires > self._cache.now() else 0

    async def view(self, path: bytes, key: str, depth: int, keep: bool = True) -> LogView:
        """One that holds at least the newest `depth` items. It is current until the caller next yields.

        Without `keep`, the tiers do not make room for that many.
        """
        if not self._gate.lets_in():
            await self._gate.wait()
        entry = self._cache.tiers.find(path, key)
        if entry is None or not entry.payload.covers(depth):
            return await self._read(path, key, depth, keep)
        view: LogView = entry.payload
        if keep and depth > view.depth:
            view.depth = depth
        if entry.place is LRU:
            self._cache.counts.l2_hits += 1
        else:
            self._cache.counts.l1_hits += 1
        self._cache.tiers.put_view(path, key, view, HIT)
        return view

    async def prefetch(self, path: bytes, key: str, depth: int) -> None:
        if self._cache.tiers.find(path, key) is None:
            await self._read(path, key, depth, asked=False)

    def grown(self, path: bytes, key: str, view: LogView) -> None:
        entry = self._cache.tiers.find(path, key)
        if entry is not None and entry.payload is view:
            self._cache.tiers.put_view(path, key, view)

    async def settle(self, path: bytes, key: str) -> None:
        """Commit what is queued for a log, which gives its items their positions."""
        await self._runtime.ready()
        if log_ops(self._cache.buffer.deltas, path, key):
            await self._writer.commit(False, path)

    async def pages(
        self, path: bytes, key: str, after: int, before: int | None, reverse: bool, limit: int | None
    ) -> AsyncIterator[list[Item]]:
        await self.settle(path, key)
        while limit != 0:
            await self._runtime.ready()
            wanted = _PAGE if limit is None else min(limit, _PAGE)
            read = self._store.read_log((path, key), self._cache.buffer.writer, wanted, after, before, reverse)
            page = await counted(self._cache.counts, read)
            if page.expires <= self._cache.now() or not page.items:
                return
            yield page.items
            if len(page.items) < wanted:
                return
            limit = None if limit is None else limit - wanted
            if reverse:
                before = page.items[-1].position
            else:
                after = page.items[-1].position or 0
                before = page.issued + 1 if before is None else before  # or a loop that appends would never end

    async def _read(self, path: bytes, key: str, depth: int, keep: bool = True, asked: bool = True) -> LogView:
        buffer, freshness = self._cache.buffer, self._cache.freshness
        while True:
            await self._runtime.ready()
            self._check_not_stranded(path)
            removals = sum(type(op) is Remove for op in log_ops(buffer.deltas, path, key))
            watch = freshness.add(Watch(path, key))
            try:
                page = await counted(
                    self._cache.counts, self._store.read_log((path, key), buffer.writer, depth + removals + 1)
                )
            finally:
                freshness.remove(watch)
            self._check_not_stranded(path)
            if watch.committed > page.applied:  # what that commit did is in neither the page nor the buffer
                continue
            landed = page.applied > buffer.settled and buffer.sent is not None
            view = LogView(page, depth)
            for op in log_ops(buffer.open.deltas if landed else buffer.deltas, path, key):
                view.apply(op)
            if not view.covers(depth):
                continue
            view.shorten()
            self._cache.counts.l3_hits += asked
            if keep and not (watch.broken or (landed and buffer.sent and log_ops(buffer.sent.deltas, path, key))):
                self._cache.tiers.put_view(path, key, view, FETCHED if asked else WRITTEN)
            return view

    def _check_not_stranded(self, path: bytes) -> None:
        """A shard that has just come back may or may not have the appends that we still hold for it."""
        stranded = self._cache.buffer.stranded
        if stranded and (shard := self._store.shard_of(path)) in stranded:
            raise StoreError(*stranded[shard].error.args)
