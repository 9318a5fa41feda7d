"""A reader is sent the changes to the partitions that it follows, and never misses one unawares."""

import pytest

from tests.servers.postgres import db
from tieredmem._model import Cause, Following
from tieredmem._stores.postgres import store as postgres_store

__all__ = ["db"]

pytestmark = pytest.mark.parametrize("kind", ["postgres"])

READER = 7


def user(number):
    return b"user\0%d\0" % number


@pytest.fixture
async def poll(mem):
    store = mem._engine.backend

    async def poll(following):
        page = await store.read_feed(poll.position, READER, following)
        poll.position = page.position
        return None if page.changes is None else [change.path for change in page.changes]

    poll.position = mem._engine.cache.freshness.position
    return poll


async def write(mem, *users):
    for number in users:
        await mem.namespace("user", str(number)).set("k", 1)
    await mem.flush()


async def test_one_followed_partition_of_a_commit_does_not_bring_the_others(mem, poll):
    assert await poll(Following(True, [user(1), user(2)])) == []
    await write(mem, *range(100))
    assert sorted(await poll(Following(False))) == [user(1), user(2)]
    await write(mem, *range(100))
    assert sorted(await poll(Following(False, [user(3)], dropped=[user(1)]))) == [user(2), user(3)]
    await write(mem, *range(100))
    assert await poll(Following(True, [user(4)])) == [user(4)]
    await write(mem, *range(100))
    assert len(await poll(None)) == 100


async def test_a_late_partition_is_heard_from_the_earlier_position(mem, poll):
    since = poll.position
    await write(mem, 1, 2)
    assert await poll(Following(True)) == []
    assert await poll(Following(False, [user(2)], [user(1)], since)) == [user(1)]


async def test_an_erasure_of_many_partitions_reaches_a_reader_that_follows_none(mem, poll):
    await poll(Following(True))
    await mem.namespace("user").erase()
    page = await mem._engine.backend.read_feed(poll.position, READER, Following(False))
    assert [change.cause for change in page.changes] == [Cause.ERASED]


async def test_a_poll_that_arrives_after_its_successor_changes_nothing(mem, poll):
    await poll(Following(True, [user(1)]))
    store = mem._engine.backend
    store._polls, polls = iter([0]), store._polls
    await store.read_feed(poll.position, READER, Following(False, dropped=[user(1)]))
    store._polls = polls
    await write(mem, 1)
    assert await poll(Following(False)) == [user(1)]


async def test_a_silent_readers_set_expires_and_that_is_a_gap(mem, poll, db, monkeypatch):
    await poll(Following(True, [user(1)]))
    await db.execute(f"UPDATE readers SET seen = now() - interval '1 hour' WHERE id = {READER}")
    await db.execute("UPDATE meta SET noted_at = '-infinity', noted_by = NULL, noted = NULL")
    monkeypatch.setattr(postgres_store, "TRIM_EVERY", 3600)
    await mem.drain()
    assert await db.fetchval(f"SELECT count(*) FROM follows WHERE reader = {READER}") == 0
    assert await poll(None) == []
    assert await poll(Following(False)) is None
    assert await poll(Following(True)) == []


async def test_closing_takes_the_set_away(mem, db):
    await write(mem, 1)
    await mem.catch_up()
    count = "SELECT (SELECT count(*) FROM follows), (SELECT count(*) FROM readers)"
    assert tuple(await db.fetchrow(count)) == (1, 1)
    await mem.close()
    assert tuple(await db.fetchrow(count)) == (0, 0)


async def test_an_erasure_finds_its_names_beyond_pages_of_records_that_only_look_alike(mem, db):
    for number in range(600):
        await mem.namespace("other", number, "user", "MARKER").set("k", 1)
    await mem.flush()
    for number in range(3):
        await mem.namespace("user", "MARKER").set_many({f"SECRET{number}{n:0900}": 1 for n in range(300)}, durable=True)
    await mem.namespace("user", "MARKER").erase()
    naming = "SELECT count(*) FROM feed WHERE position($1 IN changes) > 0"
    assert (await db.fetchval(naming, b"SECRET"), await db.fetchval(naming, b"MARKER")) == (0, 600)
