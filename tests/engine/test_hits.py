"""Every way to a hit makes the same checks."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from tests.fakes import Rig, until
from tieredmem import ClosedError, StoreError, TieredMemory
from tieredmem._core.tiers import MISS


async def absent():
    return None


def reader(mem, way, key="k"):
    if way == "cached":
        return mem.cached(key=lambda: key, cache_if=bool)(absent)

    async def many():
        return (await mem.get_many([key])).get(key)

    return {
        "get": lambda: mem.get(key),
        "new handle": lambda: mem.namespace().get(key),
        "get_many": many,
        "get_or_set": lambda: mem.get_or_set(key, absent, cache_if=bool),
    }[way]


async def warm(mem, read):
    """Until hits take the shortest way."""
    while await read() is not None and not mem._engine.tiers.open:
        pass


ways = pytest.mark.parametrize("way", ["get", "new handle", "get_many", "get_or_set", "cached"])


@ways
async def test_a_loop_of_hits_that_never_yields_still_hears_of_changes(make, path, way, patient):
    mem = make(max_staleness=0.1)
    await mem.set("k", "old", durable=True)
    await warm(mem, read := reader(mem, way))

    async def write():
        async with TieredMemory(path, registry=None) as other:
            await other.set("k", "new")

    writer = asyncio.get_running_loop().run_in_executor(None, asyncio.run, write())
    with closing(sqlite3.connect(path)) as db:
        while not db.execute("SELECT 1 FROM entries WHERE instr(value, 'new')").fetchall():
            time.sleep(0.005)
    time.sleep(0.2)
    assert await read() == "new"
    await writer


@ways
async def test_a_loop_of_hits_that_never_yields_still_commits(mem, rig, path, way):
    await mem.set("k", 1, durable=True)
    await warm(mem, read := reader(mem, way))
    await mem.set("pending", 1)
    for _ in range(100):  # far fewer than a count of hits could notice
        time.sleep(0.05)
        await read()
        if not mem.stats().pending_writes:
            break
    assert not mem.stats().pending_writes


@ways
async def test_hits_end_when_the_feed_is_out_of_reach(make, path, way):
    mem = make(max_staleness=0.2)
    await mem.set("k", 1, durable=True)
    await warm(mem, read := reader(mem, way))
    Rig.of(mem).failing.add("read_feed")
    time.sleep(0.3)
    with pytest.raises(StoreError, match="out of reach"):
        await read()


@ways
async def test_another_threads_loop_gets_the_same_hit(mem, rig, path, way):
    await mem.set("k", 1)
    await warm(mem, read := reader(mem, way))
    assert await asyncio.to_thread(asyncio.run, read()) == 1
    assert not rig.calls["read"]


@ways
async def test_no_hit_follows_an_expiry_or_a_close(mem, path, clock, way):
    await mem.set("k", 1, ttl=5)
    await warm(mem, read := reader(mem, way))
    clock.advance(5)
    assert await read() is None
    await mem.set("k", 1)
    await warm(mem, read)
    closing_it = asyncio.ensure_future(mem.close())
    await asyncio.sleep(0)
    with pytest.raises(ClosedError):
        await read()
    await closing_it


@pytest.mark.parametrize("value", [1, "text", {"a": [1]}, (1, [2])])
@pytest.mark.parametrize("ttl", [None, 5])
@pytest.mark.parametrize("l1_entries", [10, None])
async def test_the_inlined_hit_does_what_the_shared_one_does(make, path, clock, value, ttl, l1_entries):
    async def shared(mem):
        tiers = mem._engine.tiers
        found = tiers.hit(tiers.find(b"", "k"), checked=True)
        return await mem.get("k") if found is MISS else found

    traces = []
    for read in (shared, lambda mem: mem.get("k")):
        mem, trace = make(":memory:", l1_entries=l1_entries), []
        await mem.set("k", value, ttl=ttl)
        for step in range(100):
            clock.advance(5 * (step == 90))
            found = await read(mem)
            with mem._engine.runtime.lock:
                entry = mem._engine.tiers.find(b"", "k")
                mem._engine.tiers.count_reads()
            trace.append((found, entry.uses, entry.last, mem.stats().l1_hits, mem.stats().misses))
        traces.append(trace)
    assert traces[0] == traces[1]


@pytest.mark.parametrize("how", ["clear", "erase", "invalidate"])
async def test_dropping_many_entries_takes_effect_at_once_and_is_finished_in_steps(mem, path, how):
    space = mem.namespace("big")
    await space.set_many(dict.fromkeys(range(5000), 1), tags=["t"], durable=True)
    await warm(mem, lambda: space.get(4999))
    dropping = asyncio.ensure_future(getattr(space, how)(*["t"] * (how == "invalidate")))
    with mem._engine.runtime.lock:  # which holds the later steps back
        await asyncio.sleep(0)
        assert mem.stats().l1_entries > 3000
    assert await space.get(4999) is None
    await space.set(4998, "new")
    await dropping
    await until(lambda: mem.stats().l1_entries == 1)
    assert await space.get_many([4997, 4998]) == {4998: "new"}
