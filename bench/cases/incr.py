"""A contended counter: 64 tasks increment one key, and each call returns only once it is synced."""

from functools import partial

from tieredmem import TieredMemory

from .. import disk_peer
from ..case import Check, Plan, Report, Table, by_row
from ..timing import interleaved, per_second

_TASKS = 64


async def measure(plan: Plan) -> Report:
    keys = ["counter"] * (plan.pick(50, 2) * _TASKS)

    async def ours() -> float:
        async with TieredMemory(plan.file()) as memory:
            rate = await per_second(keys, memory.incr, _TASKS)
            assert await memory.get("counter") == len(keys)
            return rate

    async def theirs(threads: int | None) -> float:
        with disk_peer.open_cache(plan.folder(), synced=True) as cache:
            rate = await disk_peer.per_second_in_threads(keys, partial(cache.incr, retry=True), _TASKS, threads)
            assert cache.get("counter") == len(keys)
            return rate

    peers = {name: partial(theirs, threads) for name, threads in disk_peer.POOLS.items()}
    rates = await interleaved({"tieredmem": ours, **peers}, plan.rounds)
    return Report(
        [Table("Increments of one key from 64 tasks", by_row({"per second": rates}))],
        [Check("speed against diskcache in threads", disk_peer.lead(rates), ">=", 5, "x")],
        {
            "increments": len(keys),
            "rounds": plan.rounds,
            "tieredmem": "defaults: synced before it returns",
            "diskcache": disk_peer.FULL,
        },
    )
