"""What one worker's calls cost, on servers at 127.0.0.1 that sync each write: time, and the CPU of both sides.

A commit's writes each go to a partition of their own. "Hearing" is another worker's poll that brings one such commit of
100 writes, all to partitions that it has cached. "Passing over" is its poll after 5,000 writes to others. The cluster
has three primaries and 12 shards, and its CPU is their sum.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from time import perf_counter, process_time
from typing import Any

from tieredmem import TieredMemory

from .. import servers, synthetic
from ..case import Plan, Report, Skipped, Table

_VALUE = synthetic.value(0)


async def measure(plan: Plan) -> Report:
    rows = {}
    try:
        for kind in (servers.Postgres, servers.Redis, servers.Cluster):
            with kind() as server:
                costs = await _costs(server, plan.pick(1000, 5))
            rows |= {f"{kind.__name__}: {name}": row for name, row in costs.items()}
    except servers.Missing as missing:
        raise Skipped(str(missing)) from None
    return Report([Table("For each call, ms", rows)], [], {"calls": plan.pick(1000, 5)})


async def _costs(server: Any, calls: int) -> dict[str, dict[str, float]]:
    users = count()

    async def timed(call: Callable[[], Awaitable[object]], times: int) -> dict[str, float]:
        await call()
        before = perf_counter(), process_time(), servers.cpu_seconds(server)
        for _ in range(times):
            await call()
        after = perf_counter(), process_time(), servers.cpu_seconds(server)
        names = "time", "worker's CPU", "server's CPU"
        return {name: 1e3 * (late - early) / times for name, early, late in zip(names, before, after, strict=True)}

    async def commit(writes: int) -> None:
        for _ in range(writes):
            await writer.namespace("user", next(users) % 10_000).set("k", _VALUE)
        await writer.flush()

    async with TieredMemory(server.url) as writer:
        rows = {
            "commit of 1": await timed(partial(commit, 1), calls),
            "commit of 100": await timed(partial(commit, 100), calls // 5),
            "cold read": await timed(lambda: writer.get(next(users)), calls),
            "empty poll": await timed(writer.catch_up, calls),
        }
        async with TieredMemory(server.url) as reader:
            feed = reader._engine.cache.freshness

            async def hear() -> None:
                await reader.catch_up()
                feed.position = position  # so that the next poll covers the same commits

            await reader.catch_up()
            position = feed.position
            await commit(5 * calls)
            rows["passing over"] = await timed(hear, calls // 5)
            first = next(users) + 1
            for user in range(first, first + 100):  # a worker hears only of partitions that it has cached
                await reader.namespace("user", user % 10_000).set("other", 0)
            await reader.flush()
            await reader.catch_up()
            position = feed.position
            await commit(100)
            rows["hearing"] = await timed(hear, calls)
    return rows
