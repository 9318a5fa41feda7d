"""What all parts of a memory share: its state, its one lock, its own loop, and its callers' loops.

The lock guards the core and every part's lists. Nothing waits, does I/O or calls a loader while it holds the lock.
"""

import asyncio
import enum
from asyncio import get_running_loop
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from time import monotonic
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from .._model import NEVER
from .._threads import native
from .._threads.hosting import Bell, Host
from .._threads.visits import Visit
from .._threads.waiting import Waiter, call_on, drive, fail, release, thread_loop
from ..errors import ClosedError, StoreError
from ..metrics._stats import Counts

T = TypeVar("T")


class State(enum.Enum):
    """What becomes of a call that is made now."""

    NEW = enum.auto()  # it opens the store
    OPENING = enum.auto()  # it waits
    SERVING = enum.auto()  # it goes ahead
    CLOSING = enum.auto()  # it is refused, while the buffer drains
    EXITING = enum.auto()  # it waits while the buffer drains, and then opens the store again
    CLOSED = enum.auto()  # it is refused, until `open`


class Runtime:
    """Tells a call whether it may go ahead, and where work can run."""

    process_is_ending = False  # so that no write may be left behind

    # The engine sets these, once it has made the parts.
    start: Callable[[], None]  # begins to open the store
    moved: Callable[[], None]  # hears of each change of state
    before_loop_ends: Callable[[], Awaitable[None]]
    on_tick: Callable[[Visit], None]  # is called on each caller's loop, several times a second

    def __init__(self) -> None:
        self.lock = native.make_rlock()
        self.state = State.NEW
        self.serving = False
        self.host: Host | None = None  # the memory's own loop, from opening to closing
        self._waiters: list[Waiter[None]] = []
        self._visits: WeakValueDictionary[int, Visit] = WeakValueDictionary()  # each is kept alive by its loop
        self._last_visit: Visit | None = None

    def move(self, state: State, error: Exception | None = None) -> None:
        """Change the state, under the lock. Those who wait for a change look again, or get `error`."""
        self.state, self.serving = state, state is State.SERVING
        self.moved()
        waiters, self._waiters = self._waiters, []
        if error is None:
            release(waiters)
        else:
            fail(waiters, error)

    def disown(self) -> None:
        """Refuse whatever still reaches the parent's parts in a forked child, and wake none of the parent's threads."""
        self.state, self.serving, self.host = State.CLOSED, False, None

    def changed(self) -> Waiter[None]:
        self._waiters.append(Waiter())
        return self._waiters[-1]

    def demand(self) -> None:
        """See to it, under the lock, that a call that is made now will be served, or raise."""
        if self.state is State.NEW:
            self.start()
        elif self.state is State.CLOSING or self.state is State.CLOSED:
            raise ClosedError("the memory is closed; open() it to use it again")

    async def ready(self) -> None:
        """Wait until the memory is serving. Another thread may close it at any moment, which fails what follows."""
        while not self.serving:
            with self.lock:
                if self.serving:
                    return
                if self.is_own_thread():  # its own work must not keep it open
                    raise ClosedError("the memory is closed")
                self.demand()
                change = self.changed()
            await change

    def is_own_thread(self) -> bool:
        host = self.host
        return host is not None and host.loop is thread_loop()

    def cannot_block(self) -> bool:
        """Tell whether this thread would wait for itself."""
        return native.is_held_here(self.lock) or self.is_own_thread()

    def block(self, call: Coroutine[Any, Any, T]) -> T:
        """Make a call on this thread, and block wherever it waits."""
        if self.cannot_block():
            call.close()
            where = "an update's function, or in a signal's handler that has interrupted the memory"
            raise RuntimeError(f"a blocking call would wait for itself in {where}")
        return drive(call)

    async def call(self, function: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Await a function on the memory's own loop."""
        await self.ready()
        if (host := self.host) is None:
            raise ClosedError("the memory was closed during this call")
        return await host.call(function, *args)

    def spawn(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """Start a task on the memory's own loop, from any thread. Closing cancels it."""
        if (host := self.host) is not None:
            call_on(host.loop, lambda: host.spawn(work()))

    def visit(self) -> Visit | None:
        """Return the visit of the loop that this thread is running, if it is running one."""
        loop = thread_loop()
        if loop is None:
            return None
        visit = self._last_visit
        if visit is None or visit.loop is not loop:
            with self.lock:
                if (visit := self._visits.get(id(loop))) is None:
                    visit = Visit(loop)
                    if not self.is_own_thread():
                        visit.attend(self._goes_on, lambda: self._end(visit))
                    self._visits[id(loop)] = visit
                self._last_visit = visit
        return visit

    def visits(self) -> list[Visit]:
        with self.lock:
            return list(self._visits.values())

    def _goes_on(self, visit: Visit) -> bool:
        if self.host is not None or self.state is State.OPENING or visit.tasks:
            self.on_tick(visit)
            return True
        with self.lock:
            del self._visits[id(visit.loop)]
            self._last_visit = None
        return False

    async def _end(self, visit: Visit | None) -> None:
        if visit is not None and visit.wrote and self.serving:
            await self.before_loop_ends()


class Alarm:
    """Wakes one task on the memory's own loop. Any thread may ring it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._rung = False
        self._sleeping: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._due = NEVER
        self.ring_soon = Bell(self.ring).ring  # at the end of this turn of the caller's loop

    def ring(self) -> None:
        self._rung = True
        if (sleeping := self._sleeping) is not None:
            call_on(sleeping.get_loop(), self._wake)

    def ring_in(self, delay: float) -> None:
        """Ring after that long, or sooner if it is already due to. The caller holds the lock."""
        due, host = monotonic() + delay, self._runtime.host
        if due < self._due and host is not None:
            call_on(host.loop, self._set_timer, due)
            self._due = due

    def _set_timer(self, due: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = get_running_loop().call_later(due - monotonic(), self._time_is_up, context=Context())

    def _time_is_up(self) -> None:
        with self._runtime.lock:
            self._due = NEVER
        self.ring()

    def _wake(self) -> None:
        if self._rung and self._sleeping is not None and not self._sleeping.done():
            self._sleeping.set_result(None)

    async def wait(self) -> None:
        """Return once it has rung since the last return. The loop always gets a turn."""
        self._sleeping = get_running_loop().create_future()
        try:
            await (asyncio.sleep(0) if self._rung else self._sleeping)
        finally:
            self._sleeping = None
        self._rung = False


async def counted(counts: Counts, read: Awaitable[T]) -> T:
    """Await a read of the store, and count its failure."""
    try:
        return await read
    except StoreError:
        counts.read_errors += 1
        raise
