"""What Python really allocates, against the budgets."""

import gc
import selectors
import tracemalloc

import pytest

from tieredmem import TieredMemory

BUDGET = 400_000


async def loader():
    return 1


async def lock(mem, n):
    async with mem.lock(n):
        pass


async def log(mem, n):
    await mem.log(n).append("x" * 100, n)
    await mem.log(n).tail(2)


async def shrink_to_one_key(mem, n):
    await mem.namespace(n // 300).set(n, n)
    for earlier in range(n // 300 if n % 30 == 0 else 0):
        await mem.namespace(earlier).get(earlier * 300)


WORKLOADS = {
    "small values": lambda mem, n: mem.set(n, n),
    "dicts": lambda mem, n: mem.set(n, {"id": n, "text": "x" * 250}, ttl=1000),
    "wide text": lambda mem, n: mem.set(n, "😀" + "x" * 1000 + str(n)),
    "long keys": lambda mem, n: mem.set(f"{n:01000}", n),
    "namespaces": lambda mem, n: mem.namespace("user", n, "settings").set("k", n),
    "tags": lambda mem, n: mem.set(n, n, tags=[n, -n, "shared"]),
    "misses": lambda mem, n: mem.namespace(n).get(n),
    "deletes": lambda mem, n: mem.set(n, n) if n % 2 else mem.delete(n - 1),
    "loads": lambda mem, n: mem.get_or_set(n, loader),
    "locks": lock,
    "logs": log,
    "namespaces that shrink": shrink_to_one_key,
}


@pytest.mark.parametrize("name", WORKLOADS)
async def test_memory_stays_within_the_budgets(name):
    work = WORKLOADS[name]
    async with TieredMemory(":memory:", l1_bytes=BUDGET, l2_bytes=BUDGET, registry=None) as mem:
        for n in range(-5, 0):
            await work(mem, n)
        gc.collect()
        tracemalloc.start()
        try:
            for n in range(1000 if name == "locks" else 3000):
                await work(mem, n)
            await mem.flush()
            gc.collect()
            waiting = tracemalloc.Filter(False, selectors.__file__)  # on Windows, `select` holds 144 KiB as it waits
            lines = tracemalloc.take_snapshot().filter_traces([waiting]).statistics("lineno")
            held, largest = sum(line.size for line in lines), lines[:5]
        finally:
            tracemalloc.stop()
        stats = mem.stats()
    assert stats.l1_bytes <= BUDGET and stats.l2_bytes <= BUDGET
    # The margin is for prepared statements, and the loop's own.
    assert held <= stats.l1_bytes + stats.l2_bytes + 150_000, "\n".join(map(str, largest))
