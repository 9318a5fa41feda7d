"""How long a plain write takes to reach the file while its event loop never sleeps.

The writer stores the time in a marker now and then. Another process, with no RAM tiers, looks for it every 2 ms.
Where the loop makes no other writes, markers are further apart than the target, so one cannot carry out another.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from time import monotonic

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, Plan, Report, Table
from ..processes import rendezvous, together

_VALUE = synthetic.value(0)
_TARGET = 0.5
_PATIENCE = 60


async def _set(memory: TieredMemory, step: int) -> None:
    await memory.set(synthetic.key(step % 100_000), _VALUE)


async def _hit(memory: TieredMemory, _step: int) -> None:
    await memory.get("hot")


async def _spin(_memory: TieredMemory, _step: int) -> None:
    until = monotonic() + 0.001
    while monotonic() < until:
        pass
    await asyncio.sleep(0)


async def _spin_and_set(memory: TieredMemory, step: int) -> None:
    for each in range(10):
        await _set(memory, 10 * step + each)
    await _spin(memory, step)


# What the loop does over and over, and the seconds between markers.
_LOOPS: dict[str, tuple[Callable[[TieredMemory, int], Awaitable[None]], float]] = {
    "only set": (_set, 0.037),
    "only hits": (_hit, 1.3 * _TARGET),
    "1 ms of CPU, sleep(0)": (_spin, 1.3 * _TARGET),
    "1 ms of CPU, 10 sets, sleep(0)": (_spin_and_set, 0.037),
}


async def measure(plan: Plan) -> Report:
    seconds = plan.pick(5, 0.1)
    paths = {name: plan.file() for name in _LOOPS}
    _, delays = await together(partial(_write, paths, seconds), partial(_watch, paths, seconds))
    rows = {
        name: {"markers": len(each), "p50, ms": median(each) * 1e3, "max, ms": max(each) * 1e3}
        for name, each in delays.items()
    }
    return Report(
        [Table("From a write until it is in the file, by what the loop does", rows)],
        [Check(f"longest delay: {name}", row["max, ms"], "<=", _TARGET * 1e3, "ms") for name, row in rows.items()],
        {"seconds": seconds, "tieredmem": "defaults"},
    )


def _markers(seconds: float, spacing: float) -> list[str]:
    return [f"marker:{n}" for n in range(max(1, int(seconds / spacing)))]


async def _write(paths: dict[str, Path], seconds: float) -> None:
    for name, (action, spacing) in _LOOPS.items():
        async with TieredMemory(paths[name]) as memory:
            await memory.set("hot", _VALUE, durable=True)
            await rendezvous()
            steps, markers = count(), _markers(seconds, spacing)
            for marker in markers:
                await memory.set(marker, monotonic())
                # After the last one the loop stays busy, or closing would carry it out.
                until = monotonic() + (min(seconds, 2 * _TARGET) if marker is markers[-1] else spacing)
                while monotonic() < until:
                    await action(memory, next(steps))


async def _watch(paths: dict[str, Path], seconds: float) -> dict[str, list[float]]:
    delays: dict[str, list[float]] = {name: [] for name in _LOOPS}
    for name, (_, spacing) in _LOOPS.items():
        async with TieredMemory(paths[name], l1_bytes=0, l2_bytes=0) as memory:
            await rendezvous()
            for marker in _markers(seconds, spacing):
                async with asyncio.timeout(_PATIENCE):
                    while (written := await memory.get(marker)) is None:
                        await asyncio.sleep(0.002)
                delays[name].append(monotonic() - written)
    return delays
