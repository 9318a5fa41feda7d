"""The change feed and the WAL while one process overwrites 20,000 keys flat out and another keeps reading them.

Keys are 64 characters long, so that the feed fills early. "Bounded" is taken to mean that the peak in the second half
of the writes is within 1.5 times the peak in the first; steady growth would double it.
"""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, MiB, Plan, Report, Table
from ..processes import rendezvous, together

_KEYS = 20_000
_QUARTERS = 4
_SAMPLES = 25  # in each quarter


async def measure(plan: Plan) -> Report:
    path, writes = plan.file(), plan.pick(400_000, 2000)
    quarters, _ = await together(partial(_write, path, writes), partial(_read, path))
    rows = {f"up to {writes * n // _QUARTERS:,} writes": peaks for n, peaks in enumerate(quarters, 1)}
    checks = []
    for part in ("feed", "WAL"):
        early, late = (max(peaks[part] for peaks in half) for half in (quarters[:2], quarters[2:]))
        checks.append(Check(f"{part}, second half against first", late / early, "<=", 1.5, "x"))
    return Report([Table("Peak size, MiB", rows)], checks, {"writes": writes, "tieredmem": "defaults"})


def _key(number: int) -> str:
    return f"{number % _KEYS:064}"


async def _write(path: Path, writes: int) -> list[dict[str, float]]:
    value, step, samples = synthetic.value(0), writes // (_QUARTERS * _SAMPLES), []
    async with TieredMemory(path) as memory:
        await memory.set(_key(0), value, durable=True)
        await rendezvous()
        for start in range(0, writes, step):
            for number in range(start, start + step):
                await memory.set(_key(number), value)
            samples.append(await asyncio.to_thread(_sizes, path))
        await memory.set("done", True)
    quarters = (samples[start : start + _SAMPLES] for start in range(0, len(samples), _SAMPLES))
    return [{part: max(each[part] for each in quarter) / MiB for part in samples[0]} for quarter in quarters]


async def _read(path: Path) -> None:
    random = Random(0)
    async with TieredMemory(path) as memory, asyncio.timeout(600):
        await rendezvous()
        while not await memory.get("done"):
            await memory.get_many(_key(random.randrange(_KEYS)) for _ in range(20))
            await asyncio.sleep(0.001)


def _sizes(path: Path) -> dict[str, int]:
    # The API does not give the feed's size, so this reads its table.
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as db:
        [(feed,)] = db.execute("SELECT total(length(changes)) FROM feed").fetchall()
    return {"feed": feed, "WAL": Path(f"{path}-wal").stat().st_size, "database": path.stat().st_size}
