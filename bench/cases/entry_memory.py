"""What an entry of L1 costs beyond its value's 270 bytes, as the growth of a fresh process's resident memory.

The key is part of the cost. The process first writes half of the entries, so that the write buffer and SQLite's cache
have reached their size, and the figure is the growth over the other half.
"""

import gc
from functools import partial
from pathlib import Path

import psutil

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..processes import alone

_TARGETS = {"in one namespace": 500, "each a user's only key": 1000}


async def measure(plan: Plan) -> Report:
    entries = plan.pick(400_000, 2000)
    costs = {name: await alone(partial(_cost, plan.file(), entries, "user" in name)) for name in _TARGETS}
    checks = [Check(name, costs[name], "<=", target, " bytes") for name, target in _TARGETS.items()]
    return Report([Table("An entry's cost beyond its value", by_row({"bytes": costs}))], checks, {"entries": entries})


async def _cost(path: Path, entries: int, apart: bool) -> float:
    resident = []
    async with TieredMemory(path, l1_bytes=2**40) as memory:
        for half in (range(entries // 2), range(entries // 2, entries)):
            for number in half:
                space, key = (memory.namespace("user", number), "profile") if apart else (memory, synthetic.key(number))
                await space.set(key, synthetic.value(number))
            await memory.flush()
            gc.collect()
            resident.append(psutil.Process().memory_info().rss)
        assert memory.stats().l1_entries == entries
    return (resident[1] - resident[0]) / (entries // 2) - synthetic.VALUE_BYTES
