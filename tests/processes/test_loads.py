import asyncio

import pytest

from tests.processes.scripts import output_of
from tests.processes.workers import race
from tieredmem import TieredMemory


async def load_under_lock(test, path, me):
    async def loader():
        await asyncio.sleep(0.2)
        return me

    async with TieredMemory(path) as mem:
        await test.ask()
        values = await asyncio.gather(*(mem.get_or_set("report", loader, lock=True) for _ in range(3)))
        return values, mem.stats().loads


async def test_locked_load_runs_once_across_processes(location, start):
    results = await race([start(load_under_lock, location, me) for me in range(4)])
    (loader,) = [me for me, (_, loads) in enumerate(results) if loads]
    assert [values for values, _ in results] == [[loader] * 3] * 4


async def load_until_told(test, path):
    async def loader():
        test.send("loading")
        test.connection.recv()  # blocks the loop, so the feed has had no chance to tell of the other write
        return "loaded"

    async with TieredMemory(path) as mem:
        await mem.get_or_set("key", loader, tags=["tag"], durable=True)
        await mem.catch_up()
        return await mem.get("key")


@pytest.mark.parametrize(
    ("write", "survivor"),
    [
        pytest.param(lambda mem: mem.set("key", "newer"), "newer", id="set"),
        pytest.param(lambda mem: mem.delete("key"), None, id="delete"),
        pytest.param(lambda mem: mem.invalidate("tag"), None, id="invalidate"),
        pytest.param(lambda mem: mem.clear(), None, id="clear"),
        pytest.param(lambda mem: mem.erase(), None, id="erase"),
        pytest.param(lambda mem: mem.set("unrelated", 1), "loaded", id="unrelated"),
    ],
)
async def test_slow_load_does_not_undo_another_process_write(location, start, mem, write, survivor):
    loader = start(load_until_told, location)
    assert await loader.receive() == "loading"
    await write(mem)
    await mem.flush()

    assert await loader.ask("finish") == survivor
    await mem.catch_up()
    assert await mem.get("key") == survivor


def test_cached_call_with_equal_sets_loads_once_under_two_hash_seeds(location):
    program = """
        mem = TieredMemory(sys.argv[1])

        @mem.cached()
        async def lookup(words, options):
            return os.environ["PYTHONHASHSEED"]

        words = {"alpha", "beta", "gamma", "delta", "epsilon", "zeta"}
        print(*words)
        print(asyncio.run(lookup(words, {word: frozenset({(word, 1), *words}) for word in sorted(words)})))
    """
    first, second = (output_of(program, location, env={"PYTHONHASHSEED": seed}).splitlines() for seed in "12")
    assert first[0] != second[0], "the seeds must order the set differently"
    assert first[1] == second[1] == "1"
