"""Resident memory while a fresh process goes through distinct locks, loads, tags or namespaces, from 500 tasks.

Budgets are small, so that the tiers are full long before the first reading, a fifth of the way through. "Flat" is
taken to mean that memory then grows by less than one pointer, 8 bytes, for each item. Values are small integers.
"""

from functools import partial
from pathlib import Path

import psutil

from tieredmem import TieredMemory

from ..case import Check, MiB, Plan, Report, Table
from ..processes import on_all_cores
from ..timing import share_out

_BUDGETS = {"l1_bytes": 4 * MiB, "l2_bytes": 4 * MiB, "max_pending_bytes": 2 * MiB}
_TASKS = 500  # they share commits, without which a million locks would take too long
_STAGES = 5


async def _lock(memory: TieredMemory, number: int) -> None:
    async with memory.lock(number):
        pass


async def _load(memory: TieredMemory, number: int) -> None:
    async def loader() -> int:
        return number

    await memory.get_or_set(number, loader)


async def _tag(memory: TieredMemory, number: int) -> None:
    await memory.set(number, number, tags=[f"tag:{number}"])


async def _namespace(memory: TieredMemory, number: int) -> None:
    await memory.namespace("user", number).set("seen", number)


_KINDS = {"locks": _lock, "loads": _load, "tags": _tag, "namespaces": _namespace}


async def measure(plan: Plan) -> Report:
    items = plan.pick(1_000_000, 500)
    stage = items // _STAGES
    readings = await on_all_cores(partial(_growth, plan.file(), kind, stage) for kind in _KINDS)
    rows, checks = {}, []
    for kind, growth in zip(_KINDS, readings, strict=True):
        rows[kind] = {f"after {stage * n:,}": size / MiB for n, size in enumerate(growth, 1)}
        checks.append(Check(f"{kind}, growth for each", (growth[-1] - growth[0]) / (items - stage), "<=", 8, "bytes"))
    return Report([Table("RSS growth since opening, MiB", rows)], checks, {"items": items, **_BUDGETS})


async def _growth(path: Path, kind: str, stage: int) -> list[int]:
    process, growth = psutil.Process(), []
    async with TieredMemory(path, **_BUDGETS) as memory:
        before = process.memory_info().rss
        for start in range(0, _STAGES * stage, stage):
            await share_out(range(start, start + stage), partial(_KINDS[kind], memory), _TASKS)
            await memory.flush()
            growth.append(process.memory_info().rss - before)
    return growth
