"""A lone read asks the store itself. Those that arrive while it waits share a query for each turn of the loop.

If the store runs one query at a time, they gather until the last has been answered. Readers that had once fallen out
of step would otherwise stay so, each with a query of its own that could only wait in line.
"""

import asyncio
from collections.abc import Awaitable, Sequence

from ..._model import Address, Record
from ..._stores.protocol import Store, read_from_live_shards
from ...errors import ClosedError, StoreError
from ...metrics._stats import Counts
from ..runtime import Runtime
from ..waiting import fail, release

ROUND = 128  # keys to a query: its readers all resume in one turn of the loop, which must stay short
_GATHERING = 0.01  # seconds, at most: the last query may belong to a loop that has stopped

Found = dict[Address, Record]
Waiters = dict[asyncio.Future[Found], Sequence[Address]]


class Fetcher:
    """Batches reads of the store."""

    def __init__(self, runtime: Runtime, store: Store, counts: Counts) -> None:
        self._runtime = runtime
        self._store = store
        self._counts = counts
        self._wanted: dict[Address, None] | None = None
        self._waiters: Waiters = {}
        self._queries = 0
        self._last: asyncio.Task[None] | None = None
        self._crowded = False  # the last query was shared, so the next read is unlikely to be alone

    def read(self, addresses: Sequence[Address]) -> Awaitable[Found]:
        """The result may hold other readers' keys too."""
        wanted, loop = self._wanted, self._runtime.loop
        if wanted is None or len(wanted) >= ROUND or next(iter(self._waiters)).get_loop() is not loop:
            if wanted is None and not (self._queries or self._crowded):
                return self._ask(addresses)
            self._wanted, self._waiters = {}, {}
            wanted, waiters = self._wanted, self._waiters
            self._last = self._runtime.spawn(self._query(wanted, waiters, self._last))
            self._last.add_done_callback(lambda task: self._cancelled(wanted, waiters) if task.cancelled() else None)
        for address in addresses:
            wanted[address] = None
        self._waiters[waiter := loop.create_future()] = addresses
        return waiter

    async def _query(self, wanted: dict[Address, None], waiters: Waiters, last: asyncio.Task[None] | None) -> None:
        if self._store.reads_in_turn and self._wanted is wanted and last is not None and not last.done():
            await asyncio.wait((last,), timeout=_GATHERING)
        self._seal(wanted)
        self._crowded = len(waiters) > 1
        self._queries += 1
        try:
            found, errors = await read_from_live_shards(self._store, list(wanted))
        except ClosedError as error:
            return fail(waiters, error)
        finally:
            self._queries -= 1
        self._counts.read_errors += bool(errors)
        for waiter, addresses in waiters.items() if errors else ():
            for shard in errors.keys() & {self._store.shard_of(path) for path, _ in addresses}:
                fail([waiter], errors[shard])
        release(waiters, found)

    async def _ask(self, addresses: Sequence[Address]) -> Found:
        self._queries += 1
        try:
            return await self._store.read(addresses)
        except StoreError:
            self._counts.read_errors += 1
            raise
        finally:
            self._queries -= 1

    def _seal(self, wanted: dict[Address, None]) -> None:
        if self._wanted is wanted:
            self._wanted, self._waiters = None, {}

    def _cancelled(self, wanted: dict[Address, None], waiters: Waiters) -> None:
        self._seal(wanted)
        fail(waiters, ClosedError("the memory was closed during this call"))
