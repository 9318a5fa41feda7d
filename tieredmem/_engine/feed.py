"""Follows the store's change feed, so that other processes' commits reach our tiers."""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._stores.protocol import NEVER, Position
from ..errors import ClosedError, StoreError
from .waiting import at_most, fail, release

if TYPE_CHECKING:
    from .session import Session

POLL_EVERY = 0.05  # half of the 100 ms in which a commit should be seen; each poll wakes two threads
_OVERDUE = 0.2
_QUIET_POLLS = 10  # after this many with no read between them, polls slow down, and the next read waits for one
_DOZE = 1.0
_LAST_CHANCE = 1.0  # how long a read waits for the feed once the tiers are too stale to trust


class Feed:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._engine = session.engine
        self._shared = session.engine.store.shared
        self._waiters: list[asyncio.Future[None]] = []
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._heard = NEVER
        self._failure: StoreError | None = None
        self._reads = 0.0
        self._quiet = 0
        self.position: Position = 0
        self.overdue_at = NEVER

    @property
    def lag(self) -> float:
        return max(0.0, monotonic() - self._heard)

    def start(self, position: Position) -> None:
        self.position = position
        self._heard_at(monotonic())
        self._poll_later()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        fail(self._waiters, ClosedError("the memory was closed during this call"))

    def skip_own(self, span: tuple[int, int] | None) -> None:
        if span is not None and span[0] == self.position:
            self.position = span[1]

    def poll(self) -> asyncio.Future[None]:
        """Resolves once every commit made before this call has been applied. Concurrent callers share a query."""
        self._waiters.append(self._session.loop.create_future())
        self._kick()
        return self._waiters[-1]

    async def keep_up(self) -> None:
        """For a read that finds the feed overdue, because the loop has not yielded or the store is not answering."""
        limit = self._engine.settings.max_staleness
        self._quiet = 0
        if self.lag <= limit and not self.overdue_at:  # it was dozing, so every reader waits
            await at_most(POLL_EVERY, self.poll())
            self.overdue_at = self.overdue_at or monotonic()
        elif self.lag <= limit:
            self.overdue_at = min(monotonic() + self.lag, self._heard + limit)
            if self._failure is None:
                await at_most(POLL_EVERY, self.poll())
        elif not await at_most(_LAST_CHANCE, self.poll()):
            cause = self._failure or "the store is not answering"
            raise StoreError(f"other processes' changes have been out of reach for over {limit:g} s: {cause}")

    def _heard_at(self, moment: float) -> None:
        if self._shared:
            self._heard = moment
            self.overdue_at = moment + min(_OVERDUE, self._engine.settings.max_staleness)

    def _poll_later(self) -> None:
        if not self._shared:
            return
        counts, l1 = self._engine.counts, self._engine.tiers.l1
        reads = l1.tick + counts.l2_hits + counts.l3_hits + counts.misses
        self._quiet = self._quiet + 1 if reads == self._reads and self._failure is None else 0
        self._reads = reads
        if self._quiet >= _QUIET_POLLS:
            self.overdue_at = l1.horizon = 0.0
        self._timer = self._session.loop.call_later(_DOZE if self._quiet >= _QUIET_POLLS else POLL_EVERY, self._kick)

    def _kick(self) -> None:
        if self._task is None and not self._session.ended:
            if self._timer is not None:
                self._timer.cancel()
            self._task = self._session.spawn(self._fetch())
            self._task.add_done_callback(self._fetched)
            self._stop_hits_when_stale()

    def _stop_hits_when_stale(self) -> None:
        """A poll may hang, and the hit path does not look at the time."""
        self._engine.tiers.l1.horizon = 0.0  # this also gives a quiet bot some samples of its hit latency
        if self._shared:
            delay = self._heard + self._engine.settings.max_staleness - monotonic()
            self._timer = self._session.loop.call_later(delay + 0.001, setattr, self._engine.tiers.l1, "horizon", 0.0)

    def _fetched(self, _task: Any) -> None:
        self._task = None
        if self._timer is not None:
            self._timer.cancel()
        if self._waiters:
            self._kick()
        elif not self._session.ended:
            self._poll_later()

    async def _fetch(self) -> None:
        engine, buffer = self._engine, self._engine.buffer
        served, started, asked = len(self._waiters), monotonic(), self.position
        try:
            news = await engine.store.news(asked, buffer.writer)
            # Until our own commit is retired the buffer answers for its keys, and would hide what came after it.
            while news.changes != [] and news.applied > buffer.settled and buffer.sent is not None:
                await self._session.flusher.progress()
                if news.applied > buffer.settled and self._session.flusher.failure is not None:
                    raise StoreError(*self._session.flusher.failure.args)
        except StoreError as error:
            engine.counts.feed_errors += 1
            self._failure = error
            fail(self._waiters[:served], error)
        else:
            if news.changes is None:
                engine.counts.feed_gaps += 1
                engine.coherence.reset()
                self.position = news.position
            else:
                for change in news.changes:
                    engine.coherence.invalidate(change, foreign=True)
                # `skip_own` may have moved it meanwhile, but only where positions are numbers.
                self.position = news.position if self.position is asked else max(self.position, news.position)
            self._failure = None
            self._heard_at(started)
            release(self._waiters[:served])
        del self._waiters[:served]
