import asyncio

import pytest

from tests.fakes import Rig, listed


async def values(log, **options):
    return [entry.value async for entry in log.entries(**options)]


async def test_entries_can_be_read_between_positions_in_either_direction(mem):
    log = mem.log("l")
    await log.append(*range(700))
    at = [entry.position async for entry in log.entries()]
    assert await values(log, after=at[9], before=at[600]) == list(range(10, 600))
    assert await values(log, before=at[600], reverse=True, limit=300) == list(range(599, 299, -1))
    assert await values(log, limit=0) == await values(log, after=10**30) == []


async def test_positions_are_never_used_again(mem):
    log, positions = mem.log("l"), []
    for remove in (log.pop, log.clear, mem.clear, mem.erase, log.pop):
        await log.append("value")
        positions.append(await log.end())
        await remove()
    assert positions == sorted(set(positions))


async def test_appends_from_two_instances_stay_whole_and_each_is_popped_once(make):
    logs = [make().log("l"), make().log("l")] * 10
    await asyncio.gather(*(log.append(2 * n, 2 * n + 1, durable=True) for n, log in enumerate(logs)))
    stored = await values(logs[0])
    assert [second - first for first, second in zip(stored[::2], stored[1::2], strict=True)] == [1] * 20
    assert sorted(await asyncio.gather(*(log.pop() for log in logs))) == sorted(stored[20:])


async def test_order_does_not_depend_on_the_clock(mem, clock):
    for number in range(3):
        await mem.log("l").append(number, durable=True)
        clock.advance(-100)
    assert await values(mem.log("l")) == [0, 1, 2]


async def test_a_ttl_covers_the_whole_log_until_another_replaces_it(mem, clock):
    log = mem.log("l")
    await log.append(1, ttl=10)
    clock.advance(9)
    await log.append(2, ttl=10)
    clock.advance(9)
    await log.append(3)
    assert await log.tail(9) == [1, 2, 3]
    clock.advance(1)
    assert (await log.tail(9), await log.size(), await values(log), await log.pop()) == ([], 0, [], None)
    await log.append(4, ttl=1)
    await log.append(5, ttl=float("inf"))
    clock.advance(10**9)
    assert await values(log) == [4, 5]


async def test_a_warm_log_is_appended_to_and_read_without_the_store(mem, rig):
    log = mem.log("l")
    await log.tail(20)
    for number in range(200):
        await log.append({"n": number}, durable=number % 50 == 0)
        await log.trim(keep=100)
        newest = await log.tail(20)
        assert [item["n"] for item in newest] == list(range(number + 1))[-20:]
        newest[-1]["n"] = "changed by the reader"
    assert (await log.size(), rig.calls["read_log"]) == (100, 1)
    assert mem.stats().l1_bytes < 6000


@pytest.mark.parametrize("stalled", ["commit", "commit, applied", "read", "read, answered"])
async def test_a_cold_read_that_races_a_commit_sees_each_append_once(mem, rig, stalled):
    log = mem.log("l")
    await log.append(1)
    pause = rig.pause("commit" if "commit" in stalled else "read_log", after="," in stalled)
    first, second = (mem.flush, lambda: log.tail(9))[:: 1 if "commit" in stalled else -1]
    task = asyncio.create_task(first())
    await pause.reached.wait()
    result = await second()
    pause.resume()
    assert (await task or result) == [1]
    await log.append(2, durable=True)
    assert await log.tail(9) == [1, 2]


async def test_a_loop_that_appends_as_it_reads_comes_to_an_end(mem):
    log = mem.log("l")
    await log.append(*range(600))
    async for entry in log.entries():
        await log.append(entry.value, durable=entry.value % 100 == 0)
    assert await log.size() == 1200


async def test_a_queued_append_is_readable_while_the_store_refuses_writes(make):
    mem = make(l1_entries=0, l2_bytes=0)
    await mem.log("l").append(1, durable=True)
    Rig.of(mem).failing.add("commit")
    await mem.log("l").append(2)
    assert (await mem.log("l").tail(5), await mem.log("l").size()) == ([1, 2], 2)


async def test_logs_and_keys_do_not_collide(mem):
    await mem.set("same", "key")
    await mem.log("same").append("log")
    assert (await listed(mem.items()), await mem.log("same").tail(2)) == ([("same", "key")], ["log"])
