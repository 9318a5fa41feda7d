"""A follower is sent the changes to its own partitions, whoever else is writing."""

import pytest

from tieredmem._model import NEVER, Commit, Erase, Following, Put, Record, is_wide
from tieredmem._stores import make_store
from tieredmem._stores.redis import feed

READER, WRITER = 1, 2
on_both = pytest.mark.parametrize("kind", ["redis", "cluster"])
on_one = pytest.mark.parametrize("kind", ["redis"])


def user(number):
    return b"user\0%d\0" % number


class Pair:
    """A reader and a writer."""

    def __init__(self, location):
        self.reader, self.writer, self.commits = make_store(location, None), make_store(location, None), 0

    async def commit(self, *ops):
        self.commits += 1
        for shard in range(self.writer.shards):
            if own := [op for op in ops if is_wide(op) or self.writer.shard_of(op.path) == shard]:
                await self.writer.commit(Commit(WRITER, self.commits, own, True, None, shard=shard))

    async def write(self, *users):
        await self.commit(*(Put(user(each), "k", Record(b"1", 1, NEVER, 0.5)) for each in users))

    async def hear(self, afresh=False, **changes):
        page = await self.reader.read_feed(self.position, READER, Following(afresh, **changes))
        self.position = page.position
        return page.changes and {change.path for change in page.changes}


@pytest.fixture
async def pair(location):
    pair = Pair(location)
    pair.position = await pair.reader.open()
    await pair.writer.open()
    yield pair
    await pair.reader.close()
    await pair.writer.close()


@pytest.fixture
def keys(redis, location, pair):
    return {each.rpartition(b":")[2].decode(): each for each in redis.ask("KEYS", location.rpartition("=")[2] + ":*")}


@on_both
async def test_a_follower_hears_only_its_slice_of_a_commit_and_every_wide_change(pair):
    await pair.hear(True, added=[user(7), user(8)])
    await pair.write(*range(100))
    assert await pair.hear() == {user(7), user(8)}
    await pair.hear(dropped=[user(8)])
    await pair.write(*range(100))
    assert await pair.hear() == {user(7)}
    await pair.commit(Erase(b"other\0"))
    assert len(await pair.hear()) == 1
    assert await pair.hear() == []


@on_both
async def test_a_partition_is_heard_from_the_position_asked_for(pair):
    await pair.hear(True)
    since = pair.position
    await pair.write(1, 2, 3)
    assert await pair.hear() == []
    await pair.write(4, 5)
    assert await pair.hear(added=[user(1), user(4)], late=[user(2)], since=since) == {user(2), user(4)}


@on_both
async def test_a_set_that_starts_afresh_forgets_the_last_and_one_that_has_lapsed_is_a_gap(pair, monkeypatch):
    await pair.hear(True, added=[user(1)])
    await pair.hear(True, added=[user(2)])
    await pair.write(1, 2)
    assert await pair.hear() == {user(2)}
    monkeypatch.setattr(feed, "SET_LASTS", -5)
    await pair.hear(added=[user(3)])
    assert await pair.hear() is None


@on_one
async def test_a_delayed_copy_of_a_poll_does_not_undo_a_later_one(pair, monkeypatch):
    before = feed.monotonic()
    await pair.hear(True, added=[user(1)])
    with monkeypatch.context() as patch:
        patch.setattr(feed, "monotonic", lambda: before)
        await pair.writer.read_feed(pair.position, READER, Following(False, dropped=[user(1)]))
    await pair.write(1)
    assert await pair.hear() == {user(1)}


@on_one
async def test_a_second_copy_of_a_first_poll_keeps_the_inbox(pair, monkeypatch):
    now, start = feed.monotonic(), pair.position
    monkeypatch.setattr(feed, "monotonic", lambda: now)
    await pair.hear(True, added=[user(1)])
    await pair.write(1)
    await pair.writer.read_feed(start, READER, Following(True, added=[user(1)]))
    assert await pair.hear() == {user(1)}


@on_one
async def test_a_slice_is_still_heard_after_an_erasure_has_rewritten_its_record(pair):
    await pair.hear(True, added=[user(9)])
    await pair.write(*range(10))
    await pair.commit(Erase(user(0)))
    await pair.writer.forget(user(0))
    heard = await pair.hear()
    assert user(9) in heard and user(0) not in heard


@on_one
async def test_closing_deletes_the_set_and_the_inbox(pair, redis, keys):
    await pair.write(1)
    before = redis.ask("ZCARD", keys["lists"])
    await pair.hear(True, added=[user(n) for n in range(2500)])
    await pair.write(1)
    assert b"user" not in b"".join(redis.ask("ZRANGE", keys["lists"], "[f", "+", "BYLEX"))
    await pair.reader.close()
    assert redis.ask("ZCARD", keys["lists"]) == before
    assert not [field for field in redis.ask("HKEYS", keys["meta"]) if field[:1] in b"pw" and field != b"pages"]


@on_one
async def test_a_server_that_refuses_writes_is_still_heard(pair, redis, monkeypatch):
    await pair.hear(True)
    await pair.write(1)
    monkeypatch.setattr(feed, "_RENEW_EVERY", 0)
    redis.ask("CONFIG", "SET", "min-replicas-to-write", 1)
    try:
        assert await pair.hear(added=[user(1)]) == {user(1)}
    finally:
        redis.ask("CONFIG", "SET", "min-replicas-to-write", 0)
    assert await pair.hear() is None, "its set lacks what was added"
