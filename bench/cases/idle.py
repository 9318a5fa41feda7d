"""An idle instance: the CPU time of all the threads of a fresh process that holds 1,000 entries and only sleeps."""

import asyncio
from functools import partial
from pathlib import Path
from time import perf_counter, process_time

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, Plan, Report, Table
from ..processes import alone


async def measure(plan: Plan) -> Report:
    seconds = plan.pick(8, 0.2)
    percent = await alone(partial(_percent_of_a_core, plan.file(), seconds))
    return Report(
        [Table("An idle instance", {"tieredmem": {"% of a core": percent}})],
        [Check("share of a core", percent, "<=", 1, "%")],
        {"seconds": seconds, "tieredmem": "defaults, metrics on"},
    )


async def _percent_of_a_core(path: Path, seconds: float) -> float:
    async with TieredMemory(path) as memory:
        await memory.set_many({synthetic.key(n): synthetic.value(n) for n in range(1000)}, durable=True)
        await asyncio.sleep(seconds / 8)
        used, started = process_time(), perf_counter()
        await asyncio.sleep(seconds)
        return 100 * (process_time() - used) / (perf_counter() - started)
