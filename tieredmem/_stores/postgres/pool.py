"""A few connections to the primary, with a timeout on every call, and backoff while there is none.

asyncpg's pool voids a connection's statements each time it takes it back. Through a pooler, which rules out its cache
of named ones, every call would then cost a second round trip.
"""

import asyncio
import random
from contextlib import nullcontext
from time import monotonic
from typing import Any

from ...errors import ClosedError, OutcomeUnknownError, StoreError
from ..servers.urls import ServerURL
from .connection import Connection, NotPrimaryError
from .hosts import Hosts

IDLE_FOR = 30.0  # seconds. A connection that nobody uses is released after one to two of these

_WAIT_FIRST, _WAIT_LONGEST = 0.02, 1.0


def _cause_of(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


class Pool:
    """Runs statements on its connections, and says whether one that failed may have been carried out."""

    def __init__(self, url: ServerURL) -> None:
        self._hosts = Hosts(url)
        self._timeout = url.timeout
        self._idle: list[Connection] = []  # the longest unused first
        self._unused = 0  # how many of those have not been taken since the timer was set
        self._timer: asyncio.TimerHandle | None = None
        self._users = asyncio.Semaphore(url.pool_size)
        self._readers = asyncio.Semaphore(max(1, url.pool_size - 1))
        self._closed = False
        self._wait = _WAIT_FIRST
        self._away_until = 0.0
        self._why_away = ""

    async def fetch(self, sql: str, arguments: tuple[Any, ...] | None, writes: bool, more_time: float) -> list[Any]:
        """It may be run twice. Writes never queue behind reads, unless there is only one connection.

        Raises OutcomeUnknownError if a statement that `writes` may have been carried out.
        """
        sent = again = False
        turn = nullcontext() if writes else self._readers
        try:
            async with asyncio.timeout(self._timeout + more_time), turn, self._users:
                while True:
                    reused = None if again else self._take()
                    connection = reused or await self._new()
                    try:  # if an old connection has died without a reset, there is still time for a new one
                        async with asyncio.timeout(self._timeout / 2 + more_time if reused else None):
                            rows = await connection.fetch(sql, arguments, writes)
                    except StoreError:
                        self._give_back(connection)
                        raise
                    except BaseException as error:
                        sent |= not isinstance(error, NotPrimaryError)
                        connection.drop()
                        if reused is None or not isinstance(error, Exception):
                            raise
                        self._drop_idle()  # the server may have restarted, or been demoted
                        again = True
                    else:
                        self._give_back(connection)
                        return rows
        except ClosedError:
            raise
        except Exception as error:
            cause = f"it did not answer within {self._timeout:g} s" if type(error) is TimeoutError else _cause_of(error)
            raise (OutcomeUnknownError if sent and writes else StoreError)(cause) from None

    def _take(self) -> Connection | None:
        while self._idle and not self._closed:
            connection = self._idle.pop()
            self._unused = min(self._unused, len(self._idle))
            if connection.is_open():
                return connection
            connection.drop()
        return None

    async def _new(self) -> Connection:
        if self._closed:
            raise ClosedError("the memory was closed during this call")
        if monotonic() < self._away_until:
            raise StoreError(self._why_away)
        try:
            connection = Connection(await self._hosts.connect())
        except Exception as error:
            self._why_away, self._away_until = _cause_of(error), monotonic() + self._wait * random.uniform(0.5, 1)
            self._wait = min(2 * self._wait, _WAIT_LONGEST)
            raise
        self._wait = _WAIT_FIRST
        return connection

    def _give_back(self, connection: Connection) -> None:
        if self._closed:
            connection.drop()
        else:
            self._idle.append(connection)
            if self._timer is None:
                self._release_unused()

    def _release_unused(self) -> None:
        for _ in range(self._unused):
            self._idle.pop(0).drop()
        self._unused = len(self._idle)
        self._timer = asyncio.get_running_loop().call_later(IDLE_FOR, self._release_unused) if self._idle else None

    def _drop_idle(self) -> None:
        self._unused = 0
        while self._idle:
            self._idle.pop().drop()

    async def close(self) -> None:
        self._closed, self._unused = True, 0
        if self._timer is not None:
            self._timer.cancel()
        try:
            while self._idle:
                await self._idle.pop().close()
        finally:
            self._drop_idle()
