"""Times contenders fairly."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from statistics import median
from time import perf_counter
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


async def interleaved(contenders: Mapping[K, Callable[[], Awaitable[float]]], rounds: int) -> dict[K, float]:
    """Each contender's median. They take turns, a different one first, so that the machine's drift falls on all."""
    names = list(contenders)
    samples: dict[K, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            gc.collect()  # nobody pays for the garbage of the one before
            await asyncio.sleep(0)
            samples[name].append(await contenders[name]())
    return {name: median(values) for name, values in samples.items()}


async def share_out(items: Iterable[T], operation: Callable[[T], Awaitable[object]], tasks: int) -> None:
    left = iter(items)

    async def work() -> None:
        for item in left:
            await operation(item)

    await asyncio.gather(*(work() for _ in range(tasks)))


async def per_second(items: Sequence[T], operation: Callable[[T], Awaitable[object]], tasks: int) -> float:
    started = perf_counter()
    await share_out(items, operation, tasks)
    return len(items) / (perf_counter() - started)


async def awaited_cost(call: Callable[[T], Awaitable[object]], items: Sequence[T], seconds: float = 0) -> float:
    """Seconds a call, over one pass of `items` or as many as fill `seconds`."""
    calls, started = 0, perf_counter()
    while True:
        for item in items:
            await call(item)
        calls += len(items)
        if (elapsed := perf_counter() - started) >= seconds:
            return elapsed / calls


async def direct_cost(call: Callable[[T], object], items: Sequence[T], seconds: float = 0) -> float:
    """`awaited_cost` for a synchronous peer, which must not pay for a wrapper."""
    calls, started = 0, perf_counter()
    while True:
        for item in items:
            call(item)
        calls += len(items)
        if (elapsed := perf_counter() - started) >= seconds:
            return elapsed / calls
