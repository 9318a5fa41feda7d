"""`hit_curve()` against real replays at the budgets that it speaks of, and what it costs.

Each trace's first 60,000 requests go through `get`, and `set` on a miss, with L1 and L2 each at 2% of its keys.
The mean error leaves out the present budget, where there is none. The cost is that of hits which each reach the policy,
as a bot's do, at the default budgets, against the same with the sample emptied.
"""

import asyncio
import tracemalloc
from functools import partial
from pathlib import Path
from statistics import fmean

from tieredmem import TieredMemory

from .. import synthetic, traces
from ..case import Check, MiB, Plan, Report, Skipped, Table
from ..processes import on_all_cores
from ..timing import awaited_cost, interleaved

_SCALES = (0.25, 0.5, 2, 4, 8)


async def measure(plan: Plan) -> Report:
    if not plan.traces:
        raise Skipped("it needs --traces DIR")
    limit = plan.pick(60_000, 1200)
    results = await on_all_cores(partial(_errors, path, limit) for path in plan.traces.values())
    rows = dict(zip(plan.traces, results, strict=True))
    return Report(
        [Table("Estimated minus real hit ratio, points, by multiple of the budgets", rows)],
        [
            Check("mean error", fmean(abs(error) for row in results for error in row.values()), "<=", 3, "points"),
            Check("memory", await _memory(plan) / MiB, "<=", 1, " MiB"),
            Check("cost of a hit", 100 * await _cost(plan), "<=", 5, "%"),
        ],
        {"most requests": limit},
    )


async def _errors(path: Path, limit: int) -> dict[str, float]:
    keys = traces.read(path)[:limit]
    entries = max(40, len(set(keys)) // 200 * 4)
    curve = (await _replay(keys, entries))[1]
    return {f"{s}x": 100 * (curve.get(s, 0) - (await _replay(keys, int(entries * s)))[0]) for s in _SCALES}


async def _replay(keys: list[str], entries: int) -> tuple[float, dict[float, float]]:
    async with TieredMemory(":memory:", l1_entries=entries, l2_entries=entries) as memory:
        for key in keys:
            if await memory.get(key) is None:
                await memory.set(key, "value")
        stats = memory.stats()
        return (stats.l1_hits + stats.l2_hits) / len(keys), memory.hit_curve()


async def _memory(plan: Plan) -> int:
    """What is freed with a full stack."""
    tracemalloc.start()
    async with TieredMemory(":memory:", l1_entries=500, l2_entries=500) as memory:
        for number in range(plan.pick(20_000, 100)):
            await memory.set(number, 0)
        await memory.flush()
        before = tracemalloc.get_traced_memory()[0]
        for segment in memory._tiers.curve._segments:
            segment.clear()
        held = before - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return held


async def _cost(plan: Plan) -> float:
    keys = [synthetic.key(number) for number in range(plan.pick(20_000, 1000))]
    async with TieredMemory(plan.file()) as memory:
        await memory.set_many(dict.fromkeys(keys, "value"))
        await memory.flush()
        curve = memory._tiers.curve
        threshold = curve.threshold

        async def hits(sampled: bool) -> float:
            curve.threshold, loop = threshold * sampled, asyncio.get_running_loop()
            started = loop.time()
            for start in range(0, len(keys), 1000):
                await awaited_cost(memory.get, keys[start : start + 1000])
                memory._tiers.count_reads()
            return loop.time() - started

        costs = await interleaved({True: partial(hits, True), False: partial(hits, False)}, plan.pick(61, 1))
    return costs[True] / costs[False] - 1
