"""What the change feed costs as workers are added, when each serves 100 users of its own.

Every worker writes to 10 of its users five times a second, and polls 20 times a second. The case starts those polls in
place of the worker's timer, so that a slow machine makes as many for each write. The workers are instances in one
process, behind a proxy that counts bytes. The feed's bytes are those counted, less those of the same writes with no
polls, so they include the polls that bring nothing. The server's CPU is for all of the work, commits included.
"""

import asyncio
from contextlib import AsyncExitStack
from time import monotonic
from unittest.mock import patch

from tieredmem import TieredMemory

from .. import servers, synthetic
from ..case import Check, Plan, Report, Skipped, Table
from ..wire import Wire

_USERS, _WRITES, _EVERY, _POLLS = 100, 10, 0.2, 4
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
    async def serve(number: int, steps: int, every: float, polls: int) -> None:
        worker, began = workers[number], monotonic() + every * number / size
        for step in range(steps):
            await asyncio.sleep(began + step * every - monotonic())
            for n in range(step * _WRITES, (step + 1) * _WRITES):
                await worker.namespace("user", number * _USERS + n % _USERS).set("k", _VALUE)
            await worker.flush()
            for poll in range(polls):
                await asyncio.sleep(began + (step + poll / polls) * every - monotonic())
                await worker.catch_up()

    async def run(steps: int, every: float, polls: int) -> list[float]:
        before = wire.received, wire.sent, servers.cpu_seconds(server)
        await asyncio.gather(*(serve(number, steps, every, polls) for number in range(size)))
        after = wire.received, wire.sent, servers.cpu_seconds(server)
        return [(late - early) / (size * steps * _WRITES) for early, late in zip(before, after, strict=True)]

    async with Wire(server) as wire, AsyncExitStack() as stack:
        stack.enter_context(patch.multiple("tieredmem._engine.feed", POLL_EVERY=3600, _DOZE=3600))
        workers = [TieredMemory(f"{wire.url}?prefix=workers{size}", registry=None) for _ in range(size)]
        for worker in workers:
            worker._engine.sweeper.automatic = False  # its looks at the store would count as the feed's
            await stack.enter_async_context(worker)
        await run(_USERS // _WRITES, 0, 1)
        assert all(worker.stats().l1_entries == _USERS for worker in workers), "they would follow too little"
        received, sent, cpu = await run(commits, _EVERY, _POLLS)
        unheard = await run(-(-commits // 3), _EVERY, 0)
    return {_RECEIVED: received - unheard[0], "feed's bytes sent": sent - unheard[1], "server's CPU, ms": 1e3 * cpu}
