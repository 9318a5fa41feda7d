"""Cancels each operation at each of its awaits, beside a twin that is left alone."""

import asyncio
import itertools
import types

import anyio
import pytest

from tests.audit import audit
from tests.fakes import listed
from tieredmem._engine.runtime import State


async def slow_loader():
    await asyncio.sleep(0)
    return "loaded"


async def batch(space):
    async with space.batch() as b:
        b.require("absent", None)
        b.set("a", "batched")
        b.append("l", "batched")


async def under_lock(space):
    async with space.lock("lock"):
        await space.set_many({"a": "locked", "b": "locked"})


OPERATIONS = {
    "get": lambda space: space.get("a"),
    "get_many": lambda space: space.get_many(["a", "b"]),
    "items": lambda space: listed(space.items()),
    "set": lambda space: space.set("a", "new", durable=True),
    "set_many": lambda space: space.set_many({"a": "x" * 3000, "b": "x" * 3000}, durable=True),
    "incr": lambda space: space.incr("b"),
    "pop": lambda space: space.pop("a"),
    "batch": batch,
    "append": lambda space: space.log("l").append(2, 3, durable=True),
    "tail": lambda space: space.log("l").tail(1),
    "pop from a log": lambda space: space.log("l").pop(),
    "load": lambda space: space.get_or_set("c", slow_loader),
    "load under a lock": lambda space: space.get_or_set("c", slow_loader, lock=True),
    "lock": under_lock,
    "erase": lambda space: space.erase(),
}


@types.coroutine
def interrupted(coroutine, at, interrupt):
    """Runs a coroutine, and calls `interrupt` as it suspends for the `at`-th time."""
    resume, argument = coroutine.send, None
    for suspension in itertools.count():
        try:
            awaited = resume(argument)
        except StopIteration as stop:
            return stop.value
        if suspension == at:
            asyncio.get_running_loop().call_soon(interrupt)
        try:
            resume, argument = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, argument = coroutine.throw, error


async def contents(space):
    keys = await listed(space.items())
    assert await space.get_many(["a", "b", "c"]) == dict(keys)
    return keys, await space.log("l").tail(9)


@pytest.mark.parametrize("how", ["task", "scope"])
@pytest.mark.parametrize("opened", [True, False])
@pytest.mark.parametrize("name", OPERATIONS)
async def test_a_cancelled_operation_happens_wholly_or_not_at_all_and_harms_nobody(make, name, opened, how):
    operation, mem = OPERATIONS[name], make(":memory:", max_pending_bytes=5000)
    for at in itertools.count():
        victim, twin = mem.namespace("victim", at), mem.namespace("twin", at)
        await mem.open()
        for space in (victim, twin):
            await space.set_many({"a": 0, "b": 0})
            await space.log("l").append(1)
        before = await contents(victim)
        await mem.close()
        mem._engine.runtime.move(State.NEW)  # as if new: cold, and opened by its first use
        if opened:
            await mem.open()
        reached = []

        async def run(victim=victim, at=at, reached=reached):
            with anyio.CancelScope() as scope:
                cancel = scope.cancel if how == "scope" else asyncio.current_task().cancel
                await interrupted(operation(victim), at, lambda: (reached.append(at), cancel()))

        task = asyncio.create_task(run())
        await asyncio.create_task(operation(twin))
        await asyncio.wait([task])
        assert task.cancelled() or task.exception() is None
        await mem.flush()
        assert await contents(victim) in (before, await contents(twin))
        async with victim.lock("lock", timeout=60):
            audit(mem)
        assert not mem._engine.cache.freshness.by_path
        assert await victim.get_or_set("c", slow_loader, lock=True) == "loaded"
        if not reached:
            assert at > 0
            return
