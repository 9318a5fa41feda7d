"""An open store's connections, and which thread runs a job on which.

A hop to another thread costs as much as a short query, so a call makes at most one:

- A blocking call reads on its own thread, and so does the memory's loop if the read is short.
- A task reads keys through aiosqlite if that is free, and anything else on the reading thread.
- The memory's loop makes a small commit itself if nothing is in its way. Other writes go to the writing thread.
"""

import asyncio
import random
import sqlite3
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ..._threads import native
from ..._threads.waiting import on_new_thread, task_loop
from . import files
from .async_reader import AsyncReader
from .connection import Whereabouts, WritingConnection
from .lock import WriteLock
from .slots import Slot
from .worker import Worker

C = TypeVar("C", bound=sqlite3.Connection)
T = TypeVar("T")

_BLOCKING_READERS = 4


class Connections:
    """Made, and closed, on the memory's own loop."""

    def __init__(self, path: str | None, in_memory: Slot[WritingConnection] | None) -> None:
        self._path = path
        self._home = asyncio.get_running_loop()
        self._connecting = native.make_lock()
        self.whereabouts: Whereabouts | None = None
        self.write_lock: WriteLock | None = None
        self.writing = in_memory or Slot(self._connect_writer, self._forget_side_files)
        self._readers: list[Slot[Any]] = [in_memory or Slot(self._connect_reader) for _ in range(2 + _BLOCKING_READERS)]
        self._at_home, for_tasks, *self._for_threads = self._readers
        self._writing_thread = Worker(self.writing, "tieredmem-writer")
        self._reading_thread = Worker(for_tasks, "tieredmem-reader")
        self.async_reader = None if in_memory else AsyncReader(self._connect_reader)

    def _connect_writer(self) -> WritingConnection:
        db = self._connect(files.connect_writer)
        db.whereabouts, self.write_lock = self.whereabouts, db.lock
        return db

    def _connect_reader(self) -> sqlite3.Connection:
        return self._connect(files.connect_reader)

    def _connect(self, connect: Callable[[str], C]) -> C:
        """Connect only to the files that were first opened."""
        assert self._path is not None
        with self._connecting:
            if self.whereabouts is not None:
                self.whereabouts.check()
            db = connect(self._path)
            try:
                self.whereabouts = self.whereabouts or Whereabouts(self._path)
                self.whereabouts.note_side_files()
            except BaseException:
                db.close()
                raise
            return db

    def _forget_side_files(self) -> None:
        """Forget which side files the store had. SQLite deletes them with its last connection."""
        if self.whereabouts is not None:
            self.whereabouts.forget_side_files()

    def reads_here(self, is_short: bool) -> Slot[Any] | None:
        """Return a connection on which the caller's own thread may read, if it may."""
        loop = task_loop()
        if loop is None:
            for slot in self._for_threads:
                if not slot.in_use:
                    return slot
            return random.choice(self._for_threads)
        return self._at_home if is_short and loop is self._home and not self._at_home.in_use else None

    def read_apart(self, job: Callable[..., T], *args: Any) -> Awaitable[T]:
        return self._reading_thread.run(job, *args)

    @property
    def can_write_here(self) -> bool:
        return task_loop() is self._home and self._writing_thread.is_idle and self.writing.is_ready

    def write_apart(self, job: Callable[..., T], *args: Any) -> Awaitable[T]:
        return self._writing_thread.run(_patiently, job, *args)

    async def close(self) -> None:
        await self._reading_thread.close()
        await self._writing_thread.close()
        if self.async_reader is not None:
            await on_new_thread(self._close_files)

    def _close_files(self) -> None:
        assert self.async_reader is not None
        self.async_reader.close()
        for slot in (*self._readers, self.writing):
            slot.close()


def _patiently(db: WritingConnection, job: Callable[..., T], *args: Any) -> T:
    db.be_patient(True)
    return job(db, *args)
