"""The memory layers' background work: at most one task for each name in each namespace.

A job calls the user's models, whose clients are bound to a loop, so it runs on the loop that asked for it. If that loop
ends first, the next one that uses the memory starts it again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple

from ..._model import NEVER, Address
from ..._threads.visits import Visit
from ..._threads.waiting import Waiter, call_on, is_blocking, on_new_thread, release, thread_loop
from ...errors import ClosedError, LockLostError
from ..runtime import Runtime

logger = logging.getLogger("tieredmem")

Work = Callable[[], Awaitable[object]]

_MOST_SCHEDULED = 4096  # each holds on to a handle, outside the budgets
_LOOK_EVERY = 0.1  # seconds, at whether a job's loop is still running
_START_EVERY = 1.0


class Erased(Exception):
    """The namespace was erased after the work that tried to write had begun. It never reaches a user."""


class _Order(NamedTuple):
    """Some work, with what it keeps of the call that asked for it, wherever it comes to run."""

    work: Work
    context: Context
    home: Visit
    asked_at: float  # by `time.monotonic`. Work that a job asks for counts from that job's time


@dataclass(slots=True, eq=False)
class _Job:
    """A running task, and the work that is to follow it."""

    order: _Order
    home: Visit
    task: asyncio.Task[None]
    next: _Order | None = None
    waiters: list[Waiter[None]] = field(default_factory=list)


class _Plan(NamedTuple):
    """Work that has yet to start."""

    due: float
    order: _Order
    left: Visit | None = None  # a loop that has cancelled it, and so is about to end

    def is_for(self, visit: Visit, adopts: bool) -> bool:
        home = self.order.home
        if visit is self.left:
            return False
        return visit is home or (adopts and (home is self.left or home.ending or not home.loop.is_running()))


_asked_at: ContextVar[float] = ContextVar("tieredmem job")


class BackgroundJobs:
    """Runs work now or at a time, until it is done, or its namespace is erased, or the memory closes."""

    def __init__(
        self, runtime: Runtime, clock: Callable[[], float], release_locks: Callable[[list[asyncio.Task[Any]]], None]
    ) -> None:
        self._runtime = runtime
        self._lock = runtime.lock
        self._clock = clock
        self._release_locks = release_locks
        self._running: dict[Address, _Job] = {}
        self._scheduled: dict[Address, _Plan] = {}
        self._unfinished: set[_Job] = set()  # also those that are cancelled, until they have ended

    def start(self) -> None:
        """Do nothing, since jobs start on demand."""

    def stop(self) -> None:
        self.cancel_under(b"")
        for job in self._unfinished:
            release(job.waiters)
        self._unfinished = set()

    def run(self, address: Address, work: Work, due: float | None = None) -> None:
        """Start `work`, after that job if it is running, and in place of any that was waiting to follow it.

        With `due`, wait until the clock reaches that, in place of that job's earlier plan. It may then be forgotten.
        """
        here = self._runtime.visit()
        with self._lock:
            if here is not None and self._runtime.serving:
                order = _Order(work, copy_context(), here, _asked_at.get(monotonic()))
                if due is None:
                    self._start(address, order, here)
                else:
                    self._plan(address, _Plan(due, order))

    def _start(self, address: Address, order: _Order, here: Visit) -> None:
        job = self._running.get(address)
        if here.ending:
            self._plan(address, _Plan(-NEVER, order, here))
        elif job is not None and not job.home.is_away:
            job.next = order
        else:
            if job is not None:
                self._release_locks([self._cancel(address)])
            task = here.spawn(_work(address[1], order), order.context.copy())
            new = self._running[address] = _Job(order, here, task)
            self._unfinished.add(new)
            task.add_done_callback(lambda _: self._finished(address, new))

    def _plan(self, address: Address, plan: _Plan) -> None:
        self._scheduled.pop(address, None)
        self._scheduled[address] = plan
        if len(self._scheduled) > _MOST_SCHEDULED:
            del self._scheduled[next(iter(self._scheduled))]

    def _finished(self, address: Address, job: _Job) -> None:
        with self._lock:
            self._unfinished.discard(job)
            if self._running.get(address) is job:
                del self._running[address]
                if job.task.cancelled():  # by the end of its loop
                    self._plan(address, _Plan(-NEVER, job.next or job.order, job.home))
                elif job.next is not None and job.next.home is job.home:
                    self._start(address, job.next, job.home)
                elif job.next is not None:
                    self._plan(address, _Plan(-NEVER, job.next))
                    call_on(job.next.home.loop, self.start_due)
            release(job.waiters)

    def start_due_on(self, visit: Visit) -> None:
        """Start the jobs that are due on a caller's loop as it ticks, unless that was done a moment ago."""
        if (self._scheduled or self._running) and monotonic() > visit.next_chores:
            visit.next_chores = monotonic() + _START_EVERY
            self.start_due(adopts=True)

    def start_due(self, adopts: bool = False) -> None:
        """Start this loop's jobs that are due. If it `adopts`, also those of loops that have stopped or ended."""
        here = self._runtime.visit()
        with self._lock:
            if here is None or not self._runtime.serving:
                return
            for address, job in list(self._running.items()):
                if job.home.loop.is_closed() or (adopts and job.home.is_away):
                    self._release_locks([self._cancel(address)])
                    self._plan(address, _Plan(-NEVER, (job.next or job.order)._replace(home=job.home)))
            self._unfinished -= {job for job in self._unfinished if job.home.loop.is_closed()}
            now = self._clock()
            for address in [
                at for at, plan in self._scheduled.items() if plan.due <= now and plan.is_for(here, adopts)
            ]:
                self._start(address, self._scheduled.pop(address).order, here)

    async def drain(self, began: float | None = None, blocked: asyncio.AbstractEventLoop | None = None) -> None:
        """Wait for this loop's jobs, and for others that were asked for earlier, except on a loop that is `blocked`."""
        began = began or monotonic()
        if is_blocking():  # a job that has lost its loop needs another
            if self._scheduled or self._unfinished:
                blocked = thread_loop()
                await on_new_thread(lambda: asyncio.run(self.drain(began, blocked)))
            return
        here, this = self._runtime.visit(), asyncio.current_task()

        def counts(order: _Order, home: Visit) -> bool:
            return home is here or (order.asked_at <= began and home.loop is not blocked and not home.is_away)

        while True:
            ended: Waiter[None] = Waiter()
            with self._lock:
                self.start_due(adopts=True)
                jobs = (each for each in self._unfinished if each.task is not this and counts(each.order, each.home))
                handed_on = (plan.order for plan in self._scheduled.values() if plan.due == -NEVER and not plan.left)
                if (job := next(jobs, None)) is not None:
                    job.waiters.append(ended)
                elif not any(counts(order, order.home) for order in handed_on):
                    return
            if not await ended.wait(_LOOK_EVERY) and job is not None:
                job.waiters.remove(ended)

    def cancel_under(self, path: bytes) -> list[asyncio.Task[Any]]:
        """Cancel the jobs at or below a path, and return the tasks of those that were running."""
        with self._lock:
            for address in [address for address in self._scheduled if address[0].startswith(path)]:
                del self._scheduled[address]
            return [self._cancel(address) for address in list(self._running) if address[0].startswith(path)]

    def _cancel(self, address: Address) -> asyncio.Task[Any]:
        job = self._running.pop(address)
        call_on(job.home.loop, lambda: job.task is not asyncio.current_task() and job.task.cancel())
        return job.task


async def _work(name: str, order: _Order) -> None:
    _asked_at.set(order.asked_at)
    try:
        await order.work()
    except (ClosedError, Erased, LockLostError):
        pass
    except Exception as error:  # its text may quote a prompt
        logger.warning("background work (%s) raised %s; it will be tried again", name, type(error).__name__)
