"""90% reads and 10% writes from 64 tasks, over 20,000 keys with Zipf odds, on local servers that sync each write.

Every contender starts with empty caches of its own on a filled server. The plain drivers wait for each write, encode
with msgpack, and have a connection for each task (asyncpg: 16, with prepared statements). tieredmem writes behind, with
its final flush in its time; its durable row waits for each write too. cashews has client-side caching on.
"""

import random
from collections.abc import Awaitable, Callable
from functools import partial
from time import perf_counter
from typing import Any

import msgpack

from tieredmem import TieredMemory

from .. import servers, synthetic
from ..case import Check, Plan, Report, Skipped, Table, by_row
from ..timing import interleaved, share_out

_TASKS = 64

Steps = list[tuple[int, bool]]
Get = Callable[[str], Awaitable[Any]]
Set = Callable[[str, Any], Awaitable[Any]]


async def measure(plan: Plan) -> Report:
    keys, count, rounds = plan.pick((20_000, 60_000, 3), (50, 300, 1))
    choose = random.Random(1)
    picks = choose.choices(range(keys), [1 / rank for rank in range(1, keys + 1)], k=count)
    steps, fill = [(number, choose.random() < 0.1) for number in picks], [(number, True) for number in range(keys)]
    try:
        with servers.Redis() as redis, servers.Postgres() as postgres:
            contenders = {
                "Redis: tieredmem": partial(_ours, redis.url, False),
                "Redis: tieredmem, durable": partial(_ours, redis.url, True),
                "Redis: redis-py": partial(_redis_py, redis.url),
                "Redis: cashews": partial(_cashews, redis.url),
                "PostgreSQL: tieredmem": partial(_ours, postgres.url, False),
                "PostgreSQL: tieredmem, durable": partial(_ours, postgres.url, True),
                "PostgreSQL: asyncpg": partial(_asyncpg, postgres.url),
            }
            for name, each in contenders.items():
                if "durable" not in name:
                    await each(fill)
            rates = await interleaved({name: partial(each, steps) for name, each in contenders.items()}, rounds)
    except servers.Missing as missing:
        raise Skipped(str(missing)) from None
    return Report(
        [Table("A skewed workload on a server (higher is better)", by_row({"per second": rates}), ["per second"])],
        [
            Check(f"speed against {peer}", rates[f"{server}: tieredmem"] / rates[f"{server}: {peer}"], ">=", 10, "x")
            for server, peer in (("Redis", "redis-py"), ("PostgreSQL", "asyncpg"))
        ],
        {"keys": keys, "operations": count, "rounds": rounds},
    )


async def _run(steps: Steps, get: Get, set: Set, finish: Callable[[], Awaitable[Any]] | None = None) -> float:
    work = [(synthetic.key(number), synthetic.value(number) if writes else None) for number, writes in steps]

    async def step(each: tuple[str, Any]) -> None:
        if each[1] is None:
            assert await get(each[0]) is not None
        else:
            await set(*each)

    started = perf_counter()
    await share_out(work, step, _TASKS)
    if finish is not None:
        await finish()
    return len(steps) / (perf_counter() - started)


async def _ours(url: str, durable: bool, steps: Steps) -> float:
    async with TieredMemory(url) as memory:
        return await _run(steps, memory.get, partial(memory.set, durable=durable), memory.flush)


async def _redis_py(url: str, steps: Steps) -> float:
    from redis.asyncio import Redis

    async def get(key: str) -> Any:
        return msgpack.unpackb(await client.get(key))

    async with Redis.from_url(url) as client:
        return await _run(steps, get, lambda key, value: client.set(key, msgpack.packb(value)))


async def _cashews(url: str, steps: Steps) -> float:
    from cashews import Cache

    cache = Cache()
    cache.setup(f"{url}/1", client_side=True, max_connections=2 * _TASKS, suppress=False, socket_timeout=10)
    try:
        await cache.init()
        return await _run(steps, cache.get, cache.set)
    finally:
        await cache.close()


async def _asyncpg(url: str, steps: Steps) -> float:
    import asyncpg

    async def get(key: str) -> Any:
        return msgpack.unpackb(await pool.fetchval("SELECT value FROM plain WHERE key = $1", key))

    async def keep(_connection: object) -> None:
        """The pool's own reset would cost each call another round trip."""

    upsert = "INSERT INTO plain VALUES ($1, $2) ON CONFLICT (key) DO UPDATE SET value = $2"
    async with asyncpg.create_pool(url, min_size=16, max_size=16, reset=keep) as pool:
        await pool.execute("CREATE TABLE IF NOT EXISTS plain (key text PRIMARY KEY, value bytea)")
        return await _run(steps, get, lambda key, value: pool.execute(upsert, key, msgpack.packb(value)))
