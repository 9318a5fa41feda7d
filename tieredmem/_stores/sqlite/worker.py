"""Runs whole jobs on an aiosqlite connection's thread.

A cancelled aiosqlite call still runs, so a transaction spread over several calls can be left open. Here a
transaction is one call.
"""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable
from contextvars import Context
from functools import partial
from itertools import repeat
from typing import Any, TypeVar, cast

import aiosqlite

from ...errors import ClosedError

T = TypeVar("T")
_Call = tuple[Callable[..., Any], tuple[Any, ...], asyncio.Future[Any]]

_LATE = 0.02
_LOAN = 0.0002  # long enough for a thread to wake
_STUCK = 2.0  # a job that takes longer is waiting for something other than the GIL


class _Job:
    """Passes for both a statement and its cursor. Its repr, which aiosqlite logs, shows no data."""

    __slots__ = ("args", "db", "function", "loop")
    db: sqlite3.Connection

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.function = function
        self.args = args
        self.loop = asyncio.get_running_loop()

    def fetchall(self) -> list[Any]:
        # The thread holds on to its last job and result while it idles, so both are left empty.
        args, self.args = self.args, ()
        try:
            return [self.function(self.db, *args)]
        finally:
            if self.loop.is_closed():  # aiosqlite would die of reporting to it, and print a traceback
                self.db.close()
                threading.Event().wait()


class Worker:
    """One connection, and the thread that it is used on."""

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        """`connect` is called on the worker's thread, for its first job."""

        def factory(*_args: Any, **_kwargs: Any) -> _JobRunner:
            return _JobRunner(connect)

        # A thread inherits its maker's daemon flag, and one that is no daemon would keep a program from exiting.
        self._connection = _on_daemon_thread(lambda: aiosqlite.connect("", factory=factory))
        self._jobs = 0
        self._together: list[_Call] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._since = 0.0  # when the oldest job that is still running was queued, or the last one ended
        self._watching = False
        self.closing = False  # a job queued from then on would never be answered

    async def start(self) -> None:
        try:
            await self._connection
        except asyncio.CancelledError:
            await asyncio.sleep(0.05)  # the thread is told to stop, and dies noisily if the loop closes first
            raise

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        job = _Job(function, args)
        if not self._jobs:
            self._since = time.monotonic()
        self._jobs += 1
        if not self._watching:
            self._watch(job.loop, _LATE)
        try:
            result = await self._connection.execute_fetchall(cast(str, job))
        finally:
            self._jobs -= 1
            self._since = time.monotonic()
        return cast(list[T], result).pop()

    async def run_together(self, function: Callable[..., T], *args: Any) -> T:
        """`run` for a short read. Those that come while the thread is busy go in one hop, after the last such hop.

        The thread gives up the GIL for each row, so it is much faster while the loop is idle, waiting for all of them.
        """
        if not (self._jobs or self._together):
            return await self.run(function, *args)
        loop = asyncio.get_running_loop()
        if not self._together:
            task = asyncio.Task(self._run_all(tuple(self._tasks)), context=Context())
            self._tasks.add(task)
            task.add_done_callback(partial(self._ran, self._together))
        self._together.append((function, args, answer := loop.create_future()))
        result: T = await answer
        return result

    async def _run_all(self, earlier: tuple[asyncio.Task[Any], ...]) -> list[tuple[Any, Exception | None]]:
        if earlier:
            await asyncio.wait(earlier)
        calls, self._together = self._together, []
        if self.closing:
            raise asyncio.CancelledError
        return await self.run(_call_each, [(function, args) for function, args, _ in calls])

    def _ran(self, calls: list[_Call], task: asyncio.Task[list[tuple[Any, Exception | None]]]) -> None:
        self._tasks.discard(task)
        if self._together is calls:
            self._together = []
        failed = task.cancelled() or task.exception()
        closed = (
            None,
            failed if isinstance(failed, Exception) else ClosedError("the memory was closed during this call"),
        )
        for (_, _, answer), (result, error) in zip(calls, repeat(closed) if failed else task.result(), strict=False):
            if not answer.done():
                answer.set_result(result) if error is None else answer.set_exception(error)

    def _watch(self, loop: asyncio.AbstractEventLoop, delay: float) -> None:
        self._watching = True
        loop.call_later(delay, self._lend_gil, loop, time.monotonic(), time.thread_time(), context=Context())

    def _lend_gil(self, loop: asyncio.AbstractEventLoop, wall: float, cpu: float) -> None:
        """A loop that never sleeps retakes the GIL before a waiting thread wakes, and can starve it for seconds."""
        now = time.monotonic()
        self._watching = False
        if self._jobs and now - self._since < _STUCK:
            starved = now - self._since > _LATE and time.thread_time() - cpu > (now - wall) / 2
            if starved:
                time.sleep(_LOAN)
            self._watch(loop, 5 * _LOAN if starved else _LATE)

    async def close(self) -> None:
        self.closing = True
        await self._connection.close()

    def abandon(self) -> None:
        # Called where there is no loop, `stop` has nobody to report to: the loop may be closed by then.
        _on_daemon_thread(self._connection.stop)


class _JobRunner:
    """As much of a connection as aiosqlite uses on our behalf."""

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self._db: sqlite3.Connection | None = None

    def execute(self, job: _Job, _parameters: object) -> _Job:
        job.db = self._db = self._db or self._connect()
        return job

    def close(self) -> None:
        if self._db is not None:
            self._db.close()


def _call_each(db: sqlite3.Connection, calls: list[Any]) -> list[tuple[Any, Exception | None]]:
    outcomes: list[tuple[Any, Exception | None]] = []
    for function, args in calls:
        try:
            outcomes.append((function(db, *args), None))
        except Exception as error:
            outcomes.append((None, error))
    return outcomes


def _on_daemon_thread(function: Callable[[], T]) -> T:
    results: list[T] = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join()
    return results[0]
