import asyncio

import pytest

from tests.fakes import Rig

CHANGES = {
    "set": (lambda space: space.set("k", "new"), "new"),
    "delete": (lambda space: space.delete("k"), None),
    "invalidate": (lambda space: space.invalidate("t"), None),
    "clear": (lambda space: space.clear(), None),
    "erase": (lambda space: space.erase(), None),
    "touch": (lambda space: space.touch("k", 1), None),
    "update": (lambda space: space.update("k", str.upper), "OLD"),
}


@pytest.mark.parametrize("by", ["the same instance", "another instance"])
@pytest.mark.parametrize("change", CHANGES)
async def test_a_slow_disk_read_does_not_undo_a_newer_write(make, clock, change, by):
    other = make()
    await other.namespace("a").set("k", "old", tags=["t"], durable=True)
    mem = make()
    await mem.open()
    pause = Rig.of(mem).pause("read", after=True)
    slow = asyncio.create_task(mem.namespace("a").get("k"))
    await pause.reached.wait()
    write, expected = CHANGES[change]
    writer = mem if by == "the same instance" else other
    await write(writer.namespace("a"))
    await writer.flush()
    await mem.catch_up()
    clock.advance(2)
    pause.resume()
    assert await slow == expected
    assert await mem.namespace("a").get("k") == expected


async def test_a_slow_miss_does_not_hide_a_newer_write(mem, rig):
    pause = rig.pause("read", after=True)
    slow = asyncio.create_task(mem.get("k"))
    await pause.reached.wait()
    await mem.set("k", "new", durable=True)
    pause.resume()
    await slow
    assert await mem.get("k") == "new"


async def test_reads_that_arrive_together_share_a_query(make):
    await make().set_many({n: n for n in range(64)}, durable=True)
    mem = make()
    await mem.open()
    assert await asyncio.gather(*map(mem.get, range(64))) == list(range(64))
    assert Rig.of(mem).calls["read"] == 2  # the first went ahead alone


async def test_a_read_does_not_wait_for_a_commit(make):
    mem = make(l1_entries=0, l2_bytes=0)
    await mem.set("stored", 1, durable=True)
    pause = Rig.of(mem).pause("commit")
    await mem.set("queued", 2)
    await pause.reached.wait()
    assert await mem.get_many(["stored", "queued"]) == {"stored": 1, "queued": 2}


async def test_a_repeated_miss_asks_the_store_once(mem, rig):
    assert [await mem.get("k") for _ in range(3)] == [None] * 3
    assert (rig.calls["read"], mem.stats().misses) == (1, 3)
