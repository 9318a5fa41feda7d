"""What a memory keeps on a caller's event loop."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from .waiting import call_on, is_blocking, thread_loop

T = TypeVar("T")

_LOAN = 0.0002  # seconds of sleep: long enough for another thread to wake
_LOAN_USED = 0.00002  # seconds of other threads' CPU time
_SOONEST, _WHILE_BUSY, _WHILE_IDLE = 0.001, 0.02, 0.1  # seconds between ticks
_BLOCKED_AFTER = 2.0  # seconds without a tick
_LAST_WORDS = 1.0


class Visit:
    """One loop's use of a memory. The loop owns nothing that others need, and may stop or close at any moment."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.tasks: set[asyncio.Task[Any]] = set()
        self.fetcher: Any = None  # batches this loop's reads
        self.next_chores = 0.0  # when its jobs are next looked at
        self.wrote = False
        self.ending = False  # the loop is shutting down, so its writes must wait for their commit
        self._attending = False
        self._ticked = time.monotonic()

    def spawn(self, work: Coroutine[Any, Any, T], context: Context | None = None) -> asyncio.Task[T]:
        """Start a task, never eagerly. By default it holds on to none of its caller's context."""
        task = asyncio.Task(work, loop=self.loop, name="tieredmem", context=context or Context())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def cancel_tasks(self) -> None:
        for task in list(self.tasks):
            call_on(self.loop, task.cancel)

    async def end_tasks(self) -> None:
        """Cancel the tasks and wait for them, but not for long, since a loader may ignore that."""
        others = self.tasks - {asyncio.current_task()}
        for task in others:
            task.cancel()
        if others:
            await asyncio.wait(others, timeout=_LAST_WORDS)

    @property
    def is_away(self) -> bool:
        """Tell whether the caller would wait in vain for a task here: it blocks the loop, or that is not running."""
        return not self.loop.is_running() or (is_blocking() and self.loop is thread_loop())

    @property
    def is_stalled(self) -> bool:
        """Tell whether it is away, or blocked by something that may be waiting for the caller."""
        if self.is_away:
            return True
        is_silent = self._attending and time.monotonic() - self._ticked > _BLOCKED_AFTER
        return is_silent and self.loop is not thread_loop()

    def attend(self, goes_on: Callable[["Visit"], bool], before_end: Callable[[], Awaitable[None]]) -> None:
        """Tick on the loop for as long as `goes_on`, and await `before_end` if the loop is shut down meanwhile.

        `asyncio.run` and its kin close every async generator before they close the loop, which is the only notice.
        """
        self._attending, self._goes_on = True, goes_on
        self._notice = self._until_shutdown(before_end)
        hooks = sys.get_asyncgen_hooks()
        try:
            sys.set_asyncgen_hooks(finalizer=None)  # if it is merely dropped, the loop has nothing to do for it
            first_step: Any = anext(self._notice)
        finally:
            sys.set_asyncgen_hooks(*hooks)
        with suppress(StopIteration):
            first_step.send(None)
        self._tick_in(_WHILE_BUSY)

    async def _until_shutdown(self, before_end: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        try:
            yield
        finally:
            if self._attending and self.loop is thread_loop():
                self.ending = True
                await self.end_tasks()
                await before_end()

    def _tick_in(self, period: float) -> None:
        self._ticked = time.monotonic()
        self.loop.call_later(period, self._tick, period, time.thread_time(), context=Context())

    def _tick(self, period: float, cpu: float) -> None:
        """Schedule the next tick, sooner if the loop is busy, or stop if there is no more need.

        A loop that never sleeps retakes the GIL before a waiting thread wakes, and can starve it for seconds.

        So such a loop is made to sleep for a moment, and again soon if another thread has used that moment.
        """
        busy = (time.thread_time() - cpu) / max(time.monotonic() - self._ticked, 1e-6)
        if not self._goes_on(self):
            self._attending = False
        elif busy < 0.1:
            self._tick_in(min(2 * period, _WHILE_IDLE))
        elif busy > 0.75 and _lend_gil():
            self._tick_in(_SOONEST)
        else:
            self._tick_in(min(2 * period, _WHILE_BUSY))


def _lend_gil() -> bool:
    """Sleep for a moment, and return whether another thread ran."""
    before = time.process_time() - time.thread_time()
    time.sleep(_LOAN)
    return time.process_time() - time.thread_time() - before > _LOAN_USED
