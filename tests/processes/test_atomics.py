import asyncio
import random
import time
from contextlib import suppress

from tests.processes.workers import gather, race
from tieredmem import ConflictError, TieredMemory

ACCOUNTS = dict.fromkeys("abcde", 1000)
PROCESSES = 4
EACH = 40


async def transfer_until_killed(test, path, seed):
    rng = random.Random(seed)
    bank = TieredMemory(path).namespace("bank")
    while True:
        source, target = rng.sample(list(ACCOUNTS), 2)
        debited, credited, amount = await bank.entry(source), await bank.entry(target), rng.randint(1, 99)
        with suppress(ConflictError):
            async with bank.batch() as batch:
                batch.require(source, debited.version)
                batch.require(target, credited.version)
                batch.set(source, debited.value - amount)
                batch.set(target, credited.value + amount)
                batch.append("ledger", (source, target, amount))
            test.send()


async def test_transfers_keep_the_total_while_processes_are_killed(location, start):
    async with TieredMemory(location, registry=None) as mem:
        await mem.namespace("bank").set_many(ACCOUNTS)
    rng = random.Random(0)
    workers = [start(transfer_until_killed, location, seed) for seed in range(8)]
    acknowledged = len(await gather(workers))
    for seed in range(8, 20):
        await asyncio.sleep(rng.uniform(0, 0.15))
        victim = workers.pop(rng.randrange(8))
        victim.kill()
        acknowledged += len(victim.last_words())
        workers.append(start(transfer_until_killed, location, seed))
    acknowledged += len(await gather(workers))
    for worker in workers:
        worker.kill()
        acknowledged += len(worker.last_words())

    async with TieredMemory(location, registry=None) as mem:
        balances = await mem.namespace("bank").get_many(ACCOUNTS)
        ledger = [entry.value async for entry in mem.namespace("bank").log("ledger").entries()]
    assert sum(balances.values()) == sum(ACCOUNTS.values())
    assert acknowledged <= len(ledger) <= acknowledged + 20  # each process may have died with one unreported
    for source, target, amount in ledger:
        balances[source] += amount
        balances[target] -= amount
    assert balances == ACCOUNTS


async def repeat(test, path, call, me):
    async with TieredMemory(path) as mem:
        await test.ask()
        return [await call(mem, me, number) for number in range(EACH)]


async def results_of(start, path, call):
    """What each process's calls returned."""
    return await race([start(repeat, path, call, me) for me in range(PROCESSES)])


async def increment_thrice(mem, me, number):
    return await asyncio.gather(mem.incr("n"), mem.incr("n", durable=False), mem.update("n", (1).__add__, default=0))


async def test_concurrent_increments_each_get_a_number_of_their_own(location, start, make):
    results = await results_of(start, location, increment_thrice)
    total = 3 * PROCESSES * EACH
    assert sorted(n for process in results for three in process for n in three) == list(range(1, total + 1))
    assert await make().get("n") == total


async def add(mem, me, number):
    return await mem.add(number, me)


async def test_of_concurrent_adds_exactly_one_wins(location, start, make):
    results = await results_of(start, location, add)
    stored = await make().get_many(range(EACH))
    for number in range(EACH):
        assert [me for me in range(PROCESSES) if results[me][number]] == [stored[number]]


async def pop_key(mem, me, number):
    return await mem.pop(number)


async def test_of_concurrent_pops_exactly_one_gets_the_value(location, start, mem):
    await mem.set_many({number: number for number in range(EACH)}, durable=True)
    results = await results_of(start, location, pop_key)
    assert sorted(value for process in results for value in process if value is not None) == list(range(EACH))


async def pop_log(mem, me, number):
    return await mem.log("jobs").pop()


async def test_concurrent_log_pops_hand_out_each_item_once(location, start, mem):
    await mem.log("jobs").append(*range(PROCESSES * EACH), durable=True)
    results = await results_of(start, location, pop_log)
    assert sorted(value for process in results for value in process) == list(range(PROCESSES * EACH))


async def append_pair(mem, me, number):
    await mem.log("log").append((me, number, "call"), (me, number, "result"), durable=number % 3 == 0)


async def test_concurrent_appends_land_once_adjacent_and_in_each_process_order(location, start, make):
    await results_of(start, location, append_pair)
    log = make().log("log")
    values = [entry.value async for entry in log.entries()]
    assert await log.size() == len(values)
    assert [value[:2] for value in values[::2]] == [value[:2] for value in values[1::2]]
    for me in range(PROCESSES):
        expected = [(me, number, part) for number in range(EACH) for part in ("call", "result")]
        assert [value for value in values if value[0] == me] == expected


async def increment_until_told(test, path):
    async with TieredMemory(path) as mem:
        await mem.incr("n")
        test.send()
        count = 1
        while not test.has_message:
            await mem.incr("n", durable=False)
            count += 1
        return count


async def test_slow_update_is_not_starved_by_a_process_that_keeps_incrementing(location, start, mem):
    attempts = 0

    def slow(number):
        nonlocal attempts
        attempts += 1
        assert attempts <= 60, "starved"
        time.sleep(0.05)
        return number + 1_000_000

    rival = start(increment_until_told, location)
    await rival.receive()
    for _ in range(3):
        await mem.update("n", slow)
    increments = await rival.ask("stop")
    await mem.catch_up()
    assert await mem.get("n") == 3_000_000 + increments
