"""The longest that the event loop is held by calls on very much data, in a fresh process.

A task that only sleeps notes the longest wait between its turns. Python's full garbage collections walk every object of
the process, and are timed apart: the second column has waits with those taken out.
"""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from time import perf_counter

from tieredmem import TieredMemory
from tieredmem.chat import Conversation

from .. import synthetic
from ..case import Check, Plan, Report, Table
from ..processes import alone

_ALL, _OURS = "longest, ms", "without the collector"


async def measure(plan: Plan) -> Report:
    many = plan.pick(100_000, 300)
    rows = await alone(partial(_stalls, plan.file(), many))
    checks = [Check(name, row[_ALL], "<=", 25, " ms") for name, row in rows.items()]
    return Report([Table("Stalls of the loop", rows)], checks, {"entries": many, "filled": 10 * many})


async def _stalls(path: Path, many: int) -> dict[str, dict[str, float]]:
    rows = {}
    async with TieredMemory(path) as memory:
        space = memory.namespace("big")

        async def fill(count: int, value: object) -> None:
            for number in range(count):
                await space.set(synthetic.key(number), value)
                if not number % 100:  # as a bot yields between its messages
                    await asyncio.sleep(0)
            await memory.flush()

        async def emptied(call: Callable[[], Awaitable[None]]) -> None:
            await call()
            while memory.stats().l1_entries:
                await asyncio.sleep(0.01)

        for name, call in (("clear", space.clear), ("erase", space.erase)):
            await fill(many, 1)
            rows[name] = await _longest(emptied(call))
        chat = Conversation(memory.namespace("chat"))
        for _ in range(many // 100):
            await chat.add([{"role": "user", "content": "Where is my order?"}] * 100)
        await memory.flush()
        rows["history()"] = await _longest(chat.history())
        rows["filling"] = await _longest(fill(10 * many, synthetic.value(0)))
    return rows


async def _longest(work: Awaitable[object]) -> dict[str, float]:
    collecting, began, row = 0.0, 0.0, {_ALL: 0.0, _OURS: 0.0}

    def note(phase: str, _info: object) -> None:
        nonlocal collecting, began
        if phase == "stop":
            collecting += perf_counter() - began
        began = perf_counter()

    gc.callbacks.append(note)
    task = asyncio.ensure_future(work)
    while not task.done():
        collecting, started = 0.0, perf_counter()
        await asyncio.sleep(0.0005)
        waited = perf_counter() - started
        row = {_ALL: max(row[_ALL], waited * 1e3), _OURS: max(row[_OURS], (waited - collecting) * 1e3)}
    gc.callbacks.remove(note)
    await task
    return row
