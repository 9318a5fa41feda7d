"""Opening on first use, and closing. In between, the memory has a daemon thread with an event loop of its own."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from .._core.cache import Cache
from .._stores.protocol import Store
from .._threads import native
from .._threads.hosting import Host
from .._threads.waiting import Waiter, call_on, fail, on_new_thread, release, shielded, task_loop
from ..errors import ClosedError, StoreError
from ..metrics._publisher import Meter
from . import exits
from .runtime import Alarm, Runtime, State
from .write.writer import Writer

logger = logging.getLogger("tieredmem")


class Part(Protocol):
    """Has background work while the store is open. Both calls are made on the memory's thread, under the lock."""

    def start(self) -> None: ...

    def stop(self) -> None:
        """Stop the part's background work. Its tasks are cancelled afterwards."""


class _Loop(asyncio.SelectorEventLoop):
    """The memory's own, which must work to the very end of the process."""

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """Run a blocking function, on a thread of its own if no executor is given.

        The default executor refuses work once the main thread has ended, and even looking up a host needs it.
        """
        if executor is not None:
            return super().run_in_executor(executor, func, *args)
        return self.create_task(on_new_thread(partial(func, *args)))

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        """Keep quiet about the future that asyncpg abandons when it is cancelled just as it has connected."""
        error = context.get("exception")
        if not (type(error) is ConnectionError and error.args == ("unexpected connection_lost() call",)):
            super().default_exception_handler(context)


class Lifecycle:
    """Moves the runtime from state to state, and starts and stops the parts."""

    def __init__(
        self, runtime: Runtime, store: Store, cache: Cache, meter: Meter, writer: Writer, parts: Sequence[Part],
        cancel_work: Callable[[], None], last_writes: Callable[[], Awaitable[None]],
    ) -> None:  # fmt: skip
        """Keep the parts that are opened and closed together.

        `cancel_work` ends the loads and jobs. `last_writes` may add to the buffer before it is drained.
        """
        self.runtime = runtime
        self.writer = writer
        self._store = store
        self._cache = cache
        self._meter = meter
        self._parts = parts
        self._cancel_work = cancel_work
        self._last_writes = last_writes
        self._closing = Alarm(runtime)
        self._closers: list[Waiter[None]] = []
        self._life: object = None  # tells the thread that was started last from any other

    async def open(self) -> None:
        runtime = self.runtime
        while True:
            with runtime.lock:
                if runtime.state is State.CLOSED:
                    runtime.move(State.NEW)
                if runtime.state is not State.CLOSING:
                    break
                change = runtime.changed()
            await change.wait()
        with suppress(ClosedError):  # another thread has closed it since
            await runtime.ready()

    async def close(self) -> None:
        """Close the memory, and wait until that is done.

        Raises, and leaves it open, if the buffer cannot be drained. It goes on if its caller is cancelled.
        """
        if self.runtime.is_own_thread():
            raise RuntimeError("the memory cannot be closed from within its own work")
        closed = self.begin_closing(State.CLOSING)
        with shielded():
            await closed
            if task_loop() is not None and (visit := self.runtime.visit()) is not None:
                await visit.end_tasks()

    def begin_closing(self, state: State) -> Waiter[None]:
        """Start to close the memory, and return a waiter for the end.

        `state` is CLOSING, or EXITING if later calls are to open it again.
        """
        runtime, closed = self.runtime, Waiter[None]()
        with runtime.lock:
            if runtime.state is State.NEW or runtime.state is State.CLOSED:
                if state is State.CLOSING:
                    runtime.move(State.CLOSED)
                release([closed])
                return closed
            self._closers.append(closed)
            self._cancel_work()
            try:
                if runtime.state is not State.CLOSING:
                    runtime.move(state)
            finally:
                self._closing.ring()
        return closed

    def close_unwatched(self) -> None:
        """Close a memory that the program has dropped. The collector calls this, anywhere, so it only sends word."""
        if (host := self.runtime.host) is not None:
            call_on(host.loop, host.loop.call_soon, self.begin_closing, State.CLOSING)

    def start(self) -> None:
        exits.watch_signals()
        life = self._life = object()
        native.start_thread("tieredmem", partial(self._run, life))
        self.runtime.move(State.OPENING)

    def _run(self, life: object) -> None:
        runtime, failure = self.runtime, None
        with runtime.lock:
            if life is not self._life or runtime.state in (State.NEW, State.CLOSED):  # Ctrl-C cut `start` short
                return
            self._life = None
        try:
            exits.enlist(self)
            with asyncio.Runner(loop_factory=_Loop, debug=False) as runner:
                runner.run(self._live())
        except Exception as error:
            failure = error
            if not isinstance(error, StoreError):
                logger.error("tieredmem's own thread failed", exc_info=error)
        with runtime.lock:
            exits.discharge(self)
            self.writer.turn_away(failure or ClosedError("the memory was closed during this call"))
            runtime.move(State.CLOSED if runtime.state is State.CLOSING else State.NEW, failure)
            self._tell_closers(failure)

    async def _live(self) -> None:
        runtime, cache, host = self.runtime, self._cache, Host()
        position = await self._store.open()
        try:
            self._meter.start()
            with runtime.lock:
                runtime.host = host
                cache.open(position, self._store.shards)
                for part in self._parts:
                    part.start()
                if runtime.state is State.OPENING:
                    runtime.move(State.SERVING)
                self.writer.advance()
            while not await self._closes():
                pass
        finally:
            with runtime.lock:
                runtime.host = None
                for part in self._parts:
                    part.stop()
                cache.reset()  # nothing will tell us of other processes' writes from now on
            for visit in runtime.visits():
                visit.cancel_tasks()
            await host.close()
            self._meter.stop()
            await self._store.close()
        while cache.tiers.purges:
            with runtime.lock:
                cache.tiers.purge_some()

    async def _closes(self) -> bool:
        """Wait until somebody closes the memory, and return whether its buffer could be drained."""
        await self._closing.wait()
        if self.runtime.serving:
            return False
        await self._last_writes()
        if (error := await self.writer.drain()) is not None:
            with self.runtime.lock:
                self.runtime.move(State.SERVING)
                self._tell_closers(error)
        return error is None

    def _tell_closers(self, error: Exception | None) -> None:
        closers, self._closers = self._closers, []
        if error is None:
            release(closers)
        else:
            fail(closers, error)
