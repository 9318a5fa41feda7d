"""While a shard is down the others go on, and its queued writes land once, in order, when it is back."""

import asyncio
import os
import random
from collections import defaultdict
from contextlib import suppress

import pytest

from tests.audit import audit
from tests.fakes import Rig, listed, turns, until
from tests.processes.scripts import Script
from tests.servers.shards import Shards, user_on
from tieredmem import OutcomeUnknownError, StoreError

pytestmark = pytest.mark.parametrize("kind", ["redis"])
either_way = pytest.mark.parametrize("applies", [False, True], ids=["before applying", "after applying"])


@pytest.fixture
def location(new_location):
    return new_location() + "&shards=3"


@pytest.fixture
def shards(mem, monkeypatch):
    shards = Shards(mem, monkeypatch.setattr)
    yield shards
    shards.down.clear()


@pytest.fixture
def ids(mem):
    return [user_on(mem, shard) for shard in range(3)]


@pytest.fixture
def live(mem, ids):
    return mem.namespace("user", ids[0])


@pytest.fixture
def dead(mem, ids):
    return mem.namespace("user", ids[1])


async def strand(dead):
    with pytest.raises(StoreError, match="out of reach"):
        await dead.log("l").append("first", durable=True)


@either_way
async def test_every_kind_of_call_succeeds_on_the_other_shards(make, mem, shards, ids, live, dead, applies):
    shards.down[1] = applies
    calls = dead.set("k", 1, durable=True), live.set("k", 1, durable=True), dead.incr("n"), live.incr("n")
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(results[0], StoreError) and isinstance(results[2], StoreError)
    assert results[1::2] == [None, 1]

    await live.log("l").append("a", "b", durable=True)
    assert await live.log("l").pop() == "b"
    assert [entry.value for entry in await listed(live.log("l").entries())] == ["a"]
    assert await live.get_or_set("loaded", lambda: asyncio.sleep(0, 7)) == 7
    async with live.lock("lock", timeout=5) as lease:
        assert await live.incr("n", durable=True) == 2
        assert not lease.lost
    assert await listed(live.keys()) == ["k", "loaded", "n"]
    assert await make().namespace("user", ids[0]).get("n") == 2
    await live.erase()
    assert await make().namespace("user", ids[0]).get("n") is None
    audit(mem)


@either_way
async def test_an_atomic_call_that_was_sent_is_in_doubt_and_lands_at_most_once(make, mem, shards, ids, dead, applies):
    shards.down[1] = applies
    with pytest.raises(OutcomeUnknownError):
        await dead.incr("n")
    shards.down.clear()
    await until(lambda: not mem.stats().pending_writes)
    assert await dead.get("n") == await make().namespace("user", ids[1]).get("n") == 1


@either_way
async def test_queued_writes_land_once_and_in_order(make, mem, shards, ids, dead, applies):
    shards.down[1] = applies
    await dead.set("k", "old")
    await strand(dead)
    await dead.log("l").append("second")
    await dead.set("k", "new")
    with pytest.raises(StoreError) as refusal:
        await dead.incr("n")
    assert type(refusal.value) is StoreError
    assert await dead.get("k") == "new"
    await dead.log("l").append("third")
    shards.down.clear()
    await until(lambda: not mem.stats().pending_writes)
    for reader in (dead, make().namespace("user", ids[1])):
        assert await reader.log("l").tail(9) == ["first", "second", "third"]
        assert (await reader.get("k"), await reader.get("n")) == ("new", None)
    audit(mem)


@either_way
async def test_an_append_lands_once_though_another_shards_conflict_could_not_be_read(
    make, rig, shards, ids, live, dead, applies
):
    await live.incr("n")
    rig.failing.add("read_feed")
    await make().namespace("user", ids[0]).incr("n")  # so the value that is cached will be refused
    shards.down[1] = applies
    rig.failing.add("read")
    calls = live.incr("n"), dead.log("l").append("once", durable=True)
    assert all(isinstance(each, StoreError) for each in await asyncio.gather(*calls, return_exceptions=True))
    shards.down.clear()
    rig.heal()
    await dead.log("l").append("next", durable=True)
    assert await make().namespace("user", ids[1]).log("l").tail(9) == ["once", "next"]


async def test_a_log_shows_its_queued_appends_while_they_are_on_their_way_again(mem, rig, shards, dead):
    shards.down[1] = True
    await strand(dead)
    await dead.log("l").append("second")
    shards.down.clear()
    resent = rig.pause("commit", after=True)
    await resent.reached.wait()
    queued = rig.pause("commit")
    resent.resume()
    await queued.reached.wait()
    assert await dead.log("l").tail(9) == ["first", "second"]


async def test_a_log_read_that_spans_an_outage_has_the_appends_issued_before_it(mem, rig, shards, dead):
    shards.down[1] = True
    commit, read = rig.pause("commit"), rig.pause("read_log", after=True)
    await dead.log("l").append("first")
    await commit.reached.wait()
    reading = asyncio.ensure_future(dead.log("l").tail(9))
    await read.reached.wait()
    commit.resume()
    await until(lambda: mem._engine.writer.is_failing(dead._path))
    shards.down.clear()
    await mem.flush()
    read.resume()
    assert await reading == ["first"]


@either_way
async def test_calls_that_need_every_shard_say_so(make, mem, shards, ids, live, dead, applies):
    shards.down[1] = applies
    await strand(dead)
    await live.set("k", 1)
    for call in (mem.flush, mem.catch_up, mem.namespace("user").erase, mem.close):
        with pytest.raises(StoreError, match="out of reach"):
            await call()
    assert await make().namespace("user", ids[0]).get("k") == 1
    await dead.log("l").append("second")
    shards.down.clear()
    await mem.close()
    assert await make().namespace("user", ids[1]).log("l").tail(9) == ["first", "second"]


async def test_an_erasure_that_waits_as_a_shard_goes_down_holds_nobody_up(make, mem, rig, shards, ids, live, dead):
    shards.down[1] = False
    pause = rig.pause("commit")
    await dead.set("k", 1)
    await pause.reached.wait()
    calls = asyncio.gather(mem.namespace("user").erase(), live.set("k", 1, durable=True), return_exceptions=True)
    await turns()
    pause.resume()
    refusal, written = await calls
    assert isinstance(refusal, StoreError)
    assert written is None
    with pytest.raises(StoreError, match="a shard is down"):
        await mem.namespace("user").erase()
    shards.down.clear()
    await until(lambda: not mem.stats().pending_writes)
    assert [await make().namespace("user", n).get("k") for n in ids[:2]] == [1, None]


async def test_an_erasure_that_finds_a_shard_down_reaches_it_later_and_holds_nobody_up(
    mem, make, ids, shards, live, dead
):
    for user in (live, dead):
        await user.set("old", 1, durable=True)
    shards.down[1] = False
    with pytest.raises(StoreError):
        await mem.namespace("user").erase()
    await live.set("new", 1, durable=True)
    await dead.set("new", 1)
    await make().namespace("user", ids[0]).set("new", 2, durable=True)
    async with live.lock("catching up"):
        assert await live.get_many(["old", "new"]) == {"new": 2}
    shards.down.clear()
    await mem.flush()
    assert [await make().namespace("user", n).get_many(["old", "new"]) for n in ids[:2]] == [{"new": 2}, {"new": 1}]


async def test_a_user_can_be_erased_while_the_shard_of_the_warm_list_is_down(rig, live):
    await live.set("k", 1)
    rig.failing.add("read")
    await live.erase()
    rig.heal()
    assert await live.get("k") is None


async def test_the_others_go_on_though_the_buffer_was_full_when_a_shard_went_down(make, ids, monkeypatch):
    mem = make(max_pending_bytes=100_000)
    await mem.open()
    shards, (live, dead) = Shards(mem, monkeypatch.setattr), (mem.namespace("user", n) for n in ids[:2])
    shards.down[1] = False
    await dead.set("k", os.urandom(99_000))
    await live.set("k", os.urandom(60_000), durable=True)
    shards.down.clear()
    await mem.flush()
    assert len(await make().namespace("user", ids[1]).get("k")) == 99_000


async def test_a_shard_that_is_down_cannot_fill_the_buffer(make, ids, monkeypatch):
    mem = make(max_pending_bytes=100_000)
    await mem.open()
    shards, (live, dead) = Shards(mem, monkeypatch.setattr), (mem.namespace("user", n) for n in ids[:2])
    shards.down[1] = False
    await strand(dead)
    accepted = 0
    with pytest.raises(StoreError, match="a shard is down"):
        while accepted < 1000:
            await dead.set(accepted, "x" * 1000)
            accepted += 1
    for n in range(200):
        await live.set(n, "x" * 1000)
    await live.set("last", 1, durable=True)
    shards.down.clear()
    await mem.flush()
    assert len(await listed(make().namespace("user", ids[1]).keys())) == accepted


async def test_only_that_shards_entries_go_stale(make, ids, monkeypatch):
    mem, other = make(max_staleness=0.3), make()
    live, dead = (mem.namespace("user", n) for n in ids[:2])
    await asyncio.gather(live.set("k", 1, durable=True), dead.set("k", 1, durable=True))
    shards = Shards(mem, monkeypatch.setattr)
    shards.down[1] = False
    await until(lambda: mem._engine.cache.tiers.find(dead._path, "k") is None)
    reads = Rig.of(mem).calls["read"]
    assert await live.get("k") == 1
    assert Rig.of(mem).calls["read"] == reads
    assert await dead.get("k") == 1
    await other.namespace("user", ids[1]).set("k", 2, durable=True)
    shards.down.clear()
    await mem.catch_up()
    assert await dead.get("k") == 2


async def test_a_shard_that_answers_polls_but_confirms_no_commit_stops_no_other(
    make, mem, ids, live, dead, monkeypatch
):
    """So it is with a node that has lost its replica."""
    other, shards = make(), Shards(mem, monkeypatch.setattr, polls=False)
    await live.set("k", 1, durable=True)
    shards.down[1] = True
    try:
        with pytest.raises(StoreError):
            await dead.set("k", 1, durable=True)
        assert await dead.get("k") == 1
        for n in ids[:2]:
            await other.namespace("user", n).set("k", 2, durable=True)
        async with live.lock("catching up"):
            assert await live.get("k") == 2
        assert await dead.get("k") in (1, 2)
    finally:
        shards.down.clear()
    await until(lambda: not mem.stats().pending_writes)
    await mem.catch_up()
    assert await dead.get("k") == 2


@either_way
@pytest.mark.parametrize("back", [False, True], ids=["still down", "back"])
async def test_exit_commits_what_it_can(make, location, ids, applies, back):
    program = """
        from contextlib import suppress
        from tests.servers.shards import Shards

        async def main():
            global shards
            await mem.open()
            shards = Shards(mem, polls=False)
            shards.down[1] = sys.argv[4] == "True"
            with suppress(tieredmem.StoreError):
                await dead.log("l").append("first", durable=True)
            await dead.log("l").append("second")
            await live.log("l").append("only")

        mem = TieredMemory(sys.argv[1])
        live, dead = (mem.namespace("user", int(n)) for n in sys.argv[2:4])
        asyncio.run(main())
        if sys.argv[5] == "True":
            shards.down.clear()
    """
    with Script(program, location, *map(str, (*ids[:2], applies, back))) as script:
        status, _, errors = script.ends()
    assert (status, "lost at exit" in errors) == (0, not back), errors
    live, dead = (make().namespace("user", n).log("l") for n in ids[:2])
    assert await live.tail(9) == ["only"]
    assert await dead.tail(9) == (["first", "second"] if back else ["first"] * applies)


@pytest.mark.parametrize("seed", range(int(os.environ.get("OUTAGE_SEEDS", "3"))))
async def test_shards_that_come_and_go_at_random_lose_and_repeat_nothing(make, mem, rig, shards, seed):
    chance, other = random.Random(seed), make()
    appended, values = defaultdict(list), {}
    counted, doubtful = defaultdict(int), defaultdict(int)

    async def serve(n):
        user = mem.namespace("user", n)
        for step in range(60):
            durable, dice = chance.random() < 0.3, chance.randrange(9)
            try:
                if dice < 2:
                    appended[n].append(step)
                    await user.log("l").append(step, durable=durable)
                elif dice == 2:
                    values[n] = step
                    await user.set("k", step, durable=durable)
                elif dice == 3:
                    await user.incr("n", durable=durable)
                    counted[n] += 1
                elif dice == 4:
                    await other.namespace("user", n).incr("n")
                    counted[n] += 1
                    await user.incr("n")  # most likely refused at first
                    counted[n] += 1
                elif dice == 5:
                    assert await user.log("l").tail(99) == appended[n]
                elif dice == 6:
                    assert await user.get("k") == values.get(n)
                elif dice == 7:
                    assert await user.get_or_set(step, lambda: asyncio.sleep(0, "loaded")) == "loaded"
                elif chance.random() < 0.3:
                    appended[n] = []
                    await user.log("l").clear()
            except StoreError as error:
                doubtful[n] += dice in (3, 4) and isinstance(error, OutcomeUnknownError)
            await asyncio.sleep(chance.random() / 200)

    async def disturb():
        while True:
            shard = chance.randrange(3)
            if shards.down.pop(shard, None) is None and chance.random() < 0.6:
                shards.down[shard] = chance.random() < 0.5
            rig.replies_to_lose = chance.choice([0] * 8 + [1, 2])
            audit(mem)
            await asyncio.sleep(chance.random() / 50)

    rig.fails_now = lambda call: chance.random() < (0.5 if call == "read" else 0.05)
    disturbing = asyncio.create_task(disturb())
    try:
        await asyncio.gather(*map(serve, range(9)))
    finally:
        disturbing.cancel()
        with suppress(asyncio.CancelledError):
            await disturbing
        shards.down.clear()
        rig.heal()
    with suppress(StoreError):  # it may join an attempt that began earlier
        await mem.flush()
    await mem.flush()
    await mem.catch_up()
    for reader in (mem, make()):
        for n in range(9):
            user = reader.namespace("user", n)
            assert await user.log("l").tail(99) == appended[n]
            assert await user.get("k") == values.get(n)
            assert counted[n] <= await user.get("n", 0) <= counted[n] + doubtful[n]
