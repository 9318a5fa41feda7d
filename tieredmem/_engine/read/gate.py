"""The check that every read must pass: the memory is serving on this loop, and no commit or poll is overdue.

That check reads a clock, which would add a fifth to a hit. So after a run of reads that have passed, the gate opens to
the loop's thread for a moment, and a hit only compares thread ids. Another thread shuts it again, since the loop itself
may never yield.
"""

import threading
import time
from contextlib import suppress
from time import monotonic
from typing import Any

from ..._core.entry import Entry
from ..._core.tiers import MISS, Tiers
from ...errors import ClosedError
from ..feed import Feed
from ..runtime import Runtime, State
from ..write.flusher import Flusher

_OPEN_FOR = 0.02  # seconds: well within the grace that an overdue commit has anyway
_READS_TO_OPEN = 16  # so that a quiet bot seldom wakes the thread. These reads are the metrics' sample of hits
_AFAR_TO_COUNT = 4096  # other threads' hits, after which the loop is asked to empty the read buffer


class Gate:
    """Keeps `Tiers.open_to`."""

    def __init__(self, runtime: Runtime, tiers: Tiers, flusher: Flusher, feed: Feed) -> None:
        self._runtime = runtime
        self._tiers = tiers
        self._flusher = flusher
        self._feed = feed
        self._opened: threading.Event | None = None
        self._reads = self._reads_from_afar = 0
        self._purging = False

    def start(self) -> None:
        self._opened, self._purging = threading.Event(), False
        threading.Thread(target=self._keep_shutting, args=(self._opened,), name="tieredmem", daemon=True).start()
        self.purge_soon()

    def stop(self) -> None:
        opened, self._opened = self._opened, None
        if opened is not None:
            opened.set()

    def shut(self) -> None:
        self._tiers.open_to = 0

    def _keep_shutting(self, opened: threading.Event) -> None:
        while self._opened is opened:
            opened.wait()
            opened.clear()
            if self._opened is opened:
                time.sleep(_OPEN_FOR)
                self.shut()

    def lets_in(self) -> bool:
        """Whether a read may be answered at once. If not, it must `wait`."""
        if not self._runtime.serves():
            return False
        tiers, feed = self._tiers, self._feed
        if tiers.open_to:
            return True
        now = monotonic()
        if now >= feed.overdue_at or now >= self._flusher.overdue_at:
            return False
        feed.quiet = 0
        self._reads += 1
        if self._reads > _READS_TO_OPEN or tiers.purges:
            tiers.count_reads(templates=True)
        if tiers.purges:
            tiers.purge_some()
        elif self._reads > _READS_TO_OPEN:
            self._reads = 0
            if now + 2 * _OPEN_FOR < feed.stale_at and self._opened is not None:
                tiers.open_to = threading.get_ident()
                self._opened.set()
        return True

    def hit_from_afar(self, entry: Entry) -> Any:
        """`lets_in` and `Tiers.hit` for any thread but the loop's, which need not wait for the loop to get a hit."""
        runtime, feed = self._runtime, self._feed
        if runtime.state is not State.SERVING or threading.get_ident() == runtime.thread:
            return MISS
        if monotonic() >= feed.overdue_at:
            return MISS
        feed.quiet = 0
        self._reads_from_afar += 1
        if self._reads_from_afar > _AFAR_TO_COUNT:
            self._reads_from_afar = 0
            with suppress(RuntimeError, ClosedError):
                runtime.loop.call_soon_threadsafe(self._count_reads)
        return self._tiers.hit_from_afar(entry)

    def _count_reads(self) -> None:
        if self._runtime.serves():
            self._tiers.count_reads(templates=True)

    def trusts_ram(self) -> bool:
        """For a read that cannot wait: whether the tiers are within `max_staleness`."""
        if self.lets_in():
            return True
        self._feed.wake()
        return monotonic() < self._feed.stale_at

    async def wait(self) -> None:
        """Open the store, and let overdue background work run: a loop of hits alone would never yield to it."""
        await self._runtime.ready()
        if monotonic() >= self._flusher.overdue_at:
            await self._flusher.keep_up()
        if monotonic() >= self._feed.overdue_at:
            await self._feed.keep_up()
        await self._runtime.ready()

    def purge_soon(self) -> None:
        """Have a large invalidation finished, a step for each turn of the loop."""
        if self._tiers.purges and self._opened is not None and not self._purging and not self._runtime.loop.is_closed():
            self._purging = True
            self._runtime.loop.call_soon_threadsafe(self._purge)

    def _purge(self) -> None:
        self._purging = False
        self._tiers.purge_some()
        self.purge_soon()
