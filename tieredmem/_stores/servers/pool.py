"""A few connections to one server, with a timeout on every call, and backoff while it is away.

redis-py's pools cannot keep a connection back for writes, release idle ones, or end the calls that are under way when
another server has taken over. asyncpg's voids a connection's statements each time it takes it back, which through a
pooler would cost every call a second round trip.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from time import monotonic
from typing import Generic, Protocol, TypeVar

from ...errors import ClosedError, StoreError

T = TypeVar("T")

IDLE_FOR = 30.0  # seconds after which a connection that nobody has used is released
_LATE = 0.5  # seconds after which a call gives reason to check on its server
_WAIT_FIRST, _WAIT_LONGEST = 0.02, 1.0


class Connection(Protocol):
    """What a pool needs of one."""

    async def is_open(self) -> bool: ...

    async def close(self) -> None: ...

    def drop(self) -> None:
        """Close it without waiting."""


C = TypeVar("C", bound=Connection)


def cause_of(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


class Pool(Generic[C]):
    """Lends connections to one server, and calls `on_late` now and then while it keeps a call waiting."""

    def __init__(
        self, connect: Callable[[], Awaitable[C]], timeout: float, size: int, on_late: Callable[[], None] = lambda: None
    ) -> None:
        self.connect = connect
        self._timeout = timeout
        self._on_late = on_late
        self._idle: list[tuple[C, float]] = []  # the longest unused first, each with its last use
        self._users = asyncio.Semaphore(size)
        self._readers = asyncio.Semaphore(max(1, size - 1))
        self._calls: dict[asyncio.Timeout, float] = {}  # and when each is late
        self._interrupted: dict[asyncio.Timeout, str] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._lent = 0
        self.breaks = 0  # moments at which the server may have been replaced unnoticed
        self._closed = False
        self._wait = _WAIT_FIRST
        self._away_until = 0.0
        self._why_away = ""

    @property
    def late(self) -> bool:
        return bool(self._calls) and min(self._calls.values()) < monotonic()

    async def run(self, job: Callable[[C], Awaitable[T]], writes: bool = False, more_time: float = 0) -> T:
        """Run `job`, perhaps twice. A `StoreError` from it is the server's answer, and leaves the connection sound.

        Writes never queue behind reads, unless there is only one connection.
        """
        if self._timer is None and not self._closed:
            self._timer = asyncio.get_running_loop().call_later(_LATE / 2, self._look_over)
        limit = asyncio.timeout(self._timeout + more_time)
        try:
            async with limit:
                self._calls[limit] = monotonic() + _LATE + more_time
                async with nullcontext() if writes else self._readers, self._users:
                    if (reused := await self._take()) is not None:
                        try:  # if it has died without a reset, there is still time for another
                            async with asyncio.timeout(self._timeout / 2 + more_time):
                                return await self._lend(reused, job)
                        except StoreError:
                            raise
                        except Exception:
                            self.drop_idle()  # the server may have restarted, or a proxy tired of them
                    return await self._lend(await self._new(), job)
        except (StoreError, ClosedError):
            raise
        except Exception as error:
            silence = self._interrupted.get(limit, f"it did not answer within {self._timeout:g} s")
            raise StoreError(silence if limit.expired() else cause_of(error)) from None
        finally:
            self._calls.pop(limit, None)
            self._interrupted.pop(limit, None)

    async def _lend(self, connection: C, job: Callable[[C], Awaitable[T]]) -> T:
        self._lent += 1
        try:
            result = await job(connection)
        except StoreError:
            self._give_back(connection)
            raise
        except BaseException:
            self.breaks += 1
            connection.drop()
            raise
        finally:
            self._lent -= 1
        self._give_back(connection)
        return result

    def _give_back(self, connection: C) -> None:
        if self._closed:
            connection.drop()
        else:
            self._idle.append((connection, monotonic()))

    async def _take(self) -> C | None:
        if self._closed:
            raise ClosedError("the memory was closed during this call")
        while self._idle:
            if await (connection := self._idle.pop()[0]).is_open():
                return connection
            self.breaks += 1
            connection.drop()
        return None

    async def _new(self) -> C:
        if monotonic() < self._away_until:
            raise StoreError(self._why_away)
        try:
            connection = await self.connect()
        except Exception as error:
            self._why_away, self._away_until = cause_of(error), monotonic() + self._wait * random.uniform(0.5, 1)
            self._wait = min(2 * self._wait, _WAIT_LONGEST)
            raise
        self.end_backoff()
        self.breaks += not (self._idle or self._lent)
        return connection

    def end_backoff(self) -> None:
        self._wait, self._away_until = _WAIT_FIRST, 0.0

    def _look_over(self) -> None:
        while self._idle and self._idle[0][1] + IDLE_FOR < monotonic():
            self._idle.pop(0)[0].drop()
        busy = self._calls or self._idle
        self._timer = asyncio.get_running_loop().call_later(_LATE / 2, self._look_over) if busy else None
        if self.late:
            self._on_late()

    def interrupt(self, why: str) -> None:
        """Fail the calls that are under way."""
        self.drop_idle()
        for limit in self._calls:
            if not limit.expired():
                self._interrupted[limit] = why
                limit.reschedule(0)

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop()[0].drop()

    async def close(self) -> None:
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()
        try:
            with suppress(TimeoutError):  # a server that hangs does not answer the end of TLS
                async with asyncio.timeout(_LATE):
                    while self._idle:
                        await self._idle.pop()[0].close()
        finally:
            self.drop_idle()
