import asyncio

import pytest

from tests.fakes import Rig, turns
from tieredmem._engine.read import fetcher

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


async def held_query(make):
    """A cold memory whose first shared query, for keys 1 and 2, is held up."""
    await make().set_many({n: n for n in range(64)}, durable=True)
    mem = make()
    await mem.open()
    await asyncio.gather(mem.get("a"), mem.get("b"), mem.get("c"))  # after a shared query, no read goes alone
    pause = Rig.of(mem).pause("read")
    held = asyncio.gather(mem.get(1), mem.get(2))
    await pause.reached.wait()
    Rig.of(mem).calls.clear()
    return mem, pause, held


async def test_reads_that_trickle_in_share_a_query_only_if_they_would_have_to_wait_anyway(make, monkeypatch):
    monkeypatch.setattr(fetcher, "_GATHERING", 3600)
    mem, pause, held = await held_query(make)
    later = []
    for key in range(3, 13):
        later.append(asyncio.create_task(mem.get(key)))
        await (turns() if mem._engine.store.reads_in_turn else later[-1])
    pause.resume()
    assert await asyncio.gather(held, *later) == [[1, 2], *range(3, 13)]
    assert Rig.of(mem).calls["read"] == (1 if mem._engine.backend.file else 10)


async def test_a_query_that_never_ends_does_not_hold_up_later_reads(make):
    mem, pause, held = await held_query(make)
    assert await mem.get(3) == 3
    pause.resume()
    assert await held == [1, 2]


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
