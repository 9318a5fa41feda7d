"""One way to wait, for a task on any loop and for a plain thread.

The engine is written once, as coroutines that await only what is in this file. In a task they yield to the task's loop.
Under `drive` they block the thread instead, and so run to their end in one step.
"""

import asyncio
import copy
import threading
import time
from asyncio import AbstractEventLoop, get_running_loop
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import copy_context
from functools import partial
from math import inf
from typing import Any, Generic, TypeVar

import anyio
import anyio.to_thread

from ..errors import ClosedError
from . import native

T = TypeVar("T")

_LONGEST_BLOCK = 3600.0  # seconds. gevent knows of no other thread, and takes a wait without a timeout for a deadlock
_importing = native.make_module_lock()


def _make_flag() -> Any:
    class ThisThread(threading.local):
        """Whether a thread is in a blocking call."""

        blocking = False

    return ThisThread()


_this_thread = _make_flag()


def is_blocking() -> bool:
    """Tell whether the current call waits by blocking its thread."""
    return _this_thread.blocking  # type: ignore[no-any-return]


def task_loop() -> AbstractEventLoop | None:
    """Return the loop to which the current call yields, or None if it is blocking."""
    return None if _this_thread.blocking else get_running_loop()


# Returns the loop that this thread is running, even if the current call blocks it. Unlike `get_running_loop`, it
# raises nothing without one, which would take longer than a hit.
thread_loop: Callable[[], AbstractEventLoop | None] = asyncio._get_running_loop  # noqa: SLF001  asyncio exports it


def drive(call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end on this thread."""
    global _this_thread
    if not isinstance(_this_thread, threading.local):  # gevent has patched that since, and each greenlet needs its own
        _this_thread = _make_flag()
    was_blocking = _this_thread.blocking
    try:
        while True:
            _this_thread.blocking = True
            errand = call.send(None)
            if type(errand) is not Errand:
                raise RuntimeError("a blocking call awaited something that needs an event loop")
            _this_thread.blocking = False
            try:
                errand.result = errand.work()
            except BaseException as error:
                errand.error = error
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    finally:
        _this_thread.blocking = was_blocking
        call.close()


class Errand:
    """The user's own code in a blocking call. Awaiting this has `drive` run it, with none of the call's frames.

    So that code may run a loop and await the memory there, and a cached function that calls itself can go deep.
    """

    __slots__ = ("error", "result", "work")

    def __init__(self, work: Callable[[], Any]) -> None:
        self.work = work
        self.result: Any = None
        self.error: BaseException | None = None

    def __await__(self) -> Generator["Errand", None, Any]:
        yield self
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            self.error = None  # its traceback holds this


class Waiter(Generic[T]):
    """An outcome that one caller waits for, and that any thread may give. The first that is given counts.

    It needs no lock. The caller says how to wake it and then looks for an outcome, and the giver does the reverse.
    """

    __slots__ = ("_outcomes", "_wake")

    def __init__(self) -> None:
        self._outcomes: list[tuple[Any, BaseException | None]] = []
        self._wake: Any = None  # a future, or a lock that a thread is blocked on

    def done(self) -> bool:
        return bool(self._outcomes)

    def give(self, result: T | None, error: BaseException | None = None) -> None:
        """Set the outcome. `wake` must follow."""
        self._outcomes.append((result, error))

    def cancel(self) -> None:
        """Say that the caller has given up."""
        self._outcomes.append((None, asyncio.CancelledError()))

    def result(self) -> T:
        result, error = self._outcomes[0]
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    def succeeded(self) -> bool:
        return bool(self._outcomes) and self._outcomes[0][1] is None

    def __await__(self) -> Generator[Any, None, T]:
        try:
            if _this_thread.blocking:
                self._block(inf)
            elif not self._outcomes:
                self._wake = future = get_running_loop().create_future()
                if not self._outcomes:
                    yield from future
        except BaseException:
            self.cancel()
            raise
        return self.result()

    async def wait(self, seconds: float = inf) -> bool:
        """Return whether there is an outcome in time. Unlike a plain `await`, giving up here does not `cancel`."""
        if _this_thread.blocking:
            self._block(seconds)
        elif not self._outcomes:
            loop = get_running_loop()
            self._wake = future = loop.create_future()
            timer = None if seconds == inf else loop.call_later(seconds, _resume, (future,))
            try:
                if not self._outcomes:
                    await future
            finally:
                if timer is not None:
                    timer.cancel()
        return bool(self._outcomes)

    def _block(self, seconds: float) -> None:
        lock = threading.Lock()
        lock.acquire()
        self._wake = lock
        while not self._outcomes and seconds > 0:
            lock.acquire(timeout=min(seconds, _LONGEST_BLOCK))
            seconds -= _LONGEST_BLOCK


def wake(waiters: Iterable[Waiter[Any]]) -> None:
    """Wake the callers of waiters that have their outcomes, with one message for each loop."""
    by_loop: dict[AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for waiter in waiters:
        sleeper = waiter._wake  # noqa: SLF001
        if isinstance(sleeper, asyncio.Future):
            by_loop.setdefault(sleeper.get_loop(), []).append(sleeper)
        elif sleeper is not None:
            with suppress(RuntimeError):  # an earlier outcome has woken it
                sleeper.release()
    for loop, futures in by_loop.items():
        call_on(loop, _resume, futures)


def _resume(futures: Iterable[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)


def call_on(loop: AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """Call it now if this thread is running the loop, else soon on the loop's thread, or never if that is closed."""
    if loop is thread_loop():
        callback(*args)
        return
    try:
        loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:
        if not loop.is_closed():
            raise


def release(waiters: Iterable[Waiter[Any]], result: Any = None) -> None:
    waiting = list(waiters)
    for waiter in waiting:
        waiter.give(result)
    wake(waiting)


def fail(waiters: Iterable[Waiter[Any]], error: BaseException) -> None:
    waiting = [waiter for waiter in waiters if not waiter.done()]
    for waiter in waiting:
        waiter.give(None, own_copy(error))
    wake(waiting)


def own_copy(error: BaseException) -> BaseException:
    """Copy one of our errors for one caller, since raising one object many times piles up its traceback."""
    own = copy.copy(error)
    own.__cause__ = error.__cause__
    return own


def closed_meanwhile() -> ClosedError:
    return ClosedError("the memory was closed during this call")


async def pause(seconds: float = 0.0) -> None:
    """Sleep. With 0, give a task's loop a turn."""
    if not _this_thread.blocking:
        await asyncio.sleep(seconds)
    elif seconds:
        time.sleep(seconds)


async def make_way() -> None:
    """Sleep between the steps of long work on the memory's loop, which would otherwise keep the GIL from callers."""
    await asyncio.sleep(0.001)


async def offload(work: Callable[..., T], *args: Any) -> T:
    """Do blocking work without holding up a task's loop."""
    if _this_thread.blocking:
        return work(*args)
    _load_anyio()
    return await anyio.to_thread.run_sync(work, *args)


async def on_new_thread(work: Callable[[], T], timeout: float = inf) -> T:
    """Do blocking work on a daemon thread of its own. After a timeout, the work goes on and its result is dropped."""
    done: Waiter[T] = Waiter()

    def run() -> None:
        try:
            done.give(work())
        except BaseException as error:
            done.give(None, error)
        wake([done])

    native.start_thread("tieredmem-work", partial(copy_context().run, run))
    if not await done.wait(timeout):
        raise TimeoutError(f"it took more than {timeout:g} s")
    return done.result()


def shielded() -> AbstractContextManager[object]:
    """Keep an anyio scope's cancellation out of a block. Nothing keeps `task.cancel()` out."""
    if _this_thread.blocking:
        return nullcontext()
    _load_anyio()
    return anyio.CancelScope(shield=True)


def _load_anyio() -> None:
    """Have anyio import its backend, which it does on first use. A fork meanwhile would leave the child half of it."""
    with _importing:
        anyio.get_cancelled_exc_class()
