"""A namespace: its keys, and the way to its children, logs, rankings, queues, batches and locks."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

from .. import _checks as checks
from .._admin.exporting import export
from .._admin.files import File
from .._admin.importing import import_
from .._checks import Duration, Key
from .._codec import paths
from .._core.entry import NO_SPACE
from .._model import NEVER
from .batch import Batch
from .blocking import SyncNamespace
from .calls import Calls
from .lock import Lease, Locked
from .log import Log
from .queue import Queue, checked_policy
from .ranking import Ranking

_new = object.__new__


class Namespace(Calls):
    """An isolated set of keys, logs and locks. Made by `namespace()`, cheaply enough to do so for every message."""

    __slots__ = ()

    def namespace(self, *segments: Key, readonly: bool = False) -> "Namespace":
        """Make a handle on a namespace below this one. That takes no I/O, and is cheap enough for every message.

        A handle reaches neither its parent nor its siblings.

        Args:
            *segments: The way to it, such as `"user", 42`. Each is written as a key is. With none, the handle is on
                this namespace.
            readonly: Whether writes through the handle, and through all made from it, are refused. Loads then return
                their results without storing them.

        Returns:
            The handle.

        Raises:
            LimitError: The whole path is longer than 512 bytes.
        """
        child: Namespace = _new(Namespace)  # `Calls.__init__`, inlined for speed
        child._engine = self._engine
        child._tiers = tiers = self._tiers
        child._readonly = readonly or self._readonly
        space = tiers.spaces.by_path.get(self._path, NO_SPACE)
        for segment in segments:  # one that is in RAM is found by its names. True and 1.0 equal 1, but are no segments
            space = space.children.get(segment, NO_SPACE) if type(segment) is str or type(segment) is int else NO_SPACE
        if space is NO_SPACE:
            child._path = checks.child_path(self._path, segments)
            space = tiers.spaces.by_path.get(child._path, NO_SPACE)
        else:
            child._path = space.path
        child._entries = space.entries
        return child

    @property
    def sync(self) -> SyncNamespace:
        """The blocking form of this handle, for threads and for programs with no event loop."""
        return SyncNamespace(self)

    async def namespaces(self) -> AsyncIterator[str]:
        """List the namespaces directly below this one that lead to any live entry or log.

        Yields:
            Their segments, in code point order.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        async for child in self._engine.scans.children(self._path):
            if paths.is_users(child):
                yield paths.segment_name(child)

    def log(self, name: Key) -> Log:
        """Make a handle on a log, without I/O.

        Args:
            name: The log's name. Names of logs never collide with keys.

        Returns:
            The handle.

        Raises:
            LimitError: The name is longer than 1,024 bytes.
        """
        return Log(self._engine, self._path + paths.LOGS, self._readonly, checks.key(name, "log name"))

    def ranking(self, name: Key) -> Ranking:
        """Make a handle on a leaderboard, without I/O.

        Args:
            name: The ranking's name, which collides with no key, log or queue.

        Returns:
            The handle.

        Raises:
            LimitError: The name is longer than 256 bytes.
        """
        return Ranking(
            self._engine, self._path + paths.RANKING + paths.segment(checks.layer_name(name)), self._readonly
        )

    def queue(self, name: Key, *, max_attempts: int = 10, backoff: Duration = 1, lease: Duration = 30) -> Queue:
        """Make a handle on a queue of jobs, without I/O. The options apply to the jobs that this handle takes.

        Args:
            name: The queue's name, which collides with no key, log or ranking.
            max_attempts: How often a job is tried before it waits in `failed()`.
            backoff: The pause after a job's first failure. It doubles with each further one, up to an hour.
            lease: How long a job stays with a worker that has died or stalled. It is renewed while the block runs.

        Returns:
            The handle.

        Raises:
            LimitError: The name is longer than 256 bytes.
        """
        path = self._path + paths.QUEUE + paths.segment(checks.layer_name(name))
        return Queue(self._engine, path, self._readonly, checked_policy(max_attempts, backoff, lease))

    def batch(self, durable: bool | None = None) -> Batch:
        """Collect writes in an `async with` block, and apply all of them or none when it ends without an exception.

        Args:
            durable: Whether to wait until it is on disk. By default it does if it has a requirement, or an important
                write.

        Returns:
            The batch.

        Raises:
            ReadOnlyError: The handle is read-only.
        """
        return Batch(self._writable(), self._path, durable)

    def lock(
        self, name: Key, *, ttl: Duration = 30, timeout: Duration | None = None
    ) -> AbstractAsyncContextManager[Lease]:
        """Exclude other tasks, threads and processes in an `async with` block.

        The holder sees all that earlier holders wrote. The lock is not re-entrant.

        Args:
            name: The lock's name, within this namespace.
            ttl: How long others wait if the holder dies or stalls. The lease is renewed while the block runs.
            timeout: How long to wait for the lock. With 0 it tries once, and with None it waits for good.

        Returns:
            A context manager, which gives a `Lease`.

        Raises:
            LockTimeoutError: On entering: the lock was not free within `timeout`.
            LockLostError: On leaving: the lease ran out while the lock was held.
            RuntimeError: This task already holds the lock.
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        lease = checks.seconds(ttl, "ttl")
        if lease == NEVER:
            raise ValueError("a lock's ttl must be finite")
        patience = NEVER if timeout is None else checks.seconds(timeout, "timeout", zero=True)
        name = "lock " + checks.key(name, "lock name")
        return Locked(self._writable(), self._path, name, lease, patience)

    async def export(self, target: File, *, skip_damaged: bool = False) -> int:
        """Write this namespace and all below it as JSON Lines, unencrypted.

        Args:
            target: A path, or an open file.
            skip_damaged: Whether to leave out damaged values instead of raising.

        Returns:
            The number of values.

        Raises:
            DecodeError: A value is damaged, and `skip_damaged` is false.
            OSError: The file cannot be written.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        return await export(self._engine, self._path, target, (lambda _place: None) if skip_damaged else None)

    async def import_(self, source: File) -> int:
        """Add an export's contents below this namespace, durably, once all its lines are known to be good.

        Args:
            source: A path, or an open file.

        Returns:
            The number of values.

        Raises:
            ExportFormatError: A line is bad, or the file is cut short. Nothing was imported.
            OSError: The file cannot be read.
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        return await import_(self._writable(), self._path, source)
