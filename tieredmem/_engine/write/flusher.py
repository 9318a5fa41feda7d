"""The way out of one shard's buffer: one commit at a time, each taking everything, retried until it lands.

Callers' threads use the first few methods, under the lock. The rest runs on the memory's own loop.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic, perf_counter

from ..._core.atomics import Plan
from ..._core.buffer import Segment
from ..._core.cache import Cache
from ..._model import NEVER, Cause, Change, Commit, Committed, Conflict, Tidy
from ..._stores.protocol import Store
from ..._threads.waiting import Waiter, fail, release
from ...errors import OutcomeUnknownError, StoreError
from ...metrics._publisher import Meter
from ..runtime import Alarm, Runtime
from .planner import Planner
from .syncer import Answer, Syncer, tell

logger = logging.getLogger("tieredmem")

SYNC_WITHIN = 1.0  # seconds for which a commit that nobody needed synced may stay in the operating system's hands
_GRACE = 0.05  # how long a commit may run late before writers stop to let it finish
_LONGEST_STOP, _LOOK_EVERY = 0.25, 0.01
_RETRY_FIRST, _RETRY_LONGEST = 0.05, 2.0
_RETRY_SHARD = 0.2  # of several. The store fails such a try at once, until it has found the shard again
_CONFLICTS_BEFORE_CLAIM = 2


class Flusher:
    """Decides when a buffer is committed, commits it, and tells those who wait."""

    def __init__(
        self, runtime: Runtime, store: Store, cache: Cache, shard: int, meter: Meter, interval: float, half_full: int,
        catch_up: Callable[[], Awaitable[None]], flushed: Callable[[], None],
    ) -> None:  # fmt: skip
        """Prepare to commit one shard's buffer.

        `catch_up` reads the feed, and `flushed` hears that the buffer may have room again.
        """
        self._lock = runtime.lock
        self._store = store
        self._cache = cache
        self._shard = shard
        self._meter = meter
        self._interval = interval
        self._half_full = half_full
        self._catch_up = catch_up
        self._flushed = flushed
        self._name = "the store" if store.shards == 1 else f"shard {shard}"
        self._one_at_a_time = asyncio.Lock()
        self._progress: list[Waiter[None]] = []
        self._retry_in = _RETRY_FIRST
        self._synced_by = NEVER
        self._hurried: Segment | None = None
        self.buffer = cache.buffers[shard]
        self._syncer = Syncer(runtime, store, self.buffer, shard)
        self.is_overtaken = False  # others have since changed what our unconfirmed commit wrote
        self.alarm = Alarm(runtime)
        self.overdue_at = NEVER
        self.failure: StoreError | None = None
        self.tidy: Tidy | None = None  # upkeep that is to ride on the next commit

    @property
    def is_awaited(self) -> bool:
        return bool(self.buffer.open.waiters or self.buffer.open.sync_waiters or self._syncer.is_busy)

    def schedule(self) -> None:
        """See to it that what the buffer has accepted is committed in time."""
        segment = self.buffer.open
        if self.failure is not None:
            self.buffer.start_clock()
        elif segment.since is None and (segment.head.count or segment.script):
            self.alarm.ring_in(self._interval)
            self.overdue_at = min(self.overdue_at, self.buffer.start_clock() + self._interval + _GRACE)
        elif segment.head.bytes > self._half_full and segment is not self._hurried:
            self.alarm.ring()
            self._hurried = segment

    def committed(self, sync: bool) -> Waiter[None]:
        """Return a waiter for the commit of all that has been accepted. The caller must ring the alarm."""
        self.schedule()
        return self.buffer.join(Waiter(), sync)

    def progress(self) -> Waiter[None]:
        """Return a waiter for the end, of any kind, of the commit under way, or else of the next."""
        self._progress = [waiter for waiter in self._progress if not waiter.done()]
        self._progress.append(Waiter())
        return self._progress[-1]

    async def keep_up(self) -> None:
        """Give the GIL to a commit that is late. A store that is simply slow gets ever fewer stops."""
        with self._lock:
            now = monotonic()
            if now < self.overdue_at:
                return
            self.overdue_at = now + _LONGEST_STOP + now - (self.buffer.since or now)
            progress = self.progress()
        if self.buffer.sealed is None:
            self.alarm.ring()
        while not self._store.held_up and monotonic() < now + _LONGEST_STOP:  # nothing that we give up helps a scrub
            if await progress.wait(_LOOK_EVERY):
                return
        progress.cancel()

    def stop(self, error: Exception) -> None:
        release(self._progress)
        self._fail(self.buffer.sealed, error)
        self._fail(self.buffer.open, error)
        self._syncer.stop(error)
        self.overdue_at = NEVER

    async def run(self) -> None:
        while True:
            await self.alarm.wait()
            await self.flush()

    async def flush(self, sync: bool = False) -> None:
        """Make one attempt to commit everything. Its failure goes to those who wait for it, and to `failure`."""
        async with self._one_at_a_time:
            failure, was_failing = None, self.failure is not None
            try:
                await self._commit_all(sync)
                if sync:
                    await self._syncer.finish()
            except StoreError as error:
                failure = error
            except Exception as error:
                logger.exception("a commit raised an unexpected error")
                failure = StoreError(f"a commit raised {type(error).__name__}")
            if failure is not None and not was_failing:
                logger.warning("a commit failed; its writes stay queued and will be retried: %s", failure)
            elif failure is None and was_failing:
                logger.warning("%s is taking writes again", self._name)
            with self._lock:
                self.failure = failure
                if failure is None:
                    self._rearm()
                else:
                    self._failed(failure)
                release(self._progress)
                self._flushed()

    async def _commit_all(self, sync: bool) -> None:
        buffer = self.buffer
        if buffer.sent is not None:
            await self._resolve(buffer.sent)
        if buffer.sealed is not None and buffer.sealed.tail is not None:  # it has only now been refused
            await self._commit(buffer.sealed)
        with self._lock:
            segment = buffer.seal(sync or monotonic() >= self._synced_by)
        await self._commit(segment)

    def _rearm(self) -> None:
        now, since = monotonic(), self.buffer.open.since
        self._retry_in = _RETRY_FIRST
        self._synced_by = min(self._synced_by, now + SYNC_WITHIN) if self.buffer.unsynced else NEVER
        # A writer that has just waited out one commit is not stopped again at once.
        self.overdue_at = NEVER if since is None else max(since + self._interval, now) + _GRACE
        self.alarm.ring_in(min(self._synced_by, NEVER if since is None else since + self._interval) - now)

    async def _commit(self, segment: Segment) -> None:
        buffer = self.buffer
        tidy, self.tidy = self.tidy, None
        if tidy is not None:
            tidy.limit += 2 * segment.head.count  # sweeping must outpace any rate of writing
        planner = Planner(self._lock, self._store, self._cache, self._shard, segment)
        conflicts, claim = 0, 0.0
        while True:
            started = monotonic()
            plan = await planner.plan()
            commit = plan.commit
            commit.tidy = tidy
            commit.sync &= bool(commit.ops or commit.tidy or buffer.unsynced)
            if _is_idle(commit):
                self._settle(plan, None)
                return
            if conflicts >= _CONFLICTS_BEFORE_CLAIM:
                claim = commit.claim = max(2 * claim, 0.02 + 3 * (monotonic() - started))
            buffer.sending(plan)
            try:
                conflict = await self._send(plan)
            except OutcomeUnknownError:
                conflict = await self._resolve(plan)
            except StoreError:
                buffer.not_applied()
                raise
            if conflict is None:
                return
            conflicts += 1
            planner.correct(conflict)
            if conflict.behind:
                await self._catch_up()

    async def _resolve(self, plan: Plan) -> Conflict | None:
        """Send a commit again that may have been applied. Until the store answers, nothing else may be sent."""
        try:
            return await self._send(plan)
        except StoreError as error:
            raise OutcomeUnknownError(*error.args) from error.__cause__

    async def _send(self, plan: Plan) -> Conflict | None:
        started = perf_counter()
        outcome = await self._store.commit(plan.commit)
        if isinstance(outcome, Committed):
            if plan.commit.ops:
                self._meter.commit(len(plan.commit.ops), perf_counter() - started)
            self._settle(plan, outcome)
            return None
        with self._lock:
            self.buffer.not_applied()
            self._end_doubt(plan)
            self._cache.counts.conflicts += bool(outcome.entries or outcome.logs or not outcome.erasures)
            for path, key in (*outcome.entries, *outcome.logs):
                self._cache.invalidate(Change(Cause.DROPPED, path, (key,)), foreign=True)
        return outcome

    def _settle(self, plan: Plan, committed: Committed | None) -> None:
        with self._lock:
            segment = self._cache.settle(self.buffer, plan, committed)
            self.failure = None  # before its waiters go on, and write again
            receipt = committed and committed.receipt
            at_once = [Answer(waiter) for waiter in (*segment.waiters, *self._progress)]
            synced = at_once if receipt is None else []
            synced += map(Answer, segment.sync_waiters)
            for atomic, result, error in plan.outcomes:
                (synced if atomic.sync else at_once).append(Answer(atomic.waiter, result, _for_caller(error)))
            if receipt is not None:
                self._synced_by = NEVER
                self._syncer.hold(receipt, synced)
            self._end_doubt(plan)
        tell(at_once)

    def _end_doubt(self, plan: Plan) -> None:
        """Clear `is_overtaken`, and if it was set, drop what the tiers show of the commit.

        The tiers may have taken values from an overtaken commit after the changes that came later.
        """
        if self.is_overtaken:
            self._cache.forget(plan.commit.ops)
        self.is_overtaken = False

    def _failed(self, error: StoreError) -> None:
        buffer = self.buffer
        self._cache.counts.commit_errors += 1
        self._fail(buffer.sealed, error)
        if buffer.sent is not None:  # what waits behind it has not been sent, and cannot be
            self._fail(buffer.open, StoreError(*error.args))
        buffer.withdraw_atomics()
        self.overdue_at = NEVER
        self.alarm.ring_in(self._retry_in)
        self._retry_in = min(2 * self._retry_in, _RETRY_LONGEST if self._store.shards == 1 else _RETRY_SHARD)

    def _fail(self, segment: Segment | None, error: Exception) -> None:
        if segment is not None:
            fail([*segment.waiters, *segment.sync_waiters, *(atomic.waiter for atomic in segment.atomics)], error)
            segment.waiters.clear()
            segment.sync_waiters.clear()


def _is_idle(commit: Commit) -> bool:
    return not (commit.ops or commit.tidy or commit.sync or commit.expected or commit.expected_logs)


def _for_caller(error: BaseException | None) -> BaseException | None:
    """Return the error for an update's caller, with a RuntimeError in place of one that cannot be raised there.

    StopIteration, GeneratorExit and CancelledError would end the caller's coroutine or task instead.
    """
    if isinstance(error, StopIteration | GeneratorExit | asyncio.CancelledError):
        return RuntimeError(f"the update function raised {type(error).__name__}")
    return error
