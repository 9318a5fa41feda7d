"""Follows the store's change feed, so that other processes' commits reach our tiers.

The invariant is that every change up to `Freshness.position` has been applied, and that no read is answered from RAM
once the last poll that succeeded began over `max_staleness` ago. Polls run on a timer. If they are late, because the
loop has not yielded or the store is not answering, `overdue_at` passes and the gate sends readers to `keep_up`. If the
feed no longer reaches back to our position, anything may have changed, and the tiers are emptied.

A store with several shards is heard as long as any of them is. The entries of one that is down are dropped once they
are too stale, and only those who wait to hear of its partitions get an error.
"""

import asyncio
from time import monotonic

from .._codec import paths
from .._core.cache import Cache
from .._core.erasures import Erasures
from .._model import NEVER, Cause, FeedPage
from .._stores.protocol import Store
from ..errors import ClosedError, StoreError
from .runtime import Runtime
from .waiting import at_most, fail, release
from .write.flusher import Flusher

POLL_EVERY = 0.05  # half of the 100 ms in which a commit should be seen; each poll wakes two threads
READ_WAITS = 0.05  # for a poll that is overdue, while the tiers can still be trusted
_OVERDUE = 0.2
_QUIET_POLLS = 10  # after this many with no read between them, polls slow down, and the next read waits for one
_DOZE = 1.0
_LAST_CHANCE = 1.0  # how long a read waits for the feed once the tiers are too stale to trust

EVERYTHING, REACHABLE = b"\xff all", b"\xff any"  # in place of a path: every shard, or those that are up


class Feed:
    """Polls the store for changes, and applies them to the cache."""

    def __init__(self, runtime: Runtime, store: Store, cache: Cache, flusher: Flusher, max_staleness: float) -> None:
        self._runtime = runtime
        self._store = store
        self.shared = store.shared  # otherwise there is nobody else, and nothing to poll for
        self._cache = cache
        self._flusher = flusher
        self._max_staleness = max_staleness
        self._waiters: dict[asyncio.Future[None], bytes] = {}  # and the path that each must hear of
        self._timer: asyncio.TimerHandle | None = None
        self.quiet = 0  # polls since the last read
        self.stop()

    @property
    def lag(self) -> float:
        return max(0.0, monotonic() - self.heard)

    @property
    def longest_lag(self) -> float:
        """Of any shard. Safe from another thread."""
        return max(0.0, monotonic() - min(self.heard, *(heard for heard, _ in list(self._down.values())), NEVER))

    def fails_for(self, path: bytes) -> bool:
        return self._failure is not None or bool(self._down and self._store.shard_of(path) in self._down)

    def start(self) -> None:
        self._running, self.quiet = True, 0
        if self._cache.freshness.interest is not None:
            self._cache.freshness.interest.restart()
        self._heard_at(monotonic())
        self._poll_later()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._running = False
        self._task: asyncio.Task[None] | None = None
        self._failure: StoreError | None = None
        self._down: dict[int, tuple[float, float]] = {}  # when each was last heard, and when its entries are dropped
        self.heard = self.overdue_at = self.stale_at = NEVER
        waiters, self._waiters = self._waiters, {}
        fail(waiters, ClosedError("the memory was closed during this call"))

    async def catch_up(self, path: bytes = EVERYTHING) -> None:
        """`poll`, for a call that may be the first."""
        await self._runtime.ready()
        await self.poll(path)
        # A queued append need not make us follow its partition, so the feed may have left its erasure out.
        if self._store.selective and any(each.endswith(paths.LOGS) for each in self._queued_paths()):
            await self._heed_erasures()

    def _queued_paths(self) -> set[bytes]:
        return {path for delta in self._cache.buffer.deltas for path in delta.spaces}

    async def _heed_erasures(self) -> None:
        """Drop the queued writes that an erasure has beaten. Their commit would too, but reads see them until then."""
        buffer = self._cache.buffer
        if queued := self._queued_paths():
            since = min((op.issued for delta in buffer.deltas for op in delta.held()), default=NEVER)
            if found := await self._store.erasures(queued, since, buffer.writer):
                self._cache.heed(Erasures(found))

    def poll(self, path: bytes) -> asyncio.Future[None]:
        """Resolves once every earlier commit to `path` has been applied. Concurrent callers share a query."""
        if not self._running:
            raise ClosedError("the memory was closed during this call")
        self._waiters[waiter := self._runtime.loop.create_future()] = path
        self._kick()
        return waiter

    def wake(self) -> None:
        """For a read that finds the feed overdue, and cannot wait."""
        self.quiet = 0
        if self._running and self._failure is None:
            self._kick()

    async def keep_up(self) -> None:
        """For a read that finds the feed overdue."""
        limit = self._max_staleness
        self.quiet = 0
        if self.lag <= limit and not self.overdue_at:  # it was dozing, so every reader waits
            await at_most(READ_WAITS, self.poll(REACHABLE))
            self.overdue_at = self.overdue_at or monotonic()
        elif self.lag <= limit:
            self.overdue_at = min(monotonic() + self.lag, self.stale_at)
            if self._failure is None:
                await at_most(READ_WAITS, self.poll(REACHABLE))
        elif not await at_most(_LAST_CHANCE, self.poll(REACHABLE)):
            cause = self._failure or "the store is not answering"
            raise StoreError(f"other processes' changes have been out of reach for over {limit:g} s: {cause}")

    def _heard_at(self, moment: float) -> None:
        if self.shared:
            self.heard, self.stale_at = moment, moment + self._max_staleness
            self.overdue_at = min(moment + _OVERDUE, self.stale_at)

    def _poll_later(self) -> None:
        if self.shared:
            self.quiet = self.quiet + 1 if self._failure is None else 0
            if self.quiet > _QUIET_POLLS:
                self.overdue_at = 0.0
            self._timer = self._runtime.loop.call_later(POLL_EVERY if self.overdue_at else _DOZE, self._kick)

    def _kick(self) -> None:
        if self._task is None:
            if self._timer is not None:
                self._timer.cancel()
            self._task = self._runtime.spawn(self._fetch(self._waiters))
            self._task.add_done_callback(self._fetched)

    def _fetched(self, task: asyncio.Task[None]) -> None:
        if task is self._task:  # otherwise the feed has been stopped
            self._task = None
            if self._waiters:
                self._kick()
            else:
                self._poll_later()

    async def _fetch(self, waiters: dict[asyncio.Future[None], bytes]) -> None:
        cache, freshness, interest = self._cache, self._cache.freshness, self._cache.freshness.interest
        served, started, asked = dict(waiters), monotonic(), freshness.position
        following = None if interest is None else interest.ask()
        try:
            page = await self._store.read_feed(asked, cache.buffer.writer, following)
            await self._let_our_commit_settle(page)
            if page.changes is None or any(change.cause is Cause.ERASED for change in page.changes):
                await self._heed_erasures()
        except BaseException as error:
            if interest is not None and following is not None:
                interest.failed(following)
            if not isinstance(error, StoreError):
                raise
            cache.counts.feed_errors += 1
            self._failure = error
            fail(served, error)
        else:
            if interest is not None and following is not None:
                interest.answered(following, asked)
            if page.changes is None or self._down.keys() - page.down.keys():  # one that is back has missed `following`
                cache.counts.feed_gaps += 1
                cache.reset()
                freshness.position = page.position
                if interest is not None:
                    interest.restart()
            else:
                for change in page.changes:
                    cache.invalidate(change, foreign=True)
                # Our own commit may have moved it meanwhile, but only where positions are numbers.
                moved = freshness.position is not asked
                freshness.position = max(freshness.position, page.position) if moved else page.position
            if page.down or self._down:
                self._note_down(page, served)
            self._failure = None
            self._heard_at(started)
            release(served)
        for waiter in served:
            del waiters[waiter]

    async def _let_our_commit_settle(self, page: FeedPage) -> None:
        """Until our own commit is retired the buffer answers for its keys, and would hide what came after it."""
        buffer = self._cache.buffer
        while page.changes != [] and page.applied > buffer.settled and buffer.sent is not None:
            await self._flusher.progress()
            if page.applied > buffer.settled and self._flusher.failure is not None:
                raise StoreError(*self._flusher.failure.args)

    def _note_down(self, page: FeedPage, waiters: dict[asyncio.Future[None], bytes]) -> None:
        shard_of, now = self._store.shard_of, monotonic()
        self._cache.counts.feed_errors += bool(page.down)
        self._down = {shard: self._down.get(shard, (self.heard, self.stale_at)) for shard in page.down}
        if stale := {shard for shard, (_, drop_at) in self._down.items() if now + _OVERDUE >= drop_at}:
            self._cache.drop_entries(lambda path: shard_of(path) in stale)
            self._down |= {shard: (self._down[shard][0], now + self._max_staleness) for shard in stale}
        for waiter, path in waiters.items():
            for shard, error in page.down.items():
                if path is EVERYTHING or (path is not REACHABLE and shard_of(path) == shard):
                    fail([waiter], error)
