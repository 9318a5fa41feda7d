"""The state of a memory, the event loop that owns it, and its tasks.

Bots open and close in different hooks, so background work is plain asyncio tasks rather than a task group.
"""

import asyncio
import enum
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import Context
from typing import Any, TypeVar

from ..errors import ClosedError
from .standby import Standby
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
        self.thread = 0  # the owner's
        self.main: asyncio.Task[None] | None = None  # the task that runs for as long
        self.left: weakref.ref[asyncio.AbstractEventLoop] | None = None  # an owner whose teardown has closed the store
        self.standby: Standby | None = None
        self.switching = threading.RLock()  # held to give the memory an owner, or to start or end the standby loop
        self.guests: set[asyncio.Task[Any]] = set()  # other threads' calls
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

    @property
    def leaving(self) -> bool:
        """Whether the owner is being torn down."""
        main = self.main
        return main is not None and main.cancelling() > 0 and main.get_loop() is self.owner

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

    def serves_this_thread(self) -> bool:
        """`serves`, for a plain function, which no loop need be running."""
        return self._serving is not None and threading.get_ident() == self.thread and self._serving.is_running()

    def check_fork(self) -> None:
        if self.state is State.FORKED:
            raise ClosedError("this memory was open when the process was forked; open it only after forking")

    def exclusive(self) -> AbstractContextManager[object]:
        """No other loop can become the owner meanwhile. None can while the standby loop lives, so it takes no lock."""
        standby = self.standby
        return nullcontext() if standby is not None and standby.thread is threading.current_thread() else self.switching

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Within the block, the owner is the running loop or none. It takes the memory over from the standby loop."""
        self.check_fork()
        loop = asyncio.get_running_loop()
        with self.exclusive():
            if self.standby is not None and self.standby.loop is not loop:
                self.standby.end()
                self.standby = None
            if self.owner is not None and self.owner is not loop:
                if not self.owner.is_closed():
                    raise ClosedError("this memory is open on another event loop; close it there first")
                self._orphaned()
            yield

    def demand(self) -> None:
        """See to it that a call that is made now will be served, or raise."""
        self._check_not_closed()
        loop = asyncio.get_running_loop()
        if self.state is State.NEW and self.left is not None and self.left() is loop:
            task = asyncio.current_task()
            if (
                task is not None and task.get_name() == "tieredmem"
            ):  # ours must not open it again, with nobody to close it
                raise ClosedError("the event loop is shutting down")
        if self.owner is not loop or self.state is State.FORKED:
            with self.claim():
                self._check_not_closed()
                if self.owner is None:
                    self._start()

    def _check_not_closed(self) -> None:
        if self.state is State.CLOSING or self.state is State.CLOSED:
            raise ClosedError("the memory is closed; open() it to use it again")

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
