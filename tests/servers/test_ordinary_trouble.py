"""What happens to any server in time, and must need no operator."""

import asyncio
import re
import time

import asyncpg
import pytest

from bench import failover, servers
from tests.conftest import started
from tests.fakes import Rig
from tests.servers.postgres import db, until
from tests.servers.proxy import Proxy
from tests.servers.test_redis_servers import eventually, memory
from tieredmem import LimitError, LockTimeoutError, StoreError

__all__ = ["db"]

on_postgres = pytest.mark.parametrize("kind", ["postgres"])


@pytest.mark.parametrize("set_up", [(failover.PostgresPair, False), (failover.RedisPair,)], ids=["postgres", "redis"])
async def test_without_its_only_replica_a_store_is_still_read_and_heard(set_up):
    with started(*set_up) as pair:
        url = f"{pair.url}?replicas=1&timeout=2"
        async with memory(url, max_staleness=1) as one, memory(url, max_staleness=1) as other:
            await eventually(lambda: one.add("cached", 1))
            assert await other.get("cached") == 1
            pair.replica.kill()
            for mem, value in ((one, "first"), (other, "second")):
                await mem.set_many({"shared": value, "cached": 2} if mem is one else {"shared": value})
                with pytest.raises(StoreError, match="replica"):
                    await mem.flush()
            await asyncio.sleep(2)
            assert (await other.get("cached"), await one.get("absent"), await one.get("shared")) == (2, None, "first")
            with pytest.raises(StoreError, match="replica"):
                await one.catch_up()
            await asyncio.to_thread(pair.replica.start)
            if type(pair) is failover.RedisPair:
                await asyncio.to_thread(pair.rejoin)

            async def caught_up():
                await one.catch_up()
                await other.flush()
                return True

            await eventually(caught_up)
            assert await one.get("shared") == "second"


@pytest.mark.parametrize("late", ["commit", "read_feed"])
@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_a_lock_is_not_entered_if_an_answer_came_after_its_lease_had_ended(make, clock, late):
    slow, other = make(), make()
    await slow.open()
    pause = Rig.of(slow).pause(late, after=True)

    async def enter():
        async with slow.lock("lock", ttl=5, timeout=1):
            pytest.fail("it was entered beside another holder")

    entering = asyncio.create_task(enter())
    await eventually(lambda: asyncio.sleep(0, Rig.of(slow).commits))
    clock.advance(6)
    async with other.lock("lock"):
        pause.resume()
        with pytest.raises(LockTimeoutError):
            await entering


async def test_a_small_redis_loses_our_results_and_no_other_programs_keys():
    with started(servers.Redis, maxmemory="20mb", maxmemory_policy="volatile-lru") as server:
        for number in range(50):
            server.ask("SET", f"session:{number}", "x" * 20_000, "EX", 999)
        async with memory(server.url) as mem:
            await mem.set("kept", 1)

            async def load():
                return bytes(10_000)

            for start in range(0, 4000, 100):
                await asyncio.gather(*(mem.get_or_set(key, load) for key in range(start, start + 100)))
            await mem.flush()
            assert b"evicted_keys:0\r" in server.ask("INFO", "stats")
            assert 100 < await mem.count() < 600
            with pytest.raises(LimitError, match="5 MiB"):
                await mem.set("giant", bytes(15 * 2**20))
            await mem.close()
            await mem.open()
            assert await mem.get("kept") == 1
            await mem.erase()


async def test_a_full_redis_gives_up_results_for_a_write_that_must_stay():
    with started(servers.Redis) as server:
        async with memory(server.url) as mem:
            await mem.set_many(dict.fromkeys(range(1000), bytes(5000)), evictable=True, durable=True)
            used = int(re.search(rb"used_memory:(\d+)", server.ask("INFO", "memory"))[1])
            server.ask("CONFIG", "SET", "maxmemory", used - 2**21)
            await mem.set("kept", 1, durable=True)


async def test_no_redis_key_grows_with_the_store_even_in_one_partition():
    with started(servers.Redis) as server:
        async with memory(server.url) as mem:
            await mem.set_many(dict.fromkeys(range(10_000)), ttl=99, tags=["t"], evictable=True)
            await mem.set_many({f"large {n}": bytes(100_000) for n in range(100)})
            await mem.log("log").append(*range(5000))
        for key in server.ask("KEYS", "*"):
            length = server.ask("HLEN" if server.ask("TYPE", key) == b"hash" else "ZCARD", key)
            assert length <= 401 and server.ask("MEMORY", "USAGE", key, "SAMPLES", 0) < 1.5 * 2**20


@pytest.mark.parametrize("kind", ["redis"])
async def test_the_rows_of_old_writers_go_a_batch_at_each_close(redis, location):
    async with memory(location) as mem:
        await mem.incr("n")
        (writers,) = redis.ask("KEYS", location.rpartition("=")[2] + ":*:commits")
        redis.ask("HSET", writers, *(each for n in range(1000) for each in (n, bytes(32))))
    assert 700 < redis.ask("HLEN", writers) < 900


@on_postgres
async def test_a_client_that_falls_silent_before_its_sync_message_keeps_no_lock(postgres, location):
    async with Proxy(postgres.port) as proxy, memory(location + "&timeout=5") as healthy:
        silent = memory(proxy.url(location) + "&timeout=60")
        await silent.incr("n")
        sync = b"S\0\0\0\4"
        proxy.alters = lambda request: request.removesuffix(sync) if b"MARKER" in request else request
        stuck = asyncio.create_task(silent.set("k", "MARKER", durable=True))
        await eventually(lambda: healthy.get("k"))
        assert await healthy.incr("n") == 2 and not stuck.done()
        proxy.alters = bytes
        proxy.cut_all()
        await stuck
        await silent.close()


@on_postgres
async def test_a_commit_that_outlasts_statement_timeout_lands_and_so_do_later_ones(location, db):
    async with memory(location) as mem:
        await mem.set("first", 1)
    await db.execute("""CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep(1); RETURN NULL; END';
        CREATE TRIGGER slowly AFTER DELETE ON entries EXECUTE FUNCTION slowly()""")
    async with memory(location + "&statement_timeout=500") as mem:
        await mem.invalidate("tag")
        assert await mem.incr("n") == 1


@on_postgres
async def test_a_commit_that_was_under_way_when_a_worker_began_to_follow_is_heard(location, db):
    async with memory(location) as writer, memory(location) as reader:
        await writer.namespace("user", 1).set("k", "old", durable=True)
        await db.execute("""CREATE FUNCTION held() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
            CREATE TRIGGER held AFTER INSERT ON inbox EXECUTE FUNCTION held(); SELECT pg_advisory_lock(7)""")
        writing = asyncio.create_task(writer.namespace("user", 1).set("k", "new", durable=True))
        await until(db, "SELECT count(*) FROM pg_locks WHERE NOT granted")
        assert await reader.namespace("user", 1).get("k") == "old"
        for _ in range(4):
            await reader.catch_up()
        await db.execute("SELECT pg_advisory_unlock(7)")
        await writing
        await reader.catch_up()
        assert await reader.namespace("user", 1).get("k") == "new"


@on_postgres
async def test_beside_a_long_transaction_a_commit_reads_no_more_pages_as_time_goes_on(postgres, location, db):
    async def pages_for(commits):
        async with memory(location + "&pool_size=1", l1_bytes=0, l2_bytes=0) as mem:
            for number in range(commits):
                await mem.set(f"{time.time()} {number}", 1, durable=True)
            looked_up = "SELECT * FROM writers WHERE id = $1 ORDER BY page DESC LIMIT 1"
            await db.execute("SET enable_seqscan = off; SET enable_bitmapscan = off")
            plan = await db.fetch(f"EXPLAIN (ANALYZE, BUFFERS) {looked_up}", mem._engine.cache.writer)
            return int(re.search(r"hit=(\d+)", plan[1][0])[1])

    await pages_for(1)
    long = await asyncpg.connect(postgres.url)
    await long.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    assert await pages_for(1500) <= 6
    assert await db.fetchval("SELECT max(page) FROM usage") >= 20
    await long.close()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("postgres", "channel_binding=prefer&keepalives=1&keepalives_idle=30&gssencmode=disable"),
        ("postgres", "ssl=false"),
        ("postgres", "statement_cache_size=0&connection_limit=1&supa=base-pooler.x"),
        ("redis", "ssl=false&max_connections=2&family=0"),
    ],
)
async def test_other_drivers_options_work(location, options):
    async with memory(f"{location}&{options}") as mem:
        assert await mem.incr("n") == 1


@pytest.mark.parametrize(
    ("kind", "option"), [("postgres", "ssl=true"), ("postgres", "channel_binding=require"), ("redis", "ssl=true")]
)
async def test_an_option_that_asks_for_tls_is_never_dropped(location, option):
    with pytest.raises(StoreError, match=r"SSL|did not answer|ssl"):
        await memory(f"{location}&{option}&timeout=1").open()
