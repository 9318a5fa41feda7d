"""A few connections to one server, with a timeout on every call, and backoff while it is away.

The drivers' own pools retry behind the caller's back, or reset a connection with a further round trip. Neither tells
whether a failed call may have reached the server, which a commit must know.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from time import monotonic
from typing import Generic, Protocol, TypeVar

from ...errors import ClosedError, OutcomeUnknownError, StoreError

T = TypeVar("T")

_READERS = 4
_WAIT_FIRST, _WAIT_LONGEST = 0.02, 1.0


class Connection(Protocol):
    """What the pool needs of a driver's connection."""

    async def is_open(self) -> bool: ...

    async def close(self) -> None: ...

    def drop(self) -> None:
        """Without waiting, and perhaps without a loop."""


C = TypeVar("C", bound=Connection)


def cause_of(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__


class Pool(Generic[C]):
    """Lends connections to one server, and says whether a failed call may have reached it."""

    def __init__(self, connect: Callable[[], Awaitable[C]], timeout: float) -> None:
        self._connect = connect
        self._timeout = timeout
        self._idle: list[C] = []
        self._readers = asyncio.Semaphore(_READERS)
        self._closed = False
        self._wait = _WAIT_FIRST
        self._away_until = 0.0
        self._why_away = ""

    async def run(self, job: Callable[[C], Awaitable[T]], writes: bool = False, more_time: float = 0) -> T:
        """`job` may be run twice, and raises StoreError if the server refused it. Writes never queue behind reads.

        Raises OutcomeUnknownError if a job that `writes` may have been carried out.
        """
        sent = False
        try:
            async with asyncio.timeout(self._timeout + more_time), nullcontext() if writes else self._readers:
                while True:
                    reused = await self._take()
                    connection = reused or await self._new()
                    try:
                        result = await job(connection)
                    except StoreError:
                        self._give_back(connection)
                        raise
                    except BaseException as error:
                        sent = True
                        connection.drop()
                        if reused is None or not isinstance(error, Exception):
                            raise
                        self._drop_idle()  # the server may have restarted, or a proxy tired of them
                    else:
                        self._give_back(connection)
                        return result
        except ClosedError:
            raise
        except Exception as error:
            cause = f"it did not answer within {self._timeout:g} s" if type(error) is TimeoutError else cause_of(error)
            raise (OutcomeUnknownError if sent and writes else StoreError)(cause) from None

    async def _take(self) -> C | None:
        if self._closed:
            raise ClosedError("the memory was closed during this call")
        while self._idle:
            if await (connection := self._idle.pop()).is_open():
                return connection
            connection.drop()
        return None

    async def _new(self) -> C:
        if monotonic() < self._away_until:
            raise StoreError(self._why_away)
        try:
            connection = await self._connect()
        except Exception as error:
            self._why_away, self._away_until = cause_of(error), monotonic() + self._wait * random.uniform(0.5, 1)
            self._wait = min(2 * self._wait, _WAIT_LONGEST)
            raise
        self._wait = _WAIT_FIRST
        return connection

    def _give_back(self, connection: C) -> None:
        if self._closed:
            connection.drop()
        else:
            self._idle.append(connection)

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().drop()

    async def close(self) -> None:
        self._closed = True
        try:
            while self._idle:
                await self._idle[-1].close()
                self._idle.pop()
        finally:
            self._drop_idle()

    def abandon(self) -> None:
        self._closed = True
        self._drop_idle()
