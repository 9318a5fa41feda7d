"""A lone read asks the store itself. Those that arrive while it waits share a query for each turn of the loop."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import TYPE_CHECKING

from .._stores.protocol import Address, Record
from ..errors import ClosedError, StoreError
from .waiting import fail, release

if TYPE_CHECKING:
    from .session import Session

ROUND = 128  # keys to a query: its readers all resume in one turn of the loop, which must stay short

Found = dict[Address, Record]


class Fetcher:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._wanted: dict[Address, None] | None = None
        self._waiters: list[asyncio.Future[Found]] = []
        self._queries = 0

    def read(self, addresses: Sequence[Address]) -> Awaitable[Found]:
        """The result may hold other readers' keys too."""
        if self._wanted is None and not self._queries:
            return self._ask(addresses)
        if self._wanted is None or len(self._wanted) >= ROUND:
            self._wanted, self._waiters = {}, []
            wanted, waiters = self._wanted, self._waiters
            self._session.spawn(self._query(wanted, waiters)).add_done_callback(
                lambda task: self._cancelled(wanted, waiters) if task.cancelled() else None
            )
        for address in addresses:
            self._wanted[address] = None
        waiter = self._session.loop.create_future()
        self._waiters.append(waiter)
        return waiter

    async def _query(self, wanted: dict[Address, None], waiters: list[asyncio.Future[Found]]) -> None:
        self._seal(wanted)
        try:
            release(waiters, await self._ask(list(wanted)))
        except (StoreError, ClosedError) as error:
            fail(waiters, error)

    async def _ask(self, addresses: Sequence[Address]) -> Found:
        engine = self._session.engine
        self._queries += 1
        try:
            return await engine.store.read(addresses)
        except StoreError:
            engine.counts.read_errors += 1
            raise
        finally:
            self._queries -= 1

    def _seal(self, wanted: dict[Address, None]) -> None:
        if self._wanted is wanted:
            self._wanted, self._waiters = None, []

    def _cancelled(self, wanted: dict[Address, None], waiters: list[asyncio.Future[Found]]) -> None:
        self._seal(wanted)
        fail(waiters, ClosedError("the memory was closed during this call"))
