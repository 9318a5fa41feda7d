"""What PostgreSQL spends on one worker's poll as workers are added, and on a commit beside a long transaction.

The followers are simulated on one connection. Each follows ten partitions of its own, and between two polls each has
two of them written to. The long transaction only holds a snapshot, which keeps every old version of a row.
"""

from itertools import count
from typing import Any

from tieredmem._model import NEVER, Commit, Following, Put, Record
from tieredmem._stores import make_store

from .. import servers
from ..case import Check, Plan, Report, Skipped, Table

_WRITER = 10**9
_CPU = "server's CPU, ms"


async def measure(plan: Plan) -> Report:
    sizes = plan.pick((10, 100, 1000), (2, 3, 4))
    try:
        with servers.Postgres() as server:
            polls = {f"{n:,} followers": {_CPU: await _poll(server, n, plan.pick(3000, 5))} for n in sizes}
            commits = await _commits(server, plan.pick(2000, 5))
    except servers.Missing as missing:
        raise Skipped(str(missing)) from None
    checks = [
        Check("A poll with the most followers, against the fewest", _growth(polls), "<=", 1.5, "x"),
        Check("The last commits beside a long transaction, against the first", _growth(commits), "<=", 1.25, "x"),
    ]
    return Report([Table("A poll", polls), Table("A commit of one write", commits)], checks, {"followers": sizes[-1]})


def _growth(rows: dict[str, dict[str, float]]) -> float:
    first, *_, last = (row[_CPU] for row in rows.values())
    return last / first if first else 1.0


def _put(user: int) -> Put:
    return Put(b"user\0%d\0" % user, "k", Record(b"1", 1, NEVER, 0.5))


async def _poll(server: servers.Postgres, followers: int, polls: int) -> float:
    store, numbers = make_store(f"{server.url}?prefix=followers{followers}&pool_size=1", None), count(1)
    start = await store.open()
    position: Any = start
    for reader in range(followers, 0, -1):
        followed = [_put(10 * reader + each).path for each in range(10)]
        position = (await store.read_feed(start, reader, Following(True, followed))).position
    for _ in range(3):
        position = (await store.read_feed(position, 1, Following(False))).position
    ops = [_put(10 * reader + each) for reader in range(1, followers + 1) for each in range(2)]
    await store.commit(Commit(_WRITER, next(numbers), ops, True, None))
    before = servers.cpu_seconds(server)
    for _ in range(polls):
        page = await store.read_feed(position, 1, Following(False))
        assert page.changes is not None and len(page.changes) == 2
    spent = servers.cpu_seconds(server) - before
    await store.close()
    return 1e3 * spent / polls


async def _commits(server: servers.Postgres, each_part: int) -> dict[str, dict[str, float]]:
    import asyncpg

    store, numbers, rows = make_store(f"{server.url}?prefix=commits&pool_size=1", None), count(1), {}
    await store.open()
    long = await asyncpg.connect(server.url)
    await long.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for part in range(1, 9):
        before = servers.cpu_seconds(server)
        for _ in range(each_part):
            await store.commit(Commit(_WRITER, number := next(numbers), [_put(number)], True, None))
        rows[f"up to {part * each_part:,}"] = {_CPU: 1e3 * (servers.cpu_seconds(server) - before) / each_part}
    await long.close()
    await store.close()
    return rows
