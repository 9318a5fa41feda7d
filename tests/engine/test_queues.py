import asyncio
from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from tests.fakes import listed
from tieredmem import TieredMemory

steps = st.one_of(
    st.tuples(st.sampled_from(["oldest", "oldest", "newest", "clear", "flush"]), st.none()),
    st.tuples(st.sampled_from(["append", "append", "keep"]), st.integers(0, 6)),
)


@given(st.integers(0, 12), st.lists(steps, max_size=14))
def test_pops_among_queued_writes_act_as_on_a_deque(stored, script):
    async def run():
        async with TieredMemory(":memory:", registry=None, flush_interval=60) as mem:
            log, model, count = mem.log("jobs"), deque(range(stored)), stored
            await log.append(*model, durable=True)
            for name, number in script:
                if name == "append":
                    model.extend(values := range(count, count := count + number))
                    await log.append(*values)
                elif name in ("keep", "clear"):
                    while len(model) > (number or 0):
                        model.popleft()
                    await log.trim(keep=number or 0)
                elif name == "flush":
                    await mem.flush()
                else:
                    expected = (model.popleft() if name == "oldest" else model.pop()) if model else "empty"
                    assert await log.pop("empty", oldest=name == "oldest") == expected
            assert [entry.value for entry in await listed(log.entries())] == list(model)

    asyncio.run(run())


async def test_pops_at_both_ends_share_a_commit_and_keep_their_order(make):
    mem = make(flush_interval=60)
    log = mem.log("jobs")
    await log.append(*range(30), durable=True)
    await log.append(*range(30, 40))
    commits = mem.stats().commits
    popped = await asyncio.gather(*(log.pop(oldest=turn % 8 > 0) for turn in range(42)))
    assert popped[::8] == [39, 38, 37, 36, 35, None]
    assert [value for turn, value in enumerate(popped) if turn % 8] == [*range(35), None]
    assert mem.stats().commits == commits + 1


async def test_two_workers_take_each_job_once_and_oldest_first(mem, make):
    await mem.log("jobs").append(*range(60), durable=True)

    async def work(memory):
        pairs = [
            await asyncio.gather(*(memory.log("jobs").pop(oldest=end) for end in (True, False))) for _ in range(15)
        ]
        assert pairs == sorted(pairs)
        return [job for pair in pairs for job in pair]

    first, second = await asyncio.gather(work(mem), work(make()))
    assert sorted(first + second) == list(range(60))


async def test_an_expired_queue_is_empty_and_starts_afresh(mem, clock):
    log = mem.log("jobs")
    await log.append("old", ttl=5, durable=True)
    clock.advance(6)
    assert await log.pop(oldest=True) is None
    await log.append("new")
    assert await log.pop(oldest=True) == "new"
