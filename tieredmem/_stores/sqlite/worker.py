"""Runs whole jobs on an aiosqlite connection's thread.

A cancelled aiosqlite call still runs, so a transaction spread over several calls can be left open. Here a
transaction is one call.
"""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import aiosqlite

T = TypeVar("T")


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
    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        """`connect` is called on the worker's thread, for its first job."""

        def factory(*_args: Any, **_kwargs: Any) -> _JobRunner:
            return _JobRunner(connect)

        # A thread inherits its maker's daemon flag, and one that is no daemon would keep a program from exiting.
        self._connection = _on_daemon_thread(lambda: aiosqlite.connect("", factory=factory))
        self.closing = False  # a job queued from then on would never be answered

    async def start(self) -> None:
        try:
            await self._connection
        except asyncio.CancelledError:
            await asyncio.sleep(0.05)  # the thread is told to stop, and dies noisily if the loop closes first
            raise

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        result = await self._connection.execute_fetchall(cast(str, _Job(function, args)))
        return cast(list[T], result).pop()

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


def _on_daemon_thread(function: Callable[[], T]) -> T:
    results: list[T] = []
    thread = threading.Thread(target=lambda: results.append(function()), daemon=True)
    thread.start()
    thread.join()
    return results[0]
