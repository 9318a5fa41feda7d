"""How long an erase of one large partition delays durable writes to other partitions, on a server.

The erasing worker and another each make a durable write every 5 ms, until the erase and its sweeping are over. A delay
is a write's time beyond the median of those before the erase. The servers are filled at once, and measured in turn.
"""

import asyncio
from functools import partial
from statistics import median
from time import perf_counter

from tieredmem import TieredMemory

from .. import processes, servers
from ..case import Check, Plan, Report, Skipped, Table

_BATCH = 5000


async def measure(plan: Plan) -> Report:
    entries = plan.pick(1_000_000, 1000)
    try:
        # Neither server is left rewriting its files, after the filling, while it is measured.
        with (
            servers.Postgres(max_wal_size="8GB", autovacuum="off") as postgres,
            servers.Redis(auto_aof_rewrite_percentage=0) as redis,
        ):
            urls = {"PostgreSQL": f"{postgres.url}?prefix=erase", "Redis": f"{redis.url}?prefix=erase"}
            await processes.together(*(partial(_fill, url, entries) for url in urls.values()))
            postgres.ask("ANALYZE")
            rows = {name: await _erase(url, plan.pick(3, 0.05)) for name, url in urls.items()}
    except servers.Missing as missing:
        raise Skipped(str(missing)) from None
    checks = [
        Check(f"{name}: longest delay of a write", max(row["own delay, ms"], row["other's delay, ms"]), "<=", 100, "ms")
        for name, row in rows.items()
    ]
    return Report([Table(f"During an erase of {entries:,} entries", rows)], checks, {"entries": entries})


async def _fill(url: str, entries: int) -> None:
    async with TieredMemory(url, l1_bytes=0, l2_bytes=0, registry=None) as mem:
        for start in range(0, entries, _BATCH):
            await mem.namespace("user", "large").set_many({n: n for n in range(start, min(entries, start + _BATCH))})
            await mem.flush()


async def _erase(url: str, calm: float) -> dict[str, float]:
    async def write(mem: TieredMemory, user: int, until: asyncio.Future[None]) -> list[float]:
        times: list[float] = []
        while not (times and until.done()):
            began = perf_counter()
            await mem.namespace("user", user).set("k", began, durable=True)
            times.append(perf_counter() - began)
            await asyncio.sleep(0.005)
        return times

    async def beside(work: asyncio.Future[None]) -> tuple[list[float], list[float]]:
        times = await asyncio.gather(write(eraser, 1, work), write(other, 2, work))
        await work
        return times

    async def erase() -> None:
        await eraser.namespace("user", "large").erase()
        await eraser.drain()

    async with TieredMemory(url, registry=None) as eraser, TieredMemory(url, registry=None) as other:
        before, _ = await beside(asyncio.ensure_future(asyncio.sleep(calm)))
        usual = median(before)
        began = perf_counter()
        own, others = await beside(asyncio.ensure_future(erase()))
        return {
            "the erase, s": perf_counter() - began,
            "usual write, ms": 1e3 * usual,
            "longest delay before it, ms": 1e3 * (max(before) - usual),
            "own delay, ms": 1e3 * (max(own) - usual),
            "other's delay, ms": 1e3 * (max(others) - usual),
        }
