"""The store protocol over two connections, so that a read never queues behind a commit."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import closing, suppress
from typing import Any, TypeVar
from uuid import uuid4

from ..._model import (
    Address,
    Candidate,
    Commit,
    Committed,
    Conflict,
    Erasure,
    FeedPage,
    LogPage,
    Record,
    Rewrite,
    Survey,
)
from ...errors import ClosedError, StoreError
from ..keyuse import PLAIN, KeyUse, Ring
from ..protocol import check_format
from . import connection, erasures, feed, files, maintenance, queries, scrubbing
from .commits import Committer
from .connection import Whereabouts, WritingConnection
from .lock import WriteLock
from .worker import Worker

T = TypeVar("T")

_SHORT_READS = queries.scan, queries.read_log

# SQLite tracks its locks per process, and a child inherits the record of them without the locks themselves.
_inherited: set[str] = set()


class SQLiteStore:
    """A `Backend` in a SQLite file, or in memory."""

    def __init__(self, path: str | None, disk_bytes: int | None) -> None:
        self.shared = path is not None
        self.selective = False
        self.reads_in_turn = True
        self.shards = 1
        self.largest_commit = float("inf")
        self.may_create = True
        self.erasure_margin = erasures.MARGIN
        self.file = self._path = path
        self._feed_bytes = min(feed.FEED_BYTES, max(2**16, disk_bytes // 16)) if disk_bytes else feed.FEED_BYTES
        self._committer = Committer(self._feed_bytes)
        self._writer: Worker | None = None
        self._reader: Worker | None = None
        self._lock: WriteLock | None = None
        self._scrubbing = False
        self._whereabouts: Whereabouts | None = None
        self._memory_name = uuid4().hex
        self.name = path or self._memory_name
        self._memory_keeper: WritingConnection | None = None

    def shard_of(self, path: bytes) -> int:
        return 0

    @property
    def held_up(self) -> bool:
        return self._scrubbing or (self._lock is not None and self._lock.held_up)

    async def open(self, ring: Ring = (PLAIN,)) -> int:
        position = await self._connect()
        try:
            (await self.key_use()).check(ring)
        except StoreError:
            await self.close()
            raise
        return position

    async def _connect(self) -> int:
        try:
            files.check_sqlite()
            writer = Worker(self._connect_writer)
            await writer.start()
            self._writer = self._reader = writer
            position = await writer.run(feed.position)
            if (path := self._path) is not None:
                reader = Worker(lambda: files.connect_reader(path))
                await reader.start()
                self._reader = reader
                await reader.run(self._read_feed, position, 0)  # connects now, while the file is known to be there
            return position
        except BaseException as error:
            await self.close()
            if isinstance(error, sqlite3.Error | OSError | StoreError):
                raise self._failure("open", error) from error
            raise

    def _connect_writer(self) -> WritingConnection:
        if self._path is None:
            self._memory_keeper = self._memory_keeper or files.connect_memory(self._memory_name, _Keeper)
            return files.connect_memory(self._memory_name)
        # SQLite puts its side files beside a link's target, and every process must agree on the lock's place.
        self._path = os.path.realpath(self._path)
        if not (self.may_create or (os.path.isfile(self._path) and os.path.getsize(self._path))):
            raise StoreError("there is no store there")
        if self._path in _inherited:
            raise StoreError("it was open in the parent when this process was forked; open it only after forking")
        db = files.connect_writer(self._path)
        self._lock, self._whereabouts = db.lock, db.whereabouts
        return db

    async def close(self) -> None:
        try:
            if self._writer is not None and not self._writer.closing and self._committer.has_written:
                with suppress(StoreError):
                    await self._run(self._writer, "close", self._committer.leave)
            for worker in self._workers():
                await worker.close()
        except sqlite3.Error as error:
            raise self._failure("close", error) from error
        self._reader = self._writer = None

    def abandon(self) -> None:
        for worker in self._workers():
            worker.abandon()
        self._reader = self._writer = None

    def _workers(self) -> list[Worker]:
        return [worker for worker in dict.fromkeys((self._reader, self._writer)) if worker is not None]

    def forked(self) -> None:
        if self._path is not None:
            _inherited.add(os.path.realpath(self._path))

    def commit(self, commit: Commit) -> Awaitable[Committed | Conflict]:
        return self._run(self._writer, "write to", self._committer.commit, commit)

    def commit_blocking(self, commit: Commit) -> Committed | Conflict:
        try:
            if self._whereabouts is not None:
                self._whereabouts.check(only_main=True)
            with closing(self._connect_writer()) as db:
                outcome = self._committer.commit(db, commit)
                self._committer.leave(db)
                return outcome
        except (sqlite3.Error, OSError, StoreError) as error:
            raise self._failure("write to", error) from error

    async def forget(self, erased: bytes) -> None:
        """A scrub does this."""

    async def scrub(self, erased: Sequence[bytes] | None, clock: Callable[[], float]) -> None:
        if self._path is None:
            return
        self._scrubbing = True
        try:
            emptied = await self._run(self._writer, "scrub", scrubbing.scrub, erased, clock)
        finally:
            self._scrubbing = False
        deadline = time.monotonic() + connection.PATIENCE
        while not emptied:  # a try at a time, so that commits go on between them
            if time.monotonic() > deadline:
                cause = "a long read keeps deleted data in the write-ahead log; try again when it has ended"
                raise self._failure("scrub", StoreError(cause))
            await asyncio.sleep(0.05)
            emptied = await self._run(self._writer, "scrub", scrubbing.empty_log, clock)

    def read(self, addresses: Sequence[Address]) -> Awaitable[dict[Address, Record]]:
        return self._run(self._reader, "read", queries.read, addresses)

    def scan(
        self, path: bytes, prefix: str, after: str | None, limit: int, values: bool
    ) -> Awaitable[tuple[list[tuple[str, Record]], bool]]:
        return self._run(self._reader, "read", queries.scan, path, prefix, after, limit, values)

    def count(self, path: bytes, prefix: str, now: float) -> Awaitable[int]:
        return self._run(self._reader, "read", queries.count, path, prefix, now)

    def children(self, path: bytes, after: bytes | None, limit: int, now: float) -> Awaitable[list[bytes]]:
        return self._run(self._reader, "read", queries.children, path, after, limit, now)

    def tagged(self, path: bytes, tag: str, after: bytes | None) -> Awaitable[tuple[list[bytes], bytes | None]]:
        return self._run(self._reader, "read", queries.tagged, path, tag, after)

    def log_names(self, path: bytes, after: str | None, limit: int) -> Awaitable[list[str]]:
        return self._run(self._reader, "read", queries.log_names, path, after, limit)

    def read_log(
        self, address: Address, writer: int, limit: int, after: int = 0, before: int | None = None, reverse: bool = True
    ) -> Awaitable[LogPage]:
        return self._run(self._reader, "read", queries.read_log, address, writer, limit, after, before, reverse)

    def read_feed(self, position: int, writer: int, following: object = None) -> Awaitable[FeedPage]:
        return self._run(self._reader, "read", self._read_feed, position, writer)

    def _read_feed(self, db: sqlite3.Connection, position: int, writer: int) -> FeedPage:
        if self._whereabouts is not None:
            self._whereabouts.check()  # others' commits now go to other files
        check_format(connection.format_of(db))
        return feed.page(db, position, writer)

    def erasures(self, written: Collection[bytes], since: float, writer: int) -> Awaitable[list[Erasure]]:
        return self._run(self._reader, "read", erasures.since, written, since, writer)

    def survey(self, expired_before: float) -> Awaitable[Survey]:
        return self._run(self._reader, "read", queries.survey, expired_before)

    def candidates(self, limit: int) -> Awaitable[list[Candidate]]:
        return self._run(self._reader, "read", queries.candidates, limit)

    def walk(self, path: bytes, after: Address | None) -> Awaitable[list[tuple[Address, Record]]]:
        return self._run(self._reader, "read", maintenance.walk, path, after)

    def walk_logs(self, path: bytes, after: Address | None) -> Awaitable[list[Address]]:
        return self._run(self._reader, "read", maintenance.walk_logs, path, after)

    def key_use(self) -> Awaitable[KeyUse]:
        return self._run(self._reader, "read", maintenance.key_use)

    def swap_key_use(self, old: KeyUse, new: KeyUse) -> Awaitable[bool]:
        return self._run(self._writer, "write to", maintenance.swap_key_use, old, new)

    def rings_in_use(self, within: float) -> Awaitable[list[Ring]]:
        return self._run(self._reader, "read", maintenance.rings_in_use, within)

    def rewrite(self, rewrites: Sequence[Rewrite]) -> Awaitable[None]:
        return self._run(self._writer, "write to", maintenance.rewrite, rewrites)

    async def backup(self, target: str) -> None:
        if self._path is None:
            return await self._run(self._writer, "back up", maintenance.copy, target)
        try:  # on a connection of its own, so that neither reads nor commits queue behind it
            await asyncio.to_thread(maintenance.copy_file, self._path, target)
        except sqlite3.Error as error:
            raise self._failure("back up", error) from error

    def check(self) -> Awaitable[list[str]]:
        return self._run(self._reader, "check", maintenance.check)

    def shrink(self) -> Awaitable[bool]:
        return self._run(self._writer, "compact", maintenance.shrink)

    async def _run(self, worker: Worker | None, verb: str, job: Callable[..., T], *args: Any) -> T:
        if worker is None or worker.closing:
            raise ClosedError("the memory was closed during this call")
        try:
            return await (worker.run_together if job in _SHORT_READS else worker.run)(job, *args)
        except ClosedError:
            raise
        except Exception as error:  # a damaged row can fail in any way
            raise self._failure(verb, error) from error

    def _failure(self, verb: str, error: Exception) -> StoreError:
        kind = type(error) if isinstance(error, StoreError) else StoreError
        cause = error if isinstance(error, sqlite3.Error | OSError | StoreError) else type(error).__name__
        return kind(f"cannot {verb} the store {self._path or ':memory:'}: {cause}")


class _Keeper(WritingConnection):
    """An in-memory database lasts as long as a connection to it, and this one lasts as long as the store."""

    def __del__(self) -> None:
        # A mere holder could be finalised after its connection, which from Python 3.13 warns that it was left open.
        self.close()
