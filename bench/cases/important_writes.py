"""Important writes: 64 tasks set distinct keys, and each call returns only once its write is synced."""

from functools import partial

from tieredmem import TieredMemory

from .. import disk_peer, synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import interleaved, per_second

_TASKS = 64


async def measure(plan: Plan) -> Report:
    items = [(synthetic.key(n), synthetic.value(n)) for n in range(plan.pick(50, 2) * _TASKS)]

    async def ours() -> float:
        async with TieredMemory(plan.file()) as memory:
            return await per_second(items, lambda item: memory.set(*item, importance=0.9), _TASKS)

    async def theirs(threads: int | None) -> float:
        with disk_peer.open_cache(plan.folder(), synced=True) as cache:
            write = partial(cache.set, retry=True)
            return await disk_peer.per_second_in_threads(items, lambda item: write(*item), _TASKS, threads)

    peers = {name: partial(theirs, threads) for name, threads in disk_peer.POOLS.items()}
    rates = await interleaved({"tieredmem": ours, **peers}, plan.rounds)
    return Report(
        [Table("Synced writes from 64 tasks (higher is better)", by_row({"per second": rates}), ["per second"])],
        [Check("speed against diskcache in threads", disk_peer.lead(rates), ">=", 10, "x")],
        {
            "writes": len(items),
            "rounds": plan.rounds,
            "tieredmem": "importance=0.9: synced before it returns",
            "diskcache": disk_peer.FULL,
        },
    )
