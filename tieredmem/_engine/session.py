"""One spell of being open on one event loop: the store's connections and all background work.

Bots open and close in different hooks, so this is plain asyncio tasks rather than a task group.
"""

import asyncio
import logging
from collections.abc import Coroutine
from contextvars import Context
from typing import TYPE_CHECKING, Any, TypeVar

from .._stores.keyuse import PLAIN
from ..errors import ClosedError, OutcomeUnknownError, StoreError
from .chores import Chores
from .feed import Feed
from .fetcher import Fetcher
from .flusher import Flusher
from .loads import Loads
from .locks import Locks
from .scrubber import Scrubber
from .upkeep import Upkeep
from .waiting import fail, release

if TYPE_CHECKING:
    from .engine import Engine

logger = logging.getLogger("tieredmem")
T = TypeVar("T")


class Session:
    def __init__(self, engine: "Engine") -> None:
        self.engine = engine
        self.loop = asyncio.get_running_loop()
        self.accepting = False  # the store is open, and what joins the buffer will be flushed
        self.closing = False
        self.ended = False
        self.flusher = Flusher(self)
        self.feed = Feed(self)
        self.fetcher = Fetcher(self)
        self.loads = Loads(self)
        self.chores = Chores(self)
        self.locks = Locks(self)
        self.upkeep = Upkeep(self)
        self.scrubber = Scrubber(self)
        self._serving: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._waiters: list[asyncio.Future[None]] = []
        self._closers: list[asyncio.Future[None]] = []
        self._main = asyncio.Task(self._live(), loop=self.loop, name="tieredmem", context=Context())
        self._main.add_done_callback(self._finished)

    def serves(self) -> bool:
        """Whether a new call may go ahead."""
        return asyncio.get_running_loop() is self._serving

    def refuse_calls(self) -> None:
        self._serving = None
        self.engine.tiers.l1.horizon = 0.0

    def spawn(self, work: Coroutine[Any, Any, T], context: Context | None = None) -> asyncio.Task[T]:
        """The task never starts eagerly, and by default holds on to none of its caller's context."""
        task = asyncio.Task(work, loop=self.loop, name="tieredmem", context=context or Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def changed(self) -> asyncio.Future[None]:
        """Resolves when the session begins to serve, or ends."""
        self._waiters.append(self.loop.create_future())
        return self._waiters[-1]

    def close(self) -> asyncio.Future[None]:
        """Resolves when the session has ended; fails, and leaves it open, if the buffer cannot be flushed."""
        self.loads.cancel_all()
        self.chores.cancel_under(b"")
        self.locks.release_for(self.chores.tasks)
        self.closing = True
        self.refuse_calls()
        self.flusher.hurry()
        self._closers.append(self.loop.create_future())
        return self._closers[-1]

    async def _live(self) -> None:
        engine = self.engine
        position = await engine.store.open()
        try:
            (await engine.store.key_use()).check((PLAIN,) if engine.cipher is None else engine.cipher.ring)
        except StoreError:
            await engine.store.close()
            raise
        if engine.meter is not None:
            engine.meter.start()
        self.feed.start(position)
        self.spawn(self.upkeep.run())
        self.accepting = True
        if engine.buffer.unfinished:
            self.flusher.hurry()
        self._resume()
        try:
            await self._flush_until_closed()
        except asyncio.CancelledError:
            # The loop is being torn down, and will wait for this. The next call, if any, opens a new session.
            await asyncio.sleep(0)
            await self._drain()
        self._stop()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)  # a loader may ignore its cancellation
        await engine.store.close()

    def _resume(self) -> None:
        self._serving = None if self.closing else self.loop
        self.engine.writer.advance()
        release(self._waiters)
        self._waiters.clear()

    async def _flush_until_closed(self) -> None:
        while True:
            await self.flusher.wait_for_work()
            if not self.closing:
                await self.flusher.flush()
            elif (error := await self._drain()) is None:
                return
            else:
                self.closing = self.engine.lifecycle.closed = False
                fail(self._closers, error)
                self._closers.clear()
                self._resume()

    async def _drain(self) -> StoreError | None:
        while not self.flusher.drained:
            await self.flusher.flush(sync=True)
            if self.flusher.failure is not None:
                return self.flusher.failure
        return None

    def _stop(self) -> None:
        self.accepting = False
        self.ended = True
        self.refuse_calls()
        self.flusher.stop()
        self.feed.stop()
        self.engine.coherence.reset()  # nothing will tell us of other processes' writes from now on
        if not self.loop.is_closed():
            for task in self._tasks:
                task.cancel()

    def _finished(self, main: asyncio.Task[None]) -> None:
        error = None if main.cancelled() else main.exception()
        if isinstance(error, Exception):
            if not isinstance(error, StoreError):
                logger.error("tieredmem's background task failed", exc_info=error)
            if self.closing:
                self.engine.lifecycle.closed = False
            fail([*self._waiters, *self._closers], error)
            self.engine.writer.turn_away(error)
        self.abandon()
        if self.engine.writer.line:  # writes that arrived while this session was ending
            if main.cancelled():
                self.engine.writer.turn_away(ClosedError("the event loop is shutting down"))
            else:
                self.engine.lifecycle.start()

    def abandon(self) -> None:
        """End without waiting for anything. Queued writes stay in the buffer."""
        engine, buffer = self.engine, self.engine.buffer
        self._stop()
        engine.store.abandon()
        if engine.meter is not None:
            engine.meter.stop()
        for stretch in (buffer.sealed, buffer.open):
            if stretch is not None:
                kind = OutcomeUnknownError if stretch is buffer.sealed and buffer.sent else StoreError
                stretch.fail(kind("the memory was shut down before this was committed"))
        engine.lifecycle.ended()
        release([*self._waiters, *self._closers])
