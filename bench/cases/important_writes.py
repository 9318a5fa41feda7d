"""Important writes: 64 tasks, or one, set distinct keys, and each call returns only once its write is synced."""

from functools import partial

from tieredmem import TieredMemory

from .. import disk_peer, synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import interleaved, per_second

_CROWD = 64


async def measure(plan: Plan) -> Report:
    items = [(synthetic.key(n), synthetic.value(n)) for n in range(plan.pick(50, 2) * _CROWD)]

    async def rates(tasks: int, items: list[tuple[str, object]]) -> dict[str, float]:
        async def ours() -> float:
            async with TieredMemory(plan.file()) as memory:
                return await per_second(items, lambda item: memory.set(*item, importance=0.9), tasks)

        async def theirs(threads: int | None) -> float:
            with disk_peer.open_cache(plan.folder(), synced=True) as cache:
                write = partial(cache.set, retry=True)
                return await disk_peer.per_second_in_threads(items, lambda item: write(*item), tasks, threads)

        peers = {name: partial(theirs, threads) for name, threads in disk_peer.POOLS.items()}
        return await interleaved({"tieredmem": ours, **peers}, plan.rounds)

    columns = {"64 tasks": await rates(_CROWD, items), "1 task": await rates(1, items[: len(items) // 2])}
    return Report(
        [Table("Synced writes a second (higher is better)", by_row(columns), list(columns))],
        [
            Check("64 tasks, speed against diskcache in threads", disk_peer.lead(columns["64 tasks"]), ">=", 10, "x"),
            Check("1 task, speed against diskcache in threads", disk_peer.lead(columns["1 task"]), ">=", 1, "x"),
        ],
        {
            "writes": len(items),
            "rounds": plan.rounds,
            "tieredmem": "importance=0.9: synced before it returns",
            "diskcache": disk_peer.FULL,
        },
    )
