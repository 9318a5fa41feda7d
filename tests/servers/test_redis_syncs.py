"""A durable call returns only once Redis has synced it. From Redis 7.2 that can be asked for, with WAITAOF."""

import asyncio
import re
from contextlib import contextmanager

import pytest

from bench import servers
from tests import everything
from tests.conftest import started
from tests.fakes import until
from tests.servers.test_redis_servers import eventually, memory
from tieredmem import OutcomeUnknownError, StoreError


def can_wait(server):
    return bool(server.ask("COMMAND", "INFO", "WAITAOF")[0])


@contextmanager
def with_waitaof(**settings):
    with started(servers.Redis, **settings) as server:
        if not can_wait(server):
            pytest.skip("this server has no WAITAOF; `make newest-servers` runs it on one that has")
        yield server


def waits(server):
    found = re.search(rb"cmdstat_waitaof:calls=(\d+)", server.ask("INFO", "commandstats"))
    return int(found[1]) if found else 0


@contextmanager
def never_syncing(server):
    server.ask("CONFIG", "SET", "appendfsync", "no")
    yield
    server.ask("CONFIG", "SET", "appendfsync", "everysec")


async def test_only_durable_calls_wait_for_a_sync():
    with with_waitaof(appendfsync="everysec") as server:
        async with memory(server.url + "?timeout=60") as mem:
            await mem.incr("n")
            with never_syncing(server):
                durable = asyncio.gather(mem.set("k", 1, durable=True), mem.incr("n"))
                await until(lambda: b"blocked_clients:0" not in server.ask("INFO", "clients"))
                async with asyncio.timeout(10), mem.lock("lock"):
                    assert await mem.rate_limit("calls", 5, per=60) and await mem.incr("n", durable=False) == 3
                assert not durable.done()
            assert await durable == [None, 2]
            await mem.set("last", 1)
            before = waits(server)
        assert waits(server) > before, "closing syncs"


async def test_a_durable_call_fails_if_the_server_is_restarted_before_its_sync():
    with with_waitaof(appendfsync="everysec") as server:
        async with memory(server.url + "?timeout=60") as mem:
            await mem.incr("n")
            server.ask("CONFIG", "SET", "appendfsync", "no")
            writes = mem.stats().writes
            durable = asyncio.create_task(mem.set("k", 1, durable=True))
            await until(lambda: mem.stats().writes > writes and not mem.stats().pending_writes)
            await until(lambda: b"blocked_clients:0" not in server.ask("INFO", "clients"))
            assert not durable.done()
            server.kill()
            server.start()
            with pytest.raises(OutcomeUnknownError, match="may not be on disk"):
                await durable
            await eventually(lambda: mem.incr("n"))


async def test_a_server_that_does_not_sync_during_a_rewrite_is_waited_for_or_refused():
    with started(servers.Redis, no_appendfsync_on_rewrite="yes") as server:
        if not can_wait(server):
            with pytest.raises(StoreError, match="no-appendfsync-on-rewrite"):
                await memory(server.url).open()
            return
        async with memory(server.url) as mem:
            before = waits(server)
            await mem.set("k", 1, durable=True)
            assert waits(server) > before


async def test_a_server_that_never_syncs_and_will_not_say_so_is_refused_at_open():
    with started(servers.Redis, appendfsync="no") as server:
        server.ask("ACL", "SETUSER", "default", "-config")
        with pytest.raises(StoreError, match="allow_data_loss"):
            await memory(server.url + "?timeout=2").open()


async def test_a_user_without_the_dangerous_commands_can_do_everything_and_notices_a_restart():
    with started(servers.Redis, user="bot on >secret ~* +@all -@dangerous") as server:
        url = re.sub("//.*@", "//bot:secret@", server.url)
        if not can_wait(server):
            with pytest.raises(StoreError, match="allow it INFO and CONFIG GET"):
                await memory(url).open()
            url += "?allow_data_loss=1"
        async with memory(url) as mem:
            everything.register(mem)
            await everything.fill(user := mem.namespace("user", 1))
            await mem.drain()
            await everything.check(user)
            await user.erase()
            assert not mem.stats().feed_gaps
            server.kill()
            server.start()
            await until(lambda: mem.stats().feed_gaps)
            server.ask("REPLICAOF", "127.0.0.1", servers.free_port())
            with pytest.raises(StoreError, match="replica"):
                await mem.get("cold")
            server.ask("REPLICAOF", "NO", "ONE")
            await eventually(lambda: mem.incr("n"))
