"""The state of a memory, the event loop that owns it, and its tasks.

Bots open and close in different hooks, so background work is plain asyncio tasks rather than a task group.
"""

import asyncio
import enum
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

from ..errors import ClosedError
from .waiting import fail, release

T = TypeVar("T")


class State(enum.Enum):
    """What becomes of a call that is made now."""

    NEW = enum.auto()  # it opens the store
    OPENING = enum.auto()  # it waits
    SERVING = enum.auto()  # it goes ahead
    CLOSING = enum.auto()  # it is refused, while the buffer drains
    CLOSED = enum.auto()  # it is refused, until `open`
    FORKED = enum.auto()  # it is refused for good: the connections are the parent's


_TRANSITIONS = {
    State.NEW: {State.OPENING, State.CLOSING},
    State.OPENING: {State.SERVING, State.CLOSING, State.NEW},  # NEW: opening has failed
    State.SERVING: {State.CLOSING, State.NEW},  # NEW: the loop is being torn down
    State.CLOSING: {State.CLOSED, State.SERVING, State.NEW},  # the last two: the drain, or opening for it, has failed
    State.CLOSED: {State.NEW},
    State.FORKED: set(),
}


class Runtime:
    """Tells a call whether it may go ahead, and runs the tasks that no caller owns."""

    def __init__(self, start: Callable[[], None], orphaned: Callable[[], None], moved: Callable[[], None]) -> None:
        """`start` must begin to open the store, and `orphaned` let go of a closed loop. `moved` hears of each move."""
        self.state = State.NEW
        self.owner: asyncio.AbstractEventLoop | None = None  # from the start of opening to the end of closing
        self.tasks: set[asyncio.Task[Any]] = set()
        self._start = start
        self._orphaned = orphaned
        self._moved = moved
        self._serving: asyncio.AbstractEventLoop | None = None
        self._waiters: list[asyncio.Future[None]] = []

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        if self.owner is None:
            raise ClosedError("the memory was closed during this call")
        return self.owner

    def move(self, state: State, error: Exception | None = None) -> None:
        """Those who wait for a change look again, or get `error`."""
        if self.state is State.FORKED:
            return
        assert state in (self.state, State.FORKED) or state in _TRANSITIONS[self.state], (self.state, state)
        self.state, self._serving = state, self.owner if state is State.SERVING else None
        self._moved()
        waiters, self._waiters = self._waiters, []
        if error is not None:
            fail(waiters, error)
        elif state is not State.FORKED:
            release(waiters)

    def changed(self) -> asyncio.Future[None]:
        self._waiters.append(self.loop.create_future())
        return self._waiters[-1]

    def serves(self) -> bool:
        """Whether a call that is made now, on this loop, may go ahead."""
        return asyncio.get_running_loop() is self._serving

    def check_owner(self) -> None:
        if self.state is State.FORKED:
            raise ClosedError("this memory was open when the process was forked; open it only after forking")
        if self.owner is not None and self.owner is not asyncio.get_running_loop():
            if not self.owner.is_closed():
                raise ClosedError("this memory is open on another event loop; close it there first")
            self._orphaned()

    def demand(self) -> None:
        """See to it that a call that is made now will be served, or raise."""
        if self.state is State.CLOSING or self.state is State.CLOSED:
            raise ClosedError("the memory is closed; await open() to use it again")
        self.check_owner()
        if self.owner is None:
            self._start()

    async def ready(self) -> None:
        """On return, and until the caller next yields, the memory is serving."""
        while not self.serves():
            self.demand()
            await self.changed()

    def spawn(self, work: Coroutine[Any, Any, T], context: Context | None = None) -> asyncio.Task[T]:
        """The task never starts eagerly, and by default holds on to none of its caller's context."""
        task = asyncio.Task(work, loop=self.loop, name="tieredmem", context=context or Context())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task
