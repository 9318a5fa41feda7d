"""`multiprocessing.Pool`, whose workers never call `close`. Only the way they end can save their writes."""

import pytest

from tests.processes.scripts import output_of
from tieredmem import TieredMemory

PROGRAM = """
import asyncio, multiprocessing, sys, warnings
from tieredmem import TieredMemory

warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)  # Python 3.12 warns if there are threads
location, method, ending = sys.argv[1:]
mem = TieredMemory(location, flush_interval=3600)

def work(number):
    greeting = asyncio.run(mem.get("greeting"))
    mem.sync.set(number, greeting)
    mem.sync.log("done").append(number)
    return greeting

if __name__ == "__main__":
    mem.sync.set("greeting", "hello", durable=True)
    mem.sync.log("parent").append("before")
    pool = multiprocessing.get_context(method).Pool(2)
    assert pool.map(work, range(12), chunksize=1) == ["hello"] * 12
    getattr(pool, ending)()
    pool.join()
    mem.sync.log("parent").append("after")
"""


@pytest.mark.parametrize("ending", ["close", "terminate"])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_s_workers_keep_their_writes_however_it_ends(location, tmp_path, method, ending):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    output_of(program, location, method, ending)

    with TieredMemory(location, registry=None).sync as mem:
        assert mem.get_many(range(12)) == dict.fromkeys(range(12), "hello")
        assert sorted(mem.log("done").tail(50)) == list(range(12))
        assert mem.log("parent").tail(5) == ["before", "after"]


SLEEPER = """
import multiprocessing, signal, sys, threading, time, warnings
from tieredmem import TieredMemory

warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)
location, method, job = sys.argv[1:]
mem = TieredMemory(location, flush_interval=3600)

def terminate_unnoticed():
    time.sleep(0.1)
    signal.pthread_kill(threading.get_ident(), signal.SIGTERM)

def work():
    if job == "write":
        mem.sync.set("key", "kept")
    threading.Thread(target=terminate_unnoticed).start()
    threading.Event().wait()

if __name__ == "__main__":
    worker = multiprocessing.get_context(method).Process(target=work)
    worker.start()
    worker.join(30)
    worker.kill()
    assert worker.exitcode == -signal.SIGTERM
"""


@pytest.mark.parametrize("job", ["write", "nothing"])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_ends_though_its_main_thread_slept_through_sigterm(tmp_path, method, job):
    program = tmp_path / "program.py"
    program.write_text(SLEEPER)
    output_of(program, location := str(tmp_path / "bot.db"), method, job)

    with TieredMemory(location, registry=None).sync as mem:
        assert mem.get("key") == ("kept" if job == "write" else None)
