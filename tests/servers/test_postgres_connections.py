"""Finding the primary, the URL's forms and options, and what a call costs on the wire."""

import asyncio
from contextlib import suppress
from urllib.parse import quote

import pytest

from bench import failover, servers
from bench.wire import Wire
from tests import everything
from tests.conftest import started
from tests.servers.postgres import db, until
from tests.servers.proxy import Proxy
from tests.servers.test_opening import works
from tieredmem import OutcomeUnknownError, StoreError, TieredMemory
from tieredmem._model import NEVER, Commit, Put, Record
from tieredmem._stores.servers import pool

__all__ = ["db"]

on_postgres = pytest.mark.parametrize("kind", ["postgres"])


async def eventually(call):
    async with asyncio.timeout(20):
        while True:
            with suppress(StoreError):
                return await call()
            await asyncio.sleep(0.02)


@pytest.mark.parametrize("kind", ["postgres", "pooler"])
async def test_a_call_is_one_round_trip(request, kind, location, make, monkeypatch):
    server = request.getfixturevalue(kind)
    async with Wire(server) as wire:
        mem = make(location.replace(server.url, wire.url))
        mem._engine.sweeper.automatic = False
        monkeypatch.setattr("tieredmem._engine.feed.POLL_EVERY", 3600)
        await mem.open()
        store = mem._engine.backend
        for _ in range(2):  # a connection first asks for each statement's types
            await mem.catch_up()
            wire.round_trips = 0
            await mem.set("k", 1, durable=True)
            await mem.catch_up()
            await store.read([(b"", "k")])
            await store.read_log((b"", "l"), 1, 1)
            await store.scan(b"", "", None, 9, True)
        assert wire.round_trips == 5
        await mem.close()


@on_postgres
async def test_the_scheme_of_sqlalchemy_and_the_options_of_libpq(location):
    assert await works(location.replace("postgresql:", "postgresql+asyncpg:") + "&connect_timeout=3") == 1


async def test_a_socket_directory_and_a_publication_of_all_tables():
    with started(servers.Postgres, unix_socket_directories="..", wal_level="logical") as server:
        server.ask("CREATE PUBLICATION everything FOR ALL TABLES")
        start, folder = server.url.partition("@")[0], quote(str(server.folder), safe="")
        assert await works(f"{start}@/postgres?host={server.folder}&port={server.port}") == 1
        url = f"{start}@{folder}:{server.port}/postgres"
        assert await works(url) == 2
        async with TieredMemory(url, registry=None) as mem:
            everything.register(mem)
            await everything.fill(mem.namespace("u"))
            await mem.log("l").append(*range(600), durable=True)
            await mem.drain()
            await mem.erase()
        keyless = """SELECT count(*) FROM pg_publication_tables WHERE NOT EXISTS (
            SELECT FROM pg_index WHERE indisprimary AND indrelid = (schemaname || '.' || tablename)::regclass)"""
        assert server.ask(keyless) == "0"


@on_postgres
async def test_a_silent_host_is_passed_over(postgres, location):
    async with Proxy(postgres.port) as proxy:
        proxy.silent = True
        with pytest.raises(StoreError, match=r"did not accept a connection within 0\.2 s"):
            await works(proxy.url(location) + "&connect_timeout=0.2")
        both = location.replace("@", f"@127.0.0.1:{proxy.port},")
        assert await works(both + "&connect_timeout=0.5") == 1


@on_postgres
async def test_pool_size_bounds_the_connections_and_idle_ones_are_released(location, make, db, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_FOR", 0.2)
    mem = make(location + "&pool_size=2&application_name=bounded")
    await asyncio.gather(mem.incr("n"), *(mem.log(number).tail(1) for number in range(30)))
    count = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'bounded'"
    assert await db.fetchval(count) <= 2
    await until(db, f"SELECT ({count}) = 0")  # polls slow down when nobody reads


@on_postgres
async def test_a_connection_that_dies_without_a_reset_is_replaced_within_the_timeout(postgres, location, make):
    async with Proxy(postgres.port) as proxy:
        mem = make(proxy.url(location) + "&timeout=4&pool_size=1")
        await mem.incr("n")

        def swallow_one_commit(request):
            proxy.silent = b"commit_at_once" in request and not swallowed
            swallowed.extend([request] * proxy.silent)

        swallowed, proxy.cuts = [], swallow_one_commit
        record = Record(b"1", 5, NEVER, 0.5)
        await mem._engine.backend.commit(Commit(7, 1, [Put(b"", "k", record)], True, None))
        assert swallowed and await mem._engine.backend.read([(b"", "k")]) == {(b"", "k"): record}
        await mem.close()


async def test_a_primary_that_is_made_read_only_answers_nothing_on_open_connections():
    with started(servers.Postgres) as server:
        async with TieredMemory(server.url, registry=None) as mem:
            store = mem._engine.backend
            calls = mem.catch_up, lambda: store.read([(b"", "k")]), lambda: store.read_log((b"", "l"), 1, 1), mem.count
            for call in (*calls, lambda: mem.incr("n")):
                await eventually(lambda: mem.incr("warm"))
                for value in ("on", "off"):
                    server.ask(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
                    server.ask("SELECT pg_reload_conf()")
                    servers.wait_until(lambda: server.ask("SHOW transaction_read_only") == value, "a reload")  # noqa: B023
                    if value == "on":
                        with pytest.raises(StoreError, match="read-only") as raised:
                            await call()
                        assert raised.type is StoreError
            assert await eventually(lambda: mem.incr("n")) == 1


async def test_poolers_in_front_of_each_host_lead_to_the_new_primary():
    with (
        started(failover.PostgresPair, synchronous=False) as pair,
        started(servers.Pooler, pair.replica) as first,
        started(servers.Pooler, pair.primary) as second,
    ):
        with pytest.raises(StoreError, match="standby"):
            await works(first.url)
        url = second.url.replace("@", f"@127.0.0.1:{first.port},")
        async with TieredMemory(url + "?timeout=2", registry=None) as mem:
            await mem.set("k", 1, durable=True)
            await asyncio.to_thread(pair.switch_over)
            await eventually(lambda: mem.set("after", 2, durable=True))
        assert pair.primary.ask("SELECT count(*) FROM tieredmem.entries") == "2"


async def test_a_commit_waits_for_its_replicas_and_applies_once():
    with started(failover.PostgresPair, synchronous=False) as pair:
        async with TieredMemory(pair.url + "?replicas=1&timeout=2", registry=None) as mem:
            assert await mem.incr("n") == 1
            pair.replica.kill()
            with pytest.raises(OutcomeUnknownError, match="only 0 of 1 replicas"):
                await mem.incr("n")
            await asyncio.to_thread(pair.replica.start)
            await eventually(mem.flush)
            await asyncio.to_thread(pair.fail_over)
            assert await eventually(lambda: mem.count()) == 1
        async with TieredMemory(pair.url, registry=None) as mem:
            assert await mem.get("n") == 2
        pair.primary.ask("CREATE ROLE plain LOGIN PASSWORD 'word'")
        with pytest.raises(StoreError, match="grant it pg_read_all_stats"):
            await works("postgresql://plain:word@" + pair.url.partition("@")[2] + "?replicas=1&prefix=its_own")
