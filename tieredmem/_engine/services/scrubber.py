"""Runs one scrub at a time. Calls that arrive during one share the next."""

from collections.abc import Callable

from ..._stores.protocol import StoreAdmin
from ..._threads.waiting import Waiter, closed_meanwhile, fail, release
from ...errors import ClosedError, StoreError
from ..runtime import Runtime


class Scrubber:
    """The scrub that is under way, and those who want one."""

    def __init__(self, runtime: Runtime, store: StoreAdmin, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._runtime = runtime
        self._store = store
        self._wanted: dict[Waiter[None], bytes | None] = {}

    def start(self) -> None:
        """Do nothing, since scrubs start on demand."""

    def stop(self) -> None:
        wanted, self._wanted = self._wanted, {}
        fail(wanted, closed_meanwhile())

    async def scrub(self, erased: bytes | None) -> None:
        """Return when the files are rid of all that has been deleted, or of that erased path."""
        await self._runtime.ready()
        with self._runtime.lock:
            if self._runtime.host is None:
                raise closed_meanwhile()
            wanted, is_running = self._wanted, bool(self._wanted)
            if not is_running:
                self._runtime.spawn(lambda: self._run(wanted))
            wanted[waiter := Waiter[None]()] = erased
        await waiter

    async def _run(self, wanted: dict[Waiter[None], bytes | None]) -> None:
        served: dict[Waiter[None], bytes | None] = {}
        while True:
            with self._runtime.lock:
                for waiter in served:
                    del wanted[waiter]
                if not (served := dict(wanted)):
                    return
            erased = [path for path in served.values() if path is not None]
            try:
                await self._store.scrub(erased if len(erased) == len(served) else None, self._clock)
            except (StoreError, ClosedError) as error:
                fail(served, error)
            release(served)
