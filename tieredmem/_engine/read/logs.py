"""Reading logs. The newest items of a log are kept in the tiers, with queued appends already applied."""

from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from ..._core.cache import Cache
from ..._core.curve import FETCHED, HIT, WRITTEN
from ..._core.delta import changes_log, log_ops, most_removals
from ..._core.freshness import Watch
from ..._core.logview import LogView
from ..._model import Item, LogPage
from ..._stores.protocol import Store
from ..._threads.waiting import pause
from ..runtime import Runtime, counted
from ..write.writer import Writer
from .gate import Gate

T = TypeVar("T")

_PAGE = 256


class LogReader:
    """Answers from a log's view, or reads the store and makes one."""

    def __init__(self, runtime: Runtime, store: Store, cache: Cache, gate: Gate, writer: Writer) -> None:
        self._runtime = runtime
        self._lock = runtime.lock
        self._store = store
        self._cache = cache
        self._gate = gate
        self._writer = writer

    async def tail(self, path: bytes, key: str, count: int, keep: bool = True) -> list[Item]:
        return await self.view(path, key, count, lambda view: view.tail(count, self._cache.now()), keep)

    async def values(self, path: bytes, key: str, count: int, keep: bool = True) -> list[Any]:
        """Return a log's newest values, decoded. Many are decoded over several turns of the loop."""
        items = await self.view(path, key, count, lambda view: view.tail(count, self._cache.now()), keep)
        values, decode = [], self._cache.decode
        for start in range(0, len(items), 4 * _PAGE):
            if start:
                await pause()
            values += [decode(item.data) for item in items[start : start + 4 * _PAGE]]
        return values

    async def size(self, path: bytes, key: str) -> int:
        def size_of(view: LogView) -> tuple[int | None, int]:
            return view.size and (view.size if view.expires > self._cache.now() else 0), view.depth

        size, depth = await self.view(path, key, 1, size_of)
        while size is None:
            await self.settle(path, key)
            size, depth = await self._read(path, key, depth, size_of, afresh=True)
        return size

    async def view(self, path: bytes, key: str, depth: int, use: Callable[[LogView], T], keep: bool = True) -> T:
        """Call `use`, under the lock, with a view that holds at least the newest `depth` items.

        Without `keep`, the tiers do not make room for that many.
        """
        if not self._gate.lets_in():
            await self._gate.wait()
        with self._lock:
            if (view := self._in_tiers(path, key, depth, keep)) is not None:
                return use(view)
        return await self._read(path, key, depth, use, keep)

    def _in_tiers(self, path: bytes, key: str, depth: int, keep: bool) -> LogView | None:
        entry = self._cache.tiers.find(path, key)
        view: LogView | None = self._cache.tiers.view(path, key) if entry is None else entry.payload
        if view is None or not view.covers(depth):
            return None
        if keep and depth > view.depth:
            view.depth = depth
        if entry is None:
            self._cache.counts.l2_hits += 1
        else:
            self._cache.counts.l1_hits += 1
        self._cache.keep_view(path, key, view, HIT)
        return view

    async def prefetch(self, path: bytes, key: str, depth: int) -> None:
        with self._lock:
            if self._cache.tiers.view(path, key) is not None:
                return
        await self._read(path, key, depth, id, asked=False)

    def remember_parsed(self, path: bytes, key: str, view: LogView, parsed: dict[Item, Any]) -> None:
        """Keep what a layer has made of some items, for as long as the tiers hold those."""
        with self._lock:
            if self._cache.tiers.view(path, key) is view:
                view.remember(parsed)
                self._cache.keep_view(path, key, view, WRITTEN)

    async def settle(self, path: bytes, key: str) -> None:
        """Commit what is queued for a log, which gives its items their positions."""
        await self._runtime.ready()
        with self._lock:
            queued = changes_log(self._cache.deltas(path), path, key)
        if queued:
            await self._writer.commit(False, path)

    async def pages(
        self, path: bytes, key: str, after: int, before: int | None, reverse: bool, limit: int | None
    ) -> AsyncIterator[list[Item]]:
        await self.settle(path, key)
        while limit != 0:
            await self._runtime.ready()
            wanted = _PAGE if limit is None else min(limit, _PAGE)
            read = self._store.read_log((path, key), self._cache.writer, wanted, after, before, reverse)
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

    async def _read(
        self, path: bytes, key: str, depth: int, use: Callable[[LogView], T], keep: bool = True, asked: bool = True,
        afresh: bool = False,
    ) -> T:  # fmt: skip
        """Read a log's newest items from the store, and return what `use` makes of their view.

        Unless `afresh`, a view that another reader has made meanwhile will do.
        """
        cache = self._cache
        while True:
            await self._runtime.ready()
            with self._lock:
                wanted = depth + most_removals(cache.deltas(path), path, key) + 1
                watch = cache.freshness.add(Watch(path, key))
            try:
                page = await counted(cache.counts, self._store.read_log((path, key), cache.writer, wanted))
                with self._lock:
                    view = None if afresh or not asked else self._in_tiers(path, key, depth, keep)
                    if (view := view or self._make_view(watch, page, depth, keep, asked)) is not None:
                        return use(view)
            finally:
                with self._lock:
                    cache.freshness.remove(watch)

    def _make_view(self, watch: Watch, page: LogPage, depth: int, keep: bool, asked: bool) -> LogView | None:
        """Lay the queued writes over a page. Returns None if it must be read again."""
        path, key = watch.path, watch.key
        buffer = self._cache.buffer_of(path)
        if watch.committed > page.applied:  # what that commit did is in neither the page nor the buffer
            return None
        landed = buffer.sent if buffer.has_landed(page.applied) else None
        view = LogView(page, depth)
        for op in log_ops(buffer.deltas if landed is None else buffer.open.deltas, path, key):
            view.apply(op)
        if not view.covers(depth):
            return None
        view.shorten()
        self._cache.counts.l3_hits += asked
        if keep and not (watch.broken or (landed is not None and changes_log(landed.deltas, path, key))):
            self._cache.keep_view(path, key, view, FETCHED if asked else WRITTEN)
        return view
