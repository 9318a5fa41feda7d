"""An erasure beats every write that was issued before it began, in any process, and none issued after it returned."""

import asyncio
import io
import signal
import threading
import time

import pytest

from tests.engine.test_erase import traces
from tests.engine.test_loads import Loader
from tests.fakes import Rig, listed, turns, until
from tests.processes.scripts import Script
from tieredmem import ConflictError, StoreError
from tieredmem.chat import Conversation
from tieredmem.testing import FakeClock

USER = ("user", 42)


async def everything_of(space):
    await space.export(file := io.StringIO())
    return file.getvalue().splitlines()[1:-1]


async def write_in_every_way(user):
    await user.set("k", "marker")
    await user.namespace("below").set_many({"a": 1, "b": 2}, tags=["t"])
    await user.log("l").append("marker")
    await user.get_or_set("loaded", Loader("marker"))
    await Conversation(user).add({"role": "user", "content": "marker"})
    async with user.batch() as batch:
        batch.set("batched", 1)


@pytest.mark.parametrize("erased", [USER, USER[:1], ()])
async def test_another_workers_queued_writes_do_not_bring_a_user_back(make, erased):
    eraser, writer = make(), make(flush_interval=60, clock=FakeClock(2e9))
    await write_in_every_way(writer.namespace(*USER))
    await writer.namespace("other").set("k", "stays")
    await eraser.namespace(*erased).erase(scrub=False)
    await writer.flush()
    for mem in (eraser, writer, make()):
        await mem.catch_up()
        assert await everything_of(mem.namespace(*USER)) == []
        assert await mem.namespace(*USER).get("k") is None
        assert await mem.namespace("other").get("k") == (None if erased == () else "stays")


async def test_it_holds_for_a_worker_that_hears_nothing_from_the_feed(make):
    eraser, writer = make(), make(flush_interval=60)
    await writer.open()
    await (deaf := Rig.of(writer).pause("read_feed")).reached.wait()
    user = writer.namespace(*USER)
    await user.set("before", 1)
    await user.log("l").append("before")
    await eraser.namespace(*USER).erase(scrub=False)
    await user.set("after", 2)
    await user.log("l").append("after")
    await writer.flush()
    deaf.resume()
    for space in (user, make().namespace(*USER)):
        assert (await listed(space.items()), await space.log("l").tail(9)) == ([("after", 2)], ["after"])


@pytest.mark.parametrize("what", ["key", "log"])
async def test_a_worker_that_has_caught_up_no_longer_reads_its_beaten_writes(make, what):
    eraser, writer = make(), make(flush_interval=60)
    user = writer.namespace(*USER)
    await (user.set("k", 1) if what == "key" else user.log("l").append(1))
    await eraser.namespace(*USER).erase(scrub=False)
    await writer.catch_up()
    assert (await user.get("k"), await user.log("l").tail(1), writer.stats().pending_writes) == (None, [], 0)


async def test_writes_on_either_side_of_many_erasures(make):
    eraser, writer = make(), make()
    for number in range(30):
        user = writer.namespace("user", number)
        await user.set("before", number)
        await eraser.namespace("user", number).erase(scrub=False)
        await user.set("after", number)
    await writer.flush()
    reader = make()
    assert [await listed(reader.namespace("user", n).keys()) for n in range(30)] == [["after"]] * 30


async def test_a_commit_that_is_held_up_on_its_way_is_beaten_too(make):
    eraser, writer = make(), make()
    await writer.namespace(*USER).set("n", 5, durable=True)
    pause, user = Rig.of(writer).pause("commit"), writer.namespace(*USER)
    calls = asyncio.gather(user.set("k", 1, durable=True), user.incr("n"), user.add("once", 1), user.pop("later"))
    await pause.reached.wait()
    await eraser.namespace(*USER).erase(scrub=False)
    await eraser.namespace(*USER).set("later", "stays", durable=True)
    pause.resume()
    assert await calls == [None, 1, True, None]
    assert await listed(make().namespace(*USER).items()) == [("later", "stays")]


async def test_a_beaten_batch_fails_if_it_required_what_was_erased(make):
    eraser, writer = make(), make()
    user = writer.namespace(*USER)
    await user.set("k", 1, durable=True)
    version, pause = (await user.entry("k")).version, Rig.of(writer).pause("commit")

    async def change():
        async with user.batch() as batch:
            batch.require("k", version)
            batch.set("k", 2)

    changing = asyncio.create_task(change())
    await pause.reached.wait()
    await eraser.namespace(*USER).erase(scrub=False)
    pause.resume()
    with pytest.raises(ConflictError):
        await changing


async def test_writes_that_waited_out_an_outage_are_beaten(make):
    eraser, writer = make(), make()
    await writer.open()
    Rig.of(writer).failing |= {"commit", "read_feed"}
    with pytest.raises(StoreError):
        await writer.namespace(*USER).set("k", 1, durable=True)
    await eraser.namespace(*USER).erase()
    await writer.namespace(*USER).set("after", 1)
    Rig.of(writer).failing.remove("commit")
    await writer.flush()
    assert await listed(make().namespace(*USER).keys()) == ["after"]


async def test_no_name_returns_to_the_files(make, path):
    eraser, writer = make(), make(flush_interval=60)
    user = writer.namespace("user", "marker")
    await write_in_every_way(user)
    await user.delete("marker 2")
    await user.namespace("cleared").clear()
    await user.invalidate("marker 3")
    async with user.lock("marker 4"):
        await eraser.namespace("user", "marker").erase()
    await writer.flush()
    assert traces(path, "marker") == 0


@pytest.mark.posix_only
async def test_what_a_process_commits_as_it_exits_is_beaten(make, location):
    program = """
        import signal, time
        mem, loop = TieredMemory(sys.argv[1], flush_interval=60), asyncio.new_event_loop()
        loop.run_until_complete(mem.namespace("user", 42).set("before", 1))
        loop.run_until_complete(mem.set("other", 1))
        signal.signal(signal.SIGUSR1, lambda *_: sys.exit())
        print("ready")
        time.sleep(60)
    """
    with Script(program, location) as script:
        assert await asyncio.to_thread(script.process.stdout.readline) == "ready\n"
        await make().namespace(*USER).erase(scrub=False)
        script.process.send_signal(signal.SIGUSR1)
        assert script.ends()[0] == 0
    reader = make()
    assert (await reader.namespace(*USER).count(), await reader.get("other")) == (0, 1)


@pytest.mark.parametrize("by", ["the same worker", "another"])
async def test_a_load_that_waits_for_its_lock_is_not_stored_after_an_erasure(make, by):
    holder, waiter = make(), make()
    slow = Loader("first", held=True)
    holding = asyncio.create_task(holder.namespace(*USER).get_or_set("k", slow, lock=True))
    await slow.pause.reached.wait()
    waiting = asyncio.create_task(waiter.namespace(*USER).get_or_set("k", Loader("second"), lock=True))
    await until(lambda: waiter._engine.locks.lines.by_address)
    await (waiter if by == "the same worker" else make()).namespace(*USER).erase(scrub=False)
    await holder.catch_up()
    slow.pause.resume()
    assert (await holding, await waiting) == ("first", "second")
    for mem in (holder, waiter):
        assert await mem.namespace(*USER).get("k") is None
        await mem.flush()
    assert await make().namespace(*USER).count() == 0
    assert await waiter.namespace(*USER).get_or_set("k", Loader("third"), lock=True) == "third"
    assert await waiter.namespace(*USER).get("k") == "third"


async def test_a_load_that_is_still_looking_for_its_key_is_not_stored_after_an_erasure(mem, rig):
    pause, user = rig.pause("read", after=True), mem.namespace(*USER)
    loading = asyncio.create_task(user.get_or_set("k", Loader("marker")))
    await pause.reached.wait()
    await user.erase(scrub=False)
    pause.resume()
    assert (await loading, await user.get("k")) == ("marker", None)


@pytest.mark.parametrize("by", ["the same worker", "another"])
async def test_an_import_that_is_running_is_beaten(mem, make, by):
    for number in (41, 42):
        await mem.namespace("user", number).set_many(dict.fromkeys(range(600), "marker"))
    await mem.export(file := io.BytesIO())
    await mem.erase(scrub=False)
    reached, resumed = threading.Event(), threading.Event()

    class Slow(io.BytesIO):
        def readline(self, limit):
            reached.set()
            resumed.wait(30)
            return super().readline(limit)

    importing = asyncio.create_task(mem.import_(Slow(file.getvalue())))
    await until(reached.is_set)
    await (mem if by == "the same worker" else make()).namespace(*USER).erase(scrub=False)
    resumed.set()
    await importing
    assert [await make().namespace("user", number).count() for number in (41, 42)] == [600, 0]


async def test_a_clock_that_is_set_back_does_not_make_an_erasure_beat_later_writes(make, path, monkeypatch):
    eraser, writer, real, real_ns = make(), make(), time.time, time.time_ns
    await eraser.namespace(*USER).erase(scrub=False)
    monkeypatch.setattr(time, "time", lambda: real() - 3600)
    monkeypatch.setattr(time, "time_ns", lambda: real_ns() - 3600 * 10**9)
    await writer.namespace(*USER).set("k", 1, durable=True)
    await turns()
    assert await make().namespace(*USER).get("k") == 1
