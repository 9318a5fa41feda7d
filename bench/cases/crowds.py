"""The process's CPU time for ten times as many concurrent calls, which should be about ten times as much.

The garbage collector is off, since its passes over the waiting tasks grow faster than their number.
"""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from functools import partial
from time import process_time

from tieredmem import TieredMemory

from ..case import Check, Plan, Report, Table
from ..timing import interleaved


async def _pops(memory: TieredMemory, count: int) -> None:
    log = memory.log("queue")
    await log.append(*range(count), durable=True)
    await asyncio.gather(*(log.pop() for _ in range(count)))


async def _windows(memory: TieredMemory, count: int) -> None:
    log = memory.log("window")

    async def turn(number: int) -> None:
        await log.append(number)
        await log.trim(keep=20)
        await log.tail(5)

    await asyncio.gather(*map(turn, range(count)))


async def _beside_loads(
    remove: Callable[[TieredMemory, int], Awaitable[None]], memory: TieredMemory, count: int
) -> None:
    begun, finish = asyncio.Semaphore(0), asyncio.Event()

    async def load() -> int:
        begun.release()
        await finish.wait()
        return 1

    loads = [asyncio.create_task(memory.get_or_set(n, load, tags=[f"kept {n}"])) for n in range(count)]
    for _ in loads:
        await begun.acquire()
    await asyncio.gather(*(remove(memory, number) for number in range(count)))
    finish.set()
    await asyncio.gather(*loads)


_CROWDS = {
    "pops": _pops,
    "append, trim and tail": _windows,
    "invalidations beside loads": partial(_beside_loads, lambda memory, n: memory.invalidate(f"dropped {n}")),
    "erasures beside loads": partial(_beside_loads, lambda memory, n: memory.namespace("user", n).erase(scrub=False)),
}


async def measure(plan: Plan) -> Report:
    few = plan.pick(500, 10)

    async def cpu_time(crowd: Callable[[TieredMemory, int], Awaitable[None]], count: int) -> float:
        async with TieredMemory(plan.file()) as memory:
            gc.disable()
            try:
                started = process_time()
                await crowd(memory, count)
                await memory.flush()
                return (process_time() - started) * 1e3
            finally:
                gc.enable()

    rows = {}
    for name, crowd in _CROWDS.items():
        sizes = {"few, ms": partial(cpu_time, crowd, few), "ten times as many, ms": partial(cpu_time, crowd, 10 * few)}
        rows[name] = await interleaved(sizes, plan.rounds)
    checks = [Check(name, row["ten times as many, ms"] / row["few, ms"], "<=", 15, "x") for name, row in rows.items()]
    return Report([Table("CPU time of concurrent calls", rows)], checks, {"few": few, "rounds": plan.rounds})
