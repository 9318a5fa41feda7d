"""Hits in L2, with L1 full at 3,000 entries, against diskcache's blocking `get` of the same keys.

All 20,000 keys are in RAM. Read in turn, nearly every one is in L2 when its turn comes. Read at random, some hit
L1, which then takes every key that is read. Only the hits in L2 are counted, so the others cannot flatter the figure.
"""

from functools import partial
from random import Random
from time import perf_counter

from tieredmem import TieredMemory

from .. import disk_peer, synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import awaited_cost, direct_cost, interleaved

_IN_TURN, _AT_RANDOM, _PEER = "tieredmem, in turn", "tieredmem, at random", "diskcache"


async def measure(plan: Plan) -> Report:
    stored, in_l1 = plan.pick((20_000, 3000), (1000, 100))
    values = {synthetic.key(n): synthetic.value(n) for n in range(stored)}
    keys = list(values)
    drawn = Random(0).choices(keys, k=stored)

    async def ours(order: list[str]) -> float:
        """Seconds for each hit in L2. The time of the hits in L1 is counted, and their number is not."""
        async with TieredMemory(plan.file(), l1_entries=in_l1) as memory:
            await memory.set_many(values, durable=True)
            await awaited_cost(memory.get, keys)
            before, started = memory.stats(), perf_counter()
            await awaited_cost(memory.get, order)
            elapsed, after = perf_counter() - started, memory.stats()
            assert after.l3_hits == before.l3_hits
            return elapsed / (after.l2_hits - before.l2_hits)

    with disk_peer.open_cache(plan.folder()) as cache:
        with cache.transact():
            for key, value in values.items():
                cache.set(key, value)
        contenders = {_IN_TURN: partial(ours, keys), _AT_RANDOM: partial(ours, drawn)}
        costs = await interleaved(contenders | {_PEER: partial(direct_cost, cache.get, keys)}, plan.rounds)
    return Report(
        [Table("A hit in L2 (lower is better)", by_row({"ns": {name: cost * 1e9 for name, cost in costs.items()}}))],
        [Check(f"{name}: speed against diskcache", costs[_PEER] / costs[name], ">=", 2, "x") for name in contenders],
        {"keys": stored, "l1_entries": in_l1, "rounds": plan.rounds, "diskcache": disk_peer.NORMAL},
    )
