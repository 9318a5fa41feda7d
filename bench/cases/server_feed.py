"""What the change feed costs as workers are added, when each serves 100 users of its own.

Every worker reads and writes 10 of its users five times a second, and commits them together. The workers are instances
in one process, behind a proxy that counts bytes. The feed's bytes are those counted, less those of the same work with
polling stopped. They include the polls that bring nothing. The server's CPU is for all of the work, commits included.
"""

import asyncio
from contextlib import AsyncExitStack
from time import monotonic

from tieredmem import TieredMemory

from .. import servers, synthetic
from ..case import Check, Plan, Report, Skipped, Table
from ..wire import Wire

_USERS, _WRITES, _EVERY = 100, 10, 0.2
_VALUE = synthetic.value(0)
_RECEIVED = "feed's bytes received"


async def measure(plan: Plan) -> Report:
    sizes, commits = plan.pick((2, 8, 32), (2, 4)), plan.pick(30, 1)
    tables, checks = [], []
    try:
        for name, make in (("PostgreSQL", lambda: servers.Postgres(max_connections="300")), ("Redis", servers.Redis)):
            with make() as server:
                rows = {f"{size} workers": await _costs(server, size, commits) for size in sizes}
            least, *_, most = (row[_RECEIVED] for row in rows.values())
            tables.append(Table(f"{name}: for each write", rows))
            growth = most / max(least, 1)
            checks.append(Check(f"{name}: feed's bytes a write, {sizes[-1]} workers against 2", growth, "<=", 1.5, "x"))
    except servers.Missing as missing:
        raise Skipped(str(missing)) from None
    return Report(tables, checks, {"users a worker": _USERS, "writes a second a worker": _WRITES / _EVERY})


async def _costs(server: servers.Server, size: int, commits: int) -> dict[str, float]:
    async def serve(number: int, steps: int, every: float) -> None:
        began = monotonic() + every * number / size
        for step in range(steps):
            await asyncio.sleep(began + step * every - monotonic())
            for n in range(step * _WRITES, (step + 1) * _WRITES):
                user = workers[number].namespace("user", number * _USERS + n % _USERS)
                await user.set("k", _VALUE)
                await user.get("k")
            await workers[number].flush()
        await asyncio.sleep(began + steps * every - monotonic())

    async def run(steps: int, every: float) -> list[float]:
        before = wire.received, wire.sent, wire.round_trips, servers.cpu_seconds(server)
        await asyncio.gather(*(serve(number, steps, every) for number in range(size)))
        after = wire.received, wire.sent, wire.round_trips, servers.cpu_seconds(server)
        return [(late - early) / (size * steps * _WRITES) for early, late in zip(before, after, strict=True)]

    async with Wire(server) as wire, AsyncExitStack() as stack:
        url = f"{wire.url}?prefix=workers{size}"
        workers = [await stack.enter_async_context(TieredMemory(url, registry=None)) for _ in range(size)]
        for worker in workers:
            worker._engine.sweeper.automatic = False  # its looks at the store would count as polls
        await run(_USERS // _WRITES, 0)
        await asyncio.gather(*(worker.catch_up() for worker in workers))
        received, sent, trips, cpu = await run(commits, _EVERY)
        for worker in workers:
            await worker.catch_up()
            worker._engine.feed.stop()
        unheard = await run(-(-commits // 3), _EVERY)
    return {
        _RECEIVED: received - unheard[0],
        "feed's bytes sent": sent - unheard[1],
        "polls": trips - unheard[2],
        "server's CPU, ms": 1e3 * cpu,
    }
