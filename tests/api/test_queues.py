import asyncio
import io
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import UUID

import pytest
from prometheus_client import CollectorRegistry

from tests.fakes import until
from tieredmem import ClosedError, DecodeError, EncodeError, LockLostError, ReadOnlyError
from tieredmem.metrics._publisher import publish_all

pytestmark = pytest.mark.usefixtures("patient")


async def one(queue, timeout=0):
    async with queue.take(timeout) as job:
        return job.value


async def none_is_due(queue):
    with suppress(TimeoutError):
        return await one(queue) and False
    return True


async def fail_one(queue):
    with pytest.raises(KeyError):
        async with queue.take(0):
            raise KeyError


@pytest.mark.parametrize("seed", range(2))
async def test_a_queue_matches_a_plain_model(make, clock, seed):
    choose, memories = random.Random(seed), [make(), make()]
    waiting, failed = {}, {}  # by id: when it is due, when it was put, and its attempts; and the failed ones' values
    for step in range(150):
        memory, id = choose.choice(memories), choose.choice([1, 2, 3, "a", "b", UUID(int=1)])
        queue = memory.queue("jobs", max_attempts=2, backoff=3)
        clock.advance(choose.choice([0.25, 1]))
        match choose.choices(["put", "cancel", "take"], [4, 1, 5])[0]:
            case "put":
                delay = choose.choice([0, 1, 2, 10])
                assert await queue.put(step, delay=delay, id=id) == id
                waiting[id] = clock() + delay, step, 0
                failed.pop(id, None)
            case "cancel":
                assert await queue.cancel(id) == (id in waiting or id in failed)
                waiting.pop(id, None), failed.pop(id, None)
            case "take" if not any(due <= clock() for due, _, _ in waiting.values()):
                assert await none_is_due(queue)
            case "take":
                _, value, attempts = waiting.pop(id := min(waiting, key=waiting.get))
                with suppress(KeyError):
                    async with queue.take(0) as job:
                        assert (job.id, job.value, job.attempts) == (id, value, attempts + 1)
                        if choose.random() < 0.6:
                            if attempts:
                                failed[id] = value
                            else:
                                waiting[id] = clock() + 3, value, 1
                            raise KeyError
        await memory.catch_up()
        assert await queue.size() == len(waiting)
        assert [(job.id, job.value) for job in await queue.failed()] == list(failed.items())


async def test_jobs_that_fall_due_together_come_as_they_were_put_and_each_to_one_worker(mem, make):
    queue = mem.queue("jobs")
    await asyncio.gather(*map(queue.put, range(60)))
    assert [await one(queue) for _ in range(10)] == list(range(10))
    assert sorted(await asyncio.gather(*map(one, [queue, make().queue("jobs")] * 25))) == list(range(10, 60))
    await mem.catch_up()
    assert await queue.size() == 0


async def test_the_pause_doubles_and_the_metrics_count_each_outcome(make, clock):
    registry = CollectorRegistry()
    mem = make(registry=registry)
    queue = mem.queue("jobs", max_attempts=4)
    await queue.put("bad")
    for pause in (1, 2, 4):
        await fail_one(queue)
        clock.advance(pause - 0.25)
        assert await none_is_due(queue)
        clock.advance(0.25)
    await fail_one(queue)
    assert [(job.attempts, job.error) for job in await queue.failed()] == [(4, "KeyError")]
    await queue.put("good", at=datetime.fromtimestamp(clock() + 5, UTC))
    clock.advance(7)
    assert await one(queue) == "good"
    publish_all()
    labels = [{"cache": "default", "outcome": outcome} for outcome in ("done", "retried", "failed")]
    assert [registry.get_sample_value("tieredmem_jobs_total", each) for each in labels] == [1, 3, 1]
    assert registry.get_sample_value("tieredmem_job_lateness_seconds_sum", {"cache": "default"}) == 2


async def test_a_waiting_worker_reads_nothing_until_another_memory_puts_a_job(mem, make, rig):
    worker = asyncio.create_task(one(mem.queue("jobs"), None))
    await asyncio.sleep(0.5)
    before = rig.calls["scan"], rig.calls["read"]
    await asyncio.sleep(0.8)
    assert (rig.calls["scan"], rig.calls["read"]) == before != (0, 0) and not mem._engine.feed._dozing
    await make().queue("jobs").put("news")
    assert await worker == "news"
    await until(lambda: not mem._engine.dispatcher._waiting)


async def test_a_long_job_keeps_its_lease_while_its_loop_is_blocked(make):
    queue, other = (make(clock=time.time).queue("jobs", lease=1.5, backoff=0) for _ in range(2))
    await queue.put("long", delay=0.1)
    async with queue.take():
        rival = asyncio.create_task(one(other, 3.5))
        await asyncio.sleep(0.1)
        time.sleep(3.5)
        with pytest.raises(TimeoutError):
            await rival
    assert await queue.size() == 0


async def test_a_stalled_worker_loses_its_job_and_is_told(make, clock):
    queue, other = make().queue("jobs"), make().queue("jobs")
    await queue.put("work")
    with pytest.raises(LockLostError):
        async with queue.take():
            clock.advance(31)
            async with other.take(0) as job:
                assert (job.attempts, job.error) == (2, "its worker died or stalled")


async def test_a_job_that_replaces_a_running_one_waits_for_it_and_no_longer(mem):
    queue = mem.queue("jobs")
    await queue.put("first", id="daily")
    async with queue.take() as job:
        await queue.put("second", id=job.id)
        assert await none_is_due(queue)
    assert await one(queue) == "second"


async def test_a_job_repeats_afresh_only_after_a_block_that_ends_well(mem, clock):
    queue = mem.queue("jobs", backoff=0)
    await queue.put("daily")
    with suppress(KeyError):
        async with queue.take(0) as job:
            job.repeat(delay=10)
            raise KeyError
    async with queue.take(0) as job:
        job.repeat(delay=10)
    assert job.attempts == 2 and await none_is_due(queue)
    with pytest.raises(RuntimeError, match="running"):
        job.repeat()
    clock.advance(10)
    async with queue.take(0) as job:
        assert (job.value, job.attempts, job.error) == ("daily", 1, None)
        await queue.put("edited", id=job.id)
        job.repeat()
    assert await one(queue) == "edited" and await queue.size() == 0


@pytest.mark.parametrize("raises", [True, False])
@pytest.mark.parametrize("how", ["cancel", "clear", "erase"])
async def test_a_running_job_that_is_removed_does_not_come_back(mem, clock, how, raises):
    space = mem.namespace("user", 1)
    queue = space.queue("jobs")
    id = await queue.put("secret")
    with suppress(KeyError):
        async with queue.take() as job:
            await (queue.cancel(id) if how == "cancel" else queue.clear() if how == "clear" else space.erase())
            job.repeat()
            if raises:
                raise KeyError
    clock.advance(100)
    assert await none_is_due(queue) and await space.export(io.StringIO()) == await queue.size() == 0


@pytest.mark.sqlite_only
async def test_a_worker_that_is_cancelled_before_its_job_begins_costs_the_job_nothing(mem):
    queue, choose = mem.queue("jobs", max_attempts=1), random.Random(0)

    async def begin():
        async with queue.take() as job:
            begun.append(job.value)

    for number in range(60):
        await queue.put(number)
        begun, worker = [], asyncio.create_task(begin())
        await asyncio.sleep(choose.uniform(0, 0.004))
        worker.cancel()
        await asyncio.wait([worker])
        assert begun == [number] or await one(queue, 20) == number
    assert await queue.failed() == []


@pytest.mark.sqlite_only
async def test_a_job_that_cannot_be_decoded_fails_alone(mem, make):
    @dataclass
    class Unknown:
        pass

    mem.register(Unknown)
    await mem.queue("jobs").put(Unknown())
    await mem.queue("jobs").put("fine")
    queue = make().queue("jobs", max_attempts=1)
    with pytest.raises(DecodeError):
        await one(queue)
    assert await one(queue) == "fine" and len(await queue.failed()) == 1


async def test_threads_take_jobs_and_closing_ends_their_wait(mem):
    taken, queue = [], mem.sync.queue("jobs")

    def work():
        with pytest.raises(ClosedError):
            while True:
                with queue.take() as job:
                    taken.append(job.value)

    workers = asyncio.gather(*(asyncio.to_thread(work) for _ in range(3)))
    for number in range(9):
        await asyncio.to_thread(queue.put, number)
    await until(lambda: mem.stats().jobs_done == 9)
    await mem.close()
    await workers
    assert sorted(taken) == list(range(9))


async def test_an_export_carries_waiting_and_failed_jobs(make, new_location, clock):
    mem, copy, exported = make(), make(new_location(), encryption_key=b"k" * 32), io.StringIO()
    queue = mem.queue("jobs", max_attempts=1)
    await queue.put("failed")
    await fail_one(queue)
    await queue.put({"text": "Tea"}, delay=5)
    await mem.export(exported)
    assert '"Tea"' in exported.getvalue()
    for _ in range(2):
        await copy.import_(io.StringIO(exported.getvalue()))
    queue = copy.queue("jobs")
    assert await queue.size() == 1 and await none_is_due(queue)
    clock.advance(5)
    assert (await one(queue), [job.value for job in await queue.failed()]) == ({"text": "Tea"}, ["failed"])


@pytest.mark.sqlite_only
async def test_bad_arguments_are_refused_with_their_cause(mem):
    queue = mem.queue("jobs")
    for options, error, cause in [
        ({"delay": -1}, ValueError, "zero or more"),
        ({"delay": float("nan")}, ValueError, "zero or more"),
        ({"delay": float("inf")}, ValueError, "finite"),
        ({"delay": "1"}, TypeError, "seconds"),
        ({"at": datetime(2030, 1, 1)}, ValueError, "time zone"),
        ({"at": datetime.now(UTC), "delay": 1}, ValueError, "not both"),
        ({"id": ""}, ValueError, "empty"),
    ]:
        with pytest.raises(error, match=cause):
            await queue.put(1, **options)
    with pytest.raises(EncodeError):
        await queue.put(object())
    with pytest.raises(ValueError, match="max_attempts"):
        mem.queue("jobs", max_attempts=0)
    with pytest.raises(ReadOnlyError):
        mem.namespace(readonly=True).queue("jobs").take()
    assert await queue.size() == 0
