import asyncio
import time

import pytest

from tests.fakes import Rig, turns, until
from tieredmem import StoreError


async def test_another_instance_s_commit_reaches_a_loop_that_only_hits(make):
    mem, other = make(), make()
    await mem.set("k", "old", durable=True)
    await other.set("k", "new", durable=True)
    give_up = time.monotonic() + 20
    while await mem.get("k") == "old":
        assert time.monotonic() < give_up


async def test_only_what_changed_leaves_the_tiers(make):
    mem, other = make(), make()
    await mem.namespace("kept").set("k", 1)
    await mem.namespace("erased").set("k", 1)
    await mem.set_many({"kept": 1, "changed": 1}, durable=True)
    await other.set("changed", 2)
    await other.namespace("erased").erase()
    await mem.catch_up()
    assert mem.stats().l1_entries == 2


@pytest.mark.sqlite_only
async def test_a_gap_in_the_feed_empties_the_tiers(make):
    mem, other = make(), make(disk_bytes=2**20)  # whose feed is short
    await mem.set_many({"k": "old", "untouched": 1}, durable=True)
    Rig.of(mem).failing.add("read_feed")
    await other.set("k", "new", durable=True)
    for _ in range(10):
        await other.delete(*(f"{n:0500}" for n in range(40)), durable=True)
    Rig.of(mem).heal()
    await mem.catch_up()
    assert (mem.stats().feed_gaps, mem.stats().l1_entries, await mem.get("k")) == (1, 0, "new")


async def test_our_own_commits_are_never_a_gap(make):
    mem = make(disk_bytes=2**20)
    await mem.open()
    Rig.of(mem).failing.add("read_feed")
    for _ in range(10):
        await mem.delete(*(f"{n:0500}" for n in range(40)), durable=True)
    Rig.of(mem).heal()
    await mem.catch_up()
    assert mem.stats().feed_gaps == 0


@pytest.mark.parametrize("fault", ["fails", "hangs"])
async def test_hits_are_served_for_max_staleness_and_then_raise(make, fault):
    mem = make(max_staleness=1.5)
    await mem.set("k", 1)
    rig = Rig.of(mem)
    await mem.catch_up()
    if fault == "fails":
        rig.failing.add("read_feed")
        await until(lambda: mem.stats().feed_errors)
    else:
        await rig.pause("read_feed").reached.wait()
    assert [await mem.get("k") for _ in range(3)] == [1] * 3
    await until(lambda: mem.stats().feed_lag_seconds > 1.6)
    with pytest.raises(StoreError, match="out of reach"):
        await mem.get("k")
    rig.heal()
    assert await mem.get("k") == 1


async def test_a_commit_that_follows_ours_wins_even_if_we_hear_of_it_before_our_own_reply(make):
    mem, other = make(), make()
    await mem.open()
    pause = Rig.of(mem).pause("commit", after=True)
    await mem.set("k", "ours")
    await pause.reached.wait()
    asking = Rig.of(mem).pause("read_feed")
    await asking.reached.wait()
    await other.set("k", "theirs", durable=True)
    heard = Rig.of(mem).pause("read_feed", after=True)
    catching_up = asyncio.create_task(mem.catch_up())
    asking.resume()
    await heard.reached.wait()
    heard.resume()
    await turns()
    await mem.get("k")
    pause.resume()
    await catching_up
    assert await mem.get("k") == "theirs"


async def test_our_queued_write_outlasts_a_commit_that_precedes_it(make):
    mem, other = make(flush_interval=60), make()
    await mem.set("k", "ours")
    await other.set("k", "theirs", durable=True)
    await mem.catch_up()
    assert await mem.get("k") == "ours"
    await mem.flush()
    await other.catch_up()
    assert await other.get("k") == "ours"


async def test_an_idle_instance_polls_rarely_yet_its_next_reads_are_current(make, patient):
    idle, busy = make(), make()
    await busy.set("k", "old", durable=True)
    assert await idle.get("k") == "old"
    await until(lambda: idle._engine.feed._dozing)
    polls, began = Rig.of(idle).calls["read_feed"], time.monotonic()
    await busy.set("k", "new", durable=True)
    await asyncio.sleep(0.15)
    assert Rig.of(idle).calls["read_feed"] <= polls + 1 + int(time.monotonic() - began)
    assert await asyncio.gather(idle.get("k"), idle.get("k")) == ["new", "new"]
