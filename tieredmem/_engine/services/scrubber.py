"""Runs one scrub at a time. Calls that arrive during one share the next."""

import asyncio
from collections.abc import Callable

from ..._stores.protocol import StoreAdmin
from ...errors import ClosedError, StoreError
from ..runtime import Runtime
from ..waiting import fail, release


class Scrubber:
    """The scrub that is under way, and those who want one."""

    def __init__(self, runtime: Runtime, store: StoreAdmin, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._runtime = runtime
        self._store = store
        self._wanted: dict[asyncio.Future[None], bytes | None] = {}
        self._task: asyncio.Task[None] | None = None

    def scrub(self, erased: bytes | None) -> asyncio.Future[None]:
        """Resolves when the files are rid of all that has been deleted, or of that erased path."""
        waiter = self._runtime.loop.create_future()
        self._wanted[waiter] = erased
        if self._task is None or self._task.done() or self._task.get_loop() is not self._runtime.loop:
            self._task = self._runtime.spawn(self._run())
            self._task.add_done_callback(self._ended)
        return waiter

    async def _run(self) -> None:
        while served := dict(self._wanted):
            erased = [path for path in served.values() if path is not None]
            try:
                await self._store.scrub(erased if len(erased) == len(served) else None, self._clock)
            except (StoreError, ClosedError) as error:
                fail(served, error)
            release(served)
            for waiter in served:
                del self._wanted[waiter]

    def _ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            fail(self._wanted, ClosedError("the memory was closed during this call"))
