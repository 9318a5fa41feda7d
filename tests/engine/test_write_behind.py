import asyncio
import logging
import sqlite3
import time
from contextlib import closing

import pytest

from tests.fakes import Rig, listed, turns, until
from tieredmem import OutcomeUnknownError, StoreError
from tieredmem._engine.write import writer


def rows_on_disk(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT count(*) FROM entries").fetchall()[0][0]


async def test_a_plain_write_reaches_the_disk_by_itself_and_is_synced_later(mem, rig, path):
    await mem.set("k", 1)
    assert rows_on_disk(path) == 0
    await until(lambda: rows_on_disk(path) == 1)
    await until(lambda: any(commit.sync for commit in rig.commits))


async def test_writes_to_one_key_coalesce(make):
    mem = make(flush_interval=60, max_pending_bytes=100_000)
    for number in range(5000):
        await mem.set("k", number, tags=[number])
    assert mem.stats().pending_writes == 1
    await mem.flush()
    assert [len(commit.ops) for commit in Rig.of(mem).commits] == [1]


@pytest.mark.parametrize(
    "write",
    [
        lambda mem: mem.set("k", 1, importance=0.8),
        lambda mem: mem.set("k", 1, importance=0.1, durable=True),
        lambda mem: mem.set_many({"k": 1}, importance=1),
        lambda mem: mem.delete("k", durable=True),
        lambda mem: mem.log("l").append(1, importance=0.9),
        lambda mem: mem.incr("k"),
        lambda mem: mem.flush(),
        lambda mem: mem.close(),
    ],
)
async def test_an_important_write_returns_only_after_a_synced_commit(make, write):
    mem = make(flush_interval=60)
    await mem.set("earlier", 1, importance=0.9, durable=False)
    pause = Rig.of(mem).pause("commit", after=True)
    task = asyncio.create_task(write(mem))
    await pause.reached.wait()
    await turns()
    assert not task.done()
    pause.resume()
    await task
    (commit,) = Rig.of(mem).commits
    assert commit.sync and commit.ops[0].key == "earlier"


@pytest.mark.parametrize("waits_for", ["the store to open", "room in the buffer"])
@pytest.mark.parametrize(
    "write",
    [
        lambda mem: mem.set("k", "x" * 3000, importance=0.9),
        lambda mem: mem.set_many({"k": "x" * 3000}, importance=0.9),
        lambda mem: mem.add("k", "x" * 3000),
    ],
    ids=["set", "set_many", "add"],
)
async def test_an_important_write_that_had_to_wait_is_still_synced(make, write, waits_for):
    mem = make(flush_interval=60, max_pending_bytes=5000)
    if waits_for == "room in the buffer":
        await mem.set("earlier", "x" * 4000)
    await write(mem)
    commit = Rig.of(mem).commits[-1]
    assert commit.sync and [op.key for op in commit.ops] == ["k"]


async def test_flush_syncs_what_was_committed_without_a_sync(mem, rig):
    await mem.incr("k", durable=False)
    await mem.flush()
    await mem.flush()
    assert [commit.sync for commit in rig.commits] == [False, True]


async def test_concurrent_important_writes_share_a_commit(mem):
    await asyncio.gather(*(mem.set(n, n, importance=0.9) for n in range(64)))
    assert mem.stats().commits == 1


@pytest.mark.parametrize("busy_with", ["writes", "hits"])
async def test_a_loop_that_never_yields_is_still_flushed(mem, path, busy_with):
    await mem.set("k", 0)
    give_up = time.monotonic() + 20
    while not mem.stats().commits and time.monotonic() < give_up:
        await (mem.set("k", 1) if busy_with == "writes" else mem.get("k"))
    assert rows_on_disk(path) == 1


async def test_a_failing_store_loses_nothing(make, caplog):
    mem = make(l1_entries=0, l2_bytes=0)
    rig = Rig.of(mem)
    await mem.set("old", 0, durable=True)
    rig.failing.add("commit")
    await mem.set("plain", "a secret")
    for call in (mem.set("important", 2, durable=True), mem.flush(), mem.incr("old"), mem.close()):
        with pytest.raises(StoreError):
            await call
    expected = [("important", 2), ("old", 0), ("plain", "a secret")]
    assert await listed(mem.items()) == expected
    assert await mem.get("plain") == "a secret"
    rig.heal()
    await until(lambda: not mem.stats().pending_writes)
    assert await listed(make().items()) == expected
    assert mem.stats().commit_errors >= 4
    assert [record.levelno for record in caplog.records] == [logging.WARNING] * 2
    assert "secret" not in caplog.text and "plain" not in caplog.text


async def test_a_failed_read_is_never_a_miss(mem, rig):
    rig.failing.update(["read", "scan", "count", "read_log"])
    for call in (mem.get("k"), mem.contains("k"), mem.get_many(["k"]), listed(mem.keys()), mem.log("l").tail(1)):
        with pytest.raises(StoreError):
            await call
    assert (mem.stats().misses, mem.stats().read_errors) == (0, 5)


async def test_a_full_buffer_makes_writers_wait_in_order(make):
    mem = make(max_pending_bytes=20_000)
    await mem.open()
    pause = Rig.of(mem).pause("commit")
    writers = [asyncio.create_task(mem.log("l").append([n, "x" * (5000 if n % 3 else 5)])) for n in range(30)]
    await pause.reached.wait()
    await turns()
    assert 0 < sum(task.done() for task in writers) < 10
    assert mem.stats().pending_bytes <= 21_000
    pause.resume()
    await asyncio.gather(*writers)
    assert [n for n, _ in await mem.log("l").tail(99)] == list(range(30))


async def test_a_writer_that_finds_no_room_in_time_raises_and_writes_nothing(make, monkeypatch):
    mem = make(max_pending_bytes=5000)
    await mem.open()
    monkeypatch.setattr(writer, "PATIENCE", 0.2)
    Rig.of(mem).failing.add("commit")
    await mem.set("first", "x" * 3000)
    with pytest.raises(StoreError, match=r"(buffer has been full|a shard is down).*the rig is failing"):
        await mem.set("second", "x" * 3000)
    Rig.of(mem).heal()
    await mem.flush()
    assert await listed(mem.keys()) == ["first"]


async def test_a_value_larger_than_every_budget_commits_alone(make):
    mem = make(l1_bytes=10_000, l2_bytes=10_000, max_pending_bytes=10_000)
    await mem.set("big", "small at first")
    await mem.set("hot", 1)
    await mem.set("big", b"x" * 100_000)
    await mem.set("after", 2, durable=True)
    assert [[op.key for op in commit.ops] for commit in Rig.of(mem).commits] == [["big", "hot"], ["big"], ["after"]]
    assert await mem.get("big") == b"x" * 100_000
    assert (mem.stats().l1_entries, mem.stats().l2_entries, mem.stats().l1_evictions) == (2, 0, 0)


async def test_a_commit_whose_reply_is_lost_applies_once(mem, rig, make):
    rig.replies_to_lose = 1
    await mem.log("l").append("once")
    assert await mem.incr("n") == 1
    assert rig.calls["commit"] == 2
    assert await make().log("l").tail(5) == ["once"]


async def test_an_atomic_whose_outcome_cannot_be_learnt_says_so(mem, rig):
    rig.replies_to_lose = 10**6
    with pytest.raises(OutcomeUnknownError):
        await mem.incr("n")
    with pytest.raises(StoreError) as withdrawn:
        await mem.incr("n")
    assert not isinstance(withdrawn.value, OutcomeUnknownError)
    rig.heal()
    assert await mem.incr("n") == 2
