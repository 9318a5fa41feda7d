"""A wrapper around a real store that can pause it or make it fail, to force races and faults."""

import asyncio
from collections import Counter

from tieredmem import OutcomeUnknownError, StoreError
from tieredmem._threads.waiting import Waiter, release

CALLS = (
    "commit",
    "read",
    "read_log",
    "scan",
    "count",
    "children",
    "tagged",
    "log_names",
    "read_feed",
    "survey",
    "candidates",
    "scrub",
)


class Signal:
    """An event for any thread or loop, since the store is called from many."""

    def __init__(self):
        self._is_set = False
        self._waiters = []

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True
        release(list(self._waiters))

    async def wait(self):
        self._waiters.append(waiter := Waiter())
        if not self._is_set:
            await waiter


class Pause:
    def __init__(self):
        self.reached = Signal()
        self._resumed = Signal()

    def resume(self):
        self._resumed.set()

    async def hold(self):
        self.reached.set()
        await self._resumed.wait()


class Rig:
    def __init__(self):
        self.calls = Counter()
        self.commits = []
        self.failing = set()  # names of calls that raise instead of running
        self.fails_now = lambda name: False  # the same, asked for each call
        self.replies_to_lose = 0  # commits that run, and then raise
        self._next = {}
        self._pauses = []

    @classmethod
    def install(cls, memory):
        rig, engine = cls(), memory._engine
        for name in CALLS:
            target = engine.backend if name == "scrub" else engine.store
            setattr(target, name, rig._around(name, getattr(target, name)))
        engine.store.rig = rig
        return rig

    @staticmethod
    def of(memory):
        return memory._engine.store.rig

    def pause(self, call, after=False):
        """Holds the next such call before it runs, or with `after`, before it returns."""
        pause = self._next[call, after] = Pause()
        self._pauses.append(pause)
        return pause

    def heal(self):
        self.failing.clear()
        self.fails_now = lambda name: False
        self.replies_to_lose = 0
        self._next.clear()
        while self._pauses:
            self._pauses.pop().resume()

    def _around(self, name, method):
        async def call(*args):
            self.calls[name] += 1
            if pause := self._next.pop((name, False), None):
                await pause.hold()
            if name in self.failing or self.fails_now(name):
                raise StoreError("the rig is failing")
            pause = self._next.pop((name, True), None)
            result = await method(*args)
            if name == "commit":
                self.commits.append(args[0])
            if pause:
                await pause.hold()
            if name == "commit" and self.replies_to_lose:
                self.replies_to_lose -= 1
                raise OutcomeUnknownError("the rig lost the reply")
            return result

        return call


async def turns(count=5):
    """Lets other tasks run as far as they can without the store."""
    for _ in range(count):
        await asyncio.sleep(0)


async def until(condition, timeout=20):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.002)


async def listed(iterator):
    return [item async for item in iterator]
