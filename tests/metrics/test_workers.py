"""Several processes under PROMETHEUS_MULTIPROC_DIR, served by one that has no memory of its own."""

import signal
from contextlib import ExitStack

import pytest
from prometheus_client import multiprocess

import tieredmem
from tests.metrics.scrapes import eventually, fetch, promtool, sample
from tests.processes.scripts import Script, output_of

COUNTS = [700, 3, 3 + 7, 3]  # of all three workers, in the order of `counts`

WORKER = """
    import signal

    async def main(path, n):
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        async with TieredMemory(path, l1_bytes=n * 1_000_000, flush_interval=3600) as mem:
            own = mem.namespace(str(n))
            await own.set("committed", 1, durable=True)
            await own.get("absent")
            for _ in range(100 * n):
                await own.get("committed")
            for key in range(n):
                await own.set(key, 1)
            print("ready")
            await stop.wait()

    asyncio.run(main(sys.argv[1], int(sys.argv[2])))
"""

SIZE = """
    async def main():
        async with TieredMemory(sys.argv[1], registry=None) as mem:
            while not mem.stats().l3_bytes:
                await asyncio.sleep(0.01)
            print(mem.stats().l3_bytes)

    asyncio.run(main())
"""

FORKING = """
    import warnings

    async def read(mem, times):
        async with mem:
            for _ in range(times):
                await mem.get("absent")

    mem = TieredMemory(sys.argv[1])
    asyncio.run(read(mem, 100))
    warnings.filterwarnings("ignore", ".*multi-threaded")  # from Python 3.12; the metrics thread may still be alive
    for times in (1, 10):
        if not os.fork():
            asyncio.run(read(mem, times))
            os._exit(0)
    assert [os.wait()[1], os.wait()[1]] == [0, 0]
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "metrics"
    folder.mkdir()
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(folder))
    return folder


@pytest.fixture
def port(folder):
    with tieredmem.metrics.serve(0) as server:
        yield server.port


@pytest.fixture
def workers(port, path):
    """By their number, which scales their figures: each subset of them has a sum of its own."""
    with ExitStack() as stack:
        workers = {n: stack.enter_context(Script(WORKER, path, str(n))) for n in (1, 2, 4)}
        for worker in workers.values():
            assert worker.process.stdout.readline() == "ready\n", worker.ends()
        eventually(lambda: (counts(port), state(port)), (COUNTS, state_of(1, 2, 4)))
        yield workers


def counts(port):
    page = fetch(port)
    return [
        sample(page, "hits_total", tier="l1"),
        sample(page, "misses_total"),
        sample(page, "writes_total"),
        sample(page, "operation_seconds_count", operation="set", tier="l3"),
    ]


def state(port):
    page = fetch(port)
    return [sample(page, "pending_writes"), sample(page, "budget_bytes", tier="l1")]


def state_of(*numbers):
    return [sum(numbers), sum(numbers) * 1_000_000]


def test_a_worker_that_closes_keeps_its_counts_and_leaves_no_state(workers, port):
    workers[2].process.send_signal(signal.SIGTERM)
    workers[2].succeeds()
    assert (counts(port), state(port)) == (COUNTS, state_of(1, 4))
    eventually(lambda: sample(fetch(port), "oldest_pending_seconds") > 0, True)

    for n in (1, 4):
        workers[n].process.send_signal(signal.SIGTERM)
        workers[n].succeeds()
    assert (counts(port), state(port)) == (COUNTS, state_of())
    assert sample(fetch(port), "oldest_pending_seconds") == sample(fetch(port), "tier_bytes", tier="l1") == 0


def test_a_killed_worker_leaves_its_state_until_it_is_marked_dead(workers, port):
    workers[2].process.kill()
    workers[2].ends()
    assert (counts(port), state(port)) == (COUNTS, state_of(1, 2, 4))
    multiprocess.mark_process_dead(workers[2].process.pid)
    assert (counts(port), state(port)) == (COUNTS, state_of(1, 4))


def test_a_store_that_workers_share_is_counted_once(workers, port, path):
    size = int(output_of(SIZE, path))
    eventually(lambda: sample(fetch(port), "store_bytes"), size)


def test_forked_workers_do_not_repeat_what_their_parent_counted(port, path):
    output_of(FORKING, path)
    assert sample(fetch(port), "misses_total") == 111


@pytest.mark.heavy
def test_promtool_accepts_the_merged_page(workers, port):
    promtool("check", "metrics", page=fetch(port))
