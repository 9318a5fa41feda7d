"""Having one loop do work for callers on any other thread."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .waiting import Waiter, call_on, closed_meanwhile, fail, task_loop, wake

T = TypeVar("T")

_LAST_WORDS = 1.0  # seconds for tasks to end, since the user's code in one may ignore its cancellation


class Bell:
    """Wakes another thread once for all the tasks that ring in one turn of a loop, so that they share its work."""

    def __init__(self, sound: Callable[[], object]) -> None:
        self._sound = sound
        self._due_on: asyncio.AbstractEventLoop | None = None

    def ring(self) -> None:
        loop = task_loop()
        if loop is None:
            self._sound()
        elif loop is not self._due_on:
            loop.call_soon(self._end_of_turn)
            self._due_on = loop

    def _end_of_turn(self) -> None:
        self._due_on = None
        self._sound()


@dataclass(slots=True, eq=False)
class _Call:
    """A call from another thread, on its way."""

    function: Callable[..., Awaitable[Any]]
    args: tuple[Any, ...]
    context: Context
    waiter: Waiter[Any] = field(default_factory=Waiter)
    task: asyncio.Task[None] | None = None


class Host:
    """Runs tasks on the loop that made it, until it is closed."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._unanswered: set[_Call] = set()
        self._arrived: deque[_Call] = deque()
        self._answered: list[Waiter[Any]] = []
        self._bell = Bell(self._tell_loop)
        self._closed = False

    def spawn(self, work: Coroutine[Any, Any, T], context: Context | None = None) -> asyncio.Task[T]:
        """Start a task, from the host's own thread. By default it holds on to none of its caller's context."""
        task = asyncio.Task(work, loop=self.loop, name="tieredmem", context=context or Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def call(self, function: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Await a function on the host's loop, from anywhere. Cancelling the caller cancels it."""
        if task_loop() is self.loop:
            return await function(*args)
        call = _Call(function, args, copy_context())
        try:
            self._unanswered.add(call)
            if self._closed:
                raise closed_meanwhile()
            self._arrived.append(call)
            if len(self._unanswered) == 1:
                self._tell_loop()
            else:
                self._bell.ring()
            result: T = await call.waiter
            return result
        except BaseException:
            call.waiter.cancel()
            call_on(self.loop, lambda: call.task is not None and call.task.cancel())
            raise
        finally:
            self._unanswered.discard(call)

    def _tell_loop(self) -> None:
        call_on(self.loop, self._begin)

    def _begin(self) -> None:
        while self._arrived:
            call = self._arrived.popleft()
            if not (call.waiter.done() or self._closed):
                call.task = self.spawn(self._serve(call), call.context)

    async def _serve(self, call: _Call) -> None:
        try:
            call.waiter.give(await call.function(*call.args))
        except BaseException as error:  # whatever it is, it is for the caller
            call.waiter.give(None, closed_meanwhile() if isinstance(error, asyncio.CancelledError) else error)
        self._answered.append(call.waiter)
        if len(self._unanswered) == 1:
            self._wake_callers()
        elif len(self._answered) == 1:
            self.loop.call_soon(self._wake_callers)

    def _wake_callers(self) -> None:
        answered, self._answered = self._answered, []
        wake(answered)

    async def close(self) -> None:
        """Cancel the tasks, and fail the calls that are under way or come later."""
        self._closed = True
        self._wake_callers()
        fail([call.waiter for call in list(self._unanswered)], closed_meanwhile())
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_LAST_WORDS)
