"""Four worker processes go on writing through a fault. Then the store, and every worker's tiers, are audited."""

import asyncio
import itertools
import logging
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress

import asyncpg
import pytest
from redis.crc import key_slot

from bench import servers
from tests.conftest import SERVERS, started
from tests.fakes import listed
from tests.processes.conftest import start
from tests.processes.workers import gather
from tests.servers.proxy import Proxy
from tieredmem import LimitError, OutcomeUnknownError, StoreError, TieredMemory
from tieredmem._stores.postgres import store as postgres_store
from tieredmem._stores.redis import router

__all__ = ["start"]

USERS = range(8)
CACHED = [*(f"note {n}" for n in range(4)), "count"]


async def view(mem):
    users = [mem.namespace("user", user) for user in USERS]
    return [(await user.get_many(CACHED), await user.log("events").tail(3)) for user in users]


async def worker(pipe, url, me, ports):
    logging.disable()
    if ports:  # a cluster names its nodes itself, so the proxies are put in their place here
        pool = router.Router._pool
        router.Router._pool = lambda self, node: pool(self, (node[0], ports.get(node[1], node[1])))
    numbers, done, stopping = itertools.count(), {"acknowledged": [], "counted": [], "perhaps": []}, False

    async def work(choose):
        while not stopping:
            user, event = choose.choice(USERS), f"{me}:{next(numbers)}"
            space = mem.namespace("user", user)
            with suppress(StoreError):
                await space.set(f"note {me}", event)
                await view(mem)
            with suppress(StoreError):
                await space.log("events").append(event, durable=True)
                done["acknowledged"].append(event)
            try:
                done["counted"].append((user, await space.incr("count")))
            except OutcomeUnknownError:
                done["perhaps"].append(user)
            except StoreError:
                await asyncio.sleep(0.02)

    async with TieredMemory(url, registry=None) as mem:
        tasks = [asyncio.create_task(work(random.Random(10 * me + n))) for n in range(4)]
        while await pipe.receive() == "go on":
            before = len(done["counted"])
            while len(done["counted"]) < before + 25:
                await asyncio.sleep(0.01)
            pipe.send()
        stopping = True
        await asyncio.gather(*tasks)
        await mem.flush()
        await pipe.ask(done)
        await mem.catch_up()
        return await view(mem)


class Fleet:
    def __init__(self, start, url, ports=None):
        self.workers = [start(worker, url, me, ports) for me in range(4)]

    async def tell(self, message):
        for each in self.workers:
            each.send(message)
        return await gather(self.workers)

    async def progress(self):
        await self.tell("go on")

    async def audit(self, url):
        await self.progress()
        reports = await self.tell("stop")
        async with TieredMemory(url, registry=None) as mem:
            logs = [await listed(mem.namespace("user", user).log("events").entries()) for user in USERS]
            stored = await view(mem)
        events = Counter(entry.value for log in logs for entry in log)
        assert max(events.values()) == 1, "an append applied twice"
        assert all(event in events for report in reports for event in report["acknowledged"]), "a write was lost"
        counted = [each for report in reports for each in report["counted"]]
        assert len(set(counted)) == len(counted), "an acknowledged increment was lost"
        for user, (values, _) in enumerate(stored):
            sure = sum(who == user for who, _ in counted)
            assert sure <= values["count"] <= sure + sum(report["perhaps"].count(user) for report in reports)
        assert await self.tell("show") == [stored] * 4, "a cache stayed stale"


@pytest.mark.parametrize("server", [servers.Postgres, servers.Redis, servers.Cluster])
async def test_the_server_is_killed_and_restarted(start, server):
    with await asyncio.to_thread(started, server) as running:
        fleet = Fleet(start, running.url)
        for _ in range(2):
            await fleet.progress()
            running.kill()
            await asyncio.sleep(0.3)
            running.start()
        await fleet.audit(running.url)


@pytest.mark.parametrize("kind", SERVERS)
async def test_connections_are_cut_just_after_a_commit_is_sent(request, kind, location, start):
    server, choose = request.getfixturevalue(kind), random.Random(1)
    async with AsyncExitStack() as stack:
        nodes = getattr(server, "nodes", [server])
        proxies = {node.port: await stack.enter_async_context(Proxy(node.port)) for node in nodes}
        if kind == "cluster":
            fleet = Fleet(start, location, {port: proxy.port for port, proxy in proxies.items()})
        else:
            fleet = Fleet(start, proxies[server.port].url(location))
        await fleet.progress()
        for proxy in proxies.values():
            proxy.cuts = lambda sent: (
                (b"append" in sent or b"expect" in sent or b"put" in sent) and choose.random() < 0.2
            )
        while sum(proxy.cut for proxy in proxies.values()) < 20:
            await fleet.progress()
        for proxy in proxies.values():
            proxy.cuts = lambda sent: False
        await fleet.audit(location)


@pytest.mark.parametrize("kind", SERVERS)
async def test_an_instance_falls_behind_the_feed(kind, location, start, make, mem, rig, monkeypatch):
    fleet = Fleet(start, location)
    await fleet.progress()
    await view(mem)
    rig.failing.add("read_feed")
    await fleet.progress()
    other = make()
    monkeypatch.setattr(postgres_store, "TRIM_EVERY", 0)
    for number in range(4 if kind == "postgres" else 20):
        await other.namespace("user", 0).delete(*(f"{number}{n:01000}" for n in range(500)), durable=True)
        await other.drain()
    monkeypatch.undo()
    await fleet.audit(location)
    rig.heal()
    await mem.catch_up()
    assert mem.stats().feed_gaps == 1
    assert await view(mem) == await view(make())


async def test_slots_move_a_key_at_a_time(start):
    with await asyncio.to_thread(started, servers.Cluster) as cluster:
        fleet, (source, _, target) = Fleet(start, cluster.url), cluster.nodes
        await fleet.progress()
        source_id, target_id = source.ask("CLUSTER", "MYID"), target.ask("CLUSTER", "MYID")
        slots = {key_slot(key) for key in source.ask("KEYS", "*")}
        assert len(slots) == 4
        for slot in slots:
            target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
            source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
            for key in source.ask("CLUSTER", "GETKEYSINSLOT", slot, 9999):
                source.ask("MIGRATE", "127.0.0.1", target.port, key, 0, 5000, "AUTH", servers.PASSWORD)
                await asyncio.sleep(0.03)
            for node in cluster.nodes[::-1]:
                node.ask("CLUSTER", "SETSLOT", slot, "NODE", target_id)
            await fleet.progress()
        assert source.ask("DBSIZE") == 0
        await fleet.audit(cluster.url)


async def test_a_restart_that_loses_data_empties_the_tiers():
    with started(servers.Redis, appendonly="no") as server:
        async with TieredMemory(f"{server.url}?allow_data_loss=1", registry=None) as mem:
            await mem.catch_up()
            server.ask("SAVE")
            await mem.set("k", "lost", durable=True)
            server.kill()
            server.start()
            async with asyncio.timeout(20):
                while not mem.stats().feed_gaps:
                    with suppress(StoreError):
                        await mem.catch_up()
            assert await mem.get("k") is None


@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_a_server_that_stops_answering_times_out_and_nothing_is_lost(request, kind, location, make):
    async with Proxy(request.getfixturevalue(kind).port) as proxy:
        async with TieredMemory(proxy.url(location) + "&timeout=1", registry=None) as mem:
            await mem.set("before", 1, durable=True)
            proxy.silent = True
            for call in (mem.get("absent"), mem.set("during", 2, durable=True)):
                with pytest.raises(StoreError, match="did not answer within 1 s"):
                    await call
            proxy.silent = False
            async with asyncio.timeout(20):
                while mem.stats().pending_writes:
                    await asyncio.sleep(0.05)
        assert await make().get("during") == 2


@pytest.mark.parametrize("kind", ["postgres"])
async def test_reads_that_time_out_do_not_pile_up_on_the_server(postgres, location):
    prefix, db = location.rpartition("=")[2], await asyncpg.connect(postgres.url)
    async with TieredMemory(location, registry=None) as mem:
        await db.execute(f"BEGIN; LOCK {prefix}.items")
        for number in range(12):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(mem.log(number).tail(1), 0.1)
        async with asyncio.timeout(20):
            while await db.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"):
                await asyncio.sleep(0.02)
        await db.close()


async def test_a_commit_that_its_user_may_not_finish_is_not_begun():
    with started(servers.Redis) as server:
        async with TieredMemory(server.url, registry=None) as mem:
            await mem.set("a", 1, durable=True)
            server.ask("ACL", "SETUSER", "default", "-zadd")
            with pytest.raises(StoreError, match="may not run ZADD"):
                async with mem.batch() as batch:
                    batch.require("b", None)
                    batch.set("a", 2)
                    batch.set("b", 2)
            server.ask("ACL", "SETUSER", "default", "+zadd")
            assert await listed(mem.items()) == [("a", 1)]


@pytest.mark.parametrize("kind", ["redis"])
async def test_a_call_too_large_for_a_server_is_refused(mem):
    with pytest.raises(LimitError, match="256 MiB"):
        await mem.set_many(dict.fromkeys(range(5), bytes(60 * 2**20)))
    assert await mem.incr("n") == 1
