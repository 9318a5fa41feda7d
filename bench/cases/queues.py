"""How late jobs begin, beside 1,000,000 that are not due: from when one falls due until its block runs.

Jobs are put at random moments, by the worker's own process or by another. Half are due at once, so their time includes
the synced `put`, and half after 200 ms. The throughput is that of 64 workers on jobs that are already due.
"""

import asyncio
from functools import partial
from pathlib import Path
from random import Random
from time import time

from tieredmem import Queue, TieredMemory

from ..case import Check, Plan, Report, Table, by_row
from ..latency import Durations
from ..processes import rendezvous, together
from ..timing import per_second, share_out

_TASKS = 64


async def measure(plan: Plan) -> Report:
    path, (later, jobs) = plan.file(), plan.pick((1_000_000, 600), (100, 10))
    async with TieredMemory(path) as memory:
        queue = memory.queue("jobs")
        await share_out(range(later), lambda id: queue.put(0, delay=86400, id=id, durable=False), 2000)
        own = (await asyncio.gather(_put(queue, jobs), _take(queue, jobs)))[1]
        await share_out([0] * 10 * jobs, queue.put, _TASKS)
        rate = await per_second([1] * 10 * jobs, partial(_take, queue), _TASKS)
    other = (await together(partial(_apart, path, jobs, False), partial(_apart, path, jobs, True)))[1]
    rows = {"the same process": _quantiles(own), "another process": _quantiles(other)}
    return Report(
        [
            Table("Lateness by who put the job, ms", rows),
            Table("Jobs done", by_row({"per second": {"64 workers": rate}})),
        ],
        [Check(f"p99, put by {who}", row["p99"], "<=", 100, "ms") for who, row in rows.items()],
        {"jobs": jobs, "not due": later, "tieredmem": "defaults"},
    )


def _quantiles(lateness: list[float]) -> dict[str, float]:
    delays = Durations()
    for seconds in lateness:
        delays.add(seconds)
    return {name: delays.quantile(share) * 1e3 for name, share in (("p50", 0.5), ("p99", 0.99), ("max", 1))}


async def _put(queue: Queue, jobs: int) -> None:
    random = Random(0)
    for _ in range(jobs):
        await asyncio.sleep(random.uniform(0, 0.04))
        delay = random.choice([0, 0.2])
        await queue.put(time() + delay, delay=delay)


async def _take(queue: Queue, jobs: int) -> list[float]:
    lateness = []
    for _ in range(jobs):
        async with queue.take(30) as job:
            lateness.append(time() - job.value)
    return lateness


async def _apart(path: Path, jobs: int, takes: bool) -> list[float] | None:
    async with TieredMemory(path) as memory:
        await rendezvous()
        return await (_take if takes else _put)(memory.queue("jobs"), jobs)
