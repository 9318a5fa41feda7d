"""One worker's commits of 100 partitions each on PostgreSQL, alone and beside another's on different partitions.

Each worker is a process, and commits without a pause. The other writes 20 keys to each partition, so that it holds its
locks for long. The time spent waiting for locks is what the server logs, which is every wait of over 1 ms. Redis is
left out, since it runs one script at a time.
"""

import re
from functools import partial
from statistics import median
from time import perf_counter

from tieredmem import TieredMemory

from .. import processes, servers, synthetic
from ..case import Check, Plan, Report, Skipped, Table

_PARTITIONS, _OTHERS_KEYS = 100, 20
_VALUE = synthetic.value(0)


async def measure(plan: Plan) -> Report:
    seconds, rows = plan.pick(10, 0.1), {}
    try:
        with servers.Postgres(log_lock_waits="on", deadlock_timeout="1ms") as server:
            for name, workers in (("alone", (1,)), ("beside another", (1, _OTHERS_KEYS))):
                url, log = f"{server.url}?prefix=workers{len(workers)}", server.folder / "log"
                async with TieredMemory(url, registry=None):
                    start = log.stat().st_size
                times, *_ = await processes.together(*(partial(_commit, url, keys, seconds) for keys in workers))
                waits = re.findall(rb"acquired (.*) after ([\d.]+) ms", log.read_bytes()[start:])
                rows[name] = {
                    "median": 1e3 * median(times),
                    "mean": 1e3 * sum(times) / len(times),
                    "mean wait for locks": sum(float(ms) for on, ms in waits if b"extension" not in on) / len(times),
                    "for a file to grow": sum(float(ms) for on, ms in waits if b"extension" in on) / len(times),
                }
    except servers.Missing as missing:
        raise Skipped(str(missing)) from None
    beside = rows["beside another"]
    share = 100 * beside["mean wait for locks"] / beside["mean"]
    check = Check("share of a commit spent waiting for another worker's", share, "<=", 0.5, "%")
    return Report([Table("A commit of 100 partitions, ms", rows)], [check], {"seconds": seconds})


async def _commit(url: str, keys: int, seconds: float) -> list[float]:
    times: list[float] = []
    values = dict.fromkeys(range(keys), _VALUE)
    async with TieredMemory(url, flush_interval=60, registry=None) as mem:
        await processes.rendezvous()
        end = perf_counter() + seconds
        while perf_counter() < end:
            for n in range(_PARTITIONS):
                await mem.namespace("user", f"{keys} {len(times) % 20} {n}").set_many(values)
            began = perf_counter()
            await mem.flush()
            times.append(perf_counter() - began)
    return times
