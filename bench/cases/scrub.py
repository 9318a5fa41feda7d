"""A scrub of a 1 GB store, against a bare VACUUM and truncating checkpoint of the same file, both synced.

During one more scrub another process makes a hit, a cold read, a plain write and a durable write, each in a task of its
own, every 5 ms. A hit has waited if it let the event loop run something else.
"""

import asyncio
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from time import perf_counter

from tieredmem import TieredMemError, TieredMemory

from ..case import Check, Plan, Report, Table, by_row
from ..processes import rendezvous, together
from ..timing import interleaved

_VALUE_BYTES = 1900  # two to a page
_BARE = "VACUUM and checkpoint"


async def measure(plan: Plan) -> Report:
    path, entries, rounds = plan.file(), plan.pick(500_000, 1000), plan.pick(3, 1)
    async with TieredMemory(path) as memory:
        for start in range(0, entries, 1000):
            await memory.set_many({n: Random(n).randbytes(_VALUE_BYTES) for n in range(start, start + 1000)})

    async def ours() -> float:
        async with TieredMemory(path) as memory:
            await memory.delete("any", durable=True)
            started = perf_counter()
            await memory.scrub()
            return perf_counter() - started

    async def bare() -> float:
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            started = perf_counter()
            db.executescript("PRAGMA synchronous = FULL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
            return perf_counter() - started

    seconds = await interleaved({"scrub": ours, _BARE: bare}, rounds)
    _, calls = await together(partial(_scrub, path), partial(_call, path, entries))
    return Report(
        [Table("Rewriting the store", by_row({"s": seconds})), Table("Another process, during a scrub", calls)],
        [
            Check(f"time against a bare {_BARE}", seconds["scrub"] / seconds[_BARE], "<=", 1.5, "x"),
            Check("calls that failed meanwhile", sum(row["failed"] for row in calls.values()), "<=", 0, ""),
            Check("hits that waited meanwhile", calls["hit"]["waited"], "<=", 0, ""),
        ],
        {"rounds": rounds, "bytes": path.stat().st_size},
    )


async def _scrub(path: Path) -> None:
    async with TieredMemory(path) as memory:
        await rendezvous()
        await memory.scrub()
        await rendezvous()


async def _call(path: Path, entries: int) -> dict[str, dict[str, float]]:
    async def repeat(call: Callable[[int], Awaitable[object]]) -> dict[str, float]:
        row = dict.fromkeys(("calls", "failed", "waited", "longest, ms"), 0.0)
        for number in count():
            yielded: list[bool] = []
            asyncio.get_running_loop().call_soon(yielded.append, True)
            started = perf_counter()
            try:
                await call(number)
            except TieredMemError:
                row["failed"] += 1
            row["calls"] += 1
            row["waited"] += len(yielded)
            row["longest, ms"] = max(row["longest, ms"], (perf_counter() - started) * 1e3)
            if ended.done():
                break
            await asyncio.sleep(0.005)
        return row

    async with TieredMemory(path) as memory:
        await memory.set("hot", 1, durable=True)
        await rendezvous()
        ended = asyncio.ensure_future(rendezvous())
        calls = {
            "hit": lambda _: memory.get("hot"),
            "cold read": lambda number: memory.get(number * 7919 % entries),
            "plain write": lambda number: memory.set(f"plain {number}", number),
            "durable write": lambda number: memory.set("durable", number, durable=True),
        }
        return dict(zip(calls, await asyncio.gather(*map(repeat, calls.values())), strict=True))
