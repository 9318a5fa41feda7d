"""What keeps a store's files from growing for ever."""

import asyncio
import sqlite3
from contextlib import closing
from itertools import pairwise
from pathlib import Path

from tests.fakes import Rig

MiB = 2**20
ROWS = 3000


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()[0][0]


def rows(path):
    return sum(query(path, f"SELECT count(*) FROM {table}") for table in ("entries", "tags", "logs", "items"))


async def fill(mem, name, ttl):
    await mem.set_many({f"{name} {number}": "x" * 300 for number in range(ROWS)}, ttl=ttl, tags=["tag"])
    await mem.log(name).append(*["x" * 300] * ROWS, ttl=ttl, durable=True)


async def test_sweep_removes_what_has_expired_and_nothing_else(mem, clock, path):
    await mem.set("permanent", 1)
    await mem.set("later", 2, ttl=600)
    await mem.log("later").append(3, ttl=600, durable=True)
    lasting = rows(path)
    await fill(mem, "brief", ttl=60)

    clock.advance(62)
    await mem.drain()

    assert rows(path) == lasting
    assert await mem.get_many(["permanent", "later"]) == {"permanent": 1, "later": 2}
    assert await mem.log("later").tail(5) == [3]


async def test_sweep_takes_bounded_steps(mem, clock, path):
    await fill(mem, "brief", ttl=60)
    left, rig = [rows(path)], Rig.of(mem)
    pause = rig.pause("commit", after=True)
    clock.advance(62)
    sweep = asyncio.create_task(mem.drain())
    while left[-1]:
        await asyncio.wait_for(pause.reached.wait(), 30)
        left.append(rows(path))
        pause, reached = rig.pause("commit", after=True), pause
        reached.resume()
    rig.heal()
    await sweep

    assert max(before - after for before, after in pairwise(left)) <= left[0] / 4


async def test_space_of_expired_rows_is_reused_and_then_given_back(mem, clock, path):
    full = []
    for name in "abcd":
        await fill(mem, name, ttl=60)
        full.append(query(path, "PRAGMA page_count"))
        clock.advance(62)
        await mem.drain()

    assert max(full) < 1.3 * full[0]
    assert query(path, "PRAGMA page_count") < full[0] / 2


async def test_feed_stays_bounded_under_steady_writes(mem, path):
    for _ in range(60):  # the feed is told of 12 MB of keys
        await mem.set_many({f"{number:01000}": 1 for number in range(200)}, durable=True)

    assert query(path, "SELECT sum(length(changes)) FROM feed") < 5 * MiB


async def read_in_overlapping_transactions(test, path):
    older, newer = (sqlite3.connect(path, isolation_level=None) for _ in range(2))
    older.execute("BEGIN")
    test.send()
    while not test.has_message:
        newer.execute("BEGIN")
        newer.execute("SELECT count(*) FROM feed").fetchall()
        older.execute("COMMIT")
        older, newer = newer, older
        await asyncio.sleep(0.02)


async def test_wal_stays_bounded_under_steady_writes_with_overlapping_readers(mem, path, start):
    reader = start(read_in_overlapping_transactions, path)
    await reader.receive()
    largest = 0
    for number in range(400):  # 100 MiB in all
        await mem.update(number % 4, lambda _, number=number: number.to_bytes(4) * 2**16, durable=False)
        largest = max(largest, Path(f"{path}-wal").stat().st_size)
    await reader.ask("stop")

    assert largest < 48 * MiB
