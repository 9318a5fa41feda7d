"""Real primaries are switched over and killed under load.

`FAILOVERS=100 pytest -s tests/servers/test_failover.py -k under_load` shares that many among the set-ups, holds each to
the promised 5 s, and prints a summary.
"""

import asyncio
import os
import uuid
from collections import Counter
from contextlib import suppress
from statistics import median
from time import monotonic

import pytest

from bench import failover
from tests.conftest import started
from tests.fakes import listed
from tests.processes.conftest import start  # noqa: F401
from tests.processes.scripts import Script
from tests.processes.workers import gather, race
from tests.servers.load import serve
from tests.servers.shards import user_on
from tieredmem import StoreError, TieredMemory

SET_UPS = {"postgres": failover.PostgresPair, "redis": failover.Sentinels, "cluster": failover.ReplicatedCluster}
FAILOVERS = int(os.environ.get("FAILOVERS", "0"))
WORKERS = 3
RESUME_WITHIN = 5


@pytest.fixture(scope="module", params=SET_UPS)
def servers(request):
    with started(SET_UPS[request.param]) as servers:
        yield servers


def url_of(servers, **options):
    options = {"prefix": f"t{uuid.uuid4().hex[:12]}", **options}
    return servers.url + ("&" if "?" in servers.url else "?") + "&".join(f"{k}={v}" for k, v in options.items())


def one_user_a_shard(mem):
    return [user_on(mem, shard) for shard in range(mem._engine.store.shards)]


async def eventually(call):
    async with asyncio.timeout(30):
        while True:
            with suppress(StoreError):
                return await call()
            await asyncio.sleep(0.05)


async def test_failovers_under_load_lose_and_repeat_nothing(servers, start):  # noqa: F811
    url = url_of(servers) if isinstance(servers, failover.PostgresPair) else url_of(servers, replicas=1)
    async with TieredMemory(url, registry=None) as mem:
        users = sorted({*one_user_a_shard(mem), 0, 1, 2})
    workers = [start(serve, url, number, users) for number in range(WORKERS)]

    async def resumed():
        moment = monotonic()
        for worker in workers:
            worker.send(moment)
        return max(await gather(workers))

    await resumed()
    delays, waits_for_replica = [], []
    for number in range(-(-FAILOVERS // len(SET_UPS)) or 2):
        if isinstance(servers, failover.ReplicatedCluster):
            servers.turn_to(number)
        await asyncio.to_thread(servers.fail_over if number % 2 else servers.switch_over)
        promoted = monotonic()
        await asyncio.to_thread(servers.rejoin)  # until then no durable call can return
        waits_for_replica.append(monotonic() - promoted)
        delays.append(await resumed() - promoted)
        await asyncio.to_thread(servers.settle)

    for worker in workers:
        worker.send(None)
    results = await race(workers)
    async with TieredMemory(url, registry=None) as mem:
        for user in users:
            ledgers = [ledgers[user] for ledgers, _, _ in results]
            space = mem.namespace("user", user)
            for number, ledger in enumerate(ledgers):
                stored = [entry.value for entry in await listed(space.log(f"log {number}").entries())]
                assert not set(ledger.acknowledged) - set(stored), "an acknowledged append was lost"
                assert stored == list(range(ledger.appended)), "a queued append was lost, repeated or out of order"
            counts, total = [n for ledger in ledgers for n in ledger.counts], await space.get("n")
            assert len(set(counts)) == len(counts) <= total, "an acknowledged increment was lost"
            assert total <= len(counts) + sum(ledger.doubtful for ledger in ledgers), "an increment was repeated"
            assert [seen[user] for _, seen, _ in results] == [total] * WORKERS, "a worker serves an old value"
    if FAILOVERS:
        calls = sum(len(each.acknowledged) + len(each.counts) for ledgers, _, _ in results for each in ledgers.values())
        print(
            f"\nfailovers of {type(servers).__name__}: {len(delays)}, half of them kills; {calls} durable calls"
            f" acknowledged, none lost or repeated; errors {dict(sum((each[2] for each in results), Counter()))};"
            f" from promotion until all writes had resumed, median {median(delays):.2f} s, longest {max(delays):.2f} s"
            f" (the replica was back after at most {max(waits_for_replica):.2f} s)"
        )
        if isinstance(servers, failover.PostgresPair):  # it takes no write while a whole new standby is being copied
            delays = [delay - wait for delay, wait in zip(delays, waits_for_replica, strict=True)]
            print(f"failovers of PostgresPair: from the standby's return, longest {max(delays):.2f} s")
        assert max(delays) <= RESUME_WITHIN


async def test_what_the_new_primary_lacks_is_not_served_and_with_replicas_is_sent_again(servers):
    url = url_of(servers)
    async with (
        TieredMemory(url, registry=None) as writer,
        TieredMemory(url, registry=None) as reader,
        TieredMemory(f"{url}&replicas=1&timeout=3", registry=None) as careful,
    ):
        users = one_user_a_shard(writer)

        async def write(mem, key, value):
            await asyncio.gather(*(mem.namespace("user", n).set(key, value, durable=True) for n in users))

        async def read(mem):
            await mem.catch_up()
            return [await mem.namespace("user", n).get("k") for n in users]

        await write(writer, "k", "kept")
        await asyncio.to_thread(servers.cut_replication)
        for _ in range(5):  # the writer's commit numbers get ahead of what the replica remembers
            await write(writer, "k", "lost")
        assert set(await read(reader)) == {"lost"}
        for n in users:
            await careful.namespace("user", n).log("l").append("once")
        with pytest.raises(StoreError):
            await careful.flush()
        await asyncio.to_thread(servers.fail_over)
        await asyncio.to_thread(servers.rejoin)

        async with await eventually(lambda: TieredMemory(url, registry=None).__aenter__()) as newcomer:
            for n in range(10):  # the new primary's feed passes the positions that the workers had reached
                await eventually(lambda n=n: write(newcomer, "other", n))
            stored = await read(newcomer)
            assert "kept" in stored
            assert await eventually(lambda: read(reader)) == await eventually(lambda: read(writer)) == stored
            await eventually(lambda: write(writer, "k", "after"))
            assert set(await read(newcomer)) == set(await read(reader)) == {"after"}
            await eventually(careful.flush)
            assert [await newcomer.namespace("user", n).log("l").tail(9) for n in users] == [["once"]] * len(users)
    await asyncio.to_thread(servers.settle)


@pytest.mark.parametrize("servers", ["cluster"], indirect=True)
async def test_a_node_that_is_down_stops_only_its_own_partitions(servers):
    program = """
        async def main():
            await mem.open()
            print("ready")
            while not os.path.exists(sys.argv[2]):
                await asyncio.sleep(0.01)
            for user in sys.argv[3:]:
                await mem.namespace("user", int(user)).log("exit").append("once")

        mem = TieredMemory(sys.argv[1])
        asyncio.run(main())
    """
    url, go = url_of(servers, timeout=2), servers.primary.folder / "go"
    async with TieredMemory(url, registry=None) as mem, TieredMemory(url, registry=None) as other:
        ids = one_user_a_shard(mem)
        users = [mem.namespace("user", n) for n in ids]
        await asyncio.gather(*(user.set("cold", 1, durable=True) for user in users))
        with Script(program, url, go, *map(str, ids)) as script:
            assert script.process.stdout.readline() == "ready\n"
            servers.turn_to(0)  # the first seed
            servers.kill_shard()
            try:
                go.touch()
                calls = (user.log("l").append("first", durable=True) for user in users)
                outcomes = await asyncio.gather(*calls, return_exceptions=True)
                live = [n for n, outcome in zip(ids, outcomes, strict=True) if not isinstance(outcome, StoreError)]
                assert 0 < len(live) < len(ids), outcomes
                for user in users:
                    await user.log("l").append("second")
                for n in live:
                    user = mem.namespace("user", n)
                    assert await other.namespace("user", n).get("cold") == 1
                    assert await user.get_or_set("loaded", lambda: asyncio.sleep(0, 7)) == 7
                    async with user.lock("lock", timeout=10):
                        assert await user.incr("n", durable=True) == 1
                    assert await other.namespace("user", n).incr("n") == 2
                with pytest.raises(StoreError):
                    await mem.close()
                assert "lost at exit" in (await asyncio.to_thread(script.ends))[2]
            finally:
                await asyncio.to_thread(servers.rejoin)
        await eventually(mem.close)
        await eventually(other.catch_up)
        for n in ids:
            user = other.namespace("user", n)
            assert await user.log("l").tail(9) == ["first", "second"]
            assert await user.log("exit").tail(9) == ["once"] * (n in live)
