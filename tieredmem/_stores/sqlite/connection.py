"""The connection that writes: it takes turns with other writers, and only on the files that are at the store's path."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...errors import StoreError
from ..protocol import check_format
from .lock import WriteLock

PATIENCE = 10.0  # seconds to wait for another writer, or for a reader that is in a scrub's way
WAL_BYTES = 16 * 2**20  # past this the write-ahead log is restarted, even if that means waiting for readers


def format_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchall()[0][0])


class Whereabouts:
    """Which files a store's names led to when it was opened.

    SQLite goes on writing to files that were deleted or moved, where nobody will look for the data.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._files = {"": os.stat(path)}

    def note_side_files(self) -> None:
        if len(self._files) == 1:
            self._files = self._files | {suffix: os.stat(self.path + suffix) for suffix in ("-wal", "-shm")}

    def forget_side_files(self) -> None:
        self._files = {"": self._files[""]}

    def check(self) -> None:
        for suffix, known in self._files.items():
            try:
                if os.path.samestat(os.stat(self.path + suffix), known):
                    continue
            except (FileNotFoundError, NotADirectoryError):
                pass
            name = os.path.basename(self.path + suffix)
            raise StoreError(f"{name} was deleted, moved or replaced while in use; put it back, or restart the program")


class WritingConnection(sqlite3.Connection):
    """In memory, it has neither a lock nor whereabouts."""

    lock: WriteLock | None = None
    whereabouts: Whereabouts | None = None
    _synced = True
    _patient = True

    @contextmanager
    def turn(self, patience: float | None = None) -> Iterator[None]:
        """Hold the write lock during the block. By default it waits out a scrub, and `PATIENCE` for anything else."""
        if self.lock is None:
            yield
            return
        self._check_files()  # first, so that the lock of a store that took this one's place is left alone
        outlast = patience is None and self._patient
        waited = self.lock.acquire(PATIENCE * self._patient if patience is None else patience, outlast)
        try:
            if waited:
                self._check_files()
            yield
        finally:
            self.lock.release()

    def _check_files(self) -> None:
        if self.whereabouts is not None:
            self.whereabouts.check()

    @contextmanager
    def transaction(self, sync: bool) -> Iterator[None]:
        """Hold the write lock, and run the block as one transaction."""
        self.sync_commits(sync)
        with self.turn():
            self.begin()
            with self:
                yield
            self.bound_log()

    def begin(self) -> None:
        """Start a write transaction, unless a later release has changed the format since the store was opened."""
        self.execute("BEGIN IMMEDIATE")
        try:
            check_format(format_of(self))
        except BaseException:
            self.execute("ROLLBACK")
            raise

    def be_patient(self, patient: bool) -> None:
        """Say whether it waits for other writers. If not, it raises at once."""
        if self._patient != patient:
            self.execute(f"PRAGMA busy_timeout = {int(PATIENCE * 1000 * patient)}").fetchall()
            self._patient = patient

    def sync_commits(self, sync: bool) -> None:
        if self._synced != sync:
            self.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._synced = sync

    def bound_log(self) -> None:
        """Try to restart the write-ahead log if it has grown too large.

        SQLite's own checkpoints never restart the log while readers overlap. The caller holds the lock.
        """
        with suppress(sqlite3.Error, OSError):
            if self.whereabouts is not None and os.path.getsize(self.whereabouts.path + "-wal") > WAL_BYTES:
                self.checkpoint("RESTART", 0.1)

    def checkpoint(self, mode: str, wait: float) -> bool:
        """Run a checkpoint, and tell whether nothing was in its way. The caller holds the lock."""
        self.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}").fetchall()
        try:
            return not self.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()[0][0]
        finally:
            self.execute(f"PRAGMA busy_timeout = {int(PATIENCE * 1000 * self._patient)}").fetchall()

    def close(self) -> None:
        super().close()
        if self.lock is not None:
            self.lock.close()
