"""Blocking calls, rate limits and loads of many keys.

A blocking hit is timed on another thread than the loop's, as diskcache's `get` is.
A refusal and a hit are timed in interleaved rounds, each in a loop of its own.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter

from tieredmem import TieredMemory

from .. import disk_peer, synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..processes import rendezvous, together
from ..timing import direct_cost, interleaved

_KEYS = [synthetic.key(number) for number in range(1000)]
_THREADS, _PROCESSES = 16, 4
_BLOCKING, _PEER = "sync.get, a hit", "diskcache's get"


async def measure(plan: Plan) -> Report:
    each, limit = plan.pick((200, 1000), (5, 20))
    async with TieredMemory(plan.file()) as memory:
        costs = await _costs(plan, memory)
        await asyncio.to_thread(_count_in_threads, memory, each)
        lost = _THREADS * each - await memory.get("counter")
        calls = await _load_many(memory)
    admitted = sum(await together(*[partial(_ask, plan.scratch / "limits.db", limit)] * _PROCESSES))
    return Report(
        [Table("A call, ns (lower is better)", by_row({"ns": {name: cost * 1e9 for name, cost in costs.items()}}))],
        [
            Check("a blocking hit, speed against diskcache", costs[_PEER] / costs[_BLOCKING], ">=", 1, "x"),
            Check("increments lost by 16 threads", abs(lost), "<=", 0, ""),
            Check("admissions of 4 processes, off the limit", abs(admitted - limit), "<=", 0, ""),
            Check("a refusal, against an L1 hit", costs["rate_limit, a refusal"] / costs["get, a hit"], "<=", 5, "x"),
            *(Check(f"100 cold keys: {name}", count, "<=", 1, "") for name, count in calls.items()),
        ],
        {"increments": _THREADS * each, "limit": limit, "diskcache": disk_peer.NORMAL},
    )


async def _costs(plan: Plan, memory: TieredMemory) -> dict[str, float]:
    seconds, limits = plan.pick(0.05, 0.002), memory.namespace("limits")
    await memory.set_many({key: f"reply {key}" for key in _KEYS})
    await asyncio.gather(*(limits.rate_limit(key, 1, per=3600) for key in _KEYS))

    async def hits() -> float:
        started = perf_counter()
        for key in _KEYS * plan.pick(50, 1):
            await memory.get(key)
        return (perf_counter() - started) / len(_KEYS) / plan.pick(50, 1)

    async def refusals() -> float:
        started = perf_counter()
        for key in _KEYS * plan.pick(20, 1):
            await limits.rate_limit(key, 1, per=3600)
        return (perf_counter() - started) / len(_KEYS) / plan.pick(20, 1)

    def on_a_thread(call: object) -> partial:
        return partial(asyncio.to_thread, lambda: asyncio.run(direct_cost(call, _KEYS, seconds)))

    with disk_peer.open_cache(plan.folder()) as cache:
        for key in _KEYS:
            cache.set(key, f"reply {key}")
        contenders = {
            "get, a hit": hits,
            "rate_limit, a refusal": refusals,
            _BLOCKING: on_a_thread(memory.sync.get),
            "a plain @cached function, a hit": on_a_thread(memory.cached(lambda key: f"reply {key}")),
            "sync.get, a known miss": on_a_thread(memory.sync.namespace("empty").get),
            _PEER: on_a_thread(cache.get),
        }
        return await interleaved(contenders, plan.pick(15, 1))


def _count_in_threads(memory: TieredMemory, each: int) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(memory.sync.incr, ["counter"] * _THREADS * each))


async def _load_many(memory: TieredMemory) -> dict[str, int]:
    store, reads = memory._engine.store, []
    await memory.flush()
    read, before = store.read, memory.stats()
    store.read = lambda addresses: reads.append(1) or read(addresses)
    await memory.namespace("many").get_or_set_many(range(100), lambda keys: asyncio.sleep(0, dict.fromkeys(keys)))
    await memory.flush()
    after = memory.stats()
    return {"reads": len(reads), "loader calls": after.loads - before.loads, "commits": after.commits - before.commits}


async def _ask(path: Path, limit: int) -> int:
    async with TieredMemory(path) as memory:
        await rendezvous()
        return sum([bool(await memory.rate_limit("shared", limit, per=10**8)) for _ in range(limit)])
