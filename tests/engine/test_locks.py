import asyncio
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from tests.fakes import Rig, turns, until
from tieredmem import ConflictError, LockLostError, LockTimeoutError
from tieredmem._stores.sqlite import scrubbing


async def test_a_holder_sees_the_plain_writes_of_the_one_before(make):
    async def increment(mem):
        async with mem.lock("l"):
            number = await mem.get("n", 0)
            await turns()
            await mem.set("n", number + 1)

    await asyncio.gather(*map(increment, [make(flush_interval=60), make(flush_interval=60)] * 15))
    assert await make().get("n") == 30


async def test_tasks_are_served_in_the_order_they_came(mem):
    served = []

    async def visit(number):
        async with mem.lock("l"):
            served.append(number)

    await asyncio.gather(*map(visit, range(20)))
    assert served == list(range(20))
    assert not mem._engine.locks.lines.by_address


@pytest.mark.parametrize("timeout", [0, 0.05])
@pytest.mark.parametrize("same_instance", [True, False])
async def test_waiting_times_out_and_leaves_the_lock_usable(mem, make, same_instance, timeout):
    async def visit(space):
        async with space.lock("l", timeout=timeout):
            return "entered"

    waiter = mem if same_instance else make()
    async with mem.lock("l"):
        with pytest.raises(LockTimeoutError):
            await asyncio.create_task(visit(waiter))
        assert await visit(waiter.namespace("elsewhere")) == "entered"
    assert await visit(waiter) == "entered"


async def test_a_lease_is_renewed_while_held(mem, rig, clock):
    async with mem.lock("l", ttl=0.15) as lease:
        for _ in range(4):
            clock.advance(0.1)
            commits = mem.stats().commits
            await until(lambda commits=commits: mem.stats().commits > commits + 1)
        assert not lease.lost


async def test_a_holder_whose_lease_ran_out_is_fenced_and_told(mem, make, clock):
    other = make()
    with pytest.raises(LockLostError, match="ran out"):
        async with mem.lock("l", ttl=30) as lease:
            Rig.of(mem).failing.add("read_feed")
            async with mem.batch() as batch:
                batch.require(lease=lease)
                batch.set("k", "in time")
            clock.advance(31)
            async with other.lock("l", timeout=60):
                clock.advance(-31)  # by its own clock and its own cache, the first holder still has the lock
                with pytest.raises(ConflictError):
                    async with mem.batch() as batch:
                        batch.require(lease=lease)
                        batch.set("k", "too late")
    assert await mem.get("k") == "in time"


async def test_the_body_s_error_comes_through_and_the_lock_is_released(mem, make, patient):
    with pytest.raises(KeyError):
        async with mem.lock("l"):
            raise KeyError
    async with make().lock("l", timeout=0) as lease:
        assert not lease.lost
    assert lease.lost


async def test_taking_a_lock_twice_in_one_task_is_an_error_not_a_hang(mem):
    async with mem.lock("l"):
        with pytest.raises(RuntimeError, match="already holds"):
            async with mem.lock("l"):
                pass


async def test_clear_does_not_release_a_lock(mem):
    async with mem.lock("l") as lease:
        await mem.clear(durable=True)
        assert not lease.lost


async def test_a_holder_may_erase_the_namespace_of_its_lock(mem, patient):
    user = mem.namespace("user")
    async with user.lock("turn"):
        await user.set("name", "x")
        await user.erase()
    async with user.lock("turn", timeout=0):
        assert await user.count() == 0


async def test_a_lease_is_renewed_again_after_the_memory_was_closed_for_a_while(mem, rig, path):
    async with mem.lock("l", ttl=0.3):
        await mem.close()
        await asyncio.sleep(0.15)
        await mem.open()
        commits = rig.calls["commit"]
        await until(lambda: rig.calls["commit"] > commits)


async def can_enter(space):
    try:
        async with space.lock("l", timeout=0):
            return True
    except LockTimeoutError:
        return False


@pytest.mark.parametrize("erased", [("user", 42), ()])
@pytest.mark.parametrize("by_the_holder", [True, False])
async def test_erasing_its_namespace_lets_no_second_holder_in(mem, make, patient, erased, by_the_holder):
    other = make()
    async with mem.namespace("user", 42).lock("l") as lease:
        await (mem if by_the_holder else other).namespace(*erased).erase()
        assert not await can_enter(other.namespace("user", 42))
        async with mem.namespace("user", 42).batch() as batch:
            batch.require(lease=lease)
    assert await can_enter(other.namespace("user", 42))


async def test_a_scrub_that_outlasts_a_lease_lets_no_second_holder_in(mem, make, path, clock, patient, monkeypatch):
    begun, may_end, vacuum = threading.Event(), threading.Event(), scrubbing._vacuum
    monkeypatch.setattr(scrubbing, "_vacuum", lambda *args: (begun.set(), may_end.wait(30), vacuum(*args)))
    other = make()
    async with mem.lock("l", ttl=30):
        scrub = asyncio.create_task(make().scrub())
        await until(begun.is_set)
        clock.advance(100)
        second, late = asyncio.create_task(can_enter(other)), make()
        taking = asyncio.create_task(late.namespace("free").lock("l", ttl=30).__aenter__())
        await until(lambda: Rig.of(other).calls["commit"] and Rig.of(late).calls["commit"])
        clock.advance(100)
        may_end.set()
        await scrub
        assert not await second
        assert not (await taking).lost and not await can_enter(other.namespace("free"))


async def test_leases_outlast_a_scrub_whose_process_was_killed(mem, make, path, clock, patient):
    async with mem.lock("l", ttl=30):
        with closing(sqlite3.connect(path)) as db, db:  # as that process leaves it
            db.execute("INSERT INTO meta VALUES ('paused', ?)", (time.time() - 100,))
        clock.advance(100)
        assert not await can_enter(make())
