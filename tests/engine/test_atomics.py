import asyncio

import pytest

from tests.fakes import Rig, listed, turns
from tieredmem import ConflictError, EncodeError, StoreError


async def test_operations_apply_in_the_order_issued(mem, make):
    assert await asyncio.gather(mem.set("n", 5), mem.incr("n"), mem.set("n", 100)) == [None, 6, None]
    assert await mem.get("n") == await make().get("n") == 100


async def test_a_counter_expires_however_often_it_is_incremented(mem, clock):
    counts = []
    for _ in range(5):
        counts.append(await mem.incr("n", ttl=60))
        clock.advance(25)
    assert counts == [1, 2, 3, 1, 2]


async def test_metadata_applies_on_creation_only(mem):
    await mem.add("k", 1, importance=0.2, tags=["first"])
    await mem.update("k", lambda n: n + 1, ttl=5, importance=0.6, tags=["second"])
    entry = await mem.entry("k")
    assert (entry.value, entry.expires_at, entry.importance, entry.tags) == (2, None, 0.2, ("first",))


async def test_queued_increments_fold_into_one_comparison(mem, rig):
    assert await asyncio.gather(*(mem.incr("n") for _ in range(64))) == list(range(1, 65))
    assert [(len(commit.expected), len(commit.ops)) for commit in rig.commits] == [(1, 1)]


async def test_two_instances_never_lose_an_increment_or_share_a_pop(make):
    both = [make(), make()] * 10
    assert sorted(await asyncio.gather(*(mem.incr("n") for mem in both))) == list(range(1, 21))
    assert sum(await asyncio.gather(*(mem.add("once", 1) for mem in both))) == 1
    assert sum(await asyncio.gather(*(mem.pop("once", 0) for mem in both))) == 1


async def test_a_stale_cache_decides_nothing(make):
    mem, other = make(), make()
    await mem.set_many({"n": 1, "gone": 1}, durable=True)
    await mem.get("new")
    Rig.of(mem).failing.add("read_feed")
    await other.set_many({"n": 10, "new": 1})
    await other.delete("gone", durable=True)
    assert (await mem.incr("n"), await mem.add("gone", 2), await mem.add("new", 2)) == (11, True, False)
    assert await mem.get("new") == 1


async def test_an_update_does_not_undo_another_instance_s_touch(make):
    mem, other = make(), make()
    await mem.set("n", 1, ttl=5, durable=True)
    Rig.of(mem).failing.add("read_feed")
    await other.touch("n", None, durable=True)
    await mem.incr("n")
    assert (await make().entry("n")).expires_at is None


async def not_synchronous(value):
    return value


@pytest.mark.parametrize(
    ("fn", "error"),
    [
        (lambda value: value.append(1), TypeError),
        (not_synchronous, TypeError),
        (lambda value: object(), EncodeError),
        (lambda value: value[5], IndexError),
        (lambda value: next(iter(())), RuntimeError),
    ],
)
async def test_a_failed_update_fails_only_its_caller(mem, fn, error):
    await mem.set("k", [])
    results = await asyncio.gather(mem.incr("n"), mem.update("k", fn), mem.incr("n"), return_exceptions=True)
    assert (results[0], type(results[1]), results[2]) == (1, error, 2)
    assert await mem.get("k") == []


async def test_update_works_on_a_copy_of_its_default(mem):
    default = []
    assert await mem.update("k", lambda items: items.append(1) or items, default=default) == [1]
    assert default == []


async def test_an_atomic_that_cannot_read_is_withdrawn_and_the_rest_commits(mem, rig):
    rig.failing.add("read")
    results = await asyncio.gather(mem.incr("n"), mem.set("k", 1, durable=True), return_exceptions=True)
    assert [type(result) for result in results] == [StoreError, type(None)]
    assert await listed(mem.keys()) == ["k"]


async def test_an_atomic_cancelled_before_its_turn_is_withdrawn(mem, rig):
    pause = rig.pause("commit")
    first = asyncio.create_task(mem.incr("n"))
    await pause.reached.wait()
    second = asyncio.create_task(mem.incr("n", 10))
    await turns()
    second.cancel()
    pause.resume()
    assert (await first, await mem.incr("n")) == (1, 2)


async def test_a_batch_whose_block_raises_writes_nothing(mem):
    with pytest.raises(EncodeError):
        async with mem.batch() as batch:
            batch.set("a", 1)
            batch.set("b", object())
    assert await mem.count() == 0
    with pytest.raises(RuntimeError, match="ended"):
        batch.set("late", 1)


async def commit_if(space, *arguments, **options):
    try:
        async with space.batch() as batch:
            batch.set("witness", 1)
            batch.require(*arguments, **options)
    except ConflictError:
        return await space.pop("witness", "refused")
    return "applied" if await space.pop("witness") else "lost"


async def test_a_batch_can_require_a_version(mem, make):
    assert await commit_if(mem, "k", None) == "applied"
    await mem.set("k", "same")
    version = (await mem.entry("k")).version
    assert (await commit_if(mem, "k", None), await commit_if(mem, "k", version)) == ("refused", "applied")
    await make().set("k", "same", durable=True)
    assert await commit_if(mem, "k", version) == "refused"


async def test_a_batch_can_require_a_log_s_end(mem, make):
    assert await commit_if(mem, log="l", end=0) == "applied"
    await mem.log("l").append(1)
    assert await commit_if(mem, log="l", end=0) == "refused"
    end = await mem.log("l").end()
    assert await commit_if(mem, log="l", end=end) == "applied"
    await make().log("l").append(2, durable=True)
    assert await commit_if(mem, log="l", end=end) == "refused"


async def test_a_batch_can_require_that_nothing_erased_its_namespace(mem, make):
    user, other = mem.namespace("user", 1), make()
    epoch = await user.epoch()
    await user.clear()
    await other.namespace("user", 2).erase()
    assert await commit_if(user, epoch=epoch) == "applied"
    await other.namespace("user").erase()
    await other.namespace("user", 1).epoch()
    assert await commit_if(user, epoch=epoch) == "refused"
    assert await commit_if(user, epoch=await user.epoch()) == "applied"


async def test_require_refuses_a_mixture_of_forms(mem):
    with pytest.raises(TypeError, match="one of"):
        mem.batch().require("k", log="l")


async def test_a_base_exception_from_an_update_fails_only_its_caller(mem):
    class Abort(BaseException):
        pass

    def abort(_value):
        raise Abort

    failed, counted = await asyncio.gather(mem.update("a", abort), mem.incr("b"), return_exceptions=True)
    assert (type(failed), counted) == (Abort, 1)
