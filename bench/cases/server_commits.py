"""One worker's commits of 100 partitions each on PostgreSQL, alone and beside another's on different partitions.

Each worker is a process, and commits without a pause. The time spent waiting for locks is what the server logs, which
is every wait of over 1 ms. Redis is left out, since it runs one script at a time.
"""

import re
from functools import partial
from statistics import median
from time import perf_counter

from tieredmem import TieredMemory

from .. import processes, servers, synthetic
from ..case import Check, Plan, Report, Skipped, Table

_PARTITIONS = 100
_VALUE = synthetic.value(0)


async def measure(plan: Plan) -> Report:
    commits, rows = plan.pick(500, 5), {}
    try:
        with servers.Postgres(log_lock_waits="on", deadlock_timeout="1ms") as server:
            for name, workers in (("alone", 1), ("beside another", 2)):
                url, log = f"{server.url}?prefix=workers{workers}", server.folder / "log"
                async with TieredMemory(url, registry=None):
                    start = log.stat().st_size
                times = await processes.together(*(partial(_commit, url, n, commits) for n in range(workers)))
                waits = re.findall(rb"acquired .* after ([\d.]+) ms", log.read_bytes()[start:])
                rows[name] = {
                    "median": 1e3 * median(each for worker in times for each in worker),
                    "mean": 1e3 * sum(map(sum, times)) / (workers * commits),
                    "mean wait for locks": sum(map(float, waits)) / (workers * commits),
                }
    except servers.Missing as missing:
        raise Skipped(str(missing)) from None
    beside = rows["beside another"]
    share = 100 * beside["mean wait for locks"] / beside["mean"]
    check = Check("share of a commit spent waiting for another worker's", share, "<=", 5, "%")
    return Report([Table("A commit of 100 partitions, ms", rows)], [check], {"commits a worker": commits})


async def _commit(url: str, worker: int, commits: int) -> list[float]:
    times = []
    async with TieredMemory(url, registry=None) as mem:
        await processes.rendezvous()
        for number in range(commits):
            for n in range(_PARTITIONS):
                await mem.namespace("user", f"{worker} {number % 20} {n}").set("k", _VALUE)
            began = perf_counter()
            await mem.flush()
            times.append(perf_counter() - began)
    return times
