"""An event loop on a daemon thread, which owns a memory that only blocking calls have used so far."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_LOOK_EVERY = 1.0  # seconds
_GRACE = 0.25  # for calls to finish here, or loops that keep taking over could make them start again for ever


class Standby:
    """It ends as `asyncio.run` does, so the memory leaves it as it would any other loop."""

    def __init__(self, may_end: Callable[["Standby"], bool], guests: set[asyncio.Task[Any]]) -> None:
        """`may_end` is asked now and then, on the loop. `guests` are the calls that are under way."""
        self.loop = asyncio.new_event_loop()
        self.ending = False
        self._may_end = may_end
        self._guests = guests
        self._told = asyncio.Event()
        self.thread = threading.Thread(target=self._run, name="tieredmem-loop", daemon=True)
        running = threading.Event()
        self.loop.call_soon(running.set)
        self.thread.start()
        running.wait()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        while not (self._told.is_set() or self._may_end(self)):
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY):
                    await self._told.wait()
        if guests := [task for task in list(self._guests) if task.get_loop() is self.loop]:
            await asyncio.wait(guests, timeout=_GRACE)

    def end(self) -> None:
        """Blocks until the memory has committed its buffer and let go."""
        self.ending = True
        if self.thread.is_alive():
            with suppress(RuntimeError):  # it has just ended by itself
                self.loop.call_soon_threadsafe(self._told.set)
            self.thread.join()
