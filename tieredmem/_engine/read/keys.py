"""Reading a key: from the tiers, else the write buffer, else the store with the buffer laid over it."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from ..._core.cache import Answer, Cache
from ..._core.delta import UNKNOWN, overlay
from ..._core.freshness import Watch
from ..._core.tiers import MISS
from ..._model import Address, Record
from ...metrics._publisher import Meter
from ..runtime import Runtime
from .fetcher import ROUND, Fetcher
from .gate import Gate

_READS_PER_SAMPLE = 17  # observing one in a histogram takes a tenth of a read of the store


class KeyReader:
    """Answers the reads that `Tiers.hit` could not."""

    def __init__(self, runtime: Runtime, cache: Cache, gate: Gate, fetcher: Fetcher, meter: Meter) -> None:
        self._runtime = runtime
        self._cache = cache
        self._gate = gate
        self._fetcher = fetcher
        self._meter = meter
        self._until_sample = 0

    async def get(self, path: bytes, key: str) -> Answer:
        if not self._gate.lets_in():
            await self._gate.wait()
        cache, started = self._cache, perf_counter()
        answer, tier = cache.look_up(path, key)
        if answer is None:  # one round of `_from_store` for one key, inlined for speed
            address, deltas, watch = (path, key), cache.buffer.deltas, cache.freshness.add(Watch(path, key))
            try:
                found = await self._fetcher.read((address,))
            finally:
                cache.freshness.remove(watch)
            if watch.broken:
                await self._runtime.ready()
                answer = (await self._from_store(path, (key,), cache.deliver))[key]
            else:
                answer = cache.deliver(path, key, overlay(deltas, path, key, found.get(address)), True)
        if tier != "l1":  # the gate sends only a sample of those this way
            self._until_sample = (self._until_sample - 1) % _READS_PER_SAMPLE
        if tier == "l1" or self._until_sample == _READS_PER_SAMPLE - 1:
            self._meter.time("get", "miss" if answer[1] is MISS else tier, perf_counter() - started)
        return answer

    def in_ram(self, path: bytes, key: str) -> Answer | None:
        """For a read that must not wait. What RAM does not know counts as a miss."""
        answer = self._cache.look_up(path, key)[0] if self._gate.trusts_ram() else None
        self._cache.counts.misses += answer is None
        return answer

    async def get_many(self, path: bytes, keys: Sequence[str]) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        for start in range(0, len(keys) or 1, ROUND):
            if not self._gate.lets_in():
                await self._gate.wait()
            unknown = []
            for key in keys[start : start + ROUND]:
                if (answer := self._cache.look_up(path, key)[0]) is None:
                    unknown.append(key)
                else:
                    answers[key] = answer
            if unknown:
                started = perf_counter()
                answers |= await self._from_store(path, unknown, self._cache.deliver)
                self._meter.time("get_many", "l3", perf_counter() - started)
        return answers

    async def peek(self, path: bytes, key: str) -> Record | None:
        """The key's record, even if expired, without decoding it or counting a read."""
        if not self._gate.lets_in():
            await self._gate.wait()
        record = self._cache.peek(path, key)
        return (await self._from_store(path, (key,), self._cache.note))[key] if record is UNKNOWN else record

    async def peek_many(self, path: bytes, keys: Sequence[str], admit: bool = False) -> dict[str, Record | None]:
        """They enter the tiers only with `admit`."""
        if not self._gate.lets_in():
            await self._gate.wait()
        records = {key: self._cache.peek(path, key) for key in keys}
        if unknown := [key for key, record in records.items() if record is UNKNOWN]:
            records |= await self._from_store(path, unknown, self._cache.note if admit else lambda *found: found[2])
        return records

    async def prefetch(self, addresses: Sequence[Address]) -> dict[Address, Record]:
        """The live records of those keys that RAM knows nothing of. They are current until the caller next yields."""
        cache = self._cache
        deltas = cache.buffer.deltas
        watches = {at: cache.freshness.add(Watch(*at)) for at in addresses if cache.peek(*at) is UNKNOWN}
        try:
            found = await self._fetcher.read(list(watches)) if watches else {}
        finally:
            for watch in watches.values():
                cache.freshness.remove(watch)
        records = {at: overlay(deltas, *at, found.get(at)) for at, watch in watches.items() if not watch.broken}
        return {at: record for at, record in records.items() if record is not None and record.expires > cache.now()}

    async def _from_store(
        self, path: bytes, keys: Sequence[str], use: Callable[[bytes, str, Record | None, bool], Any]
    ) -> dict[str, Any]:
        """`use` gets each record in the same turn in which it is known to be current, and whether it may be cached."""
        buffer, freshness = self._cache.buffer, self._cache.freshness
        results, retried = {}, False
        while keys:
            if retried:
                await self._runtime.ready()
            deltas = buffer.deltas
            watches, addresses = [], []
            for key in keys:
                watches.append(freshness.add(Watch(path, key)))
                addresses.append((path, key))
            try:
                found = await self._fetcher.read(addresses)
            finally:
                for watch in watches:
                    freshness.remove(watch)
            keys = []
            for watch in watches:
                key = watch.key
                stored = found.get((path, key))
                record = overlay(deltas, path, key, stored)
                if not watch.broken:
                    results[key] = use(path, key, record, True)
                elif (queued := overlay(buffer.deltas, path, key)) is not UNKNOWN:
                    results[key] = use(path, key, queued, False)
                elif retried and record is stored:  # true at some moment of this call, which must end some time
                    results[key] = use(path, key, record, False)
                else:
                    keys.append(key)
            retried = True
        return results
