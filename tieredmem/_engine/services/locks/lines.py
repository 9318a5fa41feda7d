"""This process's callers line up in RAM for a lock, so that only the first asks the store."""

import asyncio
import threading
import weakref
from collections import OrderedDict
from time import monotonic
from typing import Any

from ...._model import NEVER, Address
from ...._threads.waiting import Waiter, fail, is_blocking, release, thread_loop


class WouldBlockHolder(RuntimeError):
    """A blocking call would wait for a task of the loop that it blocks."""


class Turn:
    """One caller's place in a line."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.granted: Waiter[None] = Waiter()
        self.loop = thread_loop()
        self.thread = threading.current_thread() if is_blocking() else None
        task = None if self.loop is None else asyncio.current_task()
        self._task = None if task is None else weakref.ref(task)

    @property
    def task(self) -> asyncio.Task[Any] | None:
        return None if self._task is None else self._task()

    def has_caller_of(self, other: "Turn") -> bool:
        return (self.task is not None and self.task is other.task) or (
            self.thread is not None and self.thread is other.thread
        )

    @property
    def has_lost_its_loop(self) -> bool:
        """Tell whether it belongs to a task that can never run again."""
        if self.thread is not None or self.loop is None or not self.loop.is_closed():
            return False
        return (task := self.task) is None or not task.done()

    @property
    def is_orphaned(self) -> bool:
        """Tell whether nobody is left to give it up."""
        return self.has_lost_its_loop

    def end(self) -> None:
        """Let go of what it holds on its caller's behalf. For a lock, that is its lease."""


class Lines:
    """Gives the turns at each address, in order."""

    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock
        self.by_address: dict[Address, OrderedDict[Turn, None]] = {}  # the first has the turn

    def first(self, address: Address) -> Turn | None:
        return next(iter(self.by_address.get(address, ())), None)

    async def join(self, turn: Turn, deadline: float = NEVER) -> None:
        """Wait for the turn, or raise `TimeoutError`. In any case, `leave` must follow."""
        with self._lock:
            self.clear_way(turn.address)
            first = self.first(turn.address)
            blocked = thread_loop() if is_blocking() else None
            if first is not None and first.has_caller_of(turn):
                raise RuntimeError("this task or thread already holds the lock, and would wait for itself")
            if first is not None and blocked is not None and first.loop is blocked:
                raise WouldBlockHolder("a task of the loop that this call would block holds the lock; use `async with`")
            line = self.by_address.setdefault(turn.address, OrderedDict())
            line[turn] = None
            if first is None:
                return
            if blocked is not None:  # it must not wait behind that loop's tasks
                line.move_to_end(turn, last=False)
                line.move_to_end(first, last=False)
        if not await turn.granted.wait(deadline - monotonic()):
            raise TimeoutError
        turn.granted.result()

    def leave(self, turn: Turn) -> None:
        """Take a turn out of its line, and grant the next. It may be called twice, or for one that never joined."""
        with self._lock:
            line = self.by_address.get(turn.address)
            if line is None:
                return
            line.pop(turn, None)
            if not line:
                del self.by_address[turn.address]
            elif not (first := next(iter(line))).granted.done():
                release([first.granted])

    def clear_way(self, address: Address) -> None:
        """Take the turn from callers that are gone."""
        while (first := self.first(address)) is not None and first.is_orphaned:
            first.end()
            self.leave(first)

    def turn_away(self, error: Exception) -> None:
        """Fail all who wait."""
        for line in self.by_address.values():
            fail([turn.granted for turn in list(line)[1:]], error)
