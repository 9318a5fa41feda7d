"""The memory layers' background work: at most one task for each name in each namespace.

A job calls the user's models, whose clients are bound to a loop, so it runs on the loop that asked for it. If that loop
ends first, the next one that uses the memory starts it again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, NamedTuple

from ..._model import NEVER, Address
from ..._threads.visits import Visit
from ..._threads.waiting import Waiter, call_on, is_blocking, release
from ...errors import ClosedError, LockLostError
from ..runtime import Runtime

logger = logging.getLogger("tieredmem")

Work = Callable[[], Awaitable[object]]

_MOST_SCHEDULED = 4096  # each holds on to a handle, outside the budgets
_LOOK_EVERY = 0.1  # seconds, at whether a job's loop is still running
_START_EVERY = 1.0


class Erased(Exception):
    """The namespace was erased after the work that tried to write had begun. It never reaches a user."""


@dataclass(slots=True, eq=False)
class _Job:
    """A running task, and the work that is to follow in it."""

    home: Visit
    work: Work
    next: Work | None = None
    task: asyncio.Task[None] | None = None
    waiters: list[Waiter[None]] = field(default_factory=list)


class _Plan(NamedTuple):
    """Work that has yet to start."""

    due: float
    work: Work
    home: Visit
    cut_short: bool = False  # by the end of that loop

    def is_for(self, visit: Visit, adopts: bool) -> bool:
        if visit is self.home:
            return not self.cut_short
        return adopts and (self.cut_short or not self.home.loop.is_running())


class BackgroundJobs:
    """Runs work now or at a time, until it is done, or its namespace is erased, or the memory closes."""

    def __init__(self, runtime: Runtime, clock: Callable[[], float]) -> None:
        self._runtime = runtime
        self._lock = runtime.lock
        self._clock = clock
        self._running: dict[Address, _Job] = {}
        self._scheduled: dict[Address, _Plan] = {}
        self._unfinished: set[_Job] = set()  # also those that are cancelled, until they have ended

    def start(self) -> None:
        """Jobs start on demand."""

    def stop(self) -> None:
        self.cancel_under(b"")
        for job in self._unfinished:
            release(job.waiters)
        self._unfinished = set()

    def run(self, address: Address, work: Work) -> None:
        """If that job is running, `work` follows it, in place of any that was waiting to."""
        home = self._runtime.visit()
        with self._lock:
            if home is None or not self._runtime.serving:
                return
            if home.ending:
                self._plan(address, _Plan(-NEVER, work, home, cut_short=True))
                return
            job = self._running.get(address)
            if job is not None and not job.home.is_away:
                job.next = work
                return
            if job is not None:
                self._cancel(address)
            job = self._running[address] = _Job(home, work)
            self._unfinished.add(job)
            job.task = home.spawn(self._work(address, job), copy_context())
            job.task.add_done_callback(lambda _: self._finished(address, job))

    def schedule(self, address: Address, due: float, work: Work) -> None:
        """Start `work` once the clock reaches `due`, in place of that job's earlier plan. It may be forgotten."""
        home = self._runtime.visit()
        with self._lock:
            if home is not None and self._runtime.serving:
                self._plan(address, _Plan(due, work, home))

    def _plan(self, address: Address, plan: _Plan) -> None:
        self._scheduled.pop(address, None)
        self._scheduled[address] = plan
        if len(self._scheduled) > _MOST_SCHEDULED:
            del self._scheduled[next(iter(self._scheduled))]

    def start_due_on(self, visit: Visit) -> None:
        """For a caller's loop, as it ticks."""
        if self._scheduled and monotonic() > visit.next_chores:
            visit.next_chores = monotonic() + _START_EVERY
            self.start_due(adopts=True)

    def start_due(self, adopts: bool = False) -> None:
        """Start this loop's jobs that are due. If it `adopts`, also those of loops that have ended."""
        here = self._runtime.visit()
        with self._lock:
            self._unfinished -= {job for job in self._unfinished if job.home.loop.is_closed()}
            if here is not None and self._scheduled:
                now = self._clock()
                due = [at for at, plan in self._scheduled.items() if plan.due <= now and plan.is_for(here, adopts)]
                for address in due:
                    self.run(address, self._scheduled.pop(address).work)

    async def drain(self) -> None:
        async def adopt() -> None:
            self.start_due(adopts=True)

        await (self._runtime.call(adopt) if is_blocking() else adopt())
        this = None if is_blocking() else asyncio.current_task()
        while True:
            with self._lock:
                job = next((each for each in self._unfinished if each.task is not this and not each.home.is_away), None)
                if job is None:
                    return
                job.waiters.append(ended := Waiter[None]())
            while not (await ended.wait(_LOOK_EVERY) or job.home.is_away):
                pass

    def cancel_under(self, path: bytes) -> list[asyncio.Task[Any]]:
        """Returns their tasks."""
        with self._lock:
            for address in [address for address in self._scheduled if address[0].startswith(path)]:
                del self._scheduled[address]
            return [self._cancel(address) for address in list(self._running) if address[0].startswith(path)]

    def _cancel(self, address: Address) -> asyncio.Task[Any]:
        job = self._running.pop(address)
        task, job.next = job.task, None
        assert task is not None
        call_on(job.home.loop, lambda: task is not asyncio.current_task() and task.cancel())
        return task

    async def _work(self, address: Address, job: _Job) -> None:
        while True:
            try:
                await job.work()
            except ClosedError:
                job.next = None
            except (Erased, LockLostError):
                pass
            except Exception as error:  # its text may quote a prompt
                name = type(error).__name__
                logger.warning("background work (%s) raised %s; it will be tried again", address[1], name)
            with self._lock:
                if job.next is None:
                    self._unlist(address, job)
                    return
                job.work, job.next = job.next, None

    def _unlist(self, address: Address, job: _Job) -> bool:
        if is_listed := self._running.get(address) is job:
            del self._running[address]
        return is_listed

    def _finished(self, address: Address, job: _Job) -> None:
        with self._lock:
            self._unfinished.discard(job)
            if self._unlist(address, job) and self._runtime.serving:  # its loop has cancelled it
                self._plan(address, _Plan(-NEVER, job.next or job.work, job.home, cut_short=True))
            release(job.waiters)
