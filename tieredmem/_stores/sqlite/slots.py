"""Every connection lives in a slot, which one thread uses at a time and which is empty while the process forks.

SQLite tracks its locks for each process. A child that inherited an open connection would inherit the record of them
without the locks themselves, and could lose commits even on a new connection. So all are closed before a fork, and each
is made again on its next use.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Generic, Protocol, TypeVar
from weakref import WeakSet

from ..._threads import native
from ..._threads.waiting import closed_meanwhile

C = TypeVar("C", bound=sqlite3.Connection)
T = TypeVar("T")


class Forkable(Protocol):
    """Holds a connection."""

    @property
    def lock(self) -> AbstractContextManager[Any]:
        """Return the lock whose holder may use, make or close the connection."""

    def empty(self) -> None:
        """Close the connection, which is made again when it is next needed. The caller holds the lock."""


_registering = native.make_rlock()
_all: WeakSet[Forkable] = WeakSet()


def register(slot: Forkable) -> None:
    with _registering:
        _all.add(slot)


@contextmanager
def all_closed() -> Iterator[None]:
    """Wait for the statements that are running, and keep every slot of the process empty during the block."""
    with _registering, ExitStack() as stack:
        every = list(_all)
        # Closing a store's last connection deletes its side files, which one that connected meanwhile would miss.
        for slot in every:
            stack.enter_context(slot.lock)
        for slot in every:
            slot.empty()
        yield


class Slot(Generic[C]):
    """One connection, made on first use."""

    def __init__(
        self, connect: Callable[[], C], lost: Callable[[], None] | None = None, in_memory: bool = False
    ) -> None:
        """Set up a slot that connects when it is first needed.

        `lost` hears that a fork has closed the connection. One that is `in_memory` holds the data, and stays.
        """
        self._connect = connect
        self._lost = lost
        self._in_memory = in_memory
        self.lock = native.make_rlock()
        self._db: C | None = None
        self._closed = False
        self.in_use = False
        register(self)

    @property
    def is_ready(self) -> bool:
        return self._db is not None and not self.in_use

    def run(self, job: Callable[..., T], *args: Any) -> T:
        """Call `job` with the connection, on this thread."""
        with self.lock:
            if self._closed:
                raise closed_meanwhile()
            try:
                self.in_use = True
                if self._db is None:
                    self._db = self._connect()
                return job(self._db, *args)
            finally:
                self.in_use = False
                if self._closed:
                    self._disconnect()

    def close(self) -> None:
        """Close the slot for good, or leave that to a thread that is using it.

        That thread may be waiting for this in a signal's handler.
        """
        self._closed = True
        while not self.in_use:
            if self.lock.acquire(timeout=0.01):
                try:
                    return self._disconnect()
                finally:
                    self.lock.release()

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.close()

    def empty(self) -> None:
        if not self._in_memory:
            self._disconnect()
        if self._lost is not None:
            self._lost()


def run_once(connect: Callable[[], C], job: Callable[..., T], *args: Any) -> T:
    """Run a job on a connection of its own."""
    slot = Slot(connect)
    try:
        return slot.run(job, *args)
    finally:
        slot.close()
