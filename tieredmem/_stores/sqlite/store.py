"""The store protocol over SQLite. `connections` says which thread runs what."""

import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any, Self, TypeVar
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
from ..._threads.waiting import closed_meanwhile, offload, pause
from ...errors import ClosedError, StoreError
from ..keyuse import PLAIN, KeyUse, Ring
from ..protocol import check_format
from . import connection, erasures, feed, files, maintenance, queries, scrubbing, slots
from .commits import Committer, is_small
from .connections import Connections
from .lock import LockedError

T = TypeVar("T")

_QUICK_COMMIT = 0.005  # seconds. After a slower one a hop costs little, and the memory's loop has timers to keep
_SHORT_LOG = 512  # items


class SQLiteStore:
    """A `Backend` in a SQLite file, or in memory."""

    def __init__(self, path: str | None, disk_bytes: int | None) -> None:
        self.shared = path is not None
        self.selective = False
        self.reads_in_turn = True
        self.shards = 1
        self.largest_commit = self.usual_commit = float("inf")
        self.clock = None
        self.may_create = True
        self.erasure_margin = erasures.MARGIN
        self.file = self._path = path
        self.name = path or uuid4().hex
        self._feed_bytes = min(feed.FEED_BYTES, max(2**16, disk_bytes // 16)) if disk_bytes else feed.FEED_BYTES
        self._in_memory = slots.Slot(files.connect_memory, in_memory=True) if path is None else None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._committer = Committer(self._feed_bytes)
        self._open: Connections | None = None
        self._scrubbing = False
        self._commits_are_quick = True

    def for_child(self) -> Self:
        """Return the same store, not yet open, for a forked child. A store in memory keeps what it had."""
        child = copy(self)
        SQLiteStore._start_afresh(child)
        return child

    def shard_of(self, path: bytes) -> int:
        return 0

    @property
    def held_up(self) -> bool:
        lock = None if (connections := self._open) is None else connections.write_lock
        return self._scrubbing or (lock is not None and lock.held_up)

    @property
    def _connections(self) -> Connections:
        if (connections := self._open) is None:
            raise closed_meanwhile()
        return connections

    async def open(self, ring: Ring = (PLAIN,)) -> int:
        try:
            position = await self._connect()
            (await self.key_use()).check(ring)
        except BaseException:
            await self.close()
            raise
        return position

    async def _connect(self) -> int:
        try:
            files.check_sqlite()
            if self._path is not None:
                # SQLite puts its side files beside a link's target, and every process must agree on the lock's place.
                self._path = os.path.realpath(self._path)
                if not (self.may_create or (os.path.isfile(self._path) and os.path.getsize(self._path))):
                    raise StoreError("there is no store there")
            self._open = Connections(self._path, self._in_memory)
            return await self._open.write_apart(feed.position)
        except (sqlite3.Error, OSError, StoreError) as error:
            raise self._failure("open", error) from error

    async def close(self) -> None:
        if self._open is None:
            return
        if self._committer.has_written:
            with suppress(StoreError):
                await self._write("close", self._committer.leave)
        connections, self._open = self._open, None
        try:
            await connections.close()
        except sqlite3.Error as error:
            raise self._failure("close", error) from error

    async def commit(self, commit: Commit) -> Committed | Conflict:
        connections, started, outcome = self._connections, time.monotonic(), None
        if not is_small(commit):
            return await self._write("write to", self._committer.commit, commit)
        if self._commits_are_quick and connections.can_write_here:
            try:
                outcome = connections.writing.run(self._committer.commit_at_once, commit)
            except Exception as error:
                raise self._failure("write to", error) from error
        if outcome is None:
            outcome = await self._write("write to", self._committer.commit, commit)
        self._commits_are_quick = time.monotonic() - started < _QUICK_COMMIT
        return outcome

    async def sync(self, shard: int) -> None:
        """Do nothing, since a commit syncs by itself."""

    async def forget(self, erased: bytes) -> None:
        """Do nothing, since a scrub takes erased paths out of the feed."""

    async def scrub(self, erased: Sequence[bytes] | None, clock: Callable[[], float]) -> None:
        if self._path is None:
            return
        self._scrubbing = True
        try:
            emptied = await self._write("scrub", scrubbing.scrub, erased, clock)
        finally:
            self._scrubbing = False
        deadline = time.monotonic() + connection.PATIENCE
        while not emptied:  # a try at a time, so that commits go on between them
            if time.monotonic() > deadline:
                cause = "a long read keeps deleted data in the write-ahead log; try again when it has ended"
                raise self._failure("scrub", StoreError(cause))
            await pause(0.05)
            emptied = await self._write("scrub", scrubbing.empty_log, clock)

    async def read(self, addresses: Sequence[Address]) -> dict[Address, Record]:
        connections = self._connections
        reader = connections.async_reader
        try:
            if (slot := connections.reads_here(is_short=True)) is not None:
                return slot.run(queries.read, addresses)
            fits = 0 < len(addresses) <= queries.MOST_READ
            if reader is not None and fits and (rows := await reader.query(*queries.reading(addresses))) is not None:
                return queries.records_in(rows, addresses)
            return await connections.read_apart(queries.read, addresses)
        except ClosedError:
            raise
        except Exception as error:
            raise self._failure("read", error) from error

    def scan(
        self, path: bytes, prefix: str, after: str | None, limit: int, values: bool
    ) -> Awaitable[tuple[list[tuple[str, Record]], bool]]:
        return self._read(queries.scan, path, prefix, after, limit, values)

    def count(self, path: bytes, prefix: str, now: float) -> Awaitable[int]:
        return self._read(queries.count, path, prefix, now)

    def children(self, path: bytes, after: bytes | None, limit: int, now: float) -> Awaitable[list[bytes]]:
        return self._read(queries.children, path, after, limit, now)

    def tagged(self, path: bytes, tag: str, after: bytes | None) -> Awaitable[tuple[list[bytes], bytes | None]]:
        return self._read(queries.tagged, path, tag, after)

    def log_names(self, path: bytes, after: str | None, limit: int) -> Awaitable[list[str]]:
        return self._read(queries.log_names, path, after, limit)

    def read_log(
        self, address: Address, writer: int, limit: int, after: int = 0, before: int | None = None, reverse: bool = True
    ) -> Awaitable[LogPage]:
        return self._read(
            queries.read_log, address, writer, limit, after, before, reverse, is_short=limit <= _SHORT_LOG
        )

    def read_feed(self, position: int, writer: int, following: object = None) -> Awaitable[FeedPage]:
        return self._read(self._read_feed, position, writer, is_short=True)

    def _read_feed(self, db: sqlite3.Connection, position: int, writer: int) -> FeedPage:
        if (whereabouts := self._connections.whereabouts) is not None:
            whereabouts.check()  # others' commits now go to other files
        check_format(connection.format_of(db))
        return feed.page(db, position, writer)

    def erasures(self, written: Collection[bytes], since: float, writer: int) -> Awaitable[list[Erasure]]:
        return self._read(erasures.since, written, since, writer)

    def survey(self, expired_before: float) -> Awaitable[Survey]:
        return self._read(queries.survey, expired_before, is_short=True)

    def candidates(self, limit: int) -> Awaitable[list[Candidate]]:
        return self._read(queries.candidates, limit)

    def walk(self, path: bytes, after: Address | None) -> Awaitable[list[tuple[Address, Record]]]:
        return self._read(maintenance.walk, path, after)

    def walk_logs(self, path: bytes, after: Address | None) -> Awaitable[list[Address]]:
        return self._read(maintenance.walk_logs, path, after)

    def key_use(self) -> Awaitable[KeyUse]:
        return self._read(maintenance.key_use, is_short=True)

    def swap_key_use(self, old: KeyUse, new: KeyUse) -> Awaitable[bool]:
        return self._write("write to", maintenance.swap_key_use, old, new)

    def rings_in_use(self, within: float) -> Awaitable[list[Ring]]:
        return self._read(maintenance.rings_in_use, within)

    def rewrite(self, rewrites: Sequence[Rewrite]) -> Awaitable[None]:
        return self._write("write to", maintenance.rewrite, rewrites)

    async def backup(self, target: str) -> None:
        if self._path is None:
            return await self._write("back up", maintenance.copy, target)
        try:  # on a connection of its own, so that neither reads nor commits queue behind it
            await offload(slots.run_once, partial(files.connect_for_copy, self._path), maintenance.copy, target)
        except sqlite3.Error as error:
            raise self._failure("back up", error) from error

    def check(self) -> Awaitable[list[str]]:
        return self._read(maintenance.check, verb="check")

    def shrink(self) -> Awaitable[bool]:
        return self._write("compact", maintenance.shrink)

    async def _read(self, job: Callable[..., T], *args: Any, is_short: bool = False, verb: str = "read") -> T:
        connections = self._connections
        try:
            if (slot := connections.reads_here(is_short)) is not None:
                return slot.run(job, *args)
            return await connections.read_apart(job, *args)
        except ClosedError:
            raise
        except Exception as error:  # a damaged row can fail in any way
            raise self._failure(verb, error) from error

    async def _write(self, verb: str, job: Callable[..., T], *args: Any) -> T:
        try:
            return await self._connections.write_apart(job, *args)
        except ClosedError:
            raise
        except Exception as error:
            raise self._failure(verb, error) from error

    def _failure(self, verb: str, error: Exception) -> StoreError:
        kind = type(error) if isinstance(error, StoreError) and type(error) is not LockedError else StoreError
        cause = error if isinstance(error, sqlite3.Error | OSError | StoreError) else type(error).__name__
        return kind(f"cannot {verb} the store {self._path or ':memory:'}: {cause}")
