"""The way out of the buffer: one commit at a time, each taking everything, retried until it lands."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from time import monotonic, perf_counter
from typing import Any

from ..._core.atomics import Plan
from ..._core.buffer import Segment
from ..._core.cache import Cache
from ..._core.delta import Delta, log_ops, overlay
from ..._model import NEVER, Append, Cause, Change, Committed, Conflict, LogOp, Put, Tidy, describe, is_wide_erase
from ..._stores.protocol import Store
from ...errors import OutcomeUnknownError, StoreError
from ...metrics._publisher import Meter
from ..runtime import Runtime
from ..waiting import at_most, fail, release
from .outages import RETRY_EVERY, Outages
from .planner import Planner

logger = logging.getLogger("tieredmem")

SYNC_WITHIN = 1.0  # seconds for which a commit that nobody needed synced may stay in the operating system's hands
_GRACE = 0.05  # how long a commit may run late before writers stop to let it finish
_LONGEST_STOP, _LOOK_EVERY = 0.25, 0.01
_RETRY_FIRST, _RETRY_LONGEST = 0.05, 2.0
_CONFLICTS_BEFORE_CLAIM = 2


class Flusher:
    """Decides when the buffer is committed, commits it, and tells those who wait."""

    def __init__(
        self, runtime: Runtime, store: Store, cache: Cache, meter: Meter, interval: float, max_pending_bytes: int,
        catch_up: Callable[[], Awaitable[None]], flushed: Callable[[], None],
    ) -> None:  # fmt: skip
        """`catch_up` reads the feed, and `flushed` hears that the buffer may have room again."""
        self._runtime = runtime
        self._store = store
        self._cache = cache
        self._buffer = cache.buffer
        self._meter = meter
        self._interval = interval
        self._half_full = max_pending_bytes // 2
        self._catch_up = catch_up
        self._flushed = flushed
        self.outages = Outages(store, cache)
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._progress: list[asyncio.Future[Any]] = []
        self.tidy: Tidy | None = None  # upkeep that is to ride on the next commit
        self.stop()

    def start(self) -> None:
        self.running, self._wake = True, asyncio.Event()
        if self._buffer.unfinished:
            self.hurry()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self.running, self._timer, self._retry_in = False, None, _RETRY_FIRST
        self.overdue_at = self._timer_due = self._synced_by = NEVER
        self.failure: StoreError | None = None
        self._wake = asyncio.Event()
        release(self._progress)

    def abandon(self) -> None:
        """Fail those who wait for a commit. Their writes stay in the buffer."""
        buffer = self._buffer
        for segment in filter(None, (buffer.sealed, buffer.open)):
            kind = OutcomeUnknownError if segment is buffer.sealed and buffer.sent else StoreError
            _fail(segment, kind("the memory was shut down before this was committed"))

    def accepted(self, now: float) -> Awaitable[Any] | None:
        """A plain write has joined the buffer. Returns what its writer must await, if anything."""
        segment = self._buffer.open
        if segment.since is None:
            self.schedule()
        elif segment.head.bytes > self._half_full:
            self.hurry(unless_failing=True)
        return self.keep_up() if now > self.overdue_at else None

    def schedule(self) -> None:
        segment = self._buffer.open
        if segment.since is None and segment.head.count:
            segment.since = monotonic()
            if self.failure is None:
                self.overdue_at = min(self.overdue_at, segment.since + self._interval + _GRACE)
                self._wake_in(self._interval)

    async def keep_up(self) -> None:
        """Give the loop, and the GIL, to a commit that is late. A store that is simply slow gets ever fewer stops."""
        now = monotonic()
        lateness = now - (self._buffer.since or now)
        self.overdue_at = now + _LONGEST_STOP + lateness
        if self._buffer.sealed is None:
            self.hurry()
        if self._store.held_up:  # nothing that we give up would help it
            return
        while not await at_most(_LOOK_EVERY, self.progress()):
            if self._store.held_up or monotonic() > now + _LONGEST_STOP:
                return

    def progress(self) -> asyncio.Future[None]:
        """Resolves when the commit under way, or else the next, has ended in any way."""
        self._progress = [waiter for waiter in self._progress if not waiter.done()]
        self._progress.append(self._runtime.loop.create_future())
        return self._progress[-1]

    def committed(
        self, sync: bool, waiter: asyncio.Future[Any] | None = None, paths: Iterable[bytes] | None = None
    ) -> asyncio.Future[Any]:
        """Resolves when all that has been accepted is in the store; with `paths`, in their shards at least."""
        waiter = waiter or self._runtime.loop.create_future()
        segment = self._buffer.open
        segment.waiters.append(waiter)
        if paths is not None and self._store.shards > 1:
            segment.needs[waiter] = set(map(self._store.shard_of, paths))
        segment.sync |= sync
        if segment.since is None and segment.head.count:
            segment.since = monotonic()
        self._wake.set()
        return waiter

    def hurry(self, unless_failing: bool = False) -> None:
        if not (unless_failing and self.failure):
            self._wake.set()

    def _wake_in(self, delay: float) -> None:
        if self._timer is not None:
            if self._timer_due <= monotonic() + delay:
                return
            self._timer.cancel()
        self._timer_due = monotonic() + delay
        self._timer = self._runtime.loop.call_later(delay, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._wake.set()

    async def wait_for_work(self) -> None:
        if self._wake.is_set():
            await asyncio.sleep(0)  # callers released by the last commit get to join the next
        await self._wake.wait()

    async def flush(self, sync: bool = False) -> None:
        """One attempt to commit everything. Its failure goes to those who wait for it, and to `failure`."""
        self._wake.clear()
        buffer = self._buffer
        try:
            if buffer.sent is not None:
                await self._resolve(buffer.sent)
            # It was interrupted, or has only now been refused.
            if buffer.sealed is not None and buffer.sealed.tail is not None:
                await self._commit(buffer.sealed)
            if buffer.stranded:
                await self.outages.retry(now=sync or bool(buffer.open.waiters or buffer.open.script))
            segment = buffer.seal()
            segment.sync |= sync or monotonic() >= self._synced_by
            await self._commit(segment)
        except StoreError as error:
            self._failed(error)
        else:
            if self.failure is not None:
                logger.warning("the store is taking writes again")
            self.failure, self._retry_in = None, _RETRY_FIRST
            self._rearm()
        release(self._progress)
        self._flushed()

    def _rearm(self) -> None:
        now, since = monotonic(), self._buffer.open.since
        self._synced_by = min(self._synced_by, now + SYNC_WITHIN) if self._buffer.unsynced else NEVER
        # A writer that has just waited out one commit is not stopped again at once.
        self.overdue_at = NEVER if since is None else max(since + self._interval, now) + _GRACE
        due = min(self._synced_by, NEVER if since is None else since + self._interval)
        if self._buffer.stranded:
            due = min(due, now + RETRY_EVERY)
        if due != NEVER:
            self._wake_in(max(0.0, due - now))

    async def _commit(self, segment: Segment) -> None:
        buffer = self._buffer
        tidy, self.tidy = self.tidy, None
        if tidy is not None:
            tidy.limit += 2 * segment.head.count  # sweeping must outpace any rate of writing
        planner = Planner(self._store, self._cache, segment)
        conflicts, claim = 0, 0.0
        while True:
            started = monotonic()
            if buffer.stranded:
                self.outages.divert()
            plan = await planner.plan(buffer.numbered + 1)
            buffer.numbered += 1
            commit = plan.commit
            commit.tidy, commit.shards = tidy, self.outages.shards_up() if buffer.stranded else None
            if not (commit.ops or commit.tidy or buffer.unsynced):
                commit.sync = False
            if not (commit.ops or commit.tidy or commit.sync or commit.expected or commit.expected_logs):
                self._settle(plan, None)
                return
            if conflicts >= _CONFLICTS_BEFORE_CLAIM:
                claim = commit.claim = max(2 * claim, 0.02 + 3 * (monotonic() - started))
            buffer.sent = plan
            try:
                conflict = await self._send(plan)
            except OutcomeUnknownError:
                conflict = await self._resolve(plan)
            except StoreError:
                buffer.sent = None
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
        if outcome.down and any(map(is_wide_erase, plan.commit.ops)):
            self._leave_erasure_to_outages(plan, outcome)
            return None
        if outcome.landed:

            def landed(path: bytes) -> bool:
                return self._store.shard_of(path) in outcome.landed

            self._settle(plan.part(landed), Committed(outcome.positions, None), landed)
        self._buffer.sent = None
        if outcome.down:
            self.outages.begin(plan.commit, outcome.down)
            self.outages.divert(outcome.down)
        self._cache.counts.conflicts += bool(outcome.entries or outcome.logs or not (outcome.down or outcome.erasures))
        for path, key in (*outcome.entries, *outcome.logs):
            self._cache.invalidate(Change(Cause.DROPPED, path, (key,)), foreign=True)
        return outcome

    def _leave_erasure_to_outages(self, plan: Plan, outcome: Conflict) -> None:
        """An erasure of many partitions cannot be parted by its path. But it commits alone, so no shard refuses it."""
        commit, error = plan.commit, OutcomeUnknownError(*next(iter(outcome.down.values())).args)
        if len(commit.ops) > 1 or commit.expected or commit.expected_logs or commit.guards:
            raise error
        assert self._buffer.sealed is not None
        fail(self._buffer.sealed.waiters, error)
        self.outages.begin(commit, outcome.down)
        self._settle(plan, Committed((), None))

    def _settle(self, plan: Plan, committed: Committed | None, only: Callable[[bytes], bool] | None = None) -> None:
        """With `only`, just those paths' part has been applied, and the rest stays sealed."""
        cache, buffer, commit = self._cache, self._buffer, plan.commit
        segment = buffer.sealed
        assert segment is not None
        if committed is not None:
            buffer.settled = commit.number
            if not commit.sync:
                buffer.unsynced |= bool(commit.ops)
            elif only is None:  # a shard that refused has synced nothing
                buffer.unsynced = False
            cache.counts.commits += bool(commit.ops)
            if committed.positions:
                appends = (op for op in commit.ops if type(op) is Append)
                for op, first in zip(appends, committed.positions, strict=True):
                    for offset, item in enumerate(op.items):
                        item.position = first + offset
            cache.freshness.committed(plan.deltas, commit.number, committed.feed)
        for guard in segment.guards:
            if only is None or only(guard.path):
                cache.freshness.remove(guard)
        later = (*segment.deltas[1:], *buffer.open.deltas)
        if only is None:
            buffer.retire()
        else:
            buffer.retire_part(only)
        self._publish(plan, later)
        for atomic, result, error in plan.outcomes:
            future = atomic.waiter
            if future.done() or future.get_loop().is_closed():
                continue
            if error is None:
                future.set_result(result)
            elif isinstance(error, StopIteration | GeneratorExit | asyncio.CancelledError):  # no future takes these
                future.set_exception(RuntimeError(f"the update function raised {type(error).__name__}"))
            else:
                future.set_exception(error)
        if only is None:
            release(segment.waiters)
        release(self._progress)

    def _publish(self, plan: Plan, later: tuple[Delta, ...]) -> None:
        """Bring the tiers up to date with what the atomics wrote. They already show the plain writes in `later`."""
        for path, key in {(op.path, op.key) for op in plan.effects if type(op) is Put}:
            self._cache.show(Put(path, key, overlay((*plan.deltas, *self._buffer.deltas), path, key)))
        for op in plan.effects:
            if isinstance(op, LogOp) and not log_ops(later, op.path, op.key):
                self._cache.show(op)
            elif type(op) is not Put:
                self._cache.invalidate(describe(op), foreign=False)

    def _failed(self, error: StoreError) -> None:
        buffer = self._buffer
        self._cache.counts.commit_errors += 1
        if self.failure is None:
            logger.warning("a commit failed; its writes stay queued and will be retried: %s", error)
        self.failure = error
        assert buffer.sealed is not None
        _fail(buffer.sealed, error)
        if buffer.sent is None:
            buffer.withdraw_atomics(buffer.sealed)
        else:  # what waits behind it has not been sent, and cannot be
            _fail(buffer.open, StoreError(*error.args))
            buffer.withdraw_atomics(buffer.open)
        self.overdue_at = NEVER
        self._wake_in(self._retry_in)
        self._retry_in = min(2 * self._retry_in, _RETRY_LONGEST)


def _fail(segment: Segment, error: Exception) -> None:
    fail([*segment.waiters, *(atomic.waiter for atomic in segment.atomics)], error)
    segment.waiters.clear()
