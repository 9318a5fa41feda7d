import asyncio
import random
from itertools import islice

import pytest

from tieredmem import TieredMemory

USERS = 3
WRITES = 20_000  # far more than a worker gets through before it is killed


def writes(seed):
    """Every value holds its write's number, so that a state says which moment it belongs to."""
    rng = random.Random(seed)
    for number in range(WRITES):
        (kind,) = rng.choices(["set", "delete", "batch", "append", "clear"], [40, 15, 20, 24, 1])
        value = (number, "x" * rng.choice([0, 0, 100, 6000]))
        yield rng.randrange(USERS), kind, rng.sample("abcdefghijklmnop", 3), value, rng.random() < 0.02


async def write_until_killed(test, path, seed):
    mem = TieredMemory(path, flush_interval=0.002)
    for number, (user_id, kind, keys, value, durable) in enumerate(writes(seed)):
        user = mem.namespace("user", user_id)
        match kind:
            case "set":
                await user.set(keys[0], value, durable=durable)
            case "delete":
                await user.delete(keys[0], durable=durable)
            case "append":
                await user.log("log").append(value, durable=durable)
            case "clear":
                await user.clear(durable=durable)
            case "batch":
                async with user.batch(durable=durable) as batch:
                    batch.set(keys[0], value)
                    batch.delete(keys[1])
                    batch.append("log", value)
                    batch.set(keys[2], value)
        if durable:
            test.send(number + 1)
        if number % 5 == 0:
            await asyncio.sleep(0)  # commits then overlap with further writes
    await test.receive()


def states(seed, user_id):
    """A user's keys and log after none of the process's writes, after one, and so on."""
    entries, log = {}, []
    yield entries, log
    for writer, kind, keys, value, _ in writes(seed):
        if writer == user_id:
            match kind:
                case "set":
                    entries[keys[0]] = value
                case "delete":
                    entries.pop(keys[0], None)
                case "append":
                    log.append(value)
                case "clear":
                    entries, log = {}, []
                case "batch":
                    entries[keys[0]] = entries[keys[2]] = value
                    entries.pop(keys[1], None)
                    log.append(value)
        yield entries, log


@pytest.mark.parametrize("seed", range(16))
async def test_kill_leaves_each_partition_at_a_moment_no_earlier_than_the_last_durable_write(location, start, seed):
    rng = random.Random(seed)
    worker = start(write_until_killed, location, seed)
    acknowledged = [await worker.receive() for _ in range(rng.randint(1, 10))]
    await asyncio.sleep(rng.uniform(0, 0.03))
    worker.kill()
    acknowledged += worker.last_words()

    async with TieredMemory(location, registry=None) as mem:
        for user_id in range(USERS):
            user = mem.namespace("user", user_id)
            found = {key: value async for key, value in user.items()}, await user.log("log").tail(WRITES)
            is_a_past_moment = found in islice(states(seed, user_id), acknowledged[-1], None)
            assert is_a_past_moment
            assert await user.log("log").size() == len(found[1])
        assert await mem._engine.backend.check() == []


async def create_stores_until_killed(test, folder):
    for number in range(10_000):
        test.send(number)
        async with TieredMemory(folder / f"{number}.db") as mem:
            await mem.set("key", "old")


@pytest.mark.parametrize("seed", range(6))
async def test_kill_while_a_file_is_created_or_closed_leaves_it_usable(tmp_path, start, seed):
    worker = start(create_stores_until_killed, tmp_path)
    begun = [await worker.receive(), await worker.receive()]
    await asyncio.sleep(random.Random(seed).uniform(0, 0.05))
    worker.kill()
    begun += worker.last_words()

    async with TieredMemory(tmp_path / f"{begun[-1]}.db", registry=None) as mem:
        assert await mem.get("key") in (None, "old")
        assert await mem.incr("uses") == 1
