"""The way into the buffers: accepts writes in the order issued, and makes writers wait when they must.

Each shard of the store has a buffer and a flusher of its own, so one that is down holds up no other.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import Any

from ..._core.atomics import Atomic
from ..._core.cache import Cache
from ..._core.delta import OP_BYTES, has_touch, op_size
from ..._core.freshness import Role, Watch
from ..._core.payloads import NO_VALUE
from ..._core.timekeeping import Correction, correct
from ..._model import NEVER, Op, Put, Tidy, Touch, is_wide, is_wide_erase
from ..._stores.protocol import Store
from ..._threads.waiting import Waiter, closed_meanwhile, fail, release
from ...errors import ClosedError, LimitError, StoreError
from ...metrics._publisher import Meter
from ..runtime import Runtime, State
from .flusher import Flusher

PATIENCE = 11.0  # seconds that a writer waits for room: just past a store's own patience, whose error says more


@dataclass(slots=True)
class _Write:
    """One call's operations, or its atomic, on the way into the buffer."""

    work: Sequence[Op] | Atomic
    size: int
    commit: bool  # the caller waits for the commit
    sync: bool
    path: bytes | None = None  # with no operations, whose shard that is. With None, all are
    hint: Any = NO_VALUE
    corrected: Correction = float  # for the times in one that was made before the store was open
    turn: Waiter[None] = field(default_factory=Waiter)  # for its place in line
    needed: list[Waiter[Any]] = field(default_factory=list)  # the commits of its own shards
    earlier: list[Waiter[None]] = field(default_factory=list)  # those of other shards, whose failure is not its own


class Writer:
    """Every write call comes through here. Its methods accept at once if they can, and return what is to be awaited."""

    def __init__(
        self, runtime: Runtime, store: Store, cache: Cache, meter: Meter, interval: float, max_pending_bytes: int,
        catch_up: Callable[[], Awaitable[None]],
    ) -> None:  # fmt: skip
        self._runtime = runtime
        self._lock = runtime.lock
        self._store = store
        self._cache = cache
        self._meter = meter
        self._interval = interval
        self._catch_up = catch_up
        self._room = self._budget = max_pending_bytes
        self.flushers: list[Flusher] = []  # while the store is open
        self._only: Flusher | None = None  # if there is just one
        # Waiting writes are accepted from here on their callers' behalf, so a newcomer cannot slip in ahead of them.
        self.line: deque[_Write] = deque()
        self.erasure_logs: dict[int, list[bytes]] = {}  # for work of many calls: each is told of the paths we erase

    def start(self) -> None:
        self._room = int(min(self._budget, self._store.largest_commit, self._store.usual_commit))
        shards = len(self._cache.buffers)
        settings = self._meter, self._interval, self._room // (2 * shards), self._catch_up, self.advance
        self.flushers = [Flusher(self._runtime, self._store, self._cache, shard, *settings) for shard in range(shards)]
        self._only = self.flushers[0] if shards == 1 else None
        for flusher in self.flushers:
            self._runtime.spawn(flusher.run)

    def stop(self) -> None:
        flushers, self.flushers, self._only = self.flushers, [], None
        for flusher in flushers:
            flusher.stop(closed_meanwhile())

    def _with_room(self, size: int) -> Flusher | None:
        """Return the only flusher, if a write can go straight to it. That usual case skips `_submit`, for speed."""
        flusher = self._only
        if self.line or flusher is None or not self._runtime.serving or flusher.buffer.size + size > self._room:
            return None
        return flusher

    def write(self, op: Op, durable: bool, hint: Any = NO_VALUE) -> Awaitable[Any] | None:
        """Accept one operation, and return what the caller must await, if anything.

        `hint` is a put's value, or an append's importance.
        """
        size = op_size(op)
        op.issued = now = monotonic()
        durable = self.must_wait() or durable
        with self._lock:
            if (flusher := self._with_room(size)) is None:
                return self._submit(_Write((op,), size, durable, durable, hint=hint))
            try:
                self._cache.accept(op, size, hint)
            finally:
                flusher.schedule()
            if not durable:
                return flusher.keep_up() if now > flusher.overdue_at else None
            committed: Waiter[None] = flusher.buffer.join(Waiter(), True)
        flusher.alarm.ring_soon()
        return committed

    def write_all(
        self, ops: Sequence[Op], durable: bool, commit: bool = False, path: bytes | None = None, issued: float = NEVER
    ) -> Awaitable[Any] | None:
        """Accept all of `ops` or none. `commit` waits for the commit even if it need not be synced.

        On a store with several shards, that wait is for those of `ops`; with none, for that of `path`, or else for all.
        `issued` is when the work that they come from began, if that was earlier.
        """
        issued = min(issued, monotonic())
        for op in ops:
            op.issued = issued
        durable = (bool(ops) and self.must_wait()) or durable
        return self._submit(_Write(ops, sum(map(op_size, ops)), commit or durable, durable, path))

    async def commit(self, sync: bool, path: bytes | None = None) -> None:
        """Return once all that has been issued is in the store."""
        waiter = self.write_all((), sync, commit=True, path=path)
        assert waiter is not None
        await waiter

    async def commit_quietly(self) -> None:
        """Commit what is queued, if the store takes it. Otherwise it stays queued, and the flusher has said so."""
        with suppress(StoreError, ClosedError):
            await self.commit(sync=False)

    def commit_everything(self) -> list[Waiter[None]]:
        """Have all that has been accepted synced, in any state, and return the waiters for that."""
        with self._lock:
            waiters = [flusher.committed(True) for flusher in self.flushers if flusher.buffer.unfinished]
            for flusher in self.flushers:
                flusher.alarm.ring()
        return waiters

    def atomically(self, atomic: Atomic, durable: bool) -> Awaitable[Any]:
        atomic.issued = min(atomic.issued, monotonic())
        durable = self.must_wait() or durable
        with self._lock:
            if (flusher := self._with_room(atomic.size)) is None:
                waiter = self._submit(_Write(atomic, atomic.size, True, durable))
                assert waiter is not None
                return waiter
            self._cache.accept_atomic(atomic, durable)
            flusher.schedule()
        flusher.alarm.ring_soon()
        answer: Waiter[Any] = atomic.waiter
        return answer

    def add_atomic(self, atomic: Atomic) -> None:
        """Queue a small atomic of the engine's own behind all earlier writes, also while the memory is closing."""
        atomic.issued = monotonic()
        with self._lock:
            if not self.flushers or self._runtime.state is State.CLOSED:
                raise closed_meanwhile()
            flusher = self._flusher_of(atomic.path)
            if self.line:
                self.line.append(_Write(atomic, 0, True, False))
            else:
                self._cache.accept_atomic(atomic, False)
                flusher.schedule()
            flusher.alarm.ring_soon()

    def must_wait(self) -> bool:
        """Note that the caller's loop has written, and tell whether it or the process is about to end."""
        visit = self._runtime.visit()
        if visit is None:
            return Runtime.process_is_ending
        visit.wrote = True
        return visit.ending or Runtime.process_is_ending

    @property
    def held_up(self) -> bool:
        """Tell whether commits are waiting for a scrub."""
        return self._store.held_up

    @property
    def overdue_at(self) -> float:
        only = self._only
        return only.overdue_at if only is not None else min([each.overdue_at for each in self.flushers], default=NEVER)

    async def keep_up(self) -> None:
        for flusher in self.flushers:
            await flusher.keep_up()

    def is_failing(self, path: bytes) -> bool:
        with self._lock:
            return bool(self.flushers) and self._flusher_of(path).failure is not None

    def has_room(self, size: int) -> bool:
        return not self.line and self._runtime.serving and self._fits(size)

    async def room_for(self, size: int) -> None:
        """Wait for a turn, and for room. Another thread may take that before the caller does."""
        if (waiter := self._submit(_Write((), size, False, False))) is not None:
            await waiter

    def offer(self, put: Put, watch: Watch, value: Any) -> bool:
        """Queue a loader's result if there is room, unless its key has changed. If so, the buffer owns the watch."""
        with self._lock:
            if watch.broken or not self.has_room(op_size(put)) or self._is_in_doubt(put):
                return False
            self.must_wait()
            self.accept_guarded(put, watch, value)
            return True

    def renew(self, touch: Touch, tags: tuple[str, ...]) -> None:
        """Queue a new expiry for the value that RAM has, unless that takes waiting. A newer value keeps its own."""
        address = touch.path, touch.key
        with self._lock:
            if self.has_room(op_size(touch)) and not (
                self._is_in_doubt(touch) or has_touch(self._cache.deltas(touch.path), *address)
            ):
                self.accept_guarded(touch, self._cache.freshness.add(Watch(*address, Role.GUARD, tags)))

    def _is_in_doubt(self, op: Put | Touch) -> bool:
        """Tell whether a queued atomic may write its key, or its shard is down and has no room for it."""
        return (op.path, op.key) in self._cache.buffer_of(op.path).contested or self._refusal((op,)) is not None

    def accept_guarded(self, op: Put | Touch, watch: Watch, value: Any = NO_VALUE) -> None:
        """Accept a write that stands only while `watch` is not broken. The caller holds the lock."""
        op.guard = watch
        op.issued = min(op.issued, monotonic())
        flusher = self._flusher_of(op.path)
        try:
            flusher.buffer.add_guard(watch)
            self._cache.accept(op, op_size(op), value)
        finally:
            flusher.schedule()

    async def tidy(self, step: Tidy) -> None:
        """Have some upkeep ride on the next commit of each shard that is taking writes."""
        with self._lock:
            working = [flusher for flusher in self.flushers if flusher.failure is None] or self.flushers
            commits = [flusher.committed(False) for flusher in working]
            for flusher in working:
                flusher.tidy = replace(step, limit=-(-step.limit // len(working)))
                flusher.alarm.ring()
        for committed in commits:
            await committed

    def _flusher_of(self, path: bytes) -> Flusher:
        return self._only or self.flushers[self._store.shard_of(path)]

    def _flushers_of(self, write: _Write) -> Collection[Flusher]:
        work = write.work
        if self._only is not None:
            return self.flushers
        if isinstance(work, Atomic):
            return [self._flusher_of(work.path)]
        if not work and write.path is not None:
            return [self._flusher_of(write.path)]
        if not work or any(map(is_wide, work)):
            return self.flushers
        return {self._flusher_of(path) for path in {op.path for op in work}}

    def _fits(self, size: int) -> bool:
        """Tell whether the buffers have room for a write of that size.

        No commit would free the room of a shard that is down, so the others must not wait for it.
        """
        only = self._only
        held = only.buffer.size if only else sum([each.buffer.size for each in self.flushers if each.failure is None])
        return not size or not held or held + size <= self._room

    def _refusal(self, work: Sequence[Op] | Atomic) -> StoreError | None:
        """Return the error for a write that cannot wait for a shard that is down, or else None.

        Writes for shards that are down are taken until the buffers are half full.
        """
        if self._only is not None or isinstance(work, Atomic):
            return None
        if down := [flusher for flusher in self.flushers if flusher.failure is not None]:
            full = sum(flusher.buffer.size for flusher in self.flushers) > self._room // 2
            if any(is_wide_erase(op) or (full and self._flusher_of(op.path) in down) for op in work):
                return StoreError(f"a shard is down, and this write cannot wait for it: {down[0].failure}")
        return None

    def _too_large(self, write: _Write) -> LimitError | None:
        if write.size <= (most := self._store.largest_commit) + 2 * OP_BYTES:
            return None
        return LimitError(f"on this server, one call may write at most {most / 2**20:.3g} MiB")

    def _submit(self, write: _Write) -> Awaitable[Any] | None:
        if (refusal := self._too_large(write)) is not None:
            raise refusal
        with self._lock:
            if self._runtime.state is State.EXITING:
                return self._submit_when_open(write)
            self._runtime.demand()
            if (failure := self._refusal(write.work)) is not None:
                raise failure
            if not self.has_room(write.size):
                write.corrected = self._cache.time.correction()
                self.line.append(write)
                self.advance()
                return self._wait_in_line(write)
            hurried = self._accept(write)
        for flusher in hurried:
            flusher.alarm.ring_soon()
        if not write.commit:
            return self.keep_up() if monotonic() > self.overdue_at else None
        return write.needed[0] if len(write.needed) == 1 and not write.earlier else self._wait_for_commits(write)

    async def _submit_when_open(self, write: _Write) -> Any:
        await self._runtime.ready()
        waiter = self._submit(write)
        return None if waiter is None else await waiter

    def _accept(self, write: _Write) -> list[Flusher]:
        """Put a write in the buffers, and return the flushers whose commits the caller waits for."""
        work, own = write.work, self._flushers_of(write)
        try:
            if isinstance(work, Atomic):
                self._cache.accept_atomic(work, write.sync)
            else:
                for op in () if write.corrected is float else work:
                    correct(op, write.corrected)
                self._cache.accept_all(work, write.hint)
        finally:
            for flusher in own:
                flusher.schedule()
        if not write.commit:
            return []
        write.needed = [work.waiter] if isinstance(work, Atomic) else [each.committed(write.sync) for each in own]
        others = self._unfinished_besides(own) if write.sync else []
        write.earlier = [flusher.committed(True) for flusher in others]
        return [*own, *others]

    def _unfinished_besides(self, own: Collection[Flusher]) -> list[Flusher]:
        return [each for each in self.flushers if each not in own and each.failure is None and each.buffer.unfinished]

    def commit_other_shards(self, path: bytes) -> list[Waiter[None]]:
        """Have what is queued for all but one path's shard committed, and return the waiters for that."""
        with self._lock:
            if self._only is not None or not self.flushers:
                return []
            others = [each for each in self._unfinished_besides([self._flusher_of(path)]) if each.buffer.count]
            waiters = [flusher.committed(False) for flusher in others]
            for flusher in others:
                flusher.alarm.ring()
            return waiters

    async def _wait_for_commits(self, write: _Write) -> Any:
        try:
            for commit in (*write.needed, *write.earlier):
                await commit.wait()
        except BaseException:
            for commit in write.needed:
                commit.cancel()
            raise
        return [commit.result() for commit in write.needed][-1] if write.needed else None

    async def _wait_in_line(self, write: _Write) -> Any:
        try:
            while not await write.turn.wait(PATIENCE):
                self._give_up(write)
            write.turn.result()
        except BaseException:
            write.turn.cancel()
            if isinstance(write.work, Atomic):
                write.work.waiter.cancel()
            raise
        return await self._wait_for_commits(write)

    def _give_up(self, write: _Write) -> None:
        with self._lock:
            if not self.flushers:
                fail([write.turn], StoreError(f"the store did not open within {PATIENCE:g} s"))
            elif not self._store.held_up:
                cause = next((each.failure for each in self.flushers if each.failure), "the store is not answering")
                fail([write.turn], StoreError(f"the write buffer has been full for {PATIENCE:g} s: {cause}"))
                self.advance()

    def advance(self) -> None:
        """Accept as many waiting writes as now fit. The caller holds the lock."""
        if not self.line:
            return
        accepted: list[Waiter[None]] = []
        hurried: set[Flusher] = set()
        while self.line and self.flushers:
            write = self.line[0]
            if (refusal := self._too_large(write) or self._refusal(write.work)) is not None:
                fail([write.turn], refusal)
            if not write.turn.done() and not self._fits(write.size):
                hurried.update(flusher for flusher in self.flushers if flusher.failure is None)
                break
            self.line.popleft()
            if not write.turn.done():
                hurried.update(self._accept(write))
                accepted.append(write.turn)
        release(accepted)
        for flusher in hurried:
            flusher.alarm.ring()

    async def drain(self) -> StoreError | None:
        """Commit everything, and then take no more. Returns the error if that fails."""
        while True:
            with self._lock:
                unfinished = [each for each in self.flushers if each.buffer.unfinished or each.is_awaited]
                if not (unfinished or self.line):
                    self.stop()
                    return None
                self.advance()
            await asyncio.gather(*(flusher.flush(sync=True) for flusher in unfinished))
            if (error := next((each.failure for each in unfinished if each.failure), None)) is not None:
                return error

    def turn_away(self, error: Exception) -> None:
        line, self.line = self.line, deque()
        fail([write.turn for write in line], error)
        fail([write.work.waiter for write in line if isinstance(write.work, Atomic)], error)
