"""Sustained writes: one task or thread sets distinct keys in a new file. tieredmem's time includes its final flush.

With full tiers, each holds 3,000 entries and is full before the timing begins, so that every write evicts.
"""

import asyncio
from time import perf_counter

from tieredmem import TieredMemory

from .. import disk_peer, synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import interleaved

_TRANSACTION, _TIER = 1000, 3000
_FULL, _BLOCKING = "tieredmem, both tiers full", "tieredmem, sync.set"
_BATCHED = f"diskcache, transactions of {_TRANSACTION:,}"


async def measure(plan: Plan) -> Report:
    items = [(synthetic.key(n), synthetic.value(n)) for n in range(plan.pick(30_000, 2000))]

    async def ours(entries: int | None = None) -> float:
        async with TieredMemory(plan.file(), l1_entries=entries, l2_entries=entries) as memory:
            for number in range(2 * (entries or 0)):
                await memory.set(f"earlier {number}", synthetic.value(number))
            await memory.flush()
            started = perf_counter()
            for key, value in items:
                await memory.set(key, value)
            await memory.flush()
            return len(items) / (perf_counter() - started)

    def blocking() -> float:
        with TieredMemory(plan.file()).sync as memory:
            started = perf_counter()
            for key, value in items:
                memory.set(key, value)
            memory.flush()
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

    contenders = {
        "tieredmem": ours,
        _FULL: lambda: ours(plan.pick(_TIER, 100)),
        _BLOCKING: lambda: asyncio.to_thread(blocking),
        "diskcache": direct,
        _BATCHED: batched,
    }
    rates = await interleaved(contenders, plan.rounds)
    targets = {"tieredmem": 10, _FULL: 8, _BLOCKING: 7}
    return Report(
        [Table("Sustained writes (higher is better)", by_row({"per second": rates}), ["per second"])],
        [
            Check(f"{name}: speed against diskcache called directly", rates[name] / rates["diskcache"], ">=", goal, "x")
            for name, goal in targets.items()
        ],
        {
            "writes": len(items),
            "rounds": plan.rounds,
            "tieredmem": "defaults: write-behind, synced by the final flush",
            "diskcache": disk_peer.NORMAL,
        },
    )
