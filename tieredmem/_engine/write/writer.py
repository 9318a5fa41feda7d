"""The way into the buffer: accepts writes in the order issued, and makes writers wait when they must."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from ..._core.atomics import Atomic
from ..._core.cache import Cache
from ..._core.delta import OP_BYTES, has_touch, op_size
from ..._core.freshness import Role, Watch
from ..._core.payloads import NO_VALUE
from ..._model import NEVER, Op, Put, Touch, describe, is_wide_erase
from ..._stores.protocol import Store
from ...errors import LimitError, StoreError
from ..runtime import Runtime, State
from ..waiting import fail
from .flusher import Flusher

PATIENCE = 11.0  # seconds that a writer waits for room: just past a store's own patience, whose error says more


@dataclass(slots=True)
class _Waiting:
    """A write that waits for the store to open, or for room in the buffer."""

    work: Sequence[Op] | Atomic
    size: int
    commit: bool
    sync: bool
    future: asyncio.Future[Any]
    hint: Any
    path: bytes | None
    timer: asyncio.TimerHandle | None = None


class Writer:
    """Every write call comes through here. Its methods accept at once if they can, and return what is to be awaited."""

    def __init__(self, runtime: Runtime, store: Store, cache: Cache, flusher: Flusher, max_pending_bytes: int) -> None:
        self._runtime = runtime
        self._store = store
        self._cache = cache
        self._buffer = cache.buffer
        self._flusher = flusher
        self._largest = store.largest_commit
        self.room = int(min(max_pending_bytes, self._largest))
        # Waiting writes are accepted from here on their callers' behalf, so a newcomer cannot slip in ahead of them.
        self.line: deque[_Waiting] = deque()
        self.erasure_logs: list[list[bytes]] = []  # for work that takes many calls: each is told of the paths we erase

    def write(self, op: Op, durable: bool, hint: Any = NO_VALUE) -> Awaitable[Any] | None:
        """`write_all` for one operation, inlined for speed. `hint` is a put's value, or an append's importance."""
        size = op_size(op)
        op.issued = now = monotonic()
        if self.line or not self._runtime.serves() or self._buffer.size + size > self.room or self._buffer.stranded:
            return self._join_line((op,), self._allowed(size), durable, durable, hint)
        self._cache.accept(op, size, hint)
        return self._flusher.committed(True, None, (op.path,)) if durable else self._flusher.accepted(now)

    def write_all(
        self, ops: Sequence[Op], durable: bool, commit: bool = False, path: bytes | None = None, issued: float = NEVER
    ) -> Awaitable[Any] | None:
        """Accept all of `ops` or none. `commit` waits for the commit even if it need not be synced.

        On a store with several shards, that wait is for those of `ops`; with none, for that of `path`, or else for all.
        `issued` is when the work that they come from began, if that was earlier.
        """
        now = monotonic()
        for op in ops:
            op.issued = issued if issued < now else now
        size = self._allowed(sum(map(op_size, ops)))
        if not self.has_room(size) or self._buffer.stranded:
            return self._join_line(ops, size, commit or durable, durable, path=path)
        self._accept(ops)
        if commit or durable:
            return self._flusher.committed(durable, None, _paths(ops, path))
        return self._flusher.accepted(now)

    async def commit(self, sync: bool, path: bytes | None = None) -> None:
        """Return once all that has been issued is in the store."""
        waiter = self.write_all((), sync, commit=True, path=path)
        assert waiter is not None
        await waiter

    def atomically(self, atomic: Atomic, durable: bool) -> asyncio.Future[Any]:
        atomic.issued = min(atomic.issued, monotonic())
        if not self.has_room(self._allowed(atomic.size)):
            return self._join_line(atomic, atomic.size, True, durable)
        self._accept_atomic(atomic, durable)
        waiter: asyncio.Future[Any] = atomic.waiter
        return waiter

    @property
    def held_up(self) -> bool:
        """Whether commits are waiting for a scrub."""
        return self._store.held_up

    def has_room(self, size: int) -> bool:
        return not self.line and self._runtime.serves() and self._fits(size)

    async def room_for(self, size: int, unless_failing: bool = False) -> None:
        """On return, and until the caller next yields, `offer` will find room."""
        while not (self.has_room(size) or (unless_failing and self._flusher.failure)):
            await self._join_line((), size, False, False)

    def offer(self, put: Put, watch: Watch, value: Any) -> bool:
        """Queue a loader's result if there is room, unless its key has changed. If so, the buffer owns the watch."""
        if watch.broken or (put.path, put.key) in self._buffer.contested or not self.has_room(op_size(put)):
            return False
        self.accept_guarded(put, watch, value)
        return True

    def accept_guarded(self, op: Put | Touch, watch: Watch, value: Any = NO_VALUE) -> None:
        watch.role = Role.GUARD
        op.guard = watch
        op.issued = min(op.issued, monotonic())
        self._buffer.open.guards.append(watch)
        self._cache.accept(op, op_size(op), value)
        self._flusher.schedule()

    def renew(self, touch: Touch, tags: tuple[str, ...]) -> None:
        """Queue a new expiry for the value that RAM has, unless that takes waiting. A newer value keeps its own."""
        address = touch.path, touch.key
        in_doubt = address in self._buffer.contested or has_touch(self._buffer.deltas, *address)
        if not in_doubt and self.has_room(op_size(touch)):
            self.accept_guarded(touch, self._cache.freshness.add(Watch(*address, Role.GUARD, tags)))

    def write_behind(self, op: Op) -> None:
        """For a caller who cannot wait. With no room the write waits in line, and may time out unnoticed."""
        op.issued = monotonic()
        if self.has_room(size := op_size(op)):
            self._cache.accept(op, size)
            self._flusher.schedule()
        else:
            self._cache.invalidate(describe(op), foreign=False)
            self._join_line((op,), 0, False, False).add_done_callback(lambda f: f.cancelled() or f.exception())

    def _allowed(self, size: int) -> int:
        if size > self._largest + 2 * OP_BYTES:
            raise LimitError(f"on a server, one call may write at most {self._largest / 2**20:g} MiB")
        return size

    def _fits(self, size: int) -> bool:
        held = self._buffer.size
        if self._buffer.stranded:  # no commit would free that room, so the other shards must not wait for it
            held -= sum(each.in_sent.bytes + each.later.bytes for each in self._buffer.stranded.values())
        return not size or not held or held + size <= self.room

    def _accept(self, ops: Sequence[Op], hint: Any = NO_VALUE) -> None:
        for op in ops:
            self._cache.accept(op, op_size(op), hint)

    def _accept_atomic(self, atomic: Atomic, durable: bool) -> None:
        self._buffer.add_atomic(atomic)
        self._buffer.open.sync |= durable
        self._cache.counts.writes += 1
        self._flusher.hurry()

    def _join_line(
        self,
        work: Sequence[Op] | Atomic,
        size: int,
        commit: bool,
        sync: bool,
        hint: Any = NO_VALUE,
        path: bytes | None = None,
    ) -> asyncio.Future[Any]:
        self._runtime.demand()
        future = work.waiter if isinstance(work, Atomic) else self._runtime.loop.create_future()
        waiting = _Waiting(work, size, commit, sync, future, hint, path)
        self.line.append(waiting)
        if self._runtime.state is State.SERVING:
            self.advance()
        if self.line:
            waiting.timer = self._runtime.loop.call_later(PATIENCE, self._give_up, waiting)
        return future

    def _cannot_wait(self, ops: Sequence[Op]) -> bool:
        """Writes for shards that are down are taken until the buffer is half full."""
        stranded, full = self._buffer.stranded, self._buffer.size > self.room // 2
        return any(is_wide_erase(op) or (full and self._store.shard_of(op.path) in stranded) for op in ops)

    def advance(self) -> None:
        """Accept as many waiting writes as now fit. The store must be open."""
        while self.line:
            waiting = self.line[0]
            if self._buffer.stranded and not isinstance(waiting.work, Atomic) and self._cannot_wait(waiting.work):
                cause = self._flusher.outages.error
                fail([waiting.future], StoreError(f"a shard is down, and this write cannot wait for it: {cause}"))
            if not waiting.future.done() and not self._fits(waiting.size):
                self._flusher.hurry(unless_failing=True)
                return
            self.line.popleft()
            if waiting.timer is not None:
                waiting.timer.cancel()
            if waiting.future.done():
                continue
            if isinstance(waiting.work, Atomic):
                self._accept_atomic(waiting.work, waiting.sync)
                continue
            self._accept(waiting.work, waiting.hint)
            if waiting.commit:
                self._flusher.committed(waiting.sync, waiting.future, _paths(waiting.work, waiting.path))
            else:
                self._flusher.schedule()
                waiting.future.set_result(None)

    def _give_up(self, waiting: _Waiting) -> None:
        if self._store.held_up:
            waiting.timer = self._runtime.loop.call_later(PATIENCE, self._give_up, waiting)
        elif self._flusher.running:
            cause = self._flusher.failure or "the store is not answering"
            fail([waiting.future], StoreError(f"the write buffer has been full for {PATIENCE:g} s: {cause}"))
            self.advance()
        else:
            fail([waiting.future], StoreError(f"the store did not open within {PATIENCE:g} s"))

    def turn_away(self, error: Exception) -> None:
        line, self.line = self.line, deque()
        for waiting in line:
            if waiting.timer is not None:
                waiting.timer.cancel()
        fail([waiting.future for waiting in line], error)


def _paths(ops: Sequence[Op], path: bytes | None) -> Iterable[bytes] | None:
    return (op.path for op in ops) if ops else None if path is None else (path,)
