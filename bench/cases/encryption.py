"""Sustained writes (one task, distinct keys, final flush included), L1 hits and cold reads, with and without a key.

"Unchanged" is taken to mean within 1.1 times.
"""

import secrets
from contextlib import AsyncExitStack
from functools import partial
from time import perf_counter

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import awaited_cost, interleaved

_KEYS = {"plain": None, "encrypted": secrets.token_bytes(32)}


async def measure(plan: Plan) -> Report:
    items = [(synthetic.key(n), synthetic.value(n)) for n in range(plan.pick(30_000, 1000))]

    async def write(key: bytes | None) -> float:
        async with TieredMemory(plan.file(), encryption_key=key) as memory:
            started = perf_counter()
            for name, value in items:
                await memory.set(name, value)
            await memory.flush()
            return (perf_counter() - started) / len(items)

    columns = {"write": await interleaved({name: partial(write, key) for name, key in _KEYS.items()}, 2 * plan.rounds)}
    for column, options in (("L1 hit", {}), ("cold read", {"l1_bytes": 0, "l2_bytes": 0})):
        async with AsyncExitStack() as stack:
            contenders = {}
            for name, key in _KEYS.items():
                memory = await stack.enter_async_context(TieredMemory(plan.file(), encryption_key=key, **options))
                await memory.set_many(dict(items[:500]), durable=True)
                contenders[name] = partial(awaited_cost, memory.get, list(dict(items[:500])), plan.pick(0.05, 0))
            columns[column] = await interleaved(contenders, 3 * plan.rounds)
    writes, hits = columns["write"], columns["L1 hit"]
    microseconds = {column: {name: 1e6 * cost for name, cost in costs.items()} for column, costs in columns.items()}
    return Report(
        [Table("An operation, us", by_row(microseconds))],
        [
            Check("write speed lost", 100 * (1 - writes["plain"] / writes["encrypted"]), "<=", 35, "%"),
            Check("L1 hit, encrypted against plain", hits["encrypted"] / hits["plain"], "<=", 1.1, "x"),
        ],
        {"writes": len(items)},
    )
