"""Indexes over all the keys at a path: held by the tiers, built off the loop, and then told only what has changed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

from ..._codec import paths
from ..._core.cache import Cache
from ..._core.delta import UNKNOWN
from ..._core.index import CachedIndex, Index
from ..._model import Address, Record
from ..._threads.waiting import Waiter, closed_meanwhile, fail, offload, wake
from ..runtime import Runtime
from .gate import Gate
from .keys import KeyReader
from .scans import PAGE, Scanner

T = TypeVar("T")
Queries = list[tuple[Callable[[Any], Any], Waiter[Any]]]
Changes = list[tuple[str, Record | None]]

_ON_THE_LOOP, _BYTES_ON_THE_LOOP = 64, 64 * 1024  # a hop to a thread costs more than applying this much


class Keeper(Protocol):
    """May have a stored copy of an index."""

    async def restore(self) -> Index | None:
        """Return an index that shows every write from before this call, if that is quicker than building one."""

    def built(self, records: int) -> None:
        """Note that the index had to be built from that many records."""


class IndexReader:
    """Brings an index up to date for those who query it.

    One caller at a time has an index in hand. If RAM has its few changes, that is the first to ask. Otherwise, and for
    all who ask meanwhile, it is a task on the memory's own loop.
    """

    def __init__(self, runtime: Runtime, cache: Cache, gate: Gate, keys: KeyReader, scans: Scanner) -> None:
        self._runtime = runtime
        self._lock = runtime.lock
        self._cache = cache
        self._gate = gate
        self._keys = keys
        self._scans = scans
        self._in_hand: dict[Address, Queries] = {}  # with those who wait for it

    def start(self) -> None:
        """Do nothing, since indexes are built on demand."""

    def stop(self) -> None:
        in_hand, self._in_hand = self._in_hand, {}
        fail([answer for queries in in_hand.values() for _, answer in queries], closed_meanwhile())

    async def query(
        self, path: bytes, name: str, make: Callable[[], Index], query: Callable[[Any], T], keeper: Keeper | None = None
    ) -> T:
        """Call `query` with the index, once it shows every earlier write. Nothing changes the index meanwhile."""
        if not self._gate.lets_in():
            await self._gate.wait()
        answer: Waiter[T] = Waiter()
        changes = None
        with self._lock:
            if not self._runtime.serving:
                raise closed_meanwhile()
            queries = self._in_hand.get((path, name))
            if queries is None:
                queries = self._in_hand[path, name] = []
                cached: CachedIndex = self._cache.tiers.view(path + paths.DERIVED, name) or CachedIndex(path)
                self._cache.freshness.add(cached.watch)
                serve = partial(self._serve, path, name, cached, make, keeper, queries)
                if (changes := self._take_changes(path, cached)) is None:
                    self._hand_to_loop(path, name, serve)
            if changes is None:
                queries.append((query, answer))
        if changes is None:
            return await answer
        assert cached.index is not None
        applied = False
        try:
            self.apply(cached.index, changes)
            applied = True
            return query(cached.index)
        finally:
            with self._lock:
                cached.watch.broken |= not applied
                if queries and self._in_hand.get((path, name)) is queries:
                    self._hand_to_loop(path, name, serve)
                else:
                    self._put_down(path, name, cached, queries)

    def _take_changes(self, path: bytes, cached: CachedIndex) -> Changes | None:
        """Return the records that the index lacks, if RAM has them and they are few."""
        index = cached.index
        if index is None or index.needs_rebuild or index.untidy or len(cached.changed) > _ON_THE_LOOP:
            return None
        found, size = [], 0
        for key in sorted(cached.changed):
            record = self._cache.peek(path, key)
            if record is UNKNOWN or (size := size + len(record.data if record else b"")) > _BYTES_ON_THE_LOOP:
                return None
            found.append((key, record))
        cached.changed.clear()
        return found

    def _hand_to_loop(self, path: bytes, name: str, serve: Callable[[], Any]) -> None:
        self._cache.tiers.discard(path + paths.DERIVED, name)
        self._runtime.spawn(serve)

    def _put_down(self, path: bytes, name: str, cached: CachedIndex, queries: Queries) -> None:
        self._cache.freshness.remove(cached.watch)
        if self._in_hand.get((path, name)) is not queries:  # the memory was closed
            return
        del self._in_hand[path, name]
        if cached.index is None or cached.watch.broken:
            self._cache.tiers.discard(path + paths.DERIVED, name)
        else:
            cached.bytes = cached.index.size
            self._cache.tiers.put_view(path + paths.DERIVED, name, cached)

    async def _serve(
        self, path: bytes, name: str, cached: CachedIndex, make: Callable[[], Index], keeper: Keeper | None,
        queries: Queries,
    ) -> None:  # fmt: skip
        """Bring an index up to date and answer its queries, in rounds, until none is left.

        A round answers those who asked before it began, so steady writes cannot keep anyone waiting.
        """
        answered: Queries = []
        while True:
            with self._lock:
                queries[:] = [each for each in queries if not each[1].done()]
                if not (asked := queries[:]):
                    self._put_down(path, name, cached, queries)
            wake([answer for _, answer in answered])
            if not asked:
                return
            try:
                await self._refresh(path, cached, make, keeper)
            except Exception as error:
                cached.watch.broken = True
                fail([answer for _, answer in asked], error)
            answered = [] if cached.watch.broken else asked
            for query, answer in answered:
                try:
                    answer.give(query(cached.index))
                except Exception as error:
                    answer.give(None, error)

    async def _refresh(
        self, path: bytes, cached: CachedIndex, make: Callable[[], Index], keeper: Keeper | None
    ) -> None:
        index = cached.index
        with self._lock:
            changed, broken = sorted(cached.changed), cached.watch.broken
            cached.changed.clear()
            cached.watch.broken = False
        if index is None or broken or index.needs_rebuild:
            index = cached.index = make()
            index = cached.index = await self._fill(path, index, keeper)
        else:
            for start in range(0, len(changed), PAGE):
                records = await self._keys.peek_many(path, changed[start : start + PAGE])
                await offload(self.apply, index, sorted(records.items()))
        if index.untidy:
            await offload(index.tidy)

    async def _fill(self, path: bytes, index: Index, keeper: Keeper | None) -> Index:
        """Fill a new index from the records and return it, or return the keeper's stored copy.

        Records that fit in one page are spared the look for a stored copy.
        """
        page, after = await self._scans.page(path, "", None, True)
        if after is not None and keeper is not None and (restored := await keeper.restore()) is not None:
            return restored
        records = 0
        while True:
            if page:
                await offload(self.apply, index, page)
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
