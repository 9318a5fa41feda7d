"""Reading a key: from the tiers, else the write buffer, else the store with the buffer laid over it."""

from collections.abc import Awaitable, Callable, Sequence
from time import perf_counter
from typing import Any

from ..._core.cache import Answer, Cache
from ..._core.delta import UNKNOWN, Delta, overlay
from ..._core.freshness import Watch
from ..._core.tiers import MISS
from ..._model import Address, Record
from ..._stores.protocol import Store
from ..._threads.waiting import is_blocking
from ...metrics._publisher import Meter
from ..runtime import Runtime, counted
from .fetcher import ROUND, Fetcher, Found
from .gate import Gate

_READS_PER_SAMPLE = 17  # observing one in a histogram takes a tenth of a read of the store

Use = Callable[[bytes, str, Record | None, bool], Any]


class KeyReader:
    """Answers the reads that `Tiers.hit` could not."""

    def __init__(self, runtime: Runtime, store: Store, cache: Cache, gate: Gate, meter: Meter) -> None:
        self._runtime = runtime
        self._lock = runtime.lock
        self._store = store
        self._cache = cache
        self._gate = gate
        self._meter = meter
        self._until_sample = 0

    def hit_l2(self, path: bytes, key: str) -> Any:
        """Answer from L2 while the gate is open, or return MISS."""
        with self._lock:
            return self._cache.hit_l2(path, key) if self._cache.tiers.open else MISS

    async def get(self, path: bytes, key: str) -> Answer:
        if not self._gate.lets_in():
            await self._gate.wait()
        cache, started = self._cache, perf_counter()
        with self._lock:
            answer, tier = cache.look_up(path, key)
            if answer is None:  # one round of `_from_store` for one key, inlined for speed
                address, deltas, watch = (path, key), cache.deltas(path), cache.freshness.add(Watch(path, key))
        if answer is None:
            found = None
            try:
                found = await self._fetch((address,))
            finally:
                with self._lock:
                    cache.freshness.remove(watch)
                    if found is not None and not watch.broken:
                        answer = cache.deliver(path, key, overlay(deltas, path, key, found.get(address)), True)
            if answer is None:
                await self._runtime.ready()
                answer = (await self._from_store(path, (key,), cache.deliver))[key]
        is_sample = tier == "l1" or tier == "l2"  # the gate sends only a few of those this way
        if not is_sample:
            self._until_sample = (self._until_sample - 1) % _READS_PER_SAMPLE
        if is_sample or self._until_sample == _READS_PER_SAMPLE - 1:
            self._meter.time("get", "miss" if answer[1] is MISS else tier, perf_counter() - started)
        return answer

    def in_ram(self, path: bytes, key: str) -> Answer | None:
        """Return a key's answer if RAM has it, or else None, without waiting.

        What RAM does not know counts as a miss.
        """
        with self._lock:
            answer = self._cache.look_up(path, key)[0] if self._gate.trusts_ram() else None
            self._cache.counts.misses += answer is None
        return answer

    async def get_many(self, path: bytes, keys: Sequence[str]) -> dict[str, Answer]:
        """Read several keys, from RAM or else from the store. What RAM has is of one moment."""
        if not self._gate.lets_in():
            await self._gate.wait()
        answers: dict[str, Answer] = {}
        unknown = []
        with self._lock:
            for key in keys:
                if (answer := self._cache.look_up(path, key)[0]) is None:
                    unknown.append(key)
                else:
                    answers[key] = answer
        for start in range(0, len(unknown), ROUND):
            started = perf_counter()
            answers |= await self._from_store(path, unknown[start : start + ROUND], self._cache.deliver)
            self._meter.time("get_many", "l3", perf_counter() - started)
        return answers

    async def peek(self, path: bytes, key: str) -> Record | None:
        """Return the key's record, even if expired, without decoding it or counting a read."""
        if not self._gate.lets_in():
            await self._gate.wait()
        with self._lock:
            record = self._cache.peek(path, key)
        return (await self._from_store(path, (key,), self._cache.note))[key] if record is UNKNOWN else record

    async def peek_many(self, path: bytes, keys: Sequence[str], admit: bool = False) -> dict[str, Record | None]:
        """Return the keys' records, even if expired, without decoding them. They enter the tiers only with `admit`."""
        if not self._gate.lets_in():
            await self._gate.wait()
        with self._lock:
            records = {key: self._cache.peek(path, key) for key in keys}
        if unknown := [key for key, record in records.items() if record is UNKNOWN]:
            records |= await self._from_store(path, unknown, self._cache.note if admit else lambda *found: found[2])
        return records

    async def prefetch(self, addresses: Sequence[Address], use: Callable[[bytes, str, Record], None]) -> None:
        """Read the keys that RAM knows nothing of. `use` gets each live record under the lock, while it is current."""
        cache, found = self._cache, None
        with self._lock:
            deltas = {path: cache.deltas(path) for path, _ in addresses}
            watches = {at: cache.freshness.add(Watch(*at)) for at in addresses if cache.peek(*at) is UNKNOWN}
        try:
            found = await self._fetch(list(watches)) if watches else None
        finally:
            with self._lock:
                for (path, key), watch in watches.items():
                    cache.freshness.remove(watch)
                    if found is not None and not watch.broken:
                        record = overlay(deltas[path], path, key, found.get((path, key)))
                        if record is not None and record.expires > cache.now():
                            use(path, key, record)

    def _fetch(self, addresses: Sequence[Address]) -> Awaitable[Found]:
        visit = self._runtime.visit()
        if visit is None or is_blocking():
            return counted(self._cache.counts, self._store.read(addresses))
        if visit.fetcher is None:
            visit.fetcher = Fetcher(visit, self._store, self._cache.counts)
        fetcher: Fetcher = visit.fetcher
        return fetcher.read(addresses)

    async def _from_store(self, path: bytes, keys: Sequence[str], use: Use) -> dict[str, Any]:
        """Read keys from the store, and return what `use` makes of each.

        `use` gets each record under the lock, and whether it is known to be current, and so may be cached.
        """
        cache, freshness = self._cache, self._cache.freshness
        results: dict[str, Any] = {}
        retried = False
        while keys:
            if retried:
                await self._runtime.ready()
            with self._lock:
                deltas = cache.deltas(path)
                watches = [freshness.add(Watch(path, key)) for key in keys]
            found = None
            try:
                found = await self._fetch([(path, key) for key in keys])
            finally:
                with self._lock:
                    for watch in watches:
                        freshness.remove(watch)
                    if found is not None:
                        results |= self._use_all(watches, deltas, found, use, retried)
            keys = [key for key in keys if key not in results]
            retried = True
        return results

    def _use_all(
        self, watches: list[Watch], deltas: tuple[Delta, ...], found: Found, use: Use, retried: bool
    ) -> dict[str, Any]:
        """Pass each key's record to `use` and return the results, leaving out the keys that must be read again."""
        results = {}
        for watch in watches:
            path, key = watch.path, watch.key
            stored = found.get((path, key))
            record = overlay(deltas, path, key, stored)
            if not watch.broken:
                results[key] = use(path, key, record, True)
            elif (queued := overlay(self._cache.deltas(path), path, key)) is not UNKNOWN:
                results[key] = use(path, key, queued, False)
            elif retried and record is stored:  # true at some moment of this call, which must end some time
                results[key] = use(path, key, record, False)
        return results
