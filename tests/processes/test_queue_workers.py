"""Workers that are killed at random. QUEUE_JOBS sets how many jobs they share."""

import asyncio
import os
import random
import time
from collections import defaultdict

from tieredmem import TieredMemory

JOBS = int(os.environ.get("QUEUE_JOBS", "600"))
OPTIONS = {"lease": 4, "backoff": 0, "max_attempts": 1000}


async def take_jobs(test, location, diary):
    async def work():
        while True:
            async with mem.queue("jobs", **OPTIONS).take() as job:
                lines.write(f"{job.value} {os.getpid()} {time.time()} begins\n".encode())
                await asyncio.sleep(random.uniform(0, 0.04))
                lines.write(f"{job.value} {os.getpid()} {time.time()} ends\n".encode())

    with diary.open("ab", buffering=0) as lines:
        async with TieredMemory(location) as mem:
            test.send()
            await asyncio.gather(*(work() for _ in range(4)))


async def test_no_job_is_lost_or_with_two_live_workers(make, location, tmp_path, start):
    queue, choose, killed_at = make(clock=time.time).queue("jobs"), random.Random(0), {}
    await asyncio.gather(*map(queue.put, range(JOBS)))
    diaries = (tmp_path / f"{number}.diary" for number in range(10**6))
    workers = [start(take_jobs, location, next(diaries)) for _ in range(4)]
    while await queue.size():
        victim = workers.pop(choose.randrange(4))
        await victim.receive()
        await asyncio.sleep(choose.uniform(0.05, 0.5))
        victim.kill()
        killed_at[victim.pid] = time.time()
        workers.append(start(take_jobs, location, next(diaries)))

    events = defaultdict(list)
    for line in (line for diary in tmp_path.glob("*.diary") for line in diary.read_text().splitlines()):
        job, worker, moment, what = line.split()
        events[int(job)].append((float(moment), int(worker), what))
    assert sorted(events) == list(range(JOBS))
    for history in events.values():
        holder = None
        for moment, worker, what in sorted(history):
            assert holder == worker if what == "ends" else holder is None or killed_at[holder] < moment
            holder = worker if what == "begins" else None
        assert holder is None
    repeated = sum(len(history) > 2 for history in events.values())
    print(f"{JOBS} jobs, {len(killed_at)} kills, {repeated} jobs begun again")
    assert repeated and await queue.failed() == []
