"""The aiosqlite connection on which tasks read keys: one query at a time, in one hop from the task's own loop.

aiosqlite's thread dies if it has to answer a loop that has closed. So the connection is lent to one task at a time,
which does not leave before its query has ended. If its loop is closed all the same, the connection is replaced.
"""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import aiosqlite

from ..._threads import native
from ..._threads.waiting import drive, on_new_thread, shielded, thread_loop
from ...errors import StoreError
from . import slots

_TO_ASK = 0.5  # seconds in which a task that has borrowed it is sure to have queued its query
_RETRY_AFTER = 1.0


class _Unlogged(list[Any]):
    """Parameters, which aiosqlite would otherwise log."""

    def __repr__(self) -> str:
        return "[...]"


class _Link:
    """An open connection. Make and close it on a daemon thread with no loop, so that aiosqlite's thread is a daemon."""

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        def connector() -> sqlite3.Connection:
            self._thread = threading.current_thread()
            self._db = connect()
            return self._db

        async def start() -> aiosqlite.Connection:
            try:
                return await aiosqlite.Connection(connector, iter_chunk_size=64)
            except BaseException:
                self._thread.join()  # it has been told to stop, and will answer this loop
                raise

        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            self.connection = runner.run(start())
        self.borrower: asyncio.AbstractEventLoop | None = None

    def close(self) -> None:
        self.connection.stop()
        self._thread.join()
        self._db.close()  # in case that thread had died


class AsyncReader:
    """Connects in the background when it is first wanted."""

    def __init__(self, connect: Callable[[], sqlite3.Connection]) -> None:
        self._connect = connect
        self.lock = native.make_lock()  # held to lend, make or close the link
        self._link: _Link | None = None
        self._connect_at = 0.0
        self._closed = native.has_greenlets()  # aiosqlite's queue is then no way between threads
        slots.register(self)

    async def query(self, sql: str, parameters: list[Any]) -> Iterable[Any] | None:
        """Return the rows, or None if the connection is not free."""
        if (link := self._borrow()) is None:
            return None
        try:
            rows = await link.connection.execute_fetchall(sql, _Unlogged(parameters))
        except asyncio.CancelledError:
            with shielded(), suppress(ValueError):  # that error says that it has been closed
                await link.connection.execute_fetchall("SELECT 1")
            link.borrower = None
            raise
        except Exception:
            link.borrower = None
            raise
        link.borrower = None
        return rows

    def _borrow(self) -> _Link | None:
        if self.lock.locked():
            return None
        with self.lock:
            link = self._link
            if link is not None and link.borrower is None:
                link.borrower = asyncio.get_running_loop()
                return link
        is_lost = link is None or ((borrower := link.borrower) is not None and borrower.is_closed())
        if is_lost and not self._closed and time.monotonic() > self._connect_at:
            self._connect_at = time.monotonic() + _RETRY_AFTER
            native.start_thread("tieredmem-connect", self._reconnect)
        return None

    def _reconnect(self) -> None:
        with self.lock, suppress(sqlite3.Error, OSError, StoreError):  # the other connections will say why
            if not self._closed:
                link = _Link(self._connect)  # first, since closing a store's last connection deletes its side files
                self.empty()
                self._link = link

    def close(self) -> None:
        """Close the connection for good. It blocks for a moment."""
        self._closed = True
        with self.lock:
            self.empty()

    def empty(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            deadline = time.monotonic() + _TO_ASK
            while _runs_elsewhere(link.borrower) and time.monotonic() < deadline:
                time.sleep(0.001)
            drive(on_new_thread(link.close))


def _runs_elsewhere(loop: asyncio.AbstractEventLoop | None) -> bool:
    return loop is not None and loop.is_running() and loop is not thread_loop()
