"""Quantiles of durations, and the event loop's lag."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import exp, log
from time import perf_counter

_BUCKETS_PER_E = 100  # 1% wide
_TICK = 0.001


class Durations:
    """A histogram, so that a long run neither grows nor feeds the garbage collector."""

    def __init__(self) -> None:
        self.buckets: Counter[int] = Counter()

    def __len__(self) -> int:
        return self.buckets.total()

    def add(self, seconds: float) -> None:
        self.buckets[round(log(max(seconds, 1e-9)) * _BUCKETS_PER_E)] += 1

    def merge(self, other: "Durations") -> None:
        self.buckets.update(other.buckets)

    def quantile(self, share: float) -> float:
        """In seconds; 0 if nothing was added."""
        left = share * len(self)
        for bucket in sorted(self.buckets):
            left -= self.buckets[bucket]
            if left <= 0:
                return exp(bucket / _BUCKETS_PER_E)
        return 0.0


@asynccontextmanager
async def loop_lag() -> AsyncIterator[Durations]:
    """How late a 1 ms timer fires while the block runs."""
    lag = Durations()

    async def watch() -> None:
        while True:
            due = perf_counter() + _TICK
            await asyncio.sleep(_TICK)
            lag.add(perf_counter() - due)

    watcher = asyncio.create_task(watch())
    try:
        yield lag
    finally:
        watcher.cancel()
