"""The way into the buffer: accepts writes in the order issued, and makes writers wait when they must."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._stores.protocol import Op, Put
from .._tiers.tiers import NO_VALUE
from ..errors import LimitError, StoreError
from .buffer import Atomic
from .delta import OP_BYTES, op_size
from .waiting import fail
from .watches import Role, Watch

if TYPE_CHECKING:
    from .engine import Engine
    from .session import Session

PATIENCE = 11.0  # seconds that a writer waits for room: just past a store's own patience, whose error says more


@dataclass(slots=True)
class _Waiting:
    work: Sequence[Op] | Atomic
    size: int
    commit: bool
    sync: bool
    future: asyncio.Future[Any]
    hint: Any
    timer: asyncio.TimerHandle | None = None


class Writer:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._buffer = engine.buffer
        self._coherence = engine.coherence
        self._largest = engine.store.largest_commit
        self.room = min(engine.settings.max_pending_bytes, self._largest)
        # Waiting writes are accepted from here on their callers' behalf, so a newcomer cannot slip in ahead of them.
        self.line: deque[_Waiting] = deque()

    def write(self, op: Op, durable: bool, hint: Any = NO_VALUE) -> Awaitable[Any] | None:
        """`write_all` for one operation, inlined for speed. `hint` is a put's value, or an append's importance."""
        session = self._engine.session
        size = op_size(op)
        if session is None or self.line or not session.serves() or self._buffer.bytes + size > self.room:
            return self._join_line((op,), self._allowed(size), durable, durable, hint)
        self._buffer.add(op, size)
        self._coherence.written(op, hint)
        self._engine.counts.writes += 1
        return session.flusher.committed(sync=True) if durable else session.flusher.accepted()

    def write_all(self, ops: Sequence[Op], durable: bool, commit: bool = False) -> Awaitable[Any] | None:
        """Accept all of `ops` or none. Returns what the caller must await, if anything.

        `commit` waits for the commit even if it need not be synced.
        """
        size = self._allowed(sum(map(op_size, ops)))
        session = self._open_to(size)
        if session is None:
            return self._join_line(ops, size, commit or durable, durable)
        self._accept(ops)
        return session.flusher.committed(durable) if commit or durable else session.flusher.accepted()

    async def commit(self, sync: bool) -> None:
        """Return once all that has been issued is in the store."""
        waiter = self.write_all((), sync, commit=True)
        assert waiter is not None
        await waiter

    def atomically(self, atomic: Atomic, durable: bool) -> Awaitable[Any]:
        session = self._open_to(self._allowed(atomic.size))
        if session is None:
            return self._join_line(atomic, atomic.size, True, durable)
        self._accept_atomic(session, atomic, durable)
        return atomic.future

    def has_room(self, size: int) -> bool:
        return self._open_to(size) is not None

    async def room_for(self, size: int) -> None:
        """On return, and until the caller next yields, `offer` will be taken."""
        while not self.has_room(size):
            await self._join_line((), size, False, False)

    def offer(self, put: Put, watch: Watch, value: Any) -> bool:
        """Queue a loader's result unless its key has changed. If so, the buffer now owns the watch."""
        if watch.broken or (put.path, put.key) in self._buffer.contested:
            return False
        watch.role = Role.GUARD
        put.guard = watch
        self._buffer.open.guards.append(watch)
        self._buffer.add(put, op_size(put))
        self._coherence.written(put, value)
        self._engine.counts.writes += 1
        return True

    def _allowed(self, size: int) -> int:
        if size > self._largest + 2 * OP_BYTES:
            raise LimitError(f"on a server, one call may write at most {self._largest / 2**20:g} MiB")
        return size

    def _open_to(self, size: int) -> "Session | None":
        session = self._engine.session
        return session if session is not None and not self.line and session.serves() and self._fits(size) else None

    def _fits(self, size: int) -> bool:
        held = self._buffer.bytes
        return not size or not held or held + size <= self.room

    def _accept(self, ops: Sequence[Op], hint: Any = NO_VALUE) -> None:
        for op in ops:
            self._buffer.add(op, op_size(op))
            self._coherence.written(op, hint)
        self._engine.counts.writes += len(ops)

    def _accept_atomic(self, session: "Session", atomic: Atomic, durable: bool) -> None:
        self._buffer.add_atomic(atomic)
        self._buffer.open.sync |= durable
        self._engine.counts.writes += 1
        session.flusher.hurry()

    def _join_line(
        self, work: Sequence[Op] | Atomic, size: int, commit: bool, sync: bool, hint: Any = NO_VALUE
    ) -> asyncio.Future[Any]:
        session = self._engine.lifecycle.session_for_call()
        future = work.future if isinstance(work, Atomic) else session.loop.create_future()
        waiting = _Waiting(work, size, commit, sync, future, hint)
        self.line.append(waiting)
        self.advance()
        if self.line:
            waiting.timer = session.loop.call_later(PATIENCE, self._give_up, waiting)
        return future

    def advance(self) -> None:
        """Accept as many waiting writes as now fit."""
        session = self._engine.session
        if session is None or not session.accepting:
            return
        while self.line:
            waiting = self.line[0]
            if not waiting.future.done() and not self._fits(waiting.size):
                session.flusher.hurry(unless_failing=True)
                return
            self.line.popleft()
            if waiting.timer is not None:
                waiting.timer.cancel()
            if waiting.future.done():
                continue
            if isinstance(waiting.work, Atomic):
                self._accept_atomic(session, waiting.work, waiting.sync)
                continue
            self._accept(waiting.work, waiting.hint)
            if waiting.commit:
                session.flusher.committed(waiting.sync, waiting.future)
            else:
                session.flusher.schedule()
                waiting.future.set_result(None)

    def _give_up(self, waiting: _Waiting) -> None:
        session = self._engine.session
        if session is not None and self._engine.store.held_up:
            waiting.timer = session.loop.call_later(PATIENCE, self._give_up, waiting)
            return
        cause = session and session.flusher.failure
        if session is None or not session.accepting:
            message = f"the store did not open within {PATIENCE:g} s"
        else:
            message = f"the write buffer has been full for {PATIENCE:g} s: {cause or 'the store is not answering'}"
        fail([waiting.future], StoreError(message))
        self.advance()

    def turn_away(self, error: Exception) -> None:
        line, self.line = self.line, deque()
        for waiting in line:
            if waiting.timer is not None:
                waiting.timer.cancel()
        fail([waiting.future for waiting in line], error)
