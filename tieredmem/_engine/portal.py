"""Runs other threads' calls on the loop that owns the memory, or if none does, on a standby loop.

A loop can end at any moment, and the call then moves to the next. The invariant is that no call is made twice if that
could change its effect. Such a call is not begun on a loop that is being torn down, and once begun it is not cancelled
with the loop's other tasks: the memory commits its buffer before it leaves, which answers the call.
"""

import asyncio
import concurrent.futures
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from ..errors import ClosedError, OutcomeUnknownError
from .runtime import Runtime, State
from .standby import Standby

T = TypeVar("T")

_LOOK_EVERY = 0.05  # seconds between a waiting thread's looks at the loop
_STOPPED_FOR = 1.0  # a loop that is run in steps may be about to go on
_AGAIN: Any = object()


class Guest(asyncio.Task[Any]):
    """A task that works for a thread."""

    caller: threading.Thread
    once = False

    def cancel(self, msg: Any = None) -> bool:
        """A teardown cancels every task while the loop stands still."""
        return (not self.once or self.get_loop().is_running()) and super().cancel(msg)


def current_caller() -> object:
    """The task, or the thread that it works for."""
    task = asyncio.current_task()
    return task.caller if isinstance(task, Guest) else task


class Mailbox:
    """Brings a waiting thread its call's outcome, and the plain functions that it is to run meanwhile."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Any] = SimpleQueue()
        self.results: list[Any] = []  # of the functions that the thread has run
        self._closed = False

    def runs(self, function: Callable[..., T]) -> Callable[..., Awaitable[T]]:
        """An async form of `function`, which runs on the waiting thread, with its locals and its connections."""

        def remembered(*args: Any) -> T:
            self.results.append(result := function(*args))
            return result

        return _through(self._post, remembered)

    def _post(self, job: Callable[[], None]) -> None:
        self.queue.put(job)
        if self._closed:
            self.close()

    def close(self) -> None:
        """Other callers may still be waiting for a job that the thread has not got to."""
        self._closed = True
        with suppress(Empty):
            while True:
                if callable(job := self.queue.get_nowait()):
                    _start_thread(job)


def on_new_thread(function: Callable[..., T]) -> Callable[..., Awaitable[T]]:
    """An async form of `function`. Its thread is a daemon, so one that hangs holds up neither a pool nor the exit."""
    return _through(_start_thread, function)


def _start_thread(job: Callable[[], None]) -> None:
    threading.Thread(target=job, name="tieredmem-loader", daemon=True).start()


def _through(post: Callable[[Callable[[], None]], None], function: Callable[..., T]) -> Callable[..., Awaitable[T]]:
    async def call(*args: Any) -> T:
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        context = copy_context()

        def job() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                future.set_result(context.run(function, *args))
            except StopIteration:  # no asyncio future takes it
                future.set_exception(RuntimeError("the loader raised StopIteration"))
            except Exception as error:
                future.set_exception(error)
            except BaseException:  # Ctrl-C is for this thread alone
                future.set_exception(RuntimeError("the loader was cancelled"))
                raise

        post(job)
        return await asyncio.wrap_future(future)

    return call


class _Attempt:
    """One try of a call, on one loop."""

    __slots__ = ("loop", "task", "ticket")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.ticket = threading.Lock()  # the loop takes it to begin the call, or the thread to withdraw it
        self.task: Guest | None = None

    def withdraw(self) -> bool:
        """Returns whether it had not begun. If it had, it is cancelled."""
        if self.ticket.acquire(blocking=False):
            return True
        with suppress(RuntimeError):  # the loop is closed
            self.loop.call_soon_threadsafe(lambda: self.task is not None and self.task.cancel())
        return False


class Portal:
    """The way from any thread to the memory's loop."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def is_own_thread(self) -> bool:
        """Whether a call from here would wait for a loop that only this thread can run."""
        runtime, ident = self._runtime, threading.get_ident()
        owner, standby = runtime.owner, runtime.standby
        if standby is not None and standby.thread is threading.current_thread():
            return True
        return owner is not None and ident == runtime.thread and not owner.is_closed()

    def call(
        self, name: str, make: Callable[[], Coroutine[Any, Any, T]], once: bool = False, mailbox: Mailbox | None = None,
        instead: Callable[[], list[T]] = list,
    ) -> T:  # fmt: skip
        """Await `make()` on the loop, and block until it has ended. With `once` it must not be made twice.

        If the loop ends under it, and `instead` has a result by then, that is returned.
        """
        self._runtime.check_fork()
        if self.is_own_thread():
            raise RuntimeError(f"a blocking {name}() would hold up the memory's own event loop; use `await {name}()`")
        queue = SimpleQueue() if mailbox is None else mailbox.queue
        try:
            while (result := self._attempt(make, once, queue)) is _AGAIN:
                if results := instead():
                    return results[0]
                time.sleep(0.001)
        finally:
            if mailbox is not None:
                mailbox.close()
        return result  # type: ignore[no-any-return]

    def _attempt(self, make: Callable[[], Coroutine[Any, Any, Any]], once: bool, queue: SimpleQueue[Any]) -> Any:
        attempt = _Attempt(self._find_loop())
        try:
            attempt.loop.call_soon_threadsafe(self._begin, attempt, make, once, threading.current_thread(), queue)
        except RuntimeError:  # it has just been closed
            return _AGAIN
        try:
            ended = self._wait(attempt, queue)
        except BaseException:
            attempt.withdraw()
            raise
        if not ended:
            if not attempt.withdraw() and once:
                raise OutcomeUnknownError("the memory's event loop stopped during this call")
            if attempt.loop.is_closed():
                return _AGAIN
            raise RuntimeError("the memory is open on an event loop that is not running; run or close that loop")
        task = attempt.task
        if task is None or (task.cancelled() and not once):
            return _AGAIN
        if task.cancelled():
            raise OutcomeUnknownError("the memory's event loop cancelled this call")
        return task.result()

    def _wait(self, attempt: _Attempt, queue: SimpleQueue[Any]) -> bool:
        """Returns whether the call has ended, rather than the loop."""
        stopped = 0.0
        while stopped < _STOPPED_FOR:
            try:
                message = queue.get(timeout=_LOOK_EVERY)
            except Empty:
                if attempt.loop.is_closed() and queue.empty():
                    return False
                stopped = 0.0 if attempt.loop.is_running() else stopped + _LOOK_EVERY
                continue
            if message is attempt:
                return True
            if callable(message):
                message()
        return False

    def _find_loop(self) -> asyncio.AbstractEventLoop:
        runtime = self._runtime
        with runtime.switching:
            if runtime.owner is not None and not runtime.owner.is_closed():
                return runtime.owner
            standby = runtime.standby
            if standby is None or standby.ending or not standby.thread.is_alive():
                if standby is not None:
                    standby.end()
                standby = runtime.standby = Standby(self._may_end, runtime.guests)
            return standby.loop

    def _may_end(self, standby: Standby) -> bool:
        runtime = self._runtime
        standby.ending |= runtime.standby is standby and runtime.owner is not standby.loop and not runtime.guests
        return standby.ending

    def _begin(
        self, attempt: _Attempt, make: Callable[[], Coroutine[Any, Any, Any]], once: bool, caller: threading.Thread,
        queue: SimpleQueue[Any],
    ) -> None:  # fmt: skip
        if not attempt.ticket.acquire(blocking=False):
            return
        if not self._welcomes(attempt.loop):
            queue.put(attempt)
            return
        task = attempt.task = Guest(self._host(attempt, make), loop=attempt.loop, name="tieredmem")
        task.caller, task.once = caller, once
        self._runtime.guests.add(task)
        task.add_done_callback(self._runtime.guests.discard)
        task.add_done_callback(lambda _: queue.put(attempt))

    async def _host(self, attempt: _Attempt, make: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        if not self._welcomes(attempt.loop):
            return _AGAIN
        try:
            return await make()
        except ClosedError:  # nothing was done
            if self._runtime.state is State.CLOSED or self._welcomes(attempt.loop):
                raise
            return _AGAIN

    def _welcomes(self, loop: asyncio.AbstractEventLoop) -> bool:
        runtime = self._runtime
        if runtime.standby is not None and loop is runtime.standby.loop:
            return not runtime.standby.ending
        return loop is runtime.owner and not runtime.leaving
