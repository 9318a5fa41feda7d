"""A thread that runs whole jobs on one connection, for callers on any thread or loop.

A job that has begun runs to its end whatever becomes of its caller, so no transaction is ever left open.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from ..._threads import native
from ..._threads.hosting import Bell
from ..._threads.waiting import Waiter, closed_meanwhile, fail, wake
from .slots import Slot

T = TypeVar("T")


class Worker:
    """Jobs that are queued together are answered together.

    The thread gives up the GIL for each row, so it is much faster while a loop is idle, waiting for all of them.
    """

    def __init__(self, slot: Slot[Any], name: str) -> None:
        self._slot = slot
        self._jobs: deque[tuple[Callable[..., Any], tuple[Any, ...], Waiter[Any]]] = deque()
        self._wakes = native.make_queue()  # False ends the thread
        self._bell = Bell(lambda: self._wakes.put(True))
        self._crowded = False  # the last jobs came together, so the next is unlikely to be alone
        self._closed = False
        self._ended: Waiter[None] = Waiter()
        self.is_idle = True
        native.start_thread(name, self._work)

    def run(self, job: Callable[..., T], *args: Any) -> Waiter[T]:
        done: Waiter[T] = Waiter()
        self._jobs.append((job, args, done))
        if self._closed:
            fail([done], closed_meanwhile())
        elif self.is_idle and not self._crowded:
            self.is_idle = False
            self._wakes.put(True)
        else:
            self._bell.ring()
        return done

    def _work(self) -> None:
        while self._wakes.get():
            if self._jobs:
                self._run_queued()
        self._run_queued()
        self._ended.give(None)
        wake([self._ended])

    def _run_queued(self) -> None:
        self.is_idle = False
        jobs = [self._jobs.popleft() for _ in range(len(self._jobs))]
        for job, args, done in jobs:
            try:
                if not done.done():
                    done.give(self._slot.run(job, *args))
            except Exception as error:
                done.give(None, error)
        self._crowded, self.is_idle = len(jobs) > 1, True
        wake([done for _, _, done in jobs])

    async def close(self) -> None:
        """Stop the thread, once it has finished what is queued."""
        self._closed = True
        self._wakes.put(False)
        await self._ended.wait()
