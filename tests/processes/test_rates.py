import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fakes import Rig
from tests.processes.test_atomics import results_of
from tieredmem import RateLimit, ReadOnlyError, TieredMemory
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
