"""How a Redis is found and reached, and what happens when it is full, flushed, or evicts."""

import asyncio
import re
import signal
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from bench import failover, servers
from tests import everything
from tests.conftest import started
from tests.fakes import listed, until
from tests.servers.proxy import Proxy
from tests.servers.shards import user_on
from tieredmem import EncryptionKeyError, OutcomeUnknownError, StoreError, TieredMemory
from tieredmem._model import NEVER, Commit, Committed, Put, Record
from tieredmem._stores import make_store
from tieredmem._stores.servers import pool

KEY = bytes(range(32))


def memory(url, **options):
    return TieredMemory(url, registry=None, **options)


async def eventually(call):
    """Its first true result."""
    async with asyncio.timeout(30):
        while True:
            with suppress(StoreError):
                if result := await call():
                    return result
            await asyncio.sleep(0.05)


def put(number, path=b""):
    return Commit(1, number, [Put(path, "k", Record(b"%d" % number, number, NEVER, 0.5))], True, None)


async def test_valkey_and_unix_urls_work():
    with tempfile.TemporaryDirectory() as folder, started(servers.Redis, unixsocket=f"{folder}/s") as server:
        over_socket = server.url.replace("redis:", "unix:").replace(f"127.0.0.1:{server.port}", f"{folder}/s")
        options = "?connect_timeout=5&socket_timeout=5&db=2"
        for number, url in enumerate((server.url.replace("redis:", "valkey:"), over_socket), 1):
            async with memory(url + options) as mem:
                assert await mem.incr("n") == number


@pytest.mark.parametrize(("url", "advice"), [("redis+sentinel://127.0.0.1", "service"), ("unix://redis.sock", "path")])
def test_a_url_that_lacks_a_part_says_which(url, advice):
    with pytest.raises(ValueError, match=advice):
        memory(url)


async def test_a_demoted_primary_answers_nothing_and_a_list_of_hosts_leads_to_the_new_one():
    with started(failover.RedisPair) as pair:
        store = make_store(pair.url, None)
        position = await store.open()
        async with memory(f"{pair.url},127.0.0.1:{pair.replica.port}?prefix=listed") as mem:
            await mem.incr("n")
            await store.commit(put(1))
            await asyncio.to_thread(pair.switch_over)
            for call in (store.read([(b"", "k")]), store.read_feed(position, 1), store.commit(put(2))):
                with pytest.raises(StoreError, match="replica") as raised:
                    await call
                assert type(raised.value) is StoreError
            assert await mem.incr("n") == 2
        await store.close()


async def test_a_commit_is_in_doubt_until_its_replicas_have_it_however_often_it_is_sent():
    with started(failover.RedisPair) as pair:
        store = make_store(f"{pair.url}?replicas=1&timeout=1", None)
        await store.open()
        await eventually(lambda: store.commit(put(1)))
        pair.cut_replication()
        for _ in range(2):
            with pytest.raises(OutcomeUnknownError, match="replicas=1"):
                await store.commit(put(2))
        assert await store.read([(b"", "k")])
        await asyncio.to_thread(pair.rejoin)
        assert isinstance(await eventually(lambda: store.commit(put(2))), Committed)
        await store.close()


async def test_sentinels_lead_away_from_a_primary_that_hangs_and_their_refusals_are_explained():
    with started(failover.Sentinels) as watched:
        for url, cause in (
            (watched.url.partition("?")[0], "sentinel_password"),
            (watched.url.replace("/main", "/other"), "'other'"),
            (watched.sentinels[0].url, r"use redis\+sentinel"),
        ):
            with pytest.raises(StoreError, match=cause):
                await memory(url).open()
        async with memory(watched.url + "&timeout=600") as mem:
            await mem.incr("n")
            watched.primary.ask("WAIT", 1, 0)
            watched.primary.process.send_signal(signal.SIGSTOP)
            assert await asyncio.wait_for(mem.incr("n"), 60) == 2


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
async def test_the_first_shard_fails_alone_and_a_worker_can_start_without_it(fault):
    with started(servers.Cluster) as cluster:
        first, second, _ = cluster.nodes
        async with memory(f"{cluster.url}?timeout=600", encryption_key=KEY) as mem:
            shard_of = mem._engine.backend.shard_of
            lost, alive = (next(n for n in range(999) if shard_of(b"u\0%d\0" % n) == shard) for shard in (0, 11))
            await mem.namespace("u", lost).incr("n")
            first.process.send_signal(fault)
            async with asyncio.timeout(60):
                with pytest.raises(StoreError):
                    await mem.namespace("u", lost).set("queued", 1, durable=True)
                async with mem.namespace("u", alive).lock("l"):
                    assert await mem.namespace("u", alive).incr("n") == 1
                await mem._engine.sweeper.sweep()
                seeds = f"{cluster.url},127.0.0.1:{second.port}"
                async with memory(seeds, encryption_key=KEY) as late:
                    assert await late.namespace("u", alive).incr("n") == 2
                with pytest.raises(EncryptionKeyError):
                    await memory(seeds).open()
            if fault == signal.SIGKILL:
                first.process.wait()
                first.start()
            first.process.send_signal(signal.SIGCONT)
            assert await eventually(lambda: mem.namespace("u", lost).incr("n")) >= 2


async def test_a_node_that_was_a_replica_when_it_was_the_seed_is_checked_once_it_is_promoted():
    with started(failover.ReplicatedCluster) as cluster:
        cluster.replica.ask("CONFIG", "SET", "appendfsync", "no")
        store = make_store(cluster.replica.url.replace("redis:", "redis+cluster:"), None)
        position = await store.open()
        await asyncio.to_thread(cluster.switch_over)

        async def refused():
            return "durable" in str((await store.read_feed(position, 1)).down)

        await eventually(refused)
        await store.close()


async def test_connections_are_limited_and_released(redis, monkeypatch):
    async def open_connections():
        return redis.ask("CLIENT", "LIST").count(b"name=limited")

    async def released():
        return not await open_connections()

    store = make_store(f"{redis.url}?prefix=limited&pool_size=2&client_name=limited", None)
    await store.open()
    await asyncio.gather(*(call for n in range(20) for call in (store.read([(b"", "k")]), store.commit(put(n + 1)))))
    assert await open_connections() == 2
    monkeypatch.setattr(pool, "IDLE_FOR", 0)
    await eventually(released)
    assert await store.read([(b"", "k")])
    await store.close()


async def test_many_shards_that_wait_for_a_replica_wait_together_and_hold_up_no_read():
    with started(servers.Redis) as server:
        async with memory(server.url + "?shards=24") as mem:
            paths = [mem.namespace("user", user_on(mem, shard))._path for shard in range(24)]
        store = make_store(server.url + "?shards=24&timeout=5", None)
        await store.open()
        await store.commit(replace(put(1, paths[0]), shard=0))
        store.url.replicas = 1  # it has none, so each wait takes 2 s
        commits = [asyncio.create_task(store.commit(replace(put(2, at), shard=n))) for n, at in enumerate(paths)]
        await until(lambda: b"blocked_clients:0" not in server.ask("INFO", "clients"))
        assert await store.read([(paths[0], "k")])
        assert not any(commit.done() for commit in commits)
        for error in await asyncio.gather(*commits, return_exceptions=True):
            assert isinstance(error, OutcomeUnknownError) and "must confirm" in str(error)
        await store.close()


async def test_a_connection_that_dies_without_a_reset_is_replaced_within_the_call(redis):
    async with Proxy(redis.port) as proxy:
        store = make_store(proxy.url(redis.url) + "?prefix=silent&timeout=2", None)
        await store.open()
        await store.commit(put(1))

        def loses_the_commit_once(request):
            proxy.silent = b"put" in request and not lost
            lost.extend([request] * proxy.silent)

        lost, proxy.cuts = [], loses_the_commit_once
        assert isinstance(await store.commit(put(2)), Committed) and lost
        await store.close()


async def test_a_commit_that_was_cut_off_stays_in_doubt_when_its_second_try_is_refused():
    with started(servers.Redis) as server:
        async with Proxy(server.port) as proxy:
            store = make_store(proxy.url(server.url), None)
            await store.open()
            await store.commit(put(1))

            def cuts(request):
                if proxy.cut:
                    server.ask("CONFIG", "SET", "min-replicas-to-write", 1)
                return not proxy.cut

            proxy.cuts = cuts
            with pytest.raises(OutcomeUnknownError, match="NOREPLICAS"):
                await store.commit(put(2))
            await store.close()


@pytest.mark.parametrize("queued", [False, True])
async def test_a_full_server_frees_itself_of_what_has_expired(queued):
    with started(servers.Redis) as server:
        behind = 2000
        async with memory(server.url, clock=lambda: time.time() - behind) as mem:
            await mem.set_many(dict.fromkeys(range(2000), bytes(2000)), ttl=600, durable=True)
            used = int(re.search(rb"used_memory:(\d+)", server.ask("INFO", "memory"))[1])
            server.ask("CONFIG", "SET", "maxmemory", used - 2**21)
            if queued:
                with pytest.raises(StoreError, match="maxmemory"):
                    await mem.set("queued", 1, durable=True)
            behind = 0
            if queued:  # the store learns the time from the sweeper, which rests while commits fail
                await mem._engine.backend.survey(time.time())

            async def swept():
                rows = sum(server.ask("HLEN", key) for key in server.ask("KEYS", "*:values:*"))
                return rows < 1100 and not mem.stats().pending_writes

            await eventually(swept)


@pytest.mark.parametrize("evicted", ["meta", "lists", "commits", "bounds", "page-ids", "names:2", "values:2"])
@pytest.mark.parametrize("kind", ["redis"])
async def test_an_erasure_is_whole_after_a_key_has_been_evicted(redis, location, evicted):
    async with memory(location + "&allow_eviction=1") as mem:
        user, keys = mem.namespace("user", 1), location.rpartition("=")[2] + ":*"
        await user.set_many({f"MARKER{n}": "MARKER" for n in range(600)}, ttl=99, tags=["t"], evictable=True)
        await user.log("MARKER").append("MARKER", durable=True)
        redis.ask("DEL", *redis.ask("KEYS", f"{keys}:{evicted}"))
        await user.erase()
        for key in redis.ask("KEYS", keys):
            whole = ("HGETALL", key) if redis.ask("TYPE", key) == b"hash" else ("ZRANGE", key, 0, -1)
            assert "MARKER" not in repr(redis.ask(*whole))
        assert await user.incr("n") == 1


@pytest.mark.parametrize("kind", ["redis"])
async def test_a_store_that_has_lost_a_key_without_leave_is_refused_and_kept(redis, location):
    store = make_store(location, None)
    await store.open()
    await store.commit(put(1))
    redis.ask("DEL", *redis.ask("KEYS", location.rpartition("=")[2] + ":*:bounds"))
    with pytest.raises(StoreError, match="deleted or evicted"):
        await store.commit(put(2))
    assert (await store.read([(b"", "k")]))[b"", "k"].data == b"1"
    await store.close()


@pytest.mark.parametrize("kind", ["redis", "cluster"])
async def test_plain_and_encrypted_values_do_not_mix_after_a_flush(request, kind, make):
    server, encrypted = request.getfixturevalue(kind), make(encryption_key=KEY)
    await encrypted.set("before", 1, durable=True)
    for node in getattr(server, "nodes", [server]):
        node.ask("FLUSHALL")
    await encrypted.set("after", 1, durable=True)
    with pytest.raises(EncryptionKeyError, match="no encryption key"):
        await make().open()
    assert await listed(make(encryption_key=KEY).keys()) == ["after"]


@pytest.mark.parametrize("kind", ["redis", "cluster"])
async def test_the_documented_rights_are_enough(request, kind, location, make, clock):
    page = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text()
    rules = re.search(r"ACL SETUSER bot (.*)", page)[1].replace("~tieredmem", "~" + location.rpartition("=")[2]).split()
    server = request.getfixturevalue(kind)
    nodes = getattr(server, "nodes", [server])
    for node in nodes:
        node.ask("ACL", "SETUSER", "bot", "reset", *rules)
        node.ask("ACL", "LOG", "RESET")
    mem = make(re.sub("//.*@", "//bot:secret@", location), encryption_key=KEY)
    everything.register(mem)
    user = mem.namespace("user", 1)
    await everything.fill(user)
    await mem.drain()
    await everything.check(user)
    await user.set_many(dict.fromkeys(range(2000)), ttl=1)
    await mem.set("expires", 1, ttl=1)
    await user.erase()
    clock.advance(9)
    await mem.drain()
    await mem.close()
    denied = {entry[entry.index(b"object") + 1] for node in nodes for entry in node.ask("ACL", "LOG", 99)}
    assert denied <= {b"client|setinfo", b"waitaof"}, "only what may be refused"
