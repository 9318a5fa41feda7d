"""The server's clock decides what has expired, whatever a worker's says."""

import asyncio
import time

import pytest

from tieredmem import LockTimeoutError, TieredMemory
from tieredmem._stores.servers import clocks

pytestmark = pytest.mark.parametrize("kind", ["postgres", "redis", "cluster"])


@pytest.fixture(params=["machine", "given"])
async def fast(request, location, monkeypatch):
    """A memory whose clock is 60 s ahead."""
    with monkeypatch.context() as patch:
        if request.param == "machine":
            patch.setattr(clocks, "time", lambda: time.time() + 60)
        options = {"clock": lambda: time.time() + 60} if request.param == "given" else {}
        memory = TieredMemory(location, registry=None, **options)
    yield memory
    await memory.close()


async def test_a_worker_with_a_fast_clock_ends_nothing_that_others_hold(location, fast):
    async with TieredMemory(location, registry=None) as mem, mem.lock("lock", ttl=30):
        assert await mem.add("once", 1, ttl=30)
        assert all([await mem.rate_limit("calls", 5, per=50) for _ in range(5)])
        await mem.log("events").append(1, ttl=30, durable=True)
        assert await mem.incr("n", 5, ttl=30) == 5
        await fast.log("events").append(2, durable=True)
        assert not await fast.add("once", 3) and await fast.incr("n") == 6
        await fast.drain()
        await mem.catch_up()
        assert await mem.log("events").tail(5) == [1, 2]
        assert not await mem.add("once", 2, ttl=30)
        assert not await mem.rate_limit("calls", 5, per=50) and not await fast.rate_limit("calls", 5, per=50)
        with pytest.raises(LockTimeoutError):
            async with fast.lock("lock", timeout=0):
                pass


@pytest.mark.parametrize("skew", [-60, 60])
async def test_even_a_workers_first_calls_go_by_the_servers_clock(location, monkeypatch, skew):
    async with TieredMemory(location, registry=None) as mem:
        await mem.set("taken", 0, ttl=30, durable=True)
        with monkeypatch.context() as patch:
            patch.setattr(clocks, "time", lambda: time.time() + skew)
            skewed = TieredMemory(location, registry=None)
        first = skewed.set("set", 1, ttl=30), skewed.add("add", 1, ttl=30), skewed.incr("incr", ttl=30)
        assert (await asyncio.gather(*first, skewed.add("taken", 1)))[-1] is False
        assert skewed.clock() == pytest.approx(time.time(), abs=5)
        await skewed.close()
        await mem.catch_up()
        stored = await mem._engine.store.read([(b"", key) for key in ("set", "add", "incr")])
        assert [record.expires - time.time() for record in stored.values()] == [pytest.approx(25, abs=6)] * 3
