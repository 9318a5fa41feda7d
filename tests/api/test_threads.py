"""One memory among many threads and loops, which may be blocked, stopped or closed at any moment."""

import asyncio
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import pytest

from tests.chat.messages import exchange
from tests.fakes import Rig, until
from tieredmem import LockLostError, LockTimeoutError, StoreError, TieredMemory
from tieredmem.chat import Conversation

LONG = 30  # seconds after which something counts as never happening
TTL = 2  # of a lease that a busy machine still renews in time


@pytest.fixture
def new(location):
    """Makes memories that run on the real clock, and that no loop has touched."""
    made = []

    def new(**options):
        made.append(TieredMemory(location, registry=None, **options))
        Rig.install(made[-1])
        return made[-1]

    yield new
    for memory in made:
        Rig.of(memory).heal()
        memory.sync.close()


@pytest.fixture
def pool(new):
    with ThreadPoolExecutor(8) as pool:
        yield pool


def wait_until(condition):
    give_up = time.monotonic() + LONG
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.01)


def is_taken(memory, name):
    try:
        with memory.sync.lock(name, timeout=0):
            return False
    except LockTimeoutError:
        return True


def stays_taken(memory, name, seconds):
    end = time.monotonic() + seconds
    while is_taken(memory, name):
        if time.monotonic() > end:
            return True
        time.sleep(0.1)
    return False


def wait_for_callers(memory, count):
    """Each caller of a load has missed first."""
    wait_until(lambda: memory.stats().misses >= count)
    time.sleep(0.1)


@contextmanager
def leaving_no_threads():
    before = set(threading.enumerate())
    yield
    wait_until(lambda: set(threading.enumerate()) <= before)


# Sharing


def test_four_threads_each_run_loops_of_their_own_on_one_memory(new, pool):
    mem, together = new(), threading.Barrier(4)

    async def request(thread, number):
        await mem.set(f"{thread}:{number}", number)
        await mem.log(thread).append(number)
        await mem.incr("requests")
        async with mem.lock("total"):
            await mem.set("total", await mem.get("total", 0) + 1)
        return await mem.get(f"{thread}:{number}")

    def serve(thread):
        together.wait(LONG)
        return [asyncio.run(request(thread, number)) for number in range(10)]

    assert list(pool.map(serve, range(4))) == [list(range(10))] * 4
    other = new().sync
    assert other.get_many(["requests", "total"]) == {"requests": 40, "total": 40}
    assert [other.log(thread).tail(20) for thread in range(4)] == [list(range(10))] * 4


def test_blocking_calls_work_between_and_within_the_runs_of_a_loop_that_is_left_open(new):
    mem = new()

    async def cell():
        mem.sync.set("within", 2)
        return mem.sync.incr("count"), await mem.get("between")

    with asyncio.Runner() as runner:
        runner.run(mem.incr("count"))
        mem.sync.set("between", 1)
        assert runner.run(cell()) == (2, 1)
        mem.sync.flush()
        assert new().sync.get_many(["between", "within"]) == {"between": 1, "within": 2}


async def test_async_code_may_block_on_a_pool_that_calls_a_cached_function(new, pool):
    mem = new()

    @mem.cached
    def square(number):
        return number * number

    await mem.set("opened by", "the loop")
    assert list(pool.map(square, [1, 2, 3] * 4, timeout=LONG)) == [1, 4, 9] * 4
    assert square.stats().loads == 3


async def test_a_plain_function_on_the_loop_s_thread_finds_the_value_on_disk_and_leaves_it(new):
    mem, other = new(), new()
    await other.set("price:tea", "agreed", durable=True)
    await mem.open()

    @mem.cached(key="price:{item}")
    def price(item):
        return "computed"

    assert price("tea") == "agreed"
    await mem.flush()
    assert await new().get("price:tea") == "agreed"


async def test_a_plain_function_on_an_idle_loop_s_thread_does_not_serve_what_was_invalidated(new):
    mem, other, prices = new(), new(), iter([1, 2])

    @mem.cached(key="price:{item}", tags=["prices"])
    def price(item):
        return next(prices)

    assert price("tea") == price("tea") == 1
    await mem.flush()
    await asyncio.sleep(1.2)
    other.sync.invalidate("prices", durable=True)
    wait_until(lambda: price("tea") == 2)


def test_a_cached_function_that_runs_a_loop_on_the_memory_is_cached(new):
    mem = new()

    @mem.cached(key="report")
    def report():
        return asyncio.run(mem.incr("runs"))

    assert [report() for _ in range(3)] == [1, 1, 1]
    mem.sync.flush()
    assert new().sync.get_many(["report", "runs"]) == {"report": 1, "runs": 1}


# Loops that give nobody a turn


async def blocked(work):
    while not work.done():
        time.sleep(0.05)
    return work.result()


async def never_sleeping(work):
    while not work.done():
        await asyncio.sleep(0)
    return work.result()


busy_loops = pytest.mark.parametrize("busy", [blocked, never_sleeping])


@busy_loops
async def test_a_busy_loop_s_writes_are_committed(new, pool, busy):
    mem, other = new(), new()
    await mem.open()
    await mem.set("key", "value")
    await busy(pool.submit(wait_until, lambda: other.sync.get("key") == "value"))


@busy_loops
async def test_a_busy_loop_keeps_its_lock_past_the_ttl(new, pool, patient, busy):
    mem, other = new(), new()
    await other.open()
    async with mem.lock("turn", ttl=TTL) as lease:
        assert await busy(pool.submit(stays_taken, other, "turn", 1.5 * TTL))
        assert not lease.lost


@busy_loops
async def test_a_busy_loop_hears_of_other_workers_changes(new, pool, busy):
    mem, other = new(), new()
    await mem.set("key", "old", durable=True)
    assert await mem.get("key") == "old"
    await busy(pool.submit(other.sync.set, "key", "new", durable=True))
    give_up = time.monotonic() + LONG
    while await mem.get("key") == "old":
        assert time.monotonic() < give_up
        await busy(pool.submit(time.sleep, 0.01))
    assert await mem.get("key") == "new"


# Locks


def test_a_thread_keeps_its_lock_past_the_ttl_after_the_loop_that_opened_the_memory_has_ended(new, patient):
    mem, other = new(), new()
    with asyncio.Runner() as runner:
        runner.run(mem.set("opened by", "the loop"))
        with mem.sync.lock("turn", ttl=TTL) as lease:
            runner.close()
            assert stays_taken(other, "turn", 1.5 * TTL)
            assert not lease.lost
    assert not is_taken(other, "turn")


def test_a_lock_whose_release_cannot_be_stored_is_free_at_the_latest_after_its_ttl(new):
    mem, other = new(), new()
    with suppress(StoreError, LockLostError), mem.sync.lock("turn", ttl=TTL):
        Rig.of(mem).failing.add("commit")
    Rig.of(mem).heal()
    for memory in (other, mem):
        with memory.sync.lock("turn", timeout=LONG):
            pass


async def test_a_blocking_lock_raises_on_a_loop_whose_task_holds_it(mem):
    async def block(complaint):
        with pytest.raises(RuntimeError, match=complaint), mem.sync.lock("turn", timeout=LONG):
            pass

    async with mem.lock("turn") as lease:
        await block("already holds")
        await asyncio.create_task(block("async with"))
        assert not lease.lost
    with mem.sync.lock("turn", timeout=LONG):
        pass


# Loads

with_and_without_lock = pytest.mark.parametrize("lock", [False, True], ids=["no lock", "lock"])


class Loader:
    """Gives its value once it is let go, as a plain loader or as an async one."""

    def __init__(self, value, held=True):
        self.value = value
        self.runs = []
        self.let_go = threading.Event()
        if not held:
            self.let_go.set()

    def plain(self):
        self.runs.append(threading.current_thread())
        assert self.let_go.wait(LONG)
        return self.value

    async def on_loop(self):
        self.runs.append(threading.current_thread())
        await until(self.let_go.is_set, LONG)
        return self.value


def from_thread(memory, loader, **options):
    return memory.sync.get_or_set("key", loader.plain, **options)


def from_loop(memory, loader, **options):
    return asyncio.run(memory.get_or_set("key", loader.on_loop, **options))


@pytest.mark.parametrize("first", [from_thread, from_loop])
def test_threads_and_loops_share_one_load(new, pool, first):
    mem, loader = new(), Loader(["value"])
    calls = [pool.submit(first, mem, loader)]
    wait_until(lambda: loader.runs)
    calls += [pool.submit(ask, mem, loader) for ask in [from_thread, from_loop] * 3]
    wait_for_callers(mem, 7)
    loader.let_go.set()
    assert [call.result(LONG) for call in calls] == [["value"]] * 7
    assert len(loader.runs) == 1


def test_a_blocking_load_runs_once_while_loops_come_and_go(new, pool):
    mem, loader = new(), Loader("value")
    load = pool.submit(from_thread, mem, loader)
    wait_until(lambda: loader.runs)
    for _ in range(12):
        asyncio.run(mem.incr("requests"))
        time.sleep(0.1)
    loader.let_go.set()
    assert load.result(LONG) == mem.sync.get("key") == "value"
    assert len(loader.runs) == 1


@with_and_without_lock
@pytest.mark.parametrize("fate", ["ends", "stops"])
def test_a_load_is_taken_over_when_its_loop_ends_or_stops(new, pool, fate, lock):
    mem, first, second = new(), Loader("first"), Loader("second", held=False)

    async def begin():
        load = asyncio.create_task(mem.get_or_set("key", first.on_loop, lock=lock))
        await until(lambda: first.runs)
        others = [pool.submit(ask, mem, second, lock=lock) for ask in (from_thread, from_loop)]
        await asyncio.to_thread(wait_for_callers, mem, 3)
        return load, others

    with asyncio.Runner() as runner:
        _load, others = runner.run(begin())
        if fate == "ends":
            runner.close()
        assert [call.result(LONG / 2) for call in others] == ["second"] * 2
    assert len(second.runs) == 1
    assert mem.sync.get("key") == "second"


@with_and_without_lock
def test_a_load_is_taken_over_when_its_thread_gets_ctrl_c(new, pool, lock):
    mem, second, others = new(), Loader("second", held=False), []

    def interrupted():
        others.extend(pool.submit(ask, mem, second, lock=lock) for ask in (from_thread, from_loop))
        wait_for_callers(mem, 3)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mem.sync.get_or_set("key", interrupted, lock=lock)
    assert [call.result(LONG / 2) for call in others] == ["second"] * 2
    assert len(second.runs) == 1


@with_and_without_lock
async def test_a_blocking_load_does_not_wait_for_a_task_of_the_loop_that_it_blocks(new, lock):
    mem, slow = new(), Loader("the task's")
    task = asyncio.create_task(mem.get_or_set("key", slow.on_loop, lock=lock))
    await until(lambda: slow.runs)
    assert mem.sync.get_or_set("key", lambda: "the call's", lock=lock, timeout=LONG / 2) == "the call's"
    slow.let_go.set()
    assert await task in ("the task's", "the call's")
    await mem.flush()
    assert await mem.get("key") == await new().get("key") == "the call's"


# Loops that end


def test_what_asyncio_run_wrote_is_committed_when_it_returns(new):
    asyncio.run(new(flush_interval=3600).set("key", "value"))
    assert new().sync.get("key") == "value"


def test_writes_that_cannot_be_committed_as_their_loop_ends_are_retried(new):
    mem, other = new(), new()
    mem.sync.open()
    Rig.of(mem).failing.add("commit")
    asyncio.run(mem.log("log").append("once"))
    assert other.sync.log("log").tail(5) == []
    Rig.of(mem).heal()
    wait_until(lambda: other.sync.log("log").tail(5) == ["once"])


def test_loops_that_are_closed_without_a_shutdown_leave_no_threads(new):
    mem = new()

    async def request(number):
        await mem.get(f"absent {number}")
        await mem.count()
        return await mem.incr("requests")

    def serve(number):
        loop = asyncio.new_event_loop()
        assert loop.run_until_complete(request(number)) == number + 1
        loop.close()

    with leaving_no_threads():
        before = threading.active_count()
        for number in range(200):
            serve(number)
        wait_until(lambda: threading.active_count() <= before + 5)  # the memory's own
        mem.sync.close()


@pytest.mark.parametrize("turns", [1, 2, 3, None], ids=["1 turn", "2 turns", "3 turns", "in the store"])
def test_a_loop_that_is_closed_during_a_cold_read_does_not_break_later_reads(new, turns):
    new().sync.set_many({"key": "value", "next": "too"}, durable=True)
    mem, loop = new(), asyncio.new_event_loop()
    mem.sync.open()
    pause = Rig.of(mem).pause("read")

    async def begin():
        read = asyncio.create_task(mem.get("key"))
        if turns is None:
            await pause.reached.wait()
        for _ in range(turns or 0):
            await asyncio.sleep(0)
        return read

    loop.set_exception_handler(lambda *_: None)  # asyncio complains of the tasks that are left behind
    read = loop.run_until_complete(begin())
    assert not read.done()
    loop.close()
    Rig.of(mem).heal()

    assert asyncio.run(asyncio.wait_for(mem.get("key"), LONG)) == "value"
    del read, loop
    gc.collect()
    assert mem.sync.get("next") == "too"
    mem.sync.set("key", "newer", durable=True)
    assert asyncio.run(mem.get("key")) == "newer"


def test_a_summary_whose_loop_has_ended_is_finished_by_a_later_loop_s_drain(new):
    mem, loops = new(), []

    async def llm(prompt):
        loops.append(asyncio.get_running_loop())
        if len(loops) == 1:
            await asyncio.sleep(3600)
        return "They counted."

    chat = Conversation(mem, llm=llm, max_messages=8)

    async def first_request():
        await chat.add(*(message for number in range(6) for message in exchange(number)))
        await until(lambda: loops)

    async def later_request():
        await mem.drain()
        assert loops[1:] == [asyncio.get_running_loop()]
        return await chat.window()

    asyncio.run(first_request())
    assert "They counted." in str(asyncio.run(later_request()))


@pytest.mark.parametrize("fate", ["ended", "stopped"])
def test_a_summary_that_moves_to_another_loop_keeps_the_context_of_the_call_that_asked_for_it(new, fate):
    mem, tenant, seen = new(), ContextVar("tenant"), []

    async def llm(prompt):
        seen.append(tenant.get())
        if len(seen) == 1:
            await asyncio.Event().wait()
        return "They counted."

    async def request():
        tenant.set("first")
        chat = Conversation(mem, llm=llm, max_messages=8)
        await chat.add(*(message for number in range(6) for message in exchange(number)))
        await until(lambda: seen)

    async def later_request():
        tenant.set("second")
        await mem.drain()

    with asyncio.Runner() as runner:
        runner.run(request())
        if fate != "stopped":
            runner.close()
        asyncio.run(later_request())
    assert seen == ["first", "first"]


def test_a_value_whose_refreshes_end_with_their_loops_is_loaded_in_the_foreground(new):
    now = [time.time()]
    mem, source = new(clock=lambda: now[0]), ["old"]

    @mem.cached(ttl=10, stale_ttl=3600, ignore=["source"])
    async def price():
        await asyncio.sleep(0.05)
        return source[0]

    assert asyncio.run(price()) == "old"
    now[0], source[0] = now[0] + 11, "new"
    assert [asyncio.run(price()) for _ in range(3)] == ["old", "new", "new"]


async def test_a_task_that_holds_a_lock_in_one_form_is_refused_it_in_the_other(mem):
    with mem.sync.lock("job"), pytest.raises(RuntimeError, match="already holds"):
        async with mem.lock("job"):
            pass


def test_threads_may_open_and_close_at_once(new, pool):
    mem = new()

    def open_and_close():
        for _ in range(15):
            mem.sync.open()
            mem.sync.close()

    for done in [pool.submit(open_and_close) for _ in range(4)]:
        done.result(LONG)
    with mem.sync:
        assert mem.sync.incr("opened") == 1


# Memories that are dropped


@pytest.mark.parametrize("user", ["a thread", "a loop that has ended", "a loop that is left open"])
def test_a_memory_that_is_dropped_commits_and_leaves_no_threads(new, location, user):
    def use():
        mem = TieredMemory(location, flush_interval=3600, registry=None)
        if user == "a thread":
            mem.sync.get("key")
            mem.sync.set("key", "value")
        else:
            run = asyncio.run if user == "a loop that has ended" else runner.run
            run(mem.get("key"))
            run(mem.set("key", "value"))

    with asyncio.Runner() as runner, leaving_no_threads():
        use()
        gc.collect()
    assert new().sync.get("key") == "value"
