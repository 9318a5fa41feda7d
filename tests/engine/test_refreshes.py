"""Timeouts, refreshes, renewals and expiries of loads, and loads of many keys."""

import asyncio
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from tests.engine.test_loads import Loader, started
from tests.fakes import Pause, Rig, turns, until
from tieredmem import StoreError

STALE = {"ttl": 10, "stale_ttl": 100}


async def expiry(space, key="k"):
    return (await space.entry(key)).expires_at - space._engine.cache.now()


async def test_a_timeout_cancels_the_loader_and_fails_every_waiter(mem):
    cancelled = asyncio.Event()

    async def stubborn():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.set()
            await release.wait()
        return "late"

    release = asyncio.Event()
    await mem.contains("k")
    first = asyncio.create_task(mem.get_or_set("k", stubborn, timeout=600))
    await until(lambda: mem.stats().loads)
    flights = mem._engine.loads.flights
    (flight,) = flights._all
    asyncio.get_running_loop().call_later(0.01, flights._expire, flight)  # as its timer would
    outcomes = await asyncio.gather(first, mem.get_or_set("k", stubborn), return_exceptions=True)
    assert [type(each) for each in outcomes] == [TimeoutError] * 2
    await cancelled.wait()
    release.set()
    await turns()
    assert (await mem.get("k"), mem.stats().load_failures) == (None, 1)


async def test_a_caller_s_own_timeout_holds_when_it_joins_a_load_without_one(mem):
    loader = Loader("value", held=True)
    (first,) = await started(mem, loader)
    with pytest.raises(TimeoutError):
        await mem.get_or_set("k", loader, timeout=0.01)
    loader.pause.resume()
    assert await first == "value"


@pytest.mark.parametrize("lock", [False, True])
@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_hung_refresh_does_not_hold_up_a_caller_who_has_nothing(mem, make, clock, lock, elsewhere):
    await mem.get_or_set("k", Loader("old"), **STALE, lock=lock, durable=True)
    clock.advance(50)
    hung = Loader("never", held=True)
    assert await mem.get_or_set("k", hung, **STALE, lock=lock) == "old"
    await hung.pause.reached.wait()
    other = make() if elsewhere else mem
    assert await asyncio.wait_for(other.get_or_set("k", Loader("new"), ttl=10, lock=lock), 20) == "new"


@pytest.mark.parametrize("outcome", [KeyError(), "rejected"])
async def test_failing_refreshes_back_off_up_to_thirty_seconds(mem, clock, outcome):
    options = {"ttl": 1, "stale_ttl": 10_000, "cache_if": lambda value: value != "rejected"}
    await mem.get_or_set("k", Loader("old"), **options)
    clock.advance(2)
    loader = Loader(*[outcome] * 100)

    async def call_for(steps, step):
        before = loader.calls
        for _ in range(steps):
            assert await mem.get_or_set("k", loader, **options) == "old"
            await mem._engine.loads.flights.drain()
            clock.advance(step)
        return loader.calls - before

    assert await call_for(200, 0.005) == 4
    await call_for(60, 1)
    assert await call_for(30, 10) in (9, 10)


@pytest.mark.parametrize("jitter", [0, 0.9])
async def test_a_late_hit_starts_one_refresh_and_waits_for_none(mem, clock, jitter):
    loader = Loader("old", "new")

    @mem.cached(ttl=100, refresh_at=0.8, jitter=jitter, key="k")
    async def value():
        return await loader()

    await value()
    lifetime = await expiry(mem)
    clock.advance(0.79 * lifetime)
    assert [await value() for _ in range(50)] == ["old"] * 50
    await mem.drain()
    assert loader.calls == 1
    clock.advance(0.02 * lifetime)
    assert (await value(), await value()) == ("old", "old")
    await mem.drain()
    assert (await value(), loader.calls) == ("new", 2)


async def test_another_worker_refreshes_an_entry_that_it_did_not_load(mem, make, clock):
    options = {"ttl": lambda value: 100, "refresh_at": 0.5}
    await mem.get_or_set("k", Loader("old"), **options, durable=True)
    clock.advance(51)
    other = make()
    assert await other.get_or_set("k", Loader("new"), **options) == "old"
    await other.drain()
    assert await other.get("k") == "new"


async def test_renewing_restarts_the_ttl_with_at_most_ten_writes_in_each(mem, make, clock):
    loader = Loader("value", "again")
    for _ in range(300):
        assert await mem.get_or_set("k", loader, ttl=100, renew=True) == "value"
        clock.advance(1)
    assert 25 <= mem.stats().writes <= 31
    await mem.flush()
    assert 89 <= await expiry(make()) <= 100
    clock.advance(101)
    assert await mem.get_or_set("k", loader, ttl=100, renew=True) == "again"


async def test_a_ttl_may_be_a_time_or_depend_on_the_result(mem, clock):
    soon = datetime.fromtimestamp(clock() + 50, UTC)
    ttls = {"found": timedelta(seconds=70), "fixed": soon, "for good": None, "none": 0, "past": soon.replace(year=2000)}
    for result in ttls:
        assert await mem.get_or_set(result, Loader(result), ttl=ttls.get) == result
    assert [await expiry(mem, key) for key in ("found", "fixed")] == pytest.approx([70, 50])
    assert (await mem.entry("for good")).expires_at is None
    assert await mem.get_many(["none", "past"]) == {}
    await mem.set("k", 1, ttl=soon)
    await mem.log("log").append(1, ttl=soon)
    assert await expiry(mem) == pytest.approx(50)
    clock.advance(51)
    assert await mem.log("log").size() == 0
    with pytest.raises(ValueError, match="future"):
        await mem.set("k", 1, ttl=soon)


async def test_jitter_spreads_expiries_and_never_lengthens_one(mem):
    await mem.set_many(dict.fromkeys(range(50)), ttl=100, jitter=0.2)
    await mem.get_or_set_many(range(50, 100), lambda keys: asyncio.sleep(0, dict.fromkeys(keys)), ttl=100, jitter=0.2)
    for keys in (range(50), range(50, 100)):
        left = [await expiry(mem, key) for key in keys]
        assert 80 <= min(left) < 90 < max(left) <= 100


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"jitter": 0.1}, "needs a ttl"),
        ({"ttl": 1, "jitter": 2}, "share"),
        ({"refresh_at": 0.5}, "needs a ttl"),
        ({"ttl": 1, "refresh_at": 1}, "below 1"),
        ({"ttl": 1, "refresh_at": 0.5, "renew": True}, "no refresh_at"),
        ({"renew": True}, "needs a ttl"),
        ({"timeout": 0}, "more than zero"),
        ({"ttl": datetime(2100, 1, 1)}, "time zone"),
        ({"tll": 1}, "tll"),
    ],
)
async def test_a_wrong_option_is_refused_even_on_a_hit(mem, options, cause):
    await mem.set("k", 1)
    for _ in range(40):
        await mem.get("k")
    with pytest.raises((ValueError, TypeError), match=cause):
        await mem.get_or_set("k", Loader(), **options)
    with pytest.raises((ValueError, TypeError), match=cause):
        mem.cached(**options)


async def test_once_the_store_has_failed_misses_do_not_wait_for_it_until_it_is_back(mem, rig):
    await mem.get_or_set("hit", Loader("kept"))
    poll = rig.pause("read_feed")
    await poll.reached.wait()
    rig.failing.add("read")
    assert await mem.get_or_set("a", Loader(1), on_store_error="load") == 1
    hung = rig.pause("read")
    assert await mem.get_or_set("b", Loader(2), on_store_error="load", lock=True) == 2
    assert await mem.get_or_set("hit", Loader(), on_store_error="load") == "kept"
    assert not hung.reached.is_set()
    rig.heal()
    await mem.catch_up()
    assert await mem.get_or_set("b", Loader(3), on_store_error="load") == await mem.get("b") == 3


async def test_a_store_that_does_not_open_is_tried_again_with_nobody_waiting(make, tmp_path):
    mem = make(tmp_path / "later" / "m.db")
    for number in range(3):
        assert await mem.get_or_set("k", Loader(number), on_store_error="load") == number
    with pytest.raises(StoreError):
        await mem.open()
    (tmp_path / "later").mkdir()
    await mem.get_or_set("k", Loader("unstored"), on_store_error="load")
    await until(lambda: mem._engine.runtime.serving)
    assert await mem.get_or_set("k", Loader("stored"), on_store_error="load") == await mem.get("k") == "stored"


class Many:
    def __init__(self, held=False, without=()):
        self.asked, self.pause, self.without = [], Pause() if held else None, without

    async def __call__(self, keys):
        self.asked.append(keys)
        if self.pause:
            await self.pause.hold()
        return {key: [str(key)] for key in keys if key not in self.without} | {"never asked for": 0}


async def test_a_hundred_cold_keys_take_one_read_one_loader_call_and_one_commit(make):
    mem, loader = make(flush_interval=60), Many()
    found = await mem.get_or_set_many(range(100), loader, durable=True)
    assert found == {key: [str(key)] for key in range(100)}
    assert (Rig.of(mem).calls["read"], loader.asked, mem.stats().commits) == (1, [list(range(100))], 1)
    assert await make().count() == 100


async def test_the_loader_gets_the_missing_keys_as_given_and_may_leave_some_out(mem):
    one, loader = uuid4(), Many(without=["gone"])
    await mem.set("hit", "stored")
    found = await mem.get_or_set_many([one, "hit", 7, "7", "gone"], loader)
    assert list(found.items()) == [(one, [str(one)]), ("hit", "stored"), (7, ["7"]), ("7", ["7"])]
    assert loader.asked == [[one, 7, "gone"]]
    assert await mem.get(str(one)) == await mem.get(one) == [str(one)]
    assert await mem.get_or_set_many([], loader) == {} and not await mem.contains("gone")


@pytest.mark.parametrize("lock", [False, True])
async def test_overlapping_calls_load_each_key_once_and_none_undoes_a_write(mem, lock):
    loader = Many(held=True, without=["d"])
    await mem.get_many(list("abcde"))
    first = asyncio.create_task(mem.get_or_set_many(list("abcd"), loader, lock=lock))
    await loader.pause.reached.wait()
    second = asyncio.create_task(mem.get_or_set_many(list("ebc"), loader, lock=lock))
    single = asyncio.create_task(mem.get_or_set("d", Loader("own")))
    await until(lambda: len(loader.asked) == 2)
    await mem.set("a", "newer")
    first.cancel()
    loader.pause.resume()
    assert (await second, await single) == ({"e": ["e"], "b": ["b"], "c": ["c"]}, "own")
    assert (loader.asked, await mem.get("a")) == ([list("abcd"), ["e"]], "newer")


@pytest.mark.parametrize("by", ["us", "another instance", "another instance, unheard"])
async def test_a_recursive_invalidation_reaches_entries_and_running_loads_below(make, by):
    mem, loader = make(flush_interval=60), Loader("loaded", held=True)
    writer = mem if by == "us" else make()
    places = [("a",), ("a", 1), ("a", 2, "deep"), ("ab",), ()]
    for place in places:
        await writer.namespace(*place).set("tagged", 1, tags=["t", "u"])
        await writer.namespace(*place).set("other", 1, tags=["u", "tt"])
    (caller,) = await started(mem.namespace("a", 3), loader, tags=["t"])
    if "unheard" in by:
        Rig.of(mem).failing.add("read_feed")
    await writer.namespace("a").invalidate("t", recursive=True, durable=True)
    if by == "another instance":
        await mem.catch_up()
    loader.pause.resume()
    await caller
    Rig.of(mem).heal()
    await mem.flush()
    for reader in (writer, make()):
        assert [await reader.namespace(*place).count() for place in places] == [1, 1, 1, 2, 2]
        assert await reader.namespace("a", 3).get("k") is None


async def test_a_recursive_invalidation_pages_through_many_namespaces(mem):
    for user in range(1100):
        await mem.namespace("user", user).set("k", 1, tags=["t"])
    await mem.invalidate("t", recursive=True)
    assert [name async for name in mem.namespaces()] == []


@pytest.mark.parametrize("change", ["set", "touch", "touch of our own"])
async def test_a_renewal_gives_way_to_what_has_made_the_key_last(make, clock, change):
    mem, other = make(flush_interval=60), make()
    await mem.get_or_set("k", Loader("loaded"), ttl=10, renew=True)
    await mem.flush()
    await (deaf := Rig.of(mem).pause("read_feed")).reached.wait()
    clock.advance(5)
    if change != "touch of our own":
        await (other.set("k", "loaded", durable=True) if change == "set" else other.touch("k", None, durable=True))
    assert await mem.get_or_set("k", Loader(), ttl=10, renew=True) == "loaded"
    if change == "touch of our own":
        await mem.touch("k", None)
    flushing = asyncio.create_task(mem.flush())
    await asyncio.wait([flushing], timeout=0.05)
    deaf.resume()
    await flushing
    clock.advance(100)
    assert (await mem.get("k"), await make().get("k")) == ("loaded", "loaded")
