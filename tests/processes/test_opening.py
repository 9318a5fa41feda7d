from tests.processes.workers import race
from tieredmem import TieredMemory

PROCESSES = 8
ROUNDS = 20


async def open_each_when_told(test):
    while path := await test.ask():
        async with TieredMemory(path) as mem:
            test.send(await mem.incr("arrivals"))


async def test_processes_that_open_one_new_file_together_all_succeed(tmp_path, start):
    workers = [start(open_each_when_told) for _ in range(PROCESSES)]
    for number in range(ROUNDS):
        assert sorted(await race(workers, tmp_path / f"{number}.db")) == list(range(1, PROCESSES + 1))
