"""The check that every read must pass: the memory is serving, and no commit or poll is overdue.

That check reads a clock, which would add a fifth to a hit. So after a run of reads that have passed, the gate opens for
a moment, and a hit only looks at a flag. A thread that does nothing else shuts it again, so nothing can hold that up.
"""

import time
from queue import SimpleQueue
from time import monotonic

from ..._core.cache import Cache
from ..._threads import native
from ..._threads.waiting import make_way
from ..feed import Feed
from ..runtime import Alarm, Runtime
from ..write.writer import Writer

_OPEN_FOR = 0.02  # seconds: well within the grace that an overdue commit has anyway
_READS_TO_OPEN = 16  # so that a quiet bot seldom wakes the thread. These reads are the metrics' sample of hits


class Gate:
    """Keeps `Tiers.open`."""

    def __init__(self, runtime: Runtime, cache: Cache, writer: Writer, feed: Feed) -> None:
        self._runtime = runtime
        self._cache = cache
        self._tiers = cache.tiers
        self._writer = writer
        self._feed = feed
        self._openings: SimpleQueue[bool] | None = None  # False ends the thread
        self._purges = Alarm(runtime)
        self._reads = 0

    def start(self) -> None:
        openings = self._openings = native.make_queue()
        native.start_thread("tieredmem-gate", lambda: self._keep_shutting(openings))
        self._runtime.spawn(self._keep_purging)

    def stop(self) -> None:
        openings, self._openings = self._openings, None
        self.shut()
        if openings is not None:
            openings.put(False)

    def shut(self) -> None:
        self._tiers.open = False

    def _keep_shutting(self, openings: SimpleQueue[bool]) -> None:
        while openings.get():
            time.sleep(_OPEN_FOR)
            self.shut()

    def lets_in(self) -> bool:
        """Tell whether a read may be answered at once. If not, it must `wait`."""
        tiers, feed = self._tiers, self._feed
        if tiers.open:
            return True
        self._runtime.visit()
        now = monotonic()
        if not self._runtime.serving or now >= feed.overdue_at or now >= self._writer.overdue_at:
            return False
        feed.quiet = 0
        self._reads += 1
        if self._reads > _READS_TO_OPEN or tiers.purges:
            with self._runtime.lock:
                self._try_to_open(now)
        return True

    def _try_to_open(self, now: float) -> None:
        tiers, openings = self._tiers, self._openings
        try:
            tiers.count_reads(templates=True)
            tiers.purge_some()
        except BaseException:
            self._cache.recover()
            raise
        if self._reads > _READS_TO_OPEN and not (tiers.purges or tiers.open):
            self._reads = 0
            if self._runtime.serving and now + 2 * _OPEN_FOR < self._feed.stale_at and openings is not None:
                tiers.open = True
                openings.put(True)  # Ctrl-C cannot come between the two

    def trusts_ram(self) -> bool:
        """Tell whether the tiers are within `max_staleness`, for a read that cannot wait."""
        if self.lets_in():
            return True
        self._feed.wake()
        return self._runtime.serving and monotonic() < self._feed.stale_at

    async def wait(self) -> None:
        """Open the store, and wait for background work that is overdue."""
        await self._runtime.ready()
        if monotonic() >= self._writer.overdue_at:
            await self._writer.keep_up()
        if monotonic() >= self._feed.overdue_at:
            await self._feed.keep_up()
        await self._runtime.ready()

    def purge_soon(self) -> None:
        """Have a large invalidation finished in steps, between which others get the lock."""
        self._purges.ring()

    async def _keep_purging(self) -> None:
        while True:
            while self._tiers.purges:
                with self._runtime.lock:
                    self._tiers.purge_some()
                await make_way()
            await self._purges.wait()
