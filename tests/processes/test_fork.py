import textwrap

import pytest

from tests.processes.scripts import output_of
from tieredmem import TieredMemory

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


async def test_child_of_a_fork_with_the_store_open_gets_clear_errors_and_writes_nothing_twice(path):
    main = """
        async def before():
            await mem.set("hot", 1, durable=True)
            for _ in range(100):
                await mem.get("hot")
            await mem.log("log").append("pending at the fork")

        async def child():
            calls = {
                "get": lambda: mem.get("hot"),
                "set": lambda: mem.set("hot", 2),
                "incr": lambda: mem.incr("hot"),
                "flush": mem.flush,
                "open": mem.open,
                "new": TieredMemory(sys.argv[1]).open,
            }
            for name, call in calls.items():
                try:
                    await call()
                except tieredmem.TieredMemError as error:
                    print(name, type(error).__name__, "only after forking" in str(error))
            async with TieredMemory(sys.argv[1] + ".other") as other:
                print("another file", await other.incr("count"))

        async def after():
            async with TieredMemory(sys.argv[1]) as observer:
                print("stored by the child", await observer.log("log").size())
            await mem.log("log").append("after the fork")
            await mem.close()

        loop = asyncio.new_event_loop()
        loop.run_until_complete(before())
        if not (pid := os.fork()):
            warnings.filterwarnings("ignore", "unclosed (event loop|<socket)")
            asyncio.run(child())
            sys.exit()  # with exit handlers, which must leave the parent's queue alone
        wait_for(pid)
        loop.run_until_complete(after())
        loop.close()
    """
    assert output_of(FORKS + textwrap.dedent(main), path).splitlines() == [
        *(f"{call} ClosedError True" for call in ("get", "set", "incr", "flush", "open")),
        "new StoreError True",
        "another file 1",
        "stored by the child 0",
    ]
    assert await log_in(path) == ["pending at the fork", "after the fork"]
