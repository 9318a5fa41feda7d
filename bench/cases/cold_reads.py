"""Cold reads: a newly opened cache reads distinct keys in random order. The system has the file in its page cache.

diskcache called directly blocks the event loop, so the targets are against diskcache in threads. The floor is
aiosqlite alone on tieredmem's file: one query for all the reads that wait, and `unpackb`, with no cache and no checks.
"""

import asyncio
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import aiosqlite
from msgpack import unpackb

from tieredmem import TieredMemory

from .. import disk_peer, synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import direct_cost, interleaved, per_second


async def measure(plan: Plan) -> Report:
    stored, reads = plan.pick((30_000, 6000), (1000, 300))
    path, folder = plan.file(), plan.folder()
    async with TieredMemory(path) as memory:
        await memory.set_many({synthetic.key(n): synthetic.value(n) for n in range(stored)})
    with disk_peer.open_cache(folder) as cache, cache.transact():
        for number in range(stored):
            cache.set(synthetic.key(number), synthetic.value(number))
    keys = [synthetic.key(n) for n in Random(0).sample(range(stored), reads)]

    async def ours(tasks: int) -> float:
        async with TieredMemory(path) as memory:
            rate = await per_second(keys, memory.get, tasks)
            assert memory.stats().l3_hits == reads
            return rate

    async def in_threads(tasks: int, threads: int | None) -> float:
        with disk_peer.open_cache(folder) as cache:
            return await disk_peer.per_second_in_threads(keys, cache.get, tasks, threads)

    async def blocking() -> float:
        with disk_peer.open_cache(folder) as cache:
            return 1 / await direct_cost(cache.get, keys)

    async def rates(tasks: int) -> dict[str, float]:
        peers = {name: partial(in_threads, tasks, threads) for name, threads in disk_peer.POOLS.items()}
        contenders = {"tieredmem": partial(ours, tasks), **peers, "diskcache, blocking the loop": blocking}
        contenders["aiosqlite alone"] = partial(_floor, path, keys, tasks)
        return await interleaved(contenders, plan.rounds)

    columns = {"64 tasks": await rates(64), "1 task": await rates(1)}
    return Report(
        [Table("Cold reads a second (higher is better)", by_row(columns), list(columns))],
        [
            Check("64 tasks, speed against diskcache in threads", disk_peer.lead(columns["64 tasks"]), ">=", 5, "x"),
            Check("1 task, speed against diskcache in threads", disk_peer.lead(columns["1 task"]), ">=", 1.2, "x"),
        ],
        {"keys": stored, "reads": reads, "rounds": plan.rounds, "tieredmem": "defaults", "diskcache": disk_peer.NORMAL},
    )


async def _floor(path: Path, keys: list[str], tasks: int) -> float:
    waiting: dict[bytes, asyncio.Future[bytes]] = {}

    async def alone(key: str) -> Any:
        (row,) = await db.execute_fetchall("SELECT value FROM entries WHERE address = ?", (b"\0" + key.encode(),))
        return unpackb(row[0])

    async def answer() -> None:
        readers = waiting.copy()
        waiting.clear()
        sql = f"SELECT address, value FROM entries WHERE address IN ({','.join('?' * len(readers))})"
        for address, value in await db.execute_fetchall(sql, list(map(bytearray, readers))):
            readers[address].set_result(value)

    async def together(key: str) -> Any:
        if not waiting:
            queries.create_task(answer())
        waiting[b"\0" + key.encode()] = value = asyncio.Future[bytes]()
        return unpackb(await value)

    async with aiosqlite.connect(path) as db, asyncio.TaskGroup() as queries:
        return await per_second(keys, alone if tasks == 1 else together, tasks)
