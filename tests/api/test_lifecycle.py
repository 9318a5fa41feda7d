import asyncio
import threading

import anyio
import pytest

from tests.fakes import Rig, turns, until
from tieredmem import ClosedError, StoreError, TieredMemory


def test_making_a_memory_needs_no_loop_and_does_no_io(path):
    threads = set(threading.enumerate())
    assert TieredMemory(path).stats().commits == 0
    assert not list(path.parent.iterdir())
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize(
    "options",
    [{"l1_bytes": -1}, {"l2_entries": 1.5}, {"flush_interval": "1"}, {"durable_at": 0}, {"name": ""}, {"clock": 5}],
)
def test_a_bad_setting_is_refused_by_name(path, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        TieredMemory(path, **options)


def test_an_unknown_url_is_refused_without_showing_its_password():
    with pytest.raises(ValueError, match="mongodb") as refusal:
        TieredMemory("mongodb://user:hunter2@127.0.0.1/db")
    assert "hunter2" not in str(refusal.value)


async def test_writes_issued_while_it_opens_keep_their_order(make):
    mem = make()

    async def write(number):
        await turns(number)
        await mem.log("l").append(number)

    await asyncio.gather(*map(write, range(300)))
    assert await mem.log("l").tail(300) == list(range(300))


async def test_calls_after_close_raise_until_it_is_opened_again(mem):
    await mem.set("k", 1)
    assert [await mem.get("k") for _ in range(3)] == [1] * 3
    await mem.close()
    await mem.close()
    for call in (mem.get("k"), mem.set("k", 2), mem.incr("k"), mem.count(), mem.flush(), mem.log("l").tail(1)):
        with pytest.raises(ClosedError):
            await call
    await mem.open()
    assert await mem.get("k") == 1


@pytest.mark.parametrize("store", ["file", ":memory:"])
def test_it_can_be_opened_again_on_a_new_loop(path, store):
    mem = TieredMemory(path if store == "file" else store, registry=None)

    async def visit():
        async with mem:
            return await mem.incr("visits")

    assert [asyncio.run(visit()) for _ in range(3)] == [1, 2, 3]


async def test_a_second_loop_shares_it_while_the_first_runs(mem):
    await asyncio.to_thread(asyncio.run, mem.set("k", 1))
    assert await mem.get("k") == 1


async def test_it_can_be_opened_and_closed_in_different_tasks_and_leaves_nothing_running(make):
    mem, tasks, threads = make(), asyncio.all_tasks(), set(threading.enumerate())
    await asyncio.create_task(mem.open())
    await mem.set("k", 1)
    await asyncio.gather(mem.close(), mem.close())
    assert asyncio.all_tasks() == tasks
    await until(lambda: set(threading.enumerate()) <= threads)


async def test_a_failed_open_can_be_tried_again(make, tmp_path):
    mem = make(tmp_path / "later" / "m.db")
    for call in (mem.open(), mem.get("k"), mem.set("k", "refused")):
        with pytest.raises(StoreError, match="folder"):
            await call
    (tmp_path / "later").mkdir()
    assert await mem.get("k") is None


async def test_close_flushes_inside_a_cancelled_scope(make):
    mem = make(flush_interval=60)
    with anyio.CancelScope() as scope:
        async with mem:
            await mem.set("k", 1)
            scope.cancel()
            await anyio.sleep_forever()
    assert await make().get("k") == 1


async def test_close_goes_on_when_its_task_is_cancelled(make):
    mem = make(flush_interval=60)
    await mem.set("k", 1)
    pause = Rig.of(mem).pause("commit")
    closing = asyncio.create_task(mem.close())
    await pause.reached.wait()
    closing.cancel()
    await turns()
    pause.resume()
    await mem.open()
    assert mem.stats().pending_writes == 0
    assert await make().get("k") == 1


async def test_cancelling_every_task_loses_nothing_and_breaks_nothing(make):
    mem, before = make(flush_interval=60), asyncio.all_tasks()
    await mem.log("l").append(1)
    pause = Rig.of(mem).pause("commit", after=True)
    flush = asyncio.create_task(mem.flush())
    await pause.reached.wait()
    await mem.log("l").append(2)
    others = asyncio.all_tasks() - before
    for task in others:
        task.cancel()
    await asyncio.gather(flush, *others, return_exceptions=True)
    pause.resume()
    await mem.flush()
    assert await make().log("l").tail(9) == [1, 2]
    await mem.log("l").append(3)
    assert await mem.log("l").tail(9) == [1, 2, 3]


def test_a_task_may_use_the_memory_while_the_loop_is_torn_down(path):
    mem = TieredMemory(path, registry=None)

    async def background():
        try:
            await asyncio.Event().wait()
        finally:
            await mem.incr("n")
            await mem.incr("n")
            await mem.set("k", await mem.get_or_set("loaded", lambda: asyncio.sleep(0.01, 1)))

    async def main():
        await mem.open()
        tasks.append(asyncio.create_task(background()))
        await asyncio.sleep(0)

    async def read():
        async with TieredMemory(path, registry=None) as other:
            return await other.get_many(["n", "k"])

    tasks = []
    asyncio.run(main())
    assert asyncio.run(read()) == {"n": 2, "k": 1}


async def test_a_memory_at_module_level_takes_its_store_when_it_opens(new_location):
    mem, calls = TieredMemory(registry=None), []
    user = mem.namespace("user", 1)

    @mem.cached(ignore=["calls"])
    async def answer():
        calls.append(1)
        return len(calls)

    with pytest.raises(StoreError, match=r"open\(store\)"):
        await user.get("k")
    first, second = new_location(), new_location()
    for store, expected in ((first, 1), (second, 2), (first, 1)):
        await mem.open(store)
        await mem.open(store)
        assert await answer() == await user.get_or_set("k", answer) == expected
        with pytest.raises(RuntimeError, match="another store"):
            await mem.open(new_location())
        await mem.close()
