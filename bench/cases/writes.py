"""Sustained writes: one task sets distinct keys in a new file, and tieredmem's time includes its final flush."""

from time import perf_counter

from tieredmem import TieredMemory

from .. import disk_peer, synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import interleaved

_TRANSACTION = 1000
_BATCHED = f"diskcache, transactions of {_TRANSACTION:,}"


async def measure(plan: Plan) -> Report:
    items = [(synthetic.key(n), synthetic.value(n)) for n in range(plan.pick(30_000, 2000))]

    async def ours() -> float:
        async with TieredMemory(plan.file()) as memory:
            started = perf_counter()
            for key, value in items:
                await memory.set(key, value)
            await memory.flush()
            return len(items) / (perf_counter() - started)

    async def direct() -> float:
        with disk_peer.open_cache(plan.folder()) as cache:
            started = perf_counter()
            for key, value in items:
                cache.set(key, value)
            return len(items) / (perf_counter() - started)

    async def batched() -> float:
        with disk_peer.open_cache(plan.folder()) as cache:
            started = perf_counter()
            for start in range(0, len(items), _TRANSACTION):
                with cache.transact():
                    for key, value in items[start : start + _TRANSACTION]:
                        cache.set(key, value)
            return len(items) / (perf_counter() - started)

    rates = await interleaved({"tieredmem": ours, "diskcache": direct, _BATCHED: batched}, plan.rounds)
    return Report(
        [Table("Sustained writes (higher is better)", by_row({"per second": rates}), ["per second"])],
        [Check("speed against diskcache called directly", rates["tieredmem"] / rates["diskcache"], ">=", 7, "x")],
        {
            "writes": len(items),
            "rounds": plan.rounds,
            "tieredmem": "defaults: write-behind, synced by the final flush",
            "diskcache": disk_peer.NORMAL,
        },
    )
