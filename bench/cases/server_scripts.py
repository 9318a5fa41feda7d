"""How long our scripts stop a Redis that holds 1,000,000 entries in 10,000 partitions, and how large its keys grow.

A script's time is the server's own, from its slow log. Of the entries, 150,000 in one namespace share a tag, and the
others are spread evenly with a tag and an expiry. 300 logs have 1,000 items each. The server does not sync.
"""

import time
from collections.abc import Awaitable, Callable
from time import perf_counter

from tieredmem import TieredMemory

from .. import servers, synthetic
from ..case import Check, Plan, Report, Skipped, Table

_VALUE = synthetic.value(0)


async def measure(plan: Plan) -> Report:
    partitions = plan.pick(10_000, 20)
    try:
        with servers.Redis(appendonly="no", slowlog_log_slower_than=1000, slowlog_max_len=100_000) as server:
            rows, largest = await _work(server, partitions)
    except servers.Missing as missing:
        raise Skipped(str(missing)) from None
    checks = [
        Check("The longest script", max(row["longest script, ms"] for row in rows.values()), "<=", 20, "ms"),
        Check("The largest key but the feed's, of the store", 100 * largest, "<=", 1, "%"),
    ]
    return Report([Table("Scripts while entries go", rows)], checks, {"entries": 100 * partitions})


async def _work(server: servers.Redis, partitions: int) -> tuple[dict[str, dict[str, float]], float]:
    behind = 10_000.0  # a clock that is ahead of the server's would sweep nothing

    async def timed(change: Callable[[], Awaitable[object]]) -> dict[str, float]:
        server.ask("SLOWLOG", "RESET")
        began = perf_counter()
        await change()
        await mem.flush()
        await mem.drain()
        slow = sorted(entry[2] / 1000 for entry in server.ask("SLOWLOG", "GET", -1) if entry[3][0].startswith(b"EVAL"))
        over = sum(each > 20 for each in slow)
        return {
            "all of it, s": perf_counter() - began,
            "longest script, ms": max(slow, default=0.0),
            "over 20 ms": over,
        }

    async def pass_time(seconds: float) -> None:
        nonlocal behind
        behind -= seconds

    url = f"{server.url}?allow_data_loss=1"
    async with TieredMemory(url, l1_bytes=0, l2_bytes=0, clock=lambda: time.time() - behind, registry=None) as mem:
        large = mem.namespace("user", "large")
        for user in range(partitions):
            space, ttl = mem.namespace("user", user), 3000 if user % 10 else 2000
            await space.set_many(dict.fromkeys(range(85), _VALUE), ttl=ttl, tags=["a" if user % 10 == 1 else "b"])
            await large.set_many(dict.fromkeys(range(15 * user, 15 * user + 15), _VALUE), tags=["t"])
            if user < 0.03 * partitions:
                await space.log("log").append(*range(1000), ttl=1000)
        await mem.drain()
        sizes = {key: server.ask("MEMORY", "USAGE", key, "SAMPLES", 0) for key in _largest_keys(server)}
        used = int(server.ask("INFO", "memory").split(b"used_memory:")[1].split()[0])
        rows = {
            "a tag in one namespace": await timed(lambda: large.invalidate("t")),
            "a tag in a tenth of all": await timed(lambda: mem.invalidate("a", recursive=True)),
            "the logs expire": await timed(lambda: pass_time(1500)),
            "a tenth expires": await timed(lambda: pass_time(1000)),
            "all is erased": await timed(mem.namespace("user").erase),
        }
    return rows, max(size for key, size in sizes.items() if not key.endswith(b":meta")) / used


def _largest_keys(server: servers.Redis) -> list[bytes]:
    script = """local keys, sizes = redis.call('KEYS', '*'), {}
        for _, key in ipairs(keys) do sizes[key] = redis.call('MEMORY', 'USAGE', key) end
        table.sort(keys, function(a, b) return sizes[a] > sizes[b] end)
        return {unpack(keys, 1, math.min(#keys, 10))}"""
    return list(server.ask("EVAL", script, 0))
