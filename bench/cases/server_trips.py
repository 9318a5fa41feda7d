"""Round trips that a call makes to PostgreSQL, directly and through PgBouncer, as counted by a proxy.

The connection is open already, and the worker's background polls are stopped while the other calls are counted.
"""

from collections.abc import Awaitable, Callable

from tieredmem import TieredMemory

from .. import servers
from ..case import Check, Plan, Report, Skipped, Table, by_row
from ..wire import Wire


async def measure(plan: Plan) -> Report:
    calls = plan.pick(200, 10)
    try:
        with servers.Postgres() as postgres, servers.Pooler(postgres) as pooler:
            columns = {"direct": await _count(postgres, calls), "through PgBouncer": await _count(pooler, calls)}
    except servers.Missing as missing:
        raise Skipped(str(missing)) from None
    checks = [Check(f"round trips a call, {how}", max(each.values()), "<=", 1, "") for how, each in columns.items()]
    return Report([Table("Round trips of the median call", by_row(columns))], checks, {"calls": calls})


async def _count(server: servers.Server, calls: int) -> dict[str, float]:
    async def trips(call: Callable[[int], Awaitable[object]]) -> float:
        counts = []
        for n in range(calls):
            before = wire.round_trips
            await call(n)
            counts.append(wire.round_trips - before)
        return sorted(counts)[calls // 2]

    async with Wire(server) as wire, TieredMemory(f"{wire.url}?prefix=p{server.port}", registry=None) as mem:
        mem._engine.sweeper.automatic = False
        poll = await trips(lambda _: mem.catch_up())
        with mem._engine.runtime.lock:
            mem._engine.feed.stop()
        user = mem.namespace("user", 1)
        return {
            "poll": poll,
            "cold read": await trips(user.get),
            "cold read of a log": await trips(lambda n: user.log(f"log {n}").tail(10)),
            "durable set": await trips(lambda n: user.set(n, n, durable=True)),
            "durable append": await trips(lambda n: user.log("log").append(n, durable=True)),
            "incr": await trips(lambda _: user.incr("n")),
        }
