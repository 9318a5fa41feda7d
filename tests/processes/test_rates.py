import asyncio
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fakes import Rig
from tests.processes.test_atomics import results_of
from tieredmem import LimitError, RateLimit, ReadOnlyError, TieredMemory
from tieredmem.testing import FakeClock


async def test_a_burst_of_the_limit_passes_and_then_a_steady_rate(mem, clock):
    assert [(await mem.rate_limit("k", 3, per=10)).remaining for _ in range(3)] == [2, 1, 0]
    refused = await mem.rate_limit("k", 3, per=10)
    assert not refused and refused == RateLimit(False, 0, pytest.approx(10 / 3))
    clock.advance(refused.retry_after - 0.01)
    assert not await mem.rate_limit("k", 3, per=10)
    clock.advance(0.01)
    assert await mem.rate_limit("k", 3, per=10) == RateLimit(True, 0, 0)
    clock.advance(11)
    assert not await mem.contains("k")


async def test_a_refusal_makes_no_commit_and_an_admission_no_sync(mem, rig, make):
    assert await mem.rate_limit("k", 10, per=60, cost=7)
    assert not rig.commits[-1].sync
    other = make()
    for memory in (mem, other):
        before = Rig.of(memory).calls["commit"], memory.stats().writes
        assert await memory.rate_limit("k", 10, per=60, cost=4) == RateLimit(False, 3, pytest.approx(6))
        assert (Rig.of(memory).calls["commit"], memory.stats().writes) == before
    await mem.delete("k")
    assert await mem.rate_limit("k", 10, per=60, cost=10)


async def five_at_once(mem, me, number):
    return sum(map(bool, await asyncio.gather(*(mem.rate_limit("k", 300, per=10**7) for _ in range(5)))))


async def test_four_processes_are_admitted_exactly_the_limit(location, start):
    assert sum(map(sum, await results_of(start, location, five_at_once))) == 300


@given(st.lists(st.tuples(st.sampled_from([0, 0, 0.5, 1, 7]), st.integers(0, 5)), max_size=25))
def test_it_answers_as_a_token_bucket_does(calls):
    async def run():
        clock, tokens = FakeClock(), 5.0
        async with TieredMemory(":memory:", clock=clock, registry=None) as mem:
            for pause, cost in calls:
                clock.advance(pause)
                tokens = min(5.0, tokens + pause / 2)
                allowed = cost <= tokens
                tokens -= cost * allowed
                expected = RateLimit(allowed, int(tokens), 0 if allowed else pytest.approx(2 * (cost - tokens)))
                assert await mem.rate_limit("k", 5, per=10, cost=cost) == expected

    asyncio.run(run())


@pytest.mark.sqlite_only
async def test_a_wrong_call_changes_nothing(mem):
    await mem.set("k", "precious")
    with pytest.raises(TypeError, match="no rate limit"):
        await mem.rate_limit("k", 1, per=1)
    for limit, per, cost, cause in [(0, 1, 0, "limit"), (1, 0, 1, "per"), (1, 1, 2, "cost"), (1, 1, -1, "cost")]:
        with pytest.raises(ValueError, match=cause):
            await mem.rate_limit("other", limit, per=per, cost=cost)
    with pytest.raises(ReadOnlyError):
        await mem.namespace(readonly=True).rate_limit("other", 1, per=1)
    assert [item async for item in mem.items()] == [("k", "precious")]


async def test_two_limits_on_one_key_both_hold_and_are_reset_together(mem, clock):
    allowed = 0
    for _ in range(720):
        allowed += bool(await mem.rate_limit("k", 5, per=10) and await mem.rate_limit("k", 60, per=3600))
        clock.advance(5)
    assert allowed == 119
    await mem.delete("k")
    assert await mem.rate_limit("k", 60, per=timedelta(hours=1), cost=60)
    assert not await mem.rate_limit("k", 60, per=3600)


@pytest.mark.sqlite_only
async def test_a_key_holds_only_so_many_limits_that_are_in_use(mem, clock):
    for limit in range(1, 65):
        assert await mem.rate_limit("k", limit, per=limit * limit)
    with pytest.raises(LimitError, match="64"):
        await mem.rate_limit("k", 65, per=1)
    clock.advance(1)
    assert await mem.rate_limit("k", 65, per=1)


async def test_a_clock_that_steps_back_costs_no_more_than_the_usual_wait(mem, clock):
    assert await mem.rate_limit("k", 10, per=1, cost=10)
    clock.advance(-3600)
    assert await mem.rate_limit("k", 10, per=1) == RateLimit(False, 0, pytest.approx(0.1))
    clock.advance(0.1)
    assert [bool(await mem.rate_limit("k", 10, per=1)) for _ in range(2)] == [True, False]


async def test_a_worker_whose_clock_is_behind_is_told_the_truth_and_frees_nothing(mem, make, clock):
    behind = make(clock=(slow := FakeClock(clock() - 60)))
    assert await mem.rate_limit("k", 10, per=100, cost=10)
    refusal = await behind.rate_limit("k", 10, per=100)
    await mem.catch_up()
    assert not refusal and not await mem.rate_limit("k", 10, per=100)
    slow.advance(refusal.retry_after)
    assert await behind.rate_limit("k", 10, per=100)
