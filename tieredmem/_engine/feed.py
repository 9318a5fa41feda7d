"""Follows the store's change feed, so that other processes' commits reach our tiers.

The invariant is that every change up to `Freshness.position` has been applied, and that no read is answered from RAM
once the last poll that succeeded began over `max_staleness` ago. Polls run on the memory's own loop. If they are late,
because the store is not answering, `overdue_at` passes and the gate sends readers to `keep_up`. If the feed no longer
reaches back to our position, anything may have changed, and the tiers are emptied.

A store with several shards is heard as long as any of them is. The entries of one that is down are dropped once they
are too stale, and only those who wait to hear of its partitions get an error.
"""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from time import monotonic

from .._codec import paths
from .._core.cache import Cache
from .._core.erasures import Erasures
from .._model import NEVER, Cause, Change, FeedPage, Op, Position, describe
from .._stores.protocol import Store
from .._threads.waiting import Waiter, closed_meanwhile, fail, release
from ..errors import StoreError
from .runtime import Alarm, Runtime
from .write.flusher import Flusher
from .write.writer import Writer

logger = logging.getLogger("tieredmem")

POLL_EVERY = 0.05  # half of the 100 ms in which a commit should be seen
READ_WAITS = 0.05  # for a poll that is overdue, while the tiers can still be trusted
_OVERDUE = 0.2
_QUIET_POLLS = 10  # after this many with no read between them, polls slow down, and the next read waits for one
_DOZE = 1.0
_LAST_CHANCE = 1.0  # how long a read waits for the feed once the tiers are too stale to trust

EVERYTHING, REACHABLE = b"\xff all", b"\xff any"  # in place of a path: every shard, or those that are up

Waiters = dict[Waiter[None], bytes]  # and the path that each must hear of


class Feed:
    """Polls the store for changes, and applies them to the cache."""

    def __init__(self, runtime: Runtime, store: Store, cache: Cache, writer: Writer, max_staleness: float) -> None:
        self._runtime = runtime
        self._lock = runtime.lock
        self._store = store
        self.shared = store.shared  # otherwise there is nobody else, and nothing to poll for
        self._cache = cache
        self._writer = writer
        self._max_staleness = max_staleness
        self._waiters: Waiters = {}
        self._served: Waiters = {}  # by the poll that is under way
        self.quiet = 0  # polls since the last read
        self._listeners = 0
        self.stop()

    @property
    def lag(self) -> float:
        return max(0.0, monotonic() - self.heard)

    @property
    def longest_lag(self) -> float:
        """Return the seconds since the feed was last heard, for the shard that is furthest behind."""
        return max(0.0, monotonic() - min(self.heard, *(heard for heard, _ in list(self._down.values())), NEVER))

    def fails_for(self, path: bytes) -> bool:
        return self._failure is not None or bool(self._down and self._store.shard_of(path) in self._down)

    def start(self) -> None:
        self._alarm: Alarm | None = Alarm(self._runtime)
        self.quiet = 0
        if self._cache.freshness.interest is not None:
            self._cache.freshness.interest.restart()
        self._heard_at(monotonic())
        self._runtime.spawn(self._run)

    def stop(self) -> None:
        self._alarm = None
        self._dozing = False
        self._failure: StoreError | None = None
        self._down: dict[int, tuple[float, float]] = {}  # when each was last heard, and when its entries are dropped
        self.heard = self.overdue_at = self.stale_at = NEVER
        fail([*self._waiters, *self._served], closed_meanwhile())
        self._waiters = {}

    async def catch_up(self, path: bytes = EVERYTHING) -> None:
        """Open the store if need be, and wait until every earlier commit to `path` is applied."""
        await self._runtime.ready()
        await self.poll(path)
        # A queued append need not make us follow its partition, so the feed may have left its erasure out.
        if self._store.selective and any(each.endswith(paths.LOGS) for each in self._queued_paths()):
            await self._runtime.call(self._heed_erasures)

    def poll(self, path: bytes) -> Waiter[None]:
        """Return a waiter for every earlier commit to `path` to be applied. Concurrent callers share a query."""
        self._runtime.visit()
        waiter: Waiter[None] = Waiter()
        with self._lock:
            if (alarm := self._alarm) is None:
                raise closed_meanwhile()
            self._waiters[waiter] = path
        alarm.ring_soon()
        return waiter

    def wake(self) -> None:
        """Ask for a poll now, for a read that finds the feed overdue and cannot wait."""
        self.quiet = 0
        if (alarm := self._alarm) is not None and self._failure is None:
            alarm.ring()

    def listen(self, begins: bool) -> None:
        """Count one who begins or ceases to wait for news. While any does, the polls do not slow down."""
        self._listeners += 1 if begins else -1
        if begins and self._dozing:
            self.wake()

    async def keep_up(self) -> None:
        """Wait briefly for a poll, for a read that finds the feed overdue.

        Raises StoreError if the feed stays out of reach beyond `max_staleness`.
        """
        limit = self._max_staleness
        self.quiet = 0
        if self.lag > limit:
            if not await self._polls_within(_LAST_CHANCE):
                cause = self._failure or "the store is not answering"
                raise StoreError(f"other processes' changes have been out of reach for over {limit:g} s: {cause}")
        elif self._dozing:  # so every reader waits
            await self._polls_within(READ_WAITS)
            self._dozing = False
        else:
            with self._lock:
                self.overdue_at = min(monotonic() + self.lag, self.stale_at)
            if self._failure is None:
                await self._polls_within(READ_WAITS)

    async def _polls_within(self, seconds: float) -> bool:
        polled = self.poll(REACHABLE)
        await polled.wait(seconds)
        return polled.succeeded()

    def _heard_at(self, moment: float) -> None:
        if self.shared:
            self._dozing = self.quiet > _QUIET_POLLS
            self.heard, self.stale_at = moment, moment + self._max_staleness
            self.overdue_at = moment if self._dozing else min(moment + _OVERDUE, self.stale_at)

    async def _run(self) -> None:
        alarm = self._alarm
        while alarm is not None and alarm is self._alarm:
            with self._lock:
                if self.shared:
                    alarm.ring_in(_DOZE if self._dozing else POLL_EVERY)
            await alarm.wait()
            await self._fetch()

    async def _fetch(self) -> None:
        cache, interest = self._cache, self._cache.freshness.interest
        with self._lock:
            served = self._served = self._waiters
            self._waiters = {}
            self.quiet = 0 if self._listeners else self.quiet + (not served)
            started, asked = monotonic(), cache.freshness.position
            following = None if interest is None else interest.ask()
        try:
            page = await self._store.read_feed(asked, cache.writer, following)
            await self._let_our_commits_settle(page)
            if page.changes is None or any(change.cause is Cause.ERASED for change in page.changes):
                await self._heed_erasures()
        except Exception as error:
            if not isinstance(error, StoreError):
                logger.exception("a poll raised an unexpected error")
            with self._lock:
                if interest is not None and following is not None:
                    interest.failed(following)
                cache.counts.feed_errors += 1
                self._failure = error if isinstance(error, StoreError) else StoreError(type(error).__name__)
                self._dozing, self.quiet = False, 0
            fail(served, self._failure)
            return
        with self._lock:
            if interest is not None and following is not None:
                interest.answered(following, asked)
            self._apply(page, asked)
            if page.down or self._down:
                self._note_down(page, served)
            self._failure = None
            self._heard_at(started)
        self._release(served)

    def _apply(self, page: FeedPage, asked: Position) -> None:
        cache, freshness = self._cache, self._cache.freshness
        if page.changes is None or self._down.keys() - page.down.keys():  # one that is back has missed `following`
            cache.counts.feed_gaps += 1
            cache.reset()
            freshness.position = page.position
            if freshness.interest is not None:
                freshness.interest.restart()
            return
        for change in page.changes:
            cache.invalidate(change, foreign=True)
        moved = freshness.position is not asked  # by our own commit, and only where positions are numbers
        freshness.position = max(freshness.position, page.position) if moved else page.position

    async def _let_our_commits_settle(self, page: FeedPage) -> None:
        """Wait briefly for our own commits that have landed to be retired, and note those that are overtaken.

        Until our own commit is retired the buffer answers for its keys, and would hide what came after it. One that the
        store has applied and does not confirm, as for want of a replica, must not keep out all other news.
        """
        for shard, flusher in enumerate(self._writer.flushers):
            applied, is_back = page.applied.get(shard, 0), shard in self._down
            if (page.changes != [] or is_back) and flusher.buffer.has_landed(applied) and not flusher.is_overtaken:
                if flusher.failure is None:
                    with self._lock:
                        progress = flusher.progress()
                    await progress.wait(READ_WAITS)
                    progress.cancel()
                if flusher.buffer.has_landed(applied) and (plan := flusher.buffer.sent) is not None:
                    flusher.is_overtaken = is_back or _touches(page.changes, plan.commit.ops)

    def _release(self, served: Waiters) -> None:
        """Release those who waited for a poll.

        Whoever must hear of a shard waits for the next try to confirm a commit that is overtaken there.
        """
        for shard, flusher in enumerate(self._writer.flushers):
            if flusher.is_overtaken:
                held = {waiter: served.pop(waiter) for waiter in self._needing(shard, served)}
                if held:
                    self._runtime.spawn(partial(self._release_after, flusher, held))
        release(served)

    async def _release_after(self, flusher: Flusher, held: Waiters) -> None:
        try:
            while flusher.is_overtaken:
                with self._lock:
                    progress = flusher.progress()
                flusher.alarm.ring()
                await progress
                if flusher.is_overtaken and flusher.failure is not None:
                    return fail(held, StoreError(*flusher.failure.args))
        except asyncio.CancelledError:
            fail(held, closed_meanwhile())
            raise
        self._release(held)

    def _needing(self, shard: int, waiters: Waiters) -> list[Waiter[None]]:
        shard_of = self._store.shard_of
        return [
            waiter
            for waiter, path in waiters.items()
            if path is EVERYTHING or (path is not REACHABLE and shard_of(path) == shard)
        ]

    def _queued_paths(self) -> set[bytes]:
        with self._lock:
            return {path for delta in self._cache.all_deltas() for path in delta.spaces}

    async def _heed_erasures(self) -> None:
        """Drop the queued writes that an erasure has beaten. Their commit would too, but reads see them until then."""
        with self._lock:
            queued = self._queued_paths()
            since = min((op.issued for delta in self._cache.all_deltas() for op in delta.held()), default=NEVER)
        if queued and (found := await self._store.erasures(queued, since, self._cache.writer)):
            with self._lock:
                self._cache.heed(Erasures(found))

    def _note_down(self, page: FeedPage, waiters: Waiters) -> None:
        shard_of, now = self._store.shard_of, monotonic()
        self._cache.counts.feed_errors += bool(page.down)
        self._down = {shard: self._down.get(shard, (self.heard, self.stale_at)) for shard in page.down}
        if stale := {shard for shard, (_, drop_at) in self._down.items() if now + _OVERDUE >= drop_at}:
            self._cache.drop_entries(lambda path: shard_of(path) in stale)
            self._down |= {shard: (self._down[shard][0], now + self._max_staleness) for shard in stale}
        for shard, error in page.down.items():
            fail(self._needing(shard, waiters), error)


def _touches(changes: Sequence[Change] | None, ops: Sequence[Op]) -> bool:
    """Tell whether some changes may concern what some operations wrote."""
    written = [describe(op) for op in ops]
    if changes is None or any(change.cause is Cause.ERASED for change in (*changes, *written)):
        return True
    in_both = {change.path for change in changes} & {change.path for change in written}
    if any(each.path in in_both and each.cause not in (Cause.WRITTEN, Cause.DROPPED) for each in (*changes, *written)):
        return True
    ours = {(change.path, name) for change in written for name in change.names}
    return any((change.path, name) in ours for change in changes for name in change.names)
