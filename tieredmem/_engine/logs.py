"""Reading logs. The newest items of a log are kept in the tiers, with queued appends already applied."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._stores.protocol import Item, Remove
from .._tiers.entry import LRU
from .delta import Delta, log_ops
from .logview import LogView
from .scans import counted

if TYPE_CHECKING:
    from .engine import Engine

_PAGE = 256


@dataclass(slots=True, eq=False)
class _Reading:
    path: bytes
    key: str
    changed_by: int = 0  # our last commit, since the read began, that changed this log


class Logs:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._readings: set[_Reading] = set()

    def committed(self, deltas: tuple[Delta, ...], number: int) -> None:
        for reading in self._readings:
            if log_ops(deltas, reading.path, reading.key):
                reading.changed_by = number

    async def tail(self, path: bytes, key: str, count: int) -> list[Item]:
        return (await self.view(path, key, count)).tail(count, self._engine.clock())

    async def size(self, path: bytes, key: str) -> int:
        view = await self.view(path, key, 1)
        while view.size is None:
            await self.settle(path, key)
            view = await self._read(path, key, view.depth)
        return view.size if view.expires > self._engine.clock() else 0

    async def view(self, path: bytes, key: str, depth: int, keep: bool = True) -> LogView:
        """One that holds at least the newest `depth` items. It is current until the caller next yields.

        Without `keep`, the tiers do not make room for that many.
        """
        engine = self._engine
        if engine.reads.current() is None:
            await engine.reads.catch_breath()
        entry = engine.tiers.find(path, key)
        if entry is None or not entry.payload.covers(depth):
            return await self._read(path, key, depth, keep)
        view: LogView = entry.payload
        if keep and depth > view.depth:
            view.depth = depth
        if entry.place is LRU:
            engine.counts.l2_hits += 1
        else:
            engine.counts.l1_hits += 1
        engine.tiers.put_derived(path, key, view, view.bytes, view.importance)
        return view

    def grown(self, path: bytes, key: str, view: LogView) -> None:
        entry = self._engine.tiers.find(path, key)
        if entry is not None and entry.payload is view:
            self._engine.tiers.put_derived(path, key, view, view.bytes, view.importance)

    async def settle(self, path: bytes, key: str) -> None:
        """Commit what is queued for a log, which gives its items their positions."""
        await self._engine.lifecycle.ready()
        if log_ops(self._engine.buffer.deltas, path, key):
            await self._engine.writer.commit(sync=False)

    async def pages(
        self, path: bytes, key: str, after: int, before: int | None, reverse: bool, limit: int | None
    ) -> AsyncIterator[list[Item]]:
        engine = self._engine
        await self.settle(path, key)
        while limit != 0:
            await engine.lifecycle.ready()
            wanted = _PAGE if limit is None else min(limit, _PAGE)
            read = engine.store.read_log((path, key), engine.buffer.writer, wanted, after, before, reverse)
            page = await counted(engine, read)
            if page.expires <= engine.clock() or not page.items:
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

    async def _read(self, path: bytes, key: str, depth: int, keep: bool = True) -> LogView:
        engine, buffer = self._engine, self._engine.buffer
        watches = engine.coherence.watches
        while True:
            await engine.lifecycle.ready()
            removals = sum(type(op) is Remove for op in log_ops(buffer.deltas, path, key))
            reading, watch = _Reading(path, key), watches.add(path, key)
            self._readings.add(reading)
            try:
                page = await counted(engine, engine.store.read_log((path, key), buffer.writer, depth + removals + 1))
            finally:
                self._readings.remove(reading)
                watches.remove(watch)
            if reading.changed_by > page.applied:  # what that commit did is in neither the page nor the buffer
                continue
            landed = page.applied > buffer.settled and buffer.sent is not None
            view = LogView(page, depth)
            for op in log_ops(buffer.open.deltas if landed else buffer.deltas, path, key):
                view.apply(op)
            if not view.covers(depth):
                continue
            view.shorten()
            engine.counts.l3_hits += 1
            if keep and not (watch.broken or (landed and buffer.sent and log_ops(buffer.sent.deltas, path, key))):
                engine.tiers.put_derived(path, key, view, view.bytes, view.importance)
            return view
