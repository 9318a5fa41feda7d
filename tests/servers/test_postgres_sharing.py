"""Unrelated partitions never wait for each other, not even for a large erasure, and one worker sweeps at a time."""

import asyncio

import pytest

from tests.fakes import Rig, listed
from tests.servers.postgres import db, until
from tieredmem import StoreError

__all__ = ["db"]

pytestmark = pytest.mark.parametrize("kind", ["postgres"])

ROWS = "SELECT (SELECT count(*) FROM entries), (SELECT count(*) FROM logs), (SELECT count(*) FROM items)"
HIDING = "SELECT (SELECT count(*) FROM fences) + (SELECT count(*) FROM orphans)"
BLOCKED = "SELECT count(*) FROM pg_locks WHERE NOT granted"


async def write(mem, users):
    for number in users:
        await mem.namespace("user", number).set("k", number)
        await mem.namespace("user", number).log("l").append(number)
    await mem.flush()


async def test_a_commit_waits_only_for_those_that_share_a_partition(mem, make, db):
    await write(mem, [0])

    # It stops a commit at its last step, when it has every lock that it takes.
    await db.execute("""CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN PERFORM pg_advisory_xact_lock_shared(NEW.id); RETURN NEW; END $$;
        CREATE TRIGGER hold AFTER UPDATE OF applied ON writers FOR EACH ROW EXECUTE FUNCTION hold()""")
    await db.execute("SELECT pg_advisory_lock($1)", mem._engine.cache.writer)
    held = asyncio.create_task(write(mem, range(300)))
    await until(db, BLOCKED)
    await asyncio.wait_for(write(make(), range(300, 600)), 5)
    sharing = asyncio.create_task(make().namespace("user", 7).set("other", 1, durable=True))
    await until(db, f"SELECT ({BLOCKED}) = 2")
    await db.execute("SELECT pg_advisory_unlock_all()")
    await asyncio.gather(held, sharing)


async def test_positions_go_on_rising_after_a_partitions_row_is_retired(mem, db):
    log = mem.namespace("user", 1).log("l")
    await log.append(1, 2, durable=True)
    await db.execute("UPDATE partitions SET made = now() - interval '1 day'")
    await mem.drain()
    await until(db, "SELECT count(*) = 0 FROM partitions")
    await log.append(3, durable=True)
    assert await db.fetchval("SELECT array_agg(position ORDER BY position) FROM items") == [1, 2, 3]


async def fill(space):
    await space.set_many(dict.fromkeys(range(2500), "old"), tags=["t"], evictable=True)
    await space.log("long").append(*["old"] * 2500)
    await space.log("again").append("old", durable=True)


@pytest.mark.parametrize("erased", [(), ("user",), ("user", 1), ("user", 1, "deep"), "clear"])
async def test_a_large_deletion_hides_at_once_and_the_sweeper_finishes_what_a_dead_worker_left(make, db, erased):
    dying, other = make(), make(l1_bytes=0, l2_bytes=0)
    dying._engine.sweeper.automatic = other._engine.sweeper.automatic = False
    await fill(dying.namespace("user", 1, "deep"))

    async def die(path):
        raise StoreError("it has died")

    dying._engine.backend.forget = die
    if erased == "clear":
        await dying.namespace("user", 1, "deep").clear(durable=True)
    else:
        with pytest.raises(StoreError, match="died"):
            await (dying.namespace(*erased) if erased else dying).erase()
    assert tuple(await db.fetchrow(ROWS)) == (2500, 2, 2501)

    space = other.namespace("user", 1, "deep")
    assert (await space.get(1), await space.count(), await space.log("long").tail(1)) == (None, 0, [])
    assert await listed(other.namespaces()) == []
    assert await other._engine.backend.candidates(9) == []
    assert await space.incr(2) == 1
    await space.set(2400, "new")
    await space.log("again").append("new", durable=True)

    await other.drain()
    assert dict(await listed(space.items())) == {"2": 1, "2400": "new"}
    assert await space.log("again").tail(9) == ["new"]
    assert (*await db.fetchrow(ROWS), await db.fetchval(HIDING)) == (2, 1, 1, 0)
    assert other.stats().l3_bytes < 1000


async def test_erase_returns_with_the_rows_gone_and_holds_up_no_write_meanwhile(mem, db):
    mem._engine.sweeper.automatic = False
    for number in (1, 2):
        await fill(mem.namespace("user", number))
    await db.execute("BEGIN; SELECT FROM entries WHERE rest = '\\x0037' FOR UPDATE")  # a batch cannot take this row
    erasing = asyncio.create_task(mem.namespace("user", 1).erase())
    await until(db, "SELECT count(*) < 5000 FROM entries")
    for number in (1, 3):
        await asyncio.wait_for(mem.namespace("user", number).set("k", "new", durable=True), 5)
    assert not erasing.done()
    await db.execute("COMMIT")
    await erasing
    assert (*await db.fetchrow(ROWS), await db.fetchval(HIDING)) == (2502, 2, 2501, 0)


@pytest.mark.parametrize("dies", [False, True])
async def test_one_worker_sweeps_at_a_time(make, db, clock, dies):
    first, second = make(), make()
    first._engine.sweeper.automatic = second._engine.sweeper.automatic = False
    await first.set("k", 1, ttl=1, durable=True)
    await second.open()
    clock.advance(9)
    pause = Rig.of(first).pause("survey", after=True)
    sweeping = asyncio.create_task(first.drain())
    await pause.reached.wait()
    await second.drain()
    assert await db.fetchval("SELECT count(*) FROM entries") == 1
    if dies:
        await db.execute("UPDATE sweeper SET until = now()")
    else:
        pause.resume()
        await sweeping
        await second.set("k", 1, ttl=1, durable=True)
        clock.advance(9)
    await second.drain()
    assert await db.fetchval("SELECT count(*) FROM entries") == 0
    pause.resume()
    await sweeping
