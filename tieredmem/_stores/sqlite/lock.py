"""The lock that every process holds around its write transactions and checkpoints.

Before SQLite 3.51.3, a checkpoint that races another connection's commit can lose that commit. SQLite's own locks allow
the two to overlap, and this one does not. It is a transaction on a second, empty database, which works wherever SQLite
does and is released when its holder dies.

A holder with long work keeps touching that file. Waiters therefore outlast any scrub, but not a holder that is stopped.
"""

import os
import random
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..._threads import native
from ...errors import StoreError

_PULSE = 0.02  # seconds between touches: a waiter learns of a scrub before its commit counts as late

# Closing any descriptor of a file drops all of the process's locks on it, so no thread may be connecting meanwhile.
_creating = native.make_lock()


class LockedError(StoreError):
    """Another writer has the lock."""


class WriteLock:
    """One connection's handle on `<store>-lock`."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._path = store + "-lock"
        self.held_up = False  # it is waiting for long work that is alive. Read from other threads
        self._connect()

    def _connect(self) -> None:
        with _creating:
            _create_like(self._path, self._store)
            self._db = sqlite3.connect(self._path, timeout=0, isolation_level=None, check_same_thread=False)
        self._file = os.stat(self._path)
        self._configured = False

    def acquire(self, patience: float, outlast: bool) -> bool:
        """Returns whether it had to wait. With `outlast`, `patience` counts from the holder's last sign of life."""
        deadline, touched = time.monotonic() + patience, None
        try:
            while True:
                file = self._look()
                if self._try():
                    return touched is not None
                if outlast and touched not in (None, file.st_mtime_ns):
                    self.held_up, deadline = True, time.monotonic() + patience
                touched = file.st_mtime_ns
                if time.monotonic() >= deadline:
                    raise LockedError(f"another writer has kept the store locked for {patience:g} s")
                # SQLite's own waiting backs off to 100 ms, which lets a steady writer starve the others.
                time.sleep(random.uniform(0.0002, 0.002))
        finally:
            self.held_up = False

    def _look(self) -> os.stat_result:
        """People delete lock files. Everyone then moves to the new one."""
        with suppress(FileNotFoundError):
            if os.path.samestat(file := os.stat(self._path), self._file):
                return file
        self._db.close()
        self._connect()
        return self._file

    def _try(self) -> bool:
        try:
            if not self._configured:
                self._db.execute("PRAGMA journal_mode = MEMORY").fetchall()
                self._configured = True
            self._db.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True

    def release(self) -> None:
        self._db.execute("ROLLBACK")

    @contextmanager
    def pulsing(self) -> Iterator[None]:
        """For the holder, around work that may take longer than the others' patience."""
        done = native.make_lock()
        done.acquire()

        def pulse() -> None:
            while not done.acquire(timeout=_PULSE):
                with suppress(OSError):
                    os.utime(self._path)

        native.start_thread("tieredmem-pulse", pulse)
        try:
            yield
        finally:
            done.release()

    def close(self) -> None:
        self._db.close()


def _create_like(path: str, model: str) -> None:
    """SQLite gives its side files the owner and mode of the main file, and so do we."""
    wanted = os.stat(model)
    try:
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600)
    except FileExistsError:
        return
    try:
        if os.name == "posix":
            with suppress(PermissionError):  # only root may give a file away, and only a member may choose its group
                os.fchown(descriptor, wanted.st_uid if os.geteuid() == 0 else -1, wanted.st_gid)
            os.fchmod(descriptor, wanted.st_mode & 0o666)
    finally:
        os.close(descriptor)
