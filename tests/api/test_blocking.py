"""`sync`, and `@cached` on plain functions: from threads, with no loop, and while loops come and go."""

import asyncio
import contextvars
import gc
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fakes import until
from tests.processes.scripts import output_of
from tieredmem import ClosedError, DecodeError, LockTimeoutError, Log, Namespace, SyncLog, SyncNamespace, TieredMemory


@pytest.fixture
def idle(location, clock):
    """A memory that no loop has touched."""
    memory = TieredMemory(location, clock=clock, registry=None)
    yield memory
    memory.sync.close()


def in_threads(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def test_the_blocking_handles_have_the_calls_of_the_async_ones():
    def public(cls):
        return {name for name in dir(cls) if not name.startswith("_")}

    assert public(Namespace) - public(SyncNamespace) == {"cached", "export", "import_", "sync"}
    assert public(Log) == public(SyncLog)


def test_a_program_with_no_loop_uses_every_kind_of_call(idle):
    user = idle.sync.namespace("user", 42)
    user.set_many(dict.fromkeys(range(600), "x"), tags=(tag for tag in "ab"))
    assert (user.get(7), user.get("no", "default"), user.entry(7).tags) == ("x", "default", ("a", "b"))
    assert list(user.keys()) == sorted(map(str, range(600))) and dict(user.items("59"))["599"] == "x"
    with pytest.raises(DecodeError):
        user.get(7, type=int)
    with user.lock("turn") as lease, user.batch() as batch:
        batch.require(lease=lease)
        batch.append("log", *range(600))
    log = user.log("log")
    assert [entry.value for entry in log.entries()] == list(range(600))
    assert [entry.value for entry in log.entries(reverse=True, limit=300)] == list(range(599, 299, -1))
    assert user.get_or_set_many([1, "new"], lambda keys: dict.fromkeys(keys, "y")) == {1: "x", "new": "y"}
    assert list(idle.sync.namespaces()) == ["user"]
    idle.sync.close()
    with pytest.raises(ClosedError):
        user.get(7)
    with idle.sync:
        assert log.pop(oldest=True) == 0


def test_sixteen_threads_lose_no_increment_while_loops_come_and_go(idle, caplog):
    done = threading.Event()

    def loops():
        count = 0
        while count < 40 and not done.wait(0.005):
            asyncio.run(idle.incr("n", durable=False))
            count += 1
        return count

    with ThreadPoolExecutor(1) as pool:
        rival = pool.submit(loops)
        try:
            seen = in_threads(
                16, lambda _: [(idle.sync.incr("n"), idle.sync.rate_limit("r", 999, per=1))[0] for _ in range(30)]
            )
        finally:
            done.set()
    assert len({number for numbers in seen for number in numbers}) == 480
    assert idle.sync.get("n") == 480 + rival.result()
    gc.collect()
    assert "Task was destroyed" not in caplog.text


async def test_a_blocking_call_works_on_a_loop_s_own_thread(mem):
    await mem.set("k", 1)
    assert (mem.sync.incr("k"), mem.sync.get("k"), mem.sync.get("cold")) == (2, 2, None)
    assert await asyncio.to_thread(mem.sync.get, "k") == 2


@pytest.mark.sqlite_only
async def test_a_hit_does_not_wait_for_the_loop_and_keeps_a_hit_s_promises(make, clock):
    mem = make(":memory:")
    await mem.set("k", {"a": [1]}, ttl=5)
    await mem.set("gone", 1)
    await mem.delete("gone")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(mem.sync.get, "k").result(20)["a"].clear()  # this loop is blocked meanwhile
        assert pool.submit(mem.sync.get, "k").result(20) == {"a": [1]}
    assert mem.stats().l1_hits == 2
    clock.advance(6)
    assert await asyncio.to_thread(lambda: (mem.sync.get("k"), mem.sync.get("gone"))) == (None, None)


@pytest.mark.sqlite_only
async def test_a_thread_never_sees_half_of_a_write(make):
    mem, keys, stop = make(":memory:"), range(3000), threading.Event()
    await mem.set_many(dict.fromkeys(keys, 0))

    def read():
        while not stop.is_set():
            assert mem.sync.get(keys[0]) <= mem.sync.get(keys[-1])

    reading = asyncio.create_task(asyncio.to_thread(read))
    for turn in range(1, 25):
        await mem.set_many(dict.fromkeys(keys, turn))
        await asyncio.sleep(0.001)
    stop.set()
    await reading


def test_a_thread_s_lock_excludes_others_and_outlives_a_change_of_loop(idle, patient):
    def try_it(_):
        with pytest.raises(LockTimeoutError), idle.sync.lock("turn", timeout=0.01):
            pass

    async def try_async():
        with pytest.raises(LockTimeoutError):
            async with idle.lock("turn", timeout=0.01):
                pass

    with idle.sync.lock("turn") as lease:
        in_threads(2, try_it)
        asyncio.run(try_async())
        in_threads(2, try_it)
        with pytest.raises(RuntimeError, match="already holds"), idle.sync.lock("turn"):
            pass
        assert not lease.lost
    with idle.sync.lock("turn", timeout=0):
        idle.sync.erase()


def test_threads_share_one_run_of_a_plain_function_on_a_caller_s_thread(idle):
    ran, request, together = [], contextvars.ContextVar("request"), threading.Barrier(8)

    @idle.cached(ignore=["ran", "request"])
    def parse(text):
        ran.append((threading.get_ident(), request.get()))
        idle.sync.incr("nested")
        return {"text": text}

    def call(_):
        request.set(threading.get_ident())
        together.wait()
        return parse("a")

    results = in_threads(8, call)
    assert results == [{"text": "a"}] * 8 and len(set(map(id, results))) == 8
    ((thread, caller),) = ran
    assert thread == caller and not inspect.iscoroutinefunction(parse)
    assert (parse.stats().hits, parse.stats().loads) == (7, 1)
    parse.invalidate("a")
    request.set(None)
    assert (parse("a"), idle.sync.get("nested")) == ({"text": "a"}, 2)


def test_a_plain_function_that_hangs_is_timed_out_and_one_that_raises_is_heard(idle):
    release = threading.Event()
    with pytest.raises(TimeoutError):
        idle.sync.get_or_set("k", release.wait, timeout=0.2)
    release.set()
    with pytest.raises(ZeroDivisionError):
        idle.sync.get_or_set("k", lambda: 1 / 0)
    assert idle.sync.get("k") is None


def test_a_loader_may_run_a_loop_that_uses_the_memory(idle):
    calls = []

    def loader():
        calls.append(asyncio.run(idle.incr("n")))
        return "value"

    assert [idle.sync.get_or_set("k", loader) for _ in range(2)] == ["value"] * 2
    assert calls == [1]


async def test_on_the_loop_s_thread_a_plain_function_is_cached_and_refreshed(mem, make, clock):
    calls = []

    @mem.cached(ttl=10, stale_ttl=100, key="square:{n}")
    def square(n):
        calls.append(threading.get_ident())
        return [n * n, len(calls)]

    assert [square(3) for _ in range(3)] == [[9, 1]] * 3
    await mem.flush()
    assert await make().get("square:3") == [9, 1]
    clock.advance(11)
    assert square(3) == [9, 1]
    await until(lambda: square(3) == [9, 2])
    assert calls[0] == threading.get_ident() != calls[1]
    square.invalidate(3)
    assert square(3) == [9, 3]


def test_a_loop_that_stands_still_holds_nobody_up(path):
    mem, loop = TieredMemory(path, registry=None), asyncio.new_event_loop()
    loop.run_until_complete(mem.open())
    assert in_threads(1, lambda _: mem.sync.incr("n")) == [1]
    assert mem.sync.incr("n") == 2
    assert loop.run_until_complete(mem.incr("n")) == 3
    loop.run_until_complete(mem.close())
    loop.close()


def test_a_script_makes_a_backup(path, tmp_path):
    with TieredMemory(path, registry=None).sync as mem:
        mem.set("k", 1)
        mem.backup(tmp_path / "copy.db")
    with TieredMemory(tmp_path / "copy.db", registry=None).sync as copy:
        assert copy.get("k") == 1


def test_a_script_that_never_closes_keeps_its_writes_and_exits(path):
    program = "print(TieredMemory(sys.argv[1]).sync.get_or_set('k', os.getpid))"
    assert output_of(program, path) == output_of(program, path)
