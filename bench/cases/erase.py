"""Erasing one user, of three entries and a log of four values, beside few other such users and beside many.

Users are written in random order. "The same cost" is taken to mean within 1.5 times, at the median; the first erasure
is shown too. They begin 2 s after the store was filled; any sooner, each also searches up to 4 MiB of change feed.
"""

import asyncio
import random
from collections.abc import Iterator
from contextlib import AsyncExitStack
from functools import partial
from time import perf_counter

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import interleaved


async def measure(plan: Plan) -> Report:
    few, many, rounds = plan.pick((100, 100_000, 25), (10, 300, 2))
    contenders, first = {}, {}
    async with AsyncExitStack() as stack:
        for others in (few, many):
            users = random.Random(1).sample(range(others + rounds + 1), others + rounds + 1)
            memory = TieredMemory(plan.file())
            async with memory:
                for number in users:
                    user = memory.namespace("user", number)
                    await user.set_many({synthetic.key(n): synthetic.value(n) for n in range(3)})
                    await user.log("messages").append(*map(synthetic.value, range(4)))
            await stack.enter_async_context(memory)
            await asyncio.sleep(plan.pick(2, 0))
            erase = contenders[f"beside {others:,}"] = partial(_erase, memory, iter(sorted(users)))
            first[f"beside {others:,}"] = await erase()
        costs = await interleaved(contenders, rounds)
    return Report(
        [Table("Erasing a user, ms", by_row({"median": costs, "first": first}))],
        [Check("beside many against beside few", costs[f"beside {many:,}"] / costs[f"beside {few:,}"], "<=", 1.5, "x")],
        {"rounds": rounds},
    )


async def _erase(memory: TieredMemory, users: Iterator[int]) -> float:
    started = perf_counter()
    await memory.namespace("user", next(users)).erase()
    return (perf_counter() - started) * 1e3
