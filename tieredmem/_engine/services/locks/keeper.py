"""Renews the leases on the memory's own loop, so that a holder keeps its lock whatever its thread or loop is doing."""

import asyncio
from collections.abc import Collection
from functools import partial
from time import monotonic
from typing import Any

from ...._core.cache import Cache
from ...._model import NEVER
from ...._threads.waiting import closed_meanwhile
from ...feed import Feed
from ...runtime import Alarm, Runtime
from ...write.writer import Writer
from .holds import Hold, Parts
from .lines import Lines

_LOOK_EVERY = 0.5  # seconds, for holders that are gone
_EARLY = 1 / 12  # of its ttl, a lease may be renewed, so that many share a commit


class Locks:
    """Makes holds, and keeps them."""

    def __init__(self, runtime: Runtime, cache: Cache, writer: Writer, feed: Feed) -> None:
        self._runtime = runtime
        self._alarm = Alarm(runtime)
        self.lines = Lines(runtime.lock)
        parts = self._parts = Parts(runtime, cache, writer, feed, self.lines, self.look_in, set())
        self.hold = partial(Hold, parts)

    def start(self) -> None:
        """Start the task that keeps the held locks. A lock may be held through a `close` and an `open`."""
        self._alarm = Alarm(self._runtime)
        self._runtime.spawn(self._keep)

    def stop(self) -> None:
        self.lines.turn_away(closed_meanwhile())

    def look_in(self, seconds: float) -> None:
        with self._runtime.lock:
            self._alarm.ring_in(min(seconds, _LOOK_EVERY))

    async def _keep(self) -> None:
        while True:
            with self._runtime.lock:
                for address in list(self.lines.by_address):
                    self.lines.clear_way(address)
                now = monotonic()
                for hold in self._first_holds():
                    if hold.renew_at <= now + _EARLY * hold.ttl:
                        hold.renew_at = NEVER
                        self._runtime.spawn(hold.renew)
                if self.lines.by_address:
                    self.look_in(min((hold.renew_at for hold in self._first_holds()), default=NEVER) - now)
            await self._alarm.wait()

    def _first_holds(self) -> list[Hold]:
        return [turn for turn in map(self.lines.first, self.lines.by_address) if isinstance(turn, Hold)]

    def release_for(self, tasks: Collection[asyncio.Task[Any]]) -> None:
        """End the turns of these tasks, and release their locks.

        Cancelled tasks would release their locks themselves, but only when their loop next runs.
        """
        if cancelled := set(tasks):
            for turn in [turn for line in self.lines.by_address.values() for turn in line if turn.task in cancelled]:
                turn.end()
                self.lines.leave(turn)

    async def finish_releasing(self) -> None:
        while self._parts.releasing:
            await asyncio.sleep(0.001)
