"""How soon another process sees a commit: from the return of a durable `set` until a reader gets the new value.

The reader holds every key's old value in L1 and asks once a millisecond. Commits come at random moments.
"""

import asyncio
from functools import partial
from pathlib import Path
from random import Random
from time import monotonic

from tieredmem import TieredMemory

from ..case import Check, Plan, Report, Table
from ..latency import Durations
from ..processes import rendezvous, together

_PATIENCE = 30


async def measure(plan: Plan) -> Report:
    path, commits = plan.file(), plan.pick(800, 20)
    async with TieredMemory(path) as memory:
        await memory.set_many(dict.fromkeys(range(commits), "old"))
    committed, seen = await together(partial(_write, path, commits), partial(_read, path, commits))
    delays = Durations()
    for start, end in zip(committed, seen, strict=True):
        delays.add(end - start)
    row = {name: delays.quantile(share) * 1e3 for name, share in (("p50", 0.5), ("p99", 0.99), ("max", 1))}
    return Report(
        [Table("From a commit until another process sees it, ms", {"tieredmem": row})],
        [Check("p99", row["p99"], "<=", 100, "ms")],
        {"commits": commits, "tieredmem": "defaults"},
    )


async def _write(path: Path, commits: int) -> list[float]:
    random, committed = Random(0), []
    async with TieredMemory(path) as memory:
        await rendezvous()
        for key in range(commits):
            await asyncio.sleep(random.uniform(0, 0.02))
            await memory.set(key, "new", durable=True)
            committed.append(monotonic())
    return committed


async def _read(path: Path, commits: int) -> list[float]:
    seen = []
    async with TieredMemory(path) as memory:
        await memory.get_many(range(commits))
        await rendezvous()
        for key in range(commits):
            async with asyncio.timeout(_PATIENCE):
                while await memory.get(key) == "old":
                    await asyncio.sleep(0.001)
            seen.append(monotonic())
    return seen
