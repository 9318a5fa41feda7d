import textwrap
import threading

import pytest

from tests.processes.scripts import output_of
from tieredmem import TieredMemory
from tieredmem._stores.sqlite import slots

FORKS = """
import warnings
warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)  # Python 3.12 warns if there are threads
mem = TieredMemory(sys.argv[1], flush_interval=3600)

def wait_for(pid):
    assert os.waitpid(pid, 0)[1] == 0
"""


async def log_in(path):
    async with TieredMemory(path, registry=None) as mem:
        return await mem.log("log").tail(100)


@pytest.mark.parametrize("before", ["", "asyncio.run(use_and_close())"], ids=["never opened", "closed again"])
async def test_memory_made_before_a_fork_opens_in_each_child(path, before):
    main = f"""
        async def use_and_close():
            async with mem:
                await mem.set("parent", 1)

        async def work(number):
            await mem.open()
            await mem.set(number, "child")
            for _ in range(10):
                await mem.incr("count")
            await mem.log("log").append(number)

        {before}
        children = []
        for number in range(3):
            if not (pid := os.fork()):
                asyncio.run(work(number))
                sys.exit()
            children.append(pid)
        for pid in children:
            wait_for(pid)
    """
    output_of(FORKS + textwrap.dedent(main), path)

    assert sorted(await log_in(path)) == [0, 1, 2]
    async with TieredMemory(path, registry=None) as mem:
        assert await mem.get("count") == 30
        assert len({(await mem.entry(number)).version for number in range(3)}) == 3


@pytest.mark.parametrize("run", ["asyncio.run", "loop.run_until_complete"])
async def test_child_of_a_fork_with_the_store_open_works_and_has_none_of_its_parent_s_writes(location, run):
    main = f"""
        async def before():
            await mem.set("hot", 1, durable=True)
            for _ in range(100):
                await mem.get("hot")

        async def child():
            assert await mem.get("hot") == 1
            assert await mem.get("queued") is None
            assert await mem.log("log").tail(5) == []
            assert await mem.incr("hot") == 2
            async with TieredMemory(sys.argv[1], registry=None) as another:
                assert await another.get("hot") == 2

        async def after():
            async with TieredMemory(sys.argv[1], registry=None) as observer:
                assert await observer.log("log").tail(5) == ["the child's"]
            assert await mem.get("queued") == "the parent's"
            assert await mem.incr("hot") == 3
            await mem.log("log").append("after the fork")

        warnings.filterwarnings("ignore", "unclosed (event loop|<socket)")
        loop = asyncio.new_event_loop()
        {run}(before())
        mem.sync.set("queued", "the parent's")
        mem.sync.log("log").append("queued at the fork")
        if not (pid := os.fork()):
            asyncio.run(child())
            mem.sync.log("log").append("the child's")
            sys.exit()  # with exit handlers, which must leave the parent's queue and connections alone
        wait_for(pid)
        {run}(after())
    """
    output_of(FORKS + textwrap.dedent(main), location)
    assert await log_in(location) == ["the child's", "queued at the fork", "after the fork"]


def test_child_of_a_fork_neither_holds_nor_releases_its_parent_s_lock(location):
    main = """
        def is_taken(memory):
            try:
                with memory.sync.lock("turn", timeout=0.1):
                    return False
            except tieredmem.LockTimeoutError:
                return True

        other = TieredMemory(sys.argv[1], registry=None)
        with mem.sync.lock("turn") as lease:
            if not (pid := os.fork()):
                print("in the child", is_taken(mem))
                sys.exit()  # which leaves the parent's block too
            wait_for(pid)
            print("after the child", is_taken(other), lease.lost)
        print("released", is_taken(other))
    """
    assert output_of(FORKS + textwrap.dedent(main), location).splitlines() == [
        "in the child True",
        "after the child True False",
        "released False",
    ]


def test_a_fork_beside_another_thread_s_first_call_holds_up_neither(location):
    main = """
        import threading, time

        for number in range(8):
            mem = TieredMemory(sys.argv[1], registry=None)
            first_call = threading.Thread(target=mem.sync.incr, args=["parent"])
            first_call.start()
            time.sleep(number**2 / 2000)
            if not (pid := os.fork()):
                mem.sync.incr("children")
                os._exit(0)
            first_call.join()
            wait_for(pid)
            mem.sync.close()
    """
    output_of(FORKS + textwrap.dedent(main), location)
    with TieredMemory(location, registry=None).sync as mem:
        assert mem.get_many(["parent", "children"]) == {"parent": 8, "children": 8}


def test_forks_beside_busy_threads_lose_and_repeat_nothing(location):
    main = """
        import threading

        def work(name):
            number = 0
            while not stop.is_set():
                mem.sync.log(name).append(number)
                assert mem.sync.get(f"absent {number}") is None
                number += 1
                assert mem.sync.incr(name) == number

        stop = threading.Event()
        threads = [threading.Thread(target=work, args=[name]) for name in "ab"]
        for thread in threads:
            thread.start()
        for _ in range(8):
            mem.sync.incr("parent")
            if not (pid := os.fork()):
                mem.sync.incr("children")
                os._exit(0)
            wait_for(pid)
        stop.set()
        for thread in threads:
            thread.join()
    """
    output_of(FORKS + textwrap.dedent(main), location)
    with TieredMemory(location, registry=None).sync as mem:
        assert mem.get("children") == 8
        for name in "ab":
            assert [entry.value for entry in mem.log(name).entries()] == list(range(mem.get(name)))


def test_no_connection_can_be_made_while_a_fork_closes_the_others():
    """Closing a store's last connection deletes its side files, and one that connected just then would miss them."""
    could_connect = []

    def try_each():
        for slot in made:
            if slot.lock.acquire(blocking=False):
                could_connect.append(slot)
                slot.lock.release()

    class Connection:
        def close(self):
            other = threading.Thread(target=try_each)
            other.start()
            other.join()

    made = [slots.Slot(Connection) for _ in range(4)]
    for slot in made:
        slot.run(id)
    with slots.all_closed():
        assert not any(slot.is_ready for slot in made)
    assert could_connect == []


def test_a_fork_waits_while_another_thread_first_uses_anyio(path):
    main = """
        import threading, time

        importing = threading.Event()

        def stall(event, arguments):
            if event == "exec" and getattr(arguments[0], "co_filename", "").endswith("_backends/_asyncio.py"):
                importing.set()
                time.sleep(1)

        async def hold(name):
            async with mem.lock(name):
                pass

        sys.addaudithook(stall)
        other = threading.Thread(target=lambda: asyncio.run(hold("parent")))
        other.start()
        assert importing.wait(30)
        if not (pid := os.fork()):
            asyncio.run(hold("child"))
            sys.exit()
        wait_for(pid)
        other.join()
    """
    output_of(FORKS + textwrap.dedent(main), path)
