"""Erasing one user, of three entries and a log of four values, beside few other such users and beside many.

Users are written in random order. "The same cost" is taken to mean within 1.5 times, at the median. Then 100 users are
erased at once, with the scrub, and SQLite's schema version counts the VACUUMs.
"""

import asyncio
import random
import sqlite3
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path
from time import perf_counter

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import interleaved

_AT_ONCE = 100


async def measure(plan: Plan) -> Report:
    few, many, rounds = plan.pick((100, 100_000, 25), (10, 300, 2))
    unscrubbed, scrubbed = {}, {}
    async with AsyncExitStack() as stack:
        for others in (few, many):
            users = random.Random(1).sample(range(others + 2 * rounds), others + 2 * rounds)
            memory = TieredMemory(path := plan.file())
            async with memory:
                for number in users:
                    user = memory.namespace("user", number)
                    await user.set_many({synthetic.key(n): synthetic.value(n) for n in range(3)})
                    await user.log("messages").append(*map(synthetic.value, range(4)))
            await stack.enter_async_context(memory)
            left = iter(sorted(users))
            unscrubbed[f"beside {others:,}"] = partial(_erase, memory, left, False)
            scrubbed[f"beside {others:,}"] = partial(_erase, memory, left, True)
        costs = await interleaved(unscrubbed, rounds)
        columns = {"scrub=False": costs, "with the scrub": await interleaved(scrubbed, min(rounds, 3))}
        before = _vacuums(path)
        await asyncio.gather(*(_erase(memory, left, True) for _ in range(_AT_ONCE)))
        scrubs = _vacuums(path) - before
    growth = costs[f"beside {many:,}"] / costs[f"beside {few:,}"]
    return Report(
        [Table("Erasing a user, ms", by_row(columns))],
        [
            Check("scrub=False, beside many against beside few", growth, "<=", 1.5, "x"),
            Check(f"scrubs for {_AT_ONCE} erasures at once", scrubs, "<=", 3, ""),
        ],
        {"rounds": rounds, "bytes of the larger store": path.stat().st_size},
    )


async def _erase(memory: TieredMemory, users: Iterator[int], scrub: bool) -> float:
    started = perf_counter()
    await memory.namespace("user", next(users)).erase(scrub=scrub)
    return (perf_counter() - started) * 1e3


def _vacuums(path: Path) -> int:
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA schema_version").fetchone()[0]
