"""A cluster applies a commit shard by shard."""

import asyncio

import pytest

from tests.audit import audit
from tests.fakes import listed

pytestmark = pytest.mark.parametrize("kind", ["cluster"])


async def test_when_one_shard_refuses_the_others_are_not_applied_again(make, mem, rig):
    other, users = make(), [mem.namespace("user", n) for n in range(30)]
    await users[0].set("n", 1, durable=True)
    rig.failing.add("read_feed")
    await other.namespace("user", 0).set("n", 100, durable=True)
    work = (call for user in users for call in (user.log("l").append("once"), user.incr("n")))
    assert (await asyncio.gather(*work))[1::2] == [101] + [1] * 29
    assert mem.stats().conflicts == 1
    audit(mem)
    rig.heal()
    for reader in (mem, make()):
        logs = [await listed(reader.namespace("user", n).log("l").entries()) for n in range(30)]
        assert [[entry.value for entry in log] for log in logs] == [["once"]] * 30


async def test_an_erasure_of_many_partitions_reaches_each_once_though_a_shard_refuses(make, mem, rig):
    users = [mem.namespace("user", n) for n in range(60)]
    await asyncio.gather(*(user.set("old", 1) for user in users), mem.set("n", 1, durable=True))
    rig.failing.add("read_feed")
    await make().set("n", 100, durable=True)
    await asyncio.gather(mem.incr("n"), mem.namespace("user").erase(), *(user.set("new", 1) for user in users))
    await mem.flush()
    reader = make()
    assert [await listed(reader.namespace("user", n).keys()) for n in range(60)] == [["new"]] * 60


async def test_a_lease_fences_only_its_own_partition(mem):
    async with mem.lock("l") as lease:
        with pytest.raises(ValueError, match="first two segments"):
            mem.namespace("user", 1).batch().require(lease=lease)
