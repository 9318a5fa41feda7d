import asyncio
import signal
import time

import pytest

from tests.processes.scripts import HANG
from tests.processes.workers import race
from tieredmem import LockLostError, LockTimeoutError, TieredMemory


@pytest.fixture
def clock():
    """Leases are compared between processes, so all must tell the same time."""
    return time.time


async def count_under_lock(test, path, inside):
    async def count():
        for _ in range(5):
            async with mem.lock("counter"):
                inside.touch(exist_ok=False)
                number = await mem.get("n", 0)
                await asyncio.sleep(0.002)
                await mem.set("n", number + 1)
                inside.unlink()

    async with TieredMemory(path, flush_interval=3600) as mem:
        await test.ask()
        await asyncio.gather(count(), count())


async def test_lock_excludes_other_processes_and_its_holder_sees_earlier_holders_writes(location, tmp_path, start, mem):
    await race([start(count_under_lock, location, tmp_path / "inside") for _ in range(4)])
    assert await mem.get("n") == 4 * 2 * 5


async def keep_a_line_at_the_lock(test, path):
    async def hog():
        while not test.has_message:
            async with mem.lock("door"):
                await mem.log("turns").append("hog")
                await asyncio.sleep(0.005)

    async with TieredMemory(path) as mem:
        async with mem.lock("door"):
            hogs = asyncio.gather(*(hog() for _ in range(4)))
            test.send()
        await hogs


async def test_neither_of_two_processes_with_tasks_in_line_starves_the_other(location, start, mem):
    async def take_turns():
        for _ in range(10):
            async with mem.lock("door", timeout=HANG / 3):
                await mem.log("turns").append("test")
                await asyncio.sleep(0.005)

    hog = start(keep_a_line_at_the_lock, location)
    await hog.receive()
    await asyncio.gather(*(take_turns() for _ in range(4)))
    await hog.ask("stop")

    turns = [entry.value async for entry in mem.log("turns").entries()]
    ours = [index for index, turn in enumerate(turns) if turn == "test"]
    assert len(ours) == 40
    assert "hog" in turns[ours[0] : ours[-1]]


async def hold_until_told(test, path, ttl):
    async with TieredMemory(path) as mem, mem.lock("job", ttl=ttl):
        await test.ask()


@pytest.fixture
def ttl(kind):
    """On a file, the test's clock can jump past a lease. A server goes by its own, so there the test waits."""
    return 600 if kind == "sqlite" else 4


async def test_killed_holders_lease_runs_out(location, start, mem, ttl):
    holder = start(hold_until_told, location, ttl)
    await holder.receive()
    holder.kill()

    with pytest.raises(LockTimeoutError):
        async with mem.lock("job", timeout=0.1):
            pass
    mem.clock = lambda: time.time() + 601
    async with mem.lock("job", timeout=HANG) as lease:
        assert not lease.lost


async def write_fenced_when_told(test, path, ttl):
    async with TieredMemory(path) as mem:
        with pytest.raises(LockLostError, match="ran out"):
            async with mem.lock("job", ttl=ttl) as lease:
                await mem.flush()  # nothing is left to commit, so it is not stopped in the middle of a commit
                await test.ask()
                with pytest.raises(LockLostError):
                    async with mem.batch() as batch:
                        batch.require(lease=lease)
                        batch.set("owner", "stalled")


async def test_stalled_holders_fenced_batch_is_refused(location, start, mem, ttl):
    holder = start(write_fenced_when_told, location, ttl)
    await holder.receive()
    holder.signal(signal.SIGSTOP)

    # On a file, the holder's own clock says that its lease is still good, so only the store can refuse it.
    mem.clock = lambda: time.time() + 601
    async with mem.lock("job", timeout=HANG) as lease:
        async with mem.batch() as batch:
            batch.require(lease=lease)
            batch.set("owner", "successor")
        holder.send("write")
        holder.signal(signal.SIGCONT)
        await holder.receive()
    await mem.catch_up()
    assert await mem.get("owner") == "successor"
