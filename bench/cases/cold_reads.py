"""Cold reads: distinct keys in random order, none of them in RAM. The system has the file in its page cache.

Earlier reads have filled L1, which holds 3,000 entries. diskcache called directly blocks the event loop, so tasks are
compared with diskcache in threads, and `sync.get` with its direct call. The floor is aiosqlite alone on tieredmem's
file: one query for all the reads that wait, and `unpackb`, with no cache and no checks.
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
    stored, reads, in_l1 = plan.pick((30_000, 6000, 3000), (1000, 300, 100))
    path, folder = plan.file(), plan.folder()
    async with TieredMemory(path) as memory:
        await memory.set_many({synthetic.key(n): synthetic.value(n) for n in range(stored)})
    with disk_peer.open_cache(folder) as cache, cache.transact():
        for number in range(stored):
            cache.set(synthetic.key(number), synthetic.value(number))
    chosen = [synthetic.key(n) for n in Random(0).sample(range(stored), in_l1 + reads)]
    earlier, keys = chosen[:in_l1], chosen[in_l1:]

    async def ours(tasks: int | None) -> float:
        async with TieredMemory(path, l1_entries=in_l1) as memory:
            await memory.get_many(earlier)
            if tasks is None:
                rate = 1 / await asyncio.to_thread(asyncio.run, direct_cost(memory.sync.get, keys))
            else:
                rate = await per_second(keys, memory.get, tasks)
            assert memory.stats().l3_hits == len(chosen)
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
    direct = await interleaved({"tieredmem": partial(ours, None), "diskcache": blocking}, plan.rounds)
    crowd, alone = (disk_peer.lead(column) for column in columns.values())
    blocked = direct["tieredmem"] / direct["diskcache"]
    return Report(
        [
            Table("Cold reads a second (higher is better)", by_row(columns), list(columns)),
            Table("Blocking cold reads (higher is better)", by_row({"per second": direct})),
        ],
        [
            Check("64 tasks, speed against diskcache in threads", crowd, ">=", 4, "x"),
            Check("1 task, speed against diskcache in threads", alone, ">=", 1.1, "x"),
            Check("sync.get, speed against diskcache called directly", blocked, ">=", 0.4, "x"),
        ],
        {"keys": stored, "reads": reads, "rounds": plan.rounds, "l1_entries": in_l1, "diskcache": disk_peer.NORMAL},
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
