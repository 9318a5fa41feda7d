"""A restart halfway through each trace's first 60,000 requests, with and without `warm_start`, and no restart.

L1 and L2 each hold 5% of the distinct keys. The second half starts as soon as `open` returns, so it runs beside the
reading back. `open` is timed apart, on a store whose list has 50,000 keys.
"""

from functools import partial
from pathlib import Path
from time import perf_counter

from tieredmem import TieredMemory

from .. import traces
from ..case import Check, Plan, Report, Skipped, Table
from ..processes import on_all_cores
from ..timing import interleaved


async def measure(plan: Plan) -> Report:
    if not plan.traces:
        raise Skipped("it needs --traces DIR")
    limit = plan.pick(60_000, 600)
    results = await on_all_cores(partial(_hits, plan, path, limit) for path in plan.traces.values())
    rows = dict(zip(plan.traces, results, strict=True))
    total = {way: sum(row[way] for row in results) for way in results[0]}
    won = (total["warm"] - total["cold"]) / max(1, total["no restart"] - total["cold"])
    opening = await _opening(plan)
    return Report(
        [Table("RAM hits in the second half", {**rows, "all": total})],
        [
            Check("share of the lost hits that is won back", won, ">=", 0.5, ""),
            Check("time of open, against a cold one", opening[True] / opening[False], "<=", 1.1, "x"),
        ],
        {"most requests": limit},
    )


async def _hits(plan: Plan, path: Path, limit: int) -> dict[str, float]:
    keys, hits = traces.read(path)[:limit], {}
    entries, half = max(50, len(set(keys)) // 20), len(keys) // 2
    for way in ("no restart", "cold", "warm"):
        make = partial(TieredMemory, plan.file(), l1_entries=entries, l2_entries=entries, warm_start=way == "warm")
        memory = make()
        await _replay(memory, keys[:half])
        if way != "no restart":
            await memory.close()
            memory = make()
        async with memory:
            hits[way] = await _replay(memory, keys[half:])
    return hits


async def _replay(memory: TieredMemory, keys: list[str]) -> int:
    before = memory.stats()
    for key in keys:
        if await memory.get(key) is None:
            await memory.set(key, "value")
    after = memory.stats()
    return after.l1_hits + after.l2_hits - before.l1_hits - before.l2_hits


async def _opening(plan: Plan) -> dict[bool, float]:
    file = plan.file()
    async with TieredMemory(file, warm_start=True) as memory:
        await memory.drain()
        await memory.set_many(dict.fromkeys(range(plan.pick(50_000, 100))))

    async def opening(warm: bool) -> float:
        started = perf_counter()
        async with TieredMemory(file, warm_start=warm):
            return perf_counter() - started

    return await interleaved({warm: partial(opening, warm) for warm in (True, False)}, plan.pick(41, 1))
