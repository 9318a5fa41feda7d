import asyncio
import sqlite3
import threading

from tests.fakes import turns
from tieredmem._stores.sqlite.worker import Worker


async def test_short_reads_that_trickle_in_while_the_thread_is_busy_share_a_hop():
    worker, free, hops = Worker(lambda: sqlite3.connect(":memory:")), threading.Event(), []
    await worker.start()
    run = worker.run
    worker.run = lambda *job: hops.append(job) or run(*job)

    def read(db, number):
        free.wait()
        return db.execute("SELECT ?", (number,)).fetchone()[0]

    reads = []
    for number in range(10):
        reads.append(asyncio.create_task(worker.run_together(read, number)))
        await turns()
    free.set()
    answers = await asyncio.gather(*reads)
    await worker.close()
    assert answers == list(range(10))
    assert len(hops) == 3  # the first went alone, and the second had no shared hop to wait for
