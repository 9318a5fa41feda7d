"""What the engine relies on from any store, beyond what the API's tests show."""

import asyncio
import os

import pytest

from tests.fakes import listed
from tieredmem import DecodeError
from tieredmem._model import NEVER, Append, Commit, Committed, Conflict, Item, Put, Record
from tieredmem.recall import LongTermMemory

AT = (b"a\0", "k")


@pytest.fixture
def store(mem):
    return mem._engine.store


def commit(store, writer, *ops, **more):
    """A writer's first."""
    return Commit(writer, 1, ops, True, None, shard=store.shard_of(AT[0]), **more)


async def test_a_commit_that_is_sent_again_applies_once_with_the_same_positions(store):
    paths = (b"a\0", *(b"%d\0" % n for n in range(999)))
    neighbours = [path for path in paths if store.shard_of(path) == store.shard_of(AT[0])][:3]
    appends = [Append(path, "l", [Item(b"1"), Item(b"2")], 0, None) for path in neighbours]
    receipts = await asyncio.gather(*(store.commit(commit(store, 7, *appends)) for _ in range(3)))
    pages = [await store.read_log((op.path, "l"), 7, 9, 0, None, False) for op in appends]
    assert [(page.size, page.applied) for page in pages] == [(2, 1)] * 3
    assert [list(each.positions) for each in receipts] == [[page.items[0].position for page in pages]] * 3


@pytest.mark.parametrize("kind", ["postgres", "redis", "cluster"])
async def test_a_late_copy_of_a_refused_commit_does_not_apply(store):
    record = Record(b"1", 5, NEVER, 0.5)
    late = commit(store, 7, Put(*AT, None), expected={AT: record})
    assert await store.commit(late) == Conflict({AT: None}, [], False, ())
    assert isinstance(await store.commit(commit(store, 8, Put(*AT, record))), Committed)
    assert isinstance(await store.commit(late), Conflict)
    assert await store.read([AT]) == {AT: record}


async def test_the_longest_names_and_a_large_value_fit(make):
    def noise(length):
        return "".join(chr(byte % 2) if byte < 128 else chr(byte - 127) for byte in os.urandom(length)).replace(
            "\x80", "x"
        )

    path, key, name, value = noise(512), noise(1024), noise(256), os.urandom(5 * 2**20)
    mem = make()
    async with mem.namespace(path).lock(key):
        await mem.namespace(path).set(key, value, tags=[key])
        await mem.namespace(path).log(key).append(1)
        await LongTermMemory(mem.namespace(path), name).remember("x", id=key[1:])
    assert await listed(make().namespace(path).items()) == [(key, value)]


async def test_listings_page_through_many_partitions(make):
    mem = make()
    for number in range(1500):
        user = mem.namespace("user", f"{number:04}")
        await (user.log("l").append(number) if number % 3 else user.set("k", bytes(3000)))
    await mem.namespace("user", "0007").set_many(dict.fromkeys(range(3000)), durable=True)
    reader = make()
    assert await listed(reader.namespace("user").namespaces()) == [f"{number:04}" for number in range(1500)]
    assert await reader.namespace("user", "0007").count() == 3000
    assert await reader.export(type("Sink", (), {"write": len})()) == 4500
    await reader.namespace("user").erase()
    assert await listed(make().namespaces()) == []


@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_an_erased_name_is_left_nowhere_on_a_server_and_damage_shows(request, kind, location, mem, make):
    server, prefix = request.getfixturevalue(kind), location.rpartition("=")[2]
    user = mem.namespace("user", "MARKER")
    await user.set("MARKER", "MARKER", ttl=99, tags=["MARKER"], evictable=True)
    await user.log("MARKER").append("MARKER", ttl=99)
    await mem.set("kept", "intact", durable=True)
    await user.erase()
    if kind == "postgres":
        import asyncpg

        db = await asyncpg.connect(server.url)
        left = [await db.fetch(f"SELECT * FROM {prefix}.{table}") for table in ("entries", "logs", "items", "feed")]
        left = [tuple(row) for rows in left for row in rows]
        await db.execute(f"UPDATE {prefix}.entries SET value = value || 'x'::bytea")
        await db.close()
    else:
        keys = server.ask("KEYS", f"{prefix}:*")
        left = [
            server.ask(*(("HGETALL", k) if server.ask("TYPE", k) == b"hash" else ("ZRANGE", k, 0, -1))) for k in keys
        ]
        (data,) = (key for key in keys if b":values:" in key)
        server.ask("HSET", data, b"e\0kept", server.ask("HGET", data, b"e\0kept") + b"x")
    assert "intact" in repr(left) and "MARKER" not in repr(left)
    with pytest.raises(DecodeError, match="checksum"):
        await make().get("kept")


async def test_expired_data_is_swept_and_the_target_size_is_met(make, clock):
    mem = make(disk_bytes=2**20)
    for number in range(300):
        await mem.namespace(number).set("k", bytes(10_000), evictable=True)
        await mem.namespace(number).log("l").append(bytes(1000), ttl=5)
    clock.advance(10)
    await mem.flush()
    await mem.drain()
    assert 0.6 * 2**20 < mem.stats().l3_bytes <= 2**20
    assert await mem._engine.backend.walk_logs(b"", None) == []
