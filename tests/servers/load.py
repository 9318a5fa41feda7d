"""Worker processes that write durably without a pause, and remember what they were told."""

import asyncio
import logging
from collections import Counter
from dataclasses import dataclass, field
from time import monotonic

from tieredmem import OutcomeUnknownError, StoreError, TieredMemory


@dataclass
class Ledger:
    """What one worker did for one user."""

    appended: int = 0  # the numbers below it, each accepted once
    acknowledged: list[int] = field(default_factory=list)  # those whose durable append returned
    counts: list[int] = field(default_factory=list)  # what `incr` returned; every worker shares the counter
    doubtful: int = 0  # increments whose outcome is unknown
    last_success: float = 0.0  # when the latest round began that went through without an error


async def serve(pipe, url, number, users):
    """Answers a moment with the time at which every user had been served since then, and None with the ledgers."""
    logging.disable(logging.WARNING)
    ledgers, errors, stopping = {user: Ledger() for user in users}, Counter(), False

    async def write(user, ledger):
        while not stopping:
            began = monotonic()
            try:
                ledger.appended += 1
                await user.log(f"log {number}").append(ledger.appended - 1, durable=True)
                ledger.acknowledged.append(ledger.appended - 1)
                try:
                    ledger.counts.append(await user.incr("n", durable=True))
                except OutcomeUnknownError:
                    ledger.doubtful += 1
                    raise
                ledger.last_success = began
            except StoreError as error:
                errors[type(error).__name__] += 1
            await asyncio.sleep(0.02)

    async with TieredMemory(url, registry=None) as mem:
        writers = [asyncio.create_task(write(mem.namespace("user", user), ledgers[user])) for user in users]
        while (moment := await pipe.receive()) is not None:
            while any(ledger.last_success < moment for ledger in ledgers.values()):
                for ended in filter(asyncio.Task.done, writers):
                    ended.result()
                await asyncio.sleep(0.005)
            pipe.send(monotonic())
        stopping = True
        await asyncio.gather(*writers)
        await mem.flush()
        await pipe.ask()  # until the others have finished too
        await mem.catch_up()
        seen = {user: await mem.namespace("user", user).get("n") for user in users}
    return ledgers, seen, errors
