"""A lone read asks the store itself. Those that arrive while it waits share a query for each turn of their loop.

If the store runs one query at a time, they gather until the last has been answered. Readers that had once fallen out
of step would otherwise stay so, each with a query of its own that could only wait in line.
"""

import asyncio
from collections.abc import Awaitable, Sequence

from ..._model import Address, Record
from ..._stores.protocol import Store, read_from_live_shards
from ..._threads.visits import Visit
from ..._threads.waiting import own_copy
from ...errors import ClosedError
from ...metrics._stats import Counts
from ..runtime import counted

ROUND = 128  # keys to a query: its readers all resume in one turn of the loop, which must stay short
_GATHERING = 0.01  # seconds, at most

Found = dict[Address, Record]
Waiters = dict[asyncio.Future[Found], Sequence[Address]]


class Fetcher:
    """Batches one loop's reads of the store. Only that loop's thread uses it."""

    def __init__(self, visit: Visit, store: Store, counts: Counts) -> None:
        self._visit = visit
        self._store = store
        self._counts = counts
        self._wanted: dict[Address, None] | None = None
        self._waiters: Waiters = {}
        self._queries = 0
        self._last: asyncio.Task[None] | None = None
        self._crowded = False  # the last query was shared, so the next read is unlikely to be alone

    def read(self, addresses: Sequence[Address]) -> Awaitable[Found]:
        """Read records from the store, in a query that other readers may share.

        The result may hold other readers' keys too.
        """
        wanted = self._wanted
        if wanted is None or len(wanted) >= ROUND:
            if wanted is None and not (self._queries or self._crowded):
                return self._ask(addresses)
            wanted = self._wanted = {}
            self._waiters = {}
            self._start(wanted, self._waiters)
        for address in addresses:
            wanted[address] = None
        self._waiters[waiter := self._visit.loop.create_future()] = addresses
        return waiter

    def _start(self, wanted: dict[Address, None], waiters: Waiters) -> None:
        def again_if_cancelled(task: asyncio.Task[None]) -> None:
            if task.cancelled():
                self._seal(wanted)
                if not all(waiter.done() for waiter in waiters):
                    self._start(wanted, waiters)

        self._last = self._visit.spawn(self._query(wanted, waiters, self._last))
        self._last.add_done_callback(again_if_cancelled)

    async def _query(self, wanted: dict[Address, None], waiters: Waiters, last: asyncio.Task[None] | None) -> None:
        if self._store.reads_in_turn and self._wanted is wanted and last is not None and not last.done():
            await asyncio.wait((last,), timeout=_GATHERING)
        self._seal(wanted)
        self._crowded = len(waiters) > 1
        self._queries += 1
        try:
            found, errors = await read_from_live_shards(self._store, list(wanted))
        except ClosedError as error:
            for waiter in waiters:
                _fail(waiter, error)
            return
        finally:
            self._queries -= 1
        self._counts.read_errors += bool(errors)
        for waiter, addresses in waiters.items():
            if errors and (down := errors.keys() & {self._store.shard_of(path) for path, _ in addresses}):
                _fail(waiter, errors[down.pop()])
            elif not waiter.done():
                waiter.set_result(found)

    async def _ask(self, addresses: Sequence[Address]) -> Found:
        self._queries += 1
        try:
            return await counted(self._counts, self._store.read(addresses))
        finally:
            self._queries -= 1

    def _seal(self, wanted: dict[Address, None]) -> None:
        if self._wanted is wanted:
            self._wanted, self._waiters = None, {}


def _fail(waiter: asyncio.Future[Found], error: Exception) -> None:
    if not waiter.done():
        waiter.set_exception(own_copy(error))
