"""The memory layers' background work: at most one task for each name in each namespace."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

from ..._model import Address
from ...errors import ClosedError, LockLostError
from ..runtime import Runtime

logger = logging.getLogger("tieredmem")

Work = Callable[[], Awaitable[object]]

_MOST_SCHEDULED = 4096  # each holds on to a handle, outside the budgets


class Erased(Exception):
    """The namespace was erased after the work that tried to write had begun. It never reaches a user."""


@dataclass(slots=True)
class _Job:
    """A running task, and the work that is to follow in it."""

    next: Work | None
    task: asyncio.Task[None] | None = None


class BackgroundJobs:
    """Runs work now or at a time, until it is done, or its namespace is erased, or the memory closes."""

    def __init__(self, runtime: Runtime, clock: Callable[[], float]) -> None:
        self._runtime = runtime
        self._clock = clock
        self.stop()

    def start(self) -> None:
        """Jobs start on demand."""

    def stop(self) -> None:
        self._running: dict[Address, _Job] = {}
        self._scheduled: dict[Address, tuple[float, Work]] = {}
        self.tasks: set[asyncio.Task[Any]] = set()

    def run(self, address: Address, work: Work) -> None:
        """If that job is running, `work` follows it, in place of any that was waiting to."""
        job = self._running.get(address)
        if job is not None and job.task is not None and not job.task.done():
            job.next = work
            return
        job = self._running[address] = _Job(work)
        job.task = self._runtime.spawn(self._work(address[1], job), copy_context())
        self.tasks.add(job.task)
        job.task.add_done_callback(lambda task: self._finished(address, job, task))

    def schedule(self, address: Address, due: float, work: Work) -> None:
        """Start `work` once the clock reaches `due`, in place of that job's earlier plan. It may be forgotten."""
        self._scheduled.pop(address, None)
        self._scheduled[address] = due, work
        if len(self._scheduled) > _MOST_SCHEDULED:
            del self._scheduled[next(iter(self._scheduled))]

    def start_due(self) -> None:
        if self._scheduled and self._runtime.serves():
            now = self._clock()
            for address in [address for address, (due, _) in self._scheduled.items() if due <= now]:
                self.run(address, self._scheduled.pop(address)[1])

    async def drain(self) -> None:
        self.start_due()
        while tasks := self.tasks - {asyncio.current_task()}:
            await asyncio.wait(tasks)

    def cancel_under(self, path: bytes) -> None:
        for address in [address for address in self._scheduled if address[0].startswith(path)]:
            del self._scheduled[address]
        for address in [address for address in self._running if address[0].startswith(path)]:
            job = self._running.pop(address)
            job.next = None
            if job.task is not None and job.task is not asyncio.current_task():
                job.task.cancel()

    async def _work(self, name: str, job: _Job) -> None:
        while (work := job.next) is not None:
            job.next = None
            try:
                await work()
            except ClosedError:
                return
            except (Erased, LockLostError):
                continue
            except Exception as error:  # its text may quote a prompt
                logger.warning("background work (%s) raised %s; it will be tried again", name, type(error).__name__)

    def _finished(self, address: Address, job: _Job, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        if self._running.get(address) is job:
            del self._running[address]
