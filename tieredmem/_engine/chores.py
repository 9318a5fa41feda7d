"""The memory layers' background work: at most one task for each name in each namespace."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._stores.protocol import Address
from ..errors import ClosedError, LockLostError

if TYPE_CHECKING:
    from .session import Session

logger = logging.getLogger("tieredmem")

Work = Callable[[], Awaitable[object]]

_MOST_APPOINTMENTS = 4096  # each holds on to a handle, outside the budgets


class Erased(Exception):
    """The namespace was erased after the work that tried to write had begun. It never reaches a user."""


@dataclass(slots=True)
class _Chore:
    next: Work | None
    task: asyncio.Task[None] | None = None


class Chores:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._running: dict[Address, _Chore] = {}
        self._appointments: dict[Address, tuple[float, Work]] = {}
        self.tasks: set[asyncio.Task[Any]] = set()

    def start(self, address: Address, work: Work) -> None:
        """If that chore is running, `work` follows it, in place of any that was waiting to."""
        chore = self._running.get(address)
        if chore is not None and chore.task is not None and not chore.task.done():
            chore.next = work
            return
        chore = self._running[address] = _Chore(work)
        chore.task = self._session.spawn(self._run(address[1], chore), copy_context())
        self.tasks.add(chore.task)
        chore.task.add_done_callback(lambda task: self._finished(address, chore, task))

    def appoint(self, address: Address, due: float, work: Work) -> None:
        """Start `work` once the clock reaches `due`, in place of that chore's last appointment. It may be forgotten."""
        self._appointments.pop(address, None)
        self._appointments[address] = due, work
        if len(self._appointments) > _MOST_APPOINTMENTS:
            del self._appointments[next(iter(self._appointments))]

    def start_due(self) -> None:
        if self._appointments and self._session.serves():
            now = self._session.engine.clock()
            for address in [address for address, (due, _) in self._appointments.items() if due <= now]:
                self.start(address, self._appointments.pop(address)[1])

    async def drain(self) -> None:
        self.start_due()
        while tasks := self.tasks - {asyncio.current_task()}:
            await asyncio.wait(tasks)

    def cancel_under(self, path: bytes) -> None:
        for address in [address for address in self._appointments if address[0].startswith(path)]:
            del self._appointments[address]
        for address in [address for address in self._running if address[0].startswith(path)]:
            chore = self._running.pop(address)
            chore.next = None
            if chore.task is not None and chore.task is not asyncio.current_task():
                chore.task.cancel()

    async def _run(self, name: str, chore: _Chore) -> None:
        while (work := chore.next) is not None:
            chore.next = None
            try:
                await work()
            except ClosedError:
                return
            except (Erased, LockLostError):
                continue
            except Exception as error:  # its text may quote a prompt
                logger.warning("background work (%s) raised %s; it will be tried again", name, type(error).__name__)

    def _finished(self, address: Address, chore: _Chore, task: asyncio.Task[None]) -> None:
        self.tasks.discard(task)
        if self._running.get(address) is chore:
            del self._running[address]
