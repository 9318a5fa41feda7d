"""Ten times the keys, with the default budgets, in fresh processes.

One process fills a file, and its resident memory is sampled from before it opens. Others then open that file and do
the same amount of work whatever its size, on keys drawn at random; their figures are medians of interleaved rounds.
The smaller file's keys all fit in RAM, so its fill evicts less. "The same time" to open is taken as within 1.5 times.
"""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from random import Random
from statistics import median
from time import perf_counter

import psutil

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, MiB, Plan, Report, Table
from ..processes import alone
from ..timing import awaited_cost, per_second

_BUDGETS = {"l1_bytes": 64 * MiB, "l2_bytes": 64 * MiB, "max_pending_bytes": 8 * MiB}
_RSS = "peak RSS growth, MiB"


@dataclass(frozen=True)
class Sizes:
    fewer_keys: int
    more_keys: int
    operations: int
    rounds: int


async def measure(plan: Plan) -> Report:
    sizes = plan.pick(Sizes(100_000, 1_000_000, 20_000, 3), Sizes(300, 3000, 200, 1))
    paths = {keys: plan.file() for keys in (sizes.fewer_keys, sizes.more_keys)}
    samples = {keys: [await alone(partial(_fill, path, keys))] for keys, path in paths.items()}
    for seed in range(sizes.rounds):
        for keys, path in paths.items():
            samples[keys].append(await alone(partial(_use, path, keys, sizes.operations, seed)))
    rows = {}
    for name in {**samples[sizes.fewer_keys][0], **samples[sizes.fewer_keys][1]}:
        few, many = (median(each[name] for each in samples[keys] if name in each) for keys in paths)
        rows[name] = {f"{sizes.fewer_keys:,} keys": few, f"{sizes.more_keys:,} keys": many}
        if not name.endswith("MiB"):
            rows[name]["growth"] = many / few
    checks = [
        Check(f"{name.rpartition(',')[0]}, growth", row["growth"], "<=", 1.5, "x")
        for name, row in rows.items()
        if "growth" in row
    ]
    share = samples[sizes.more_keys][0][_RSS] * MiB / sum(_BUDGETS.values())
    checks.append(Check("peak RSS growth against the three budgets", share, "<=", 1.5, "x"))
    return Report([Table("Cost by the number of keys", rows)], checks, {**asdict(sizes), **_BUDGETS})


async def _fill(path: Path, keys: int) -> dict[str, float]:
    process, value = psutil.Process(), synthetic.value(0)
    before = peak = process.memory_info().rss
    async with TieredMemory(path, **_BUDGETS) as memory:
        started = perf_counter()
        for number in range(keys):
            await memory.set(synthetic.key(number), value)
            if not number % 1000:
                peak = max(peak, process.memory_info().rss)
        await memory.flush()
        elapsed, peak = perf_counter() - started, max(peak, process.memory_info().rss)
    return {_RSS: (peak - before) / MiB, "file, MiB": path.stat().st_size / MiB, "fill, us": elapsed / keys * 1e6}


async def _use(path: Path, keys: int, operations: int, seed: int) -> dict[str, float]:
    chosen = [synthetic.key(n) for n in Random(seed).sample(range(keys), operations)]
    value, openings = synthetic.value(0), []
    for _ in range(9):
        started = perf_counter()
        async with TieredMemory(path, **_BUDGETS) as memory:
            await memory.get(chosen[0])
            openings.append(perf_counter() - started)
    async with TieredMemory(path, **_BUDGETS) as memory:
        cold = 1 / await per_second(chosen, memory.get, 64)
        hit = await awaited_cost(memory.get, chosen, seconds=operations * 1e-5)
        started = perf_counter()
        for key in chosen:
            await memory.set(key, value)
        await memory.flush()
        overwrite = (perf_counter() - started) / operations
    return {
        "overwrite, us": overwrite * 1e6,
        "cold read from 64 tasks, us": cold * 1e6,
        "hit, us": hit * 1e6,
        "open and first read, ms": median(openings) * 1e3,
    }
