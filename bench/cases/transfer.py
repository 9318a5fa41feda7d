"""Export and import of a small store and of one ten times as large, each in a fresh process with small budgets.

"Flat" is taken to mean that peak memory grows by less than 8 bytes for each further entry.
"""

import asyncio
from functools import partial
from pathlib import Path
from time import perf_counter

import psutil

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, MiB, Plan, Report, Table
from ..processes import alone

_BUDGETS = {"l1_bytes": 4 * MiB, "l2_bytes": 4 * MiB, "max_pending_bytes": 2 * MiB}


async def measure(plan: Plan) -> Report:
    small, large = plan.pick((100_000, 1_000_000), (100, 1000))
    rows = {}
    for size in (small, large):
        source, export = plan.file(), plan.folder() / "export.jsonl"
        async with TieredMemory(source, l1_bytes=0, l2_bytes=0) as memory:
            for number in range(size):
                await memory.namespace("user", number // 10).set(synthetic.key(number), synthetic.value(number))
        rows[f"export, {size:,}"] = await alone(partial(_run, source, "export", export, size))
        rows[f"import_, {size:,}"] = await alone(partial(_run, plan.file(), "import_", export, size))
    checks = []
    for verb in ("export", "import_"):
        growth = rows[f"{verb}, {large:,}"]["peak RSS growth, MiB"] - rows[f"{verb}, {small:,}"]["peak RSS growth, MiB"]
        checks.append(Check(f"{verb}, growth for each entry", growth * MiB / (large - small), "<=", 8, "bytes"))
    return Report([Table("By the number of entries", rows)], checks, dict(_BUDGETS))


async def _run(store: Path, verb: str, export: Path, size: int) -> dict[str, float]:
    process = psutil.Process()
    async with TieredMemory(store, **_BUDGETS) as memory:
        before = peak = process.memory_info().rss
        started, work = perf_counter(), asyncio.ensure_future(getattr(memory, verb)(export))
        while not (await asyncio.wait([work], timeout=0.05))[0]:
            peak = max(peak, process.memory_info().rss)
        assert work.result() == size
        return {"seconds": perf_counter() - started, "peak RSS growth, MiB": (peak - before) / MiB}
