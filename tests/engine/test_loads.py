import asyncio
import contextvars
from dataclasses import dataclass

import pytest

from tests.fakes import Pause, Rig, listed, turns, until
from tieredmem import ClosedError, EncodeError, StoreError


class Loader:
    """Returns or raises its outcomes in turn. Its first call can be held."""

    def __init__(self, *outcomes, held=False):
        self.outcomes = outcomes
        self.calls = 0
        self.pause = Pause() if held else None

    async def __call__(self):
        outcome = self.outcomes[self.calls]
        self.calls += 1
        if self.pause and self.calls == 1:
            await self.pause.hold()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


async def started(space, loader, callers=1, **options):
    await space.contains("k")  # so that no caller is still asking the store when the load ends
    tasks = [asyncio.create_task(space.get_or_set("k", loader, **options)) for _ in range(callers)]
    await loader.pause.reached.wait()
    await turns()
    return tasks


async def test_concurrent_callers_share_one_load_and_get_copies(mem):
    loader = Loader({"a": 1})
    results = await asyncio.gather(*(mem.get_or_set("k", loader) for _ in range(20)))
    assert (results, loader.calls) == ([{"a": 1}] * 20, 1)
    assert len({id(result) for result in results}) == 20


async def test_none_is_loaded_once_even_across_a_restart(mem):
    loader = Loader(None)
    for _ in range(2):
        assert [await mem.get_or_set("k", loader) for _ in range(2)] == [None, None]
        await mem.close()
        await mem.open()
    assert loader.calls == 1


async def test_cancelling_the_first_caller_does_not_harm_the_second(mem):
    loader = Loader("value", held=True)
    first, second = await started(mem, loader, 2)
    first.cancel()
    await turns()
    loader.pause.resume()
    assert (await second, loader.calls) == ("value", 1)


async def test_a_hung_load_is_given_up_with_its_last_caller(mem):
    loader = Loader("never", "value", held=True)
    (caller,) = await started(mem, loader)
    caller.cancel()
    await turns(1)
    assert await mem.get_or_set("k", loader) == "value"


@pytest.mark.parametrize(("raised", "seen"), [(KeyError(), KeyError), (asyncio.CancelledError(), RuntimeError)])
async def test_every_waiter_sees_the_loader_s_error_and_the_next_call_retries(mem, raised, seen):
    loader = Loader(raised, "value", held=True)
    callers = await started(mem, loader, 3)
    loader.pause.resume()
    assert [type(error) for error in await asyncio.gather(*callers, return_exceptions=True)] == [seen] * 3
    assert await mem.get_or_set("k", loader) == "value"


async def test_loaders_that_wait_for_themselves_or_each_other_fail_promptly(mem):
    def asking_for(key, other):
        async def loader():
            await turns()
            return await mem.get_or_set(other, asking_for(other, key))

        return loader

    with pytest.raises(RuntimeError, match="waiting for it"):
        await mem.get_or_set("k", asking_for("k", "k"))
    both = [mem.get_or_set("a", asking_for("a", "b")), mem.get_or_set("b", asking_for("b", "a"))]
    assert [type(error) for error in await asyncio.gather(*both, return_exceptions=True)] == [RuntimeError] * 2


CHANGES = {
    "set": (lambda space: space.set("k", "newer"), "newer"),
    "add": (lambda space: space.add("k", "newer"), "newer"),
    "delete": (lambda space: space.delete("k"), None),
    "invalidate": (lambda space: space.invalidate("t"), None),
    "clear": (lambda space: space.clear(), None),
    "erase": (lambda space: space.erase(), None),
    "another key": (lambda space: space.delete("other"), "loaded"),
    "another tag": (lambda space: space.invalidate("other"), "loaded"),
}


@pytest.mark.parametrize("by", ["us", "another instance", "another instance, unheard"])
@pytest.mark.parametrize("change", CHANGES)
async def test_a_slow_load_does_not_undo_a_newer_write(make, change, by):
    mem, loader = make(flush_interval=60), Loader("loaded", held=True)
    writer = mem if by == "us" else make()
    (caller,) = await started(mem.namespace("a"), loader, tags=["t"])
    if "unheard" in by:
        Rig.of(mem).failing.add("read_feed")
    write, expected = CHANGES[change]
    await write(writer.namespace("a"))
    await writer.flush()
    if by == "another instance":
        await mem.catch_up()
    loader.pause.resume()
    assert await caller == "loaded"
    Rig.of(mem).heal()
    await mem.flush()
    assert await mem.namespace("a").get("k") == await make().namespace("a").get("k") == expected


@pytest.mark.parametrize("by", ["us", "another instance", "another instance, unheard"])
async def test_a_slow_load_does_not_write_below_a_namespace_that_was_erased(make, by):
    mem, loader = make(flush_interval=60), Loader("loaded", held=True)
    eraser = mem if by == "us" else make()
    below = mem.namespace("user", 42, "notes")
    (caller,) = await started(below, loader)
    if "unheard" in by:
        Rig.of(mem).failing.add("read_feed")
    await eraser.namespace("user", 42).erase()
    if by == "another instance":
        await mem.catch_up()
    loader.pause.resume()
    assert await caller == "loaded"
    Rig.of(mem).heal()
    await mem.flush()
    assert await below.get("k") is None
    assert await make().namespace("user", 42, "notes").get("k") is None


async def test_a_load_loses_to_an_atomic_that_is_still_queued(mem, rig):
    loader = Loader(100, held=True)
    (caller,) = await started(mem, loader)
    pause = rig.pause("commit")
    increment = asyncio.create_task(mem.incr("k"))
    await pause.reached.wait()
    loader.pause.resume()
    await caller
    pause.resume()
    await increment
    await mem.flush()
    assert await listed(mem.items()) == [("k", 1)]


async def test_a_load_that_loses_does_not_take_our_queued_delete_with_it(make):
    mem, other = make(flush_interval=60), make()
    await mem.set("k", "old", durable=True)
    await mem.delete("k")
    await mem.get_or_set("k", Loader("loaded"), tags=["t"])
    await other.invalidate("t", durable=True)
    await mem.flush()
    assert await mem.get("k") is await make().get("k") is None


async def test_a_caller_who_comes_after_a_delete_does_not_join_the_older_load(mem):
    loader = Loader("before", "after", held=True)
    (first,) = await started(mem, loader)
    await mem.delete("k")
    assert await mem.get_or_set("k", loader) == "after"
    loader.pause.resume()
    assert (await first, await mem.get("k")) == ("before", "after")


async def test_a_commit_from_before_the_load_does_not_discard_it(make):
    mem, other = make(), make()
    await mem.open()
    await other.delete("k", durable=True)
    await mem.get_or_set("k", Loader("loaded"))
    await mem.flush()
    assert await mem.get("k") == "loaded"


async def test_a_stale_value_is_served_while_one_refresh_runs_and_if_it_fails(mem, clock, caplog):
    options = {"ttl": 10, "stale_ttl": 100}
    await mem.get_or_set("k", Loader("old"), **options)
    clock.advance(50)
    await mem.drain()
    await mem.close()
    await mem.open()
    assert await mem.get("k") is None
    loader = Loader(KeyError("a secret"), "new", held=True)
    assert [await mem.get_or_set("k", loader, **options) for _ in range(5)] == ["old"] * 5
    loader.pause.resume()
    await mem.drain()
    assert loader.calls == 1
    clock.advance(1)
    assert await mem.get_or_set("k", loader, **options) == "old"
    await mem.drain()
    assert await mem.get_or_set("k", loader, **options) == "new"
    assert "KeyError" in caplog.text and "secret" not in caplog.text
    clock.advance(110)
    assert await mem.get_or_set("k", Loader("newest"), **options) == "newest"
    assert (mem.stats().stale_hits, mem.stats().loads, mem.stats().load_failures) == (6, 4, 1)


async def test_cache_if_decides_what_is_stored(mem):
    unstorable = object()
    loader = Loader(unstorable, "good")
    for expected in (unstorable, "good", "good"):
        assert await mem.get_or_set("k", loader, cache_if=lambda value: value == "good") == expected


async def test_a_result_that_cannot_be_stored_is_an_error(mem):
    with pytest.raises(EncodeError):
        await mem.get_or_set("k", Loader(object()))
    with pytest.raises(TypeError, match="async"):
        await mem.get_or_set("k", lambda: "not awaitable")


async def test_a_value_that_no_longer_decodes_is_loaded_again(make):
    writer, mem = make(), make()
    await writer.set("k", writer.register(dataclass(type("Old", (), {})))(), durable=True)
    assert await mem.get_or_set("k", Loader("fresh")) == "fresh"
    assert (await mem.get("k"), mem.stats().decode_errors) == ("fresh", 1)


async def test_with_a_lock_two_instances_load_once(make):
    loader = Loader("value", held=True)
    (first,) = await started(make(flush_interval=60), loader, lock=True)
    other = make()
    second = asyncio.create_task(other.get_or_set("k", loader, lock=True))
    await until(lambda: other.stats().commits)
    loader.pause.resume()
    assert (await first, await second, loader.calls) == ("value", "value", 1)


@pytest.mark.parametrize("lock", [False, True])
async def test_a_service_can_stay_up_through_an_outage_without_overwriting_anything(mem, rig, make, lock):
    await make().set("k", "precious", durable=True)
    rig.failing.update(["read", "commit", "read_feed"])
    with pytest.raises(StoreError):
        await mem.get_or_set("k", Loader("loaded"))
    assert await mem.get_or_set("k", Loader("loaded"), on_store_error="load", lock=lock, importance=1) == "loaded"
    rig.heal()
    await mem.flush()
    assert await mem.get("k") == "precious"


async def test_a_service_stays_up_when_the_store_cannot_be_opened(make, tmp_path):
    assert await make(tmp_path / "no" / "m.db").get_or_set("k", Loader(1), on_store_error="load") == 1


async def test_an_important_result_is_on_disk_when_it_is_returned(make):
    await make(flush_interval=60).get_or_set("k", Loader("costly"), importance=0.9)
    assert await make().get("k") == "costly"


async def test_closing_ends_a_load_and_frees_its_lock(mem, make):
    (caller,) = await started(mem, Loader("never", held=True), lock=True)
    await mem.close()
    with pytest.raises(ClosedError):
        await caller
    assert await make().get_or_set("k", Loader("value"), lock=True) == "value"


async def test_a_loader_runs_in_its_caller_s_context(mem):
    request = contextvars.ContextVar("request")
    request.set("the caller's")

    async def loader():
        return request.get()

    assert await mem.get_or_set("k", loader) == "the caller's"


async def test_a_read_only_load_does_not_keep_another_from_being_stored(mem):
    pause = Pause()

    async def slow():
        await pause.hold()
        return "read-only"

    reading = asyncio.create_task(mem.namespace(readonly=True).get_or_set("k", slow))
    await pause.reached.wait()
    writing = asyncio.create_task(mem.get_or_set("k", lambda: asyncio.sleep(0, "stored")))
    await asyncio.wait([writing], timeout=2)
    pause.resume()
    assert (await reading, await writing, await mem.get("k")) == ("read-only", "stored", "stored")


async def test_pop_removes_a_stale_value_as_delete_does(mem, clock):
    answers = iter(["stale", "fresh"])

    async def loader():
        return next(answers)

    await mem.get_or_set("k", loader, ttl=1, stale_ttl=60)
    clock.advance(2)
    assert await mem.pop("k") is None
    assert await mem.get_or_set("k", loader, ttl=1, stale_ttl=60) == "fresh"


@pytest.mark.parametrize("by_another", [False, True])
async def test_pop_keeps_a_running_load_from_being_stored(mem, make, by_another):
    pause = Pause()

    async def loader():
        await pause.hold()
        return "outdated"

    load = asyncio.create_task(mem.get_or_set("k", loader, durable=True))
    await pause.reached.wait()
    await (make() if by_another else mem).pop("k")
    pause.resume()
    await load
    assert await mem.get("k") is None
