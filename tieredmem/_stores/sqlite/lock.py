"""The lock that every process holds around its write transactions and checkpoints.

Before SQLite 3.51.3, a checkpoint that races another connection's commit can lose that commit. SQLite's own locks allow
the two to overlap, and this one does not. It is the operating system's lock on an empty file, which is released when
its holder dies.

A holder with long work keeps touching that file. Waiters therefore outlast any scrub, but not a holder that is stopped.
"""

import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ..._threads import native
from ...errors import StoreError

_PULSE = 0.02  # seconds between touches: a waiter learns of a scrub before its commit counts as late

if sys.platform == "win32":
    import errno
    import msvcrt

    def _lock(descriptor: int) -> None:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError as error:
            if error.errno in (errno.EACCES, 0):  # Windows' word for a lock that is taken, and Wine's
                raise BlockingIOError from None
            raise

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


class LockedError(StoreError):
    """Another writer has the lock."""


class WriteLock:
    """One connection's handle on `<store>-lock`."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._path = store + "-lock"
        self.held_up = False  # it is waiting for long work that is alive. Read from other threads
        self._open()

    def _open(self) -> None:
        _create_like(self._path, self._store)
        self._file = open(self._path, "r+b", buffering=0)  # noqa: SIM115  until `close`
        self._identity = os.fstat(self._file.fileno())

    def acquire(self, patience: float, outlast: bool) -> bool:
        """Take the lock, and tell whether it had to wait.

        With `outlast`, `patience` counts from the holder's last sign of life.
        """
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
        """Return the lock file's status, opening the file anew if it is gone or replaced.

        People delete lock files. Everyone then moves to the new one.
        """
        with suppress(FileNotFoundError):
            if os.path.samestat(file := os.stat(self._path), self._identity):
                return file
        self._file.close()
        self._open()
        return self._identity

    def _try(self) -> bool:
        try:
            _lock(self._file.fileno())
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        _unlock(self._file.fileno())

    @contextmanager
    def pulsing(self) -> Iterator[None]:
        """Touch the lock file now and then during the block, to show that its holder is alive.

        It is for work that may take longer than the others' patience.
        """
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
        self._file.close()


def _create_like(path: str, model: str) -> None:
    """Create an empty file with the owner and mode of `model`, unless it exists.

    SQLite gives its side files the owner and mode of the main file, and so do we.
    """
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
