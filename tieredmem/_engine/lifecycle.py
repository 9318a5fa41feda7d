"""Opening on first use, closing, and the end of an event loop. One task runs from the opening to the closing."""

import asyncio
import logging
import threading
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import Context
from time import monotonic
from typing import Protocol

import anyio

from .._core.cache import Cache
from .._stores.protocol import Store
from ..errors import ClosedError, StoreError
from .exits import ExitGuard
from .runtime import Runtime, State
from .waiting import fail, release
from .write.flusher import Flusher
from .write.writer import Writer

logger = logging.getLogger("tieredmem")

_LAST_CALLS = 1.0  # seconds. There must be a limit, since one of those tasks may be waiting for ours


class Part(Protocol):
    """Has background work while the store is open."""

    def start(self) -> None: ...

    def stop(self) -> None:
        """It may be called twice, without `start`, or when the loop is closed."""


class Lifecycle:
    """Moves the runtime from state to state, and starts and stops the parts."""

    def __init__(
        self, runtime: Runtime, store: Store, cache: Cache, flusher: Flusher, writer: Writer,
        parts: Sequence[Part], cancel_work: Callable[[], None], last_writes: Callable[[], Awaitable[None]],
    ) -> None:  # fmt: skip
        """`cancel_work` ends the loads and jobs, while they can still give back their locks.

        `last_writes` may add to the buffer before that is drained for the last time.
        """
        self._runtime = runtime
        self._store = store
        self._cache = cache
        self._flusher = flusher
        self._writer = writer
        self._parts = parts
        self._cancel_work = cancel_work
        self._last_writes = last_writes
        self._exit_guard = ExitGuard(runtime, store, cache, self.close)
        self._closers: list[asyncio.Future[None]] = []

    async def open(self) -> None:
        runtime = self._runtime
        while True:
            with runtime.claim():
                if runtime.state is not State.CLOSING:
                    if runtime.state is State.CLOSED:
                        runtime.move(State.NEW)
                    runtime.demand()
                    break
            with suppress(StoreError):
                await runtime.changed()
        await runtime.ready()

    async def close(self) -> None:
        """Fails, and leaves the memory open, if the buffer cannot be flushed."""
        runtime = self._runtime
        # The main task does the closing, so it goes on even if `task.cancel()`, which no scope can shield, ends this.
        with anyio.CancelScope(shield=True):
            while True:
                with runtime.claim():
                    if runtime.state is State.NEW and runtime.owner is None:
                        runtime.move(State.CLOSING)
                        runtime.move(State.CLOSED)
                    if runtime.state is State.CLOSED and self._cache.buffer.unfinished:  # an earlier loop left them
                        runtime.move(State.NEW)
                        self.start()
                    elif runtime.owner is None:
                        return
                self._cancel_work()
                runtime.move(State.CLOSING)
                self._flusher.hurry()
                self._closers.append(runtime.loop.create_future())
                await self._closers[-1]
                if runtime.state is not State.CLOSED or not self._cache.buffer.unfinished:
                    return

    def start(self) -> None:
        runtime = self._runtime
        self._exit_guard.enlist()
        runtime.thread, runtime.owner = threading.get_ident(), asyncio.get_running_loop()
        runtime.move(State.OPENING)
        runtime.main = asyncio.Task(self._live(), loop=runtime.owner, name="tieredmem", context=Context())
        runtime.main.add_done_callback(self._finished)

    async def _live(self) -> None:
        runtime = self._runtime
        self._cache.freshness.position = await self._store.open()
        for part in self._parts:
            part.start()
        if runtime.state is State.OPENING:
            runtime.move(State.SERVING)
        self._writer.advance()
        try:
            await self._flush_until_closed()
        except asyncio.CancelledError:
            # The loop is being torn down, and will wait for this. The next call, if any, opens the store again.
            await self._outlast_the_others()
        self._stop()
        if runtime.tasks:
            await asyncio.wait(runtime.tasks, timeout=1)  # a loader may ignore its cancellation
        await self._store.close()
        while self._cache.tiers.purges:
            self._cache.tiers.purge_some()
            await asyncio.sleep(0)

    async def _flush_until_closed(self) -> None:
        while True:
            if self._runtime.state is not State.CLOSING:
                await self._flusher.wait_for_work()
            if self._runtime.state is not State.CLOSING:
                await self._flusher.flush()
                continue
            await self._last_writes()
            if (error := await self._drain()) is None:
                return
            fail(self._closers, error)
            self._closers.clear()
            self._runtime.move(State.SERVING)

    async def _outlast_the_others(self) -> None:
        """The tasks that were cancelled with this one may use the memory as they end."""
        others = [task for task in asyncio.all_tasks() if task.cancelling() and task.get_name() != "tieredmem"]
        others += self._runtime.guests
        await self._last_writes()
        deadline = monotonic() + _LAST_CALLS
        await asyncio.sleep(0)
        while await self._drain() is None and self._runtime.state is State.SERVING and monotonic() < deadline:
            if all(task.done() for task in others):
                return
            await asyncio.sleep(0.001)
        await self._drain()

    async def _drain(self) -> StoreError | None:
        buffer = self._cache.buffer
        while buffer.unfinished or buffer.open.waiters or self._writer.line:
            await self._flusher.flush(sync=True)
            if (error := self._flusher.failure or self._flusher.outages.error) is not None:
                return error
        return None

    def _stop(self, error: Exception | None = None) -> None:
        runtime = self._runtime
        runtime.left = weakref.ref(runtime.loop) if runtime.leaving else None
        runtime.move(State.CLOSING if runtime.state is State.CLOSING and error is None else State.NEW, error)
        for part in self._parts:
            part.stop()
        self._cache.reset()  # nothing will tell us of other processes' writes from now on
        for task in () if runtime.loop.is_closed() else runtime.tasks:
            task.cancel()

    def _finished(self, main: asyncio.Task[None]) -> None:
        error = None if main.cancelled() else main.exception()
        if isinstance(error, Exception):
            if not isinstance(error, StoreError):
                logger.error("tieredmem's background task failed", exc_info=error)
            fail(self._closers, error)
            self._writer.turn_away(error)
        with self._runtime.exclusive():
            self._let_go(error if isinstance(error, Exception) else None)
            if self._writer.line and (main.cancelled() or self._runtime.state is not State.NEW):
                self._writer.turn_away(ClosedError("the event loop is shutting down"))
            elif self._writer.line:  # writes that arrived while the store was being closed
                self.start()

    def abandon(self) -> None:
        """The loop was closed without letting us finish."""
        self._writer.turn_away(ClosedError("the event loop was closed"))
        self._runtime.guests -= {task for task in self._runtime.guests if task.get_loop().is_closed()}
        self._let_go()

    def _let_go(self, error: Exception | None = None) -> None:
        """End without waiting for anything. Queued writes stay in the buffer."""
        runtime = self._runtime
        self._stop(error)
        self._store.abandon()
        self._flusher.abandon()
        runtime.owner, runtime.main, runtime.tasks = None, None, set()
        runtime.move(State.CLOSED if runtime.state is State.CLOSING else State.NEW)
        self._exit_guard.discharge()
        release(self._closers)
        self._closers.clear()
