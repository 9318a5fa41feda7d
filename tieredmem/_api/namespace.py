"""A namespace: its keys, and the way to its children, logs, batches and locks."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager

from .. import _checks as checks
from .._checks import Duration, Key
from .._codec import paths
from .._engine import scans
from .._engine.atomics import State
from .._stores.protocol import NEVER, Clear, Erase, Op, Put
from .._transfer.exporting import export
from .._transfer.files import File
from .._transfer.importing import import_
from .atomics import Atomics
from .batch import EPOCH_KEY, Batch
from .loading import Loading
from .lock import Lease, locked
from .log import Log


class Namespace(Loading, Atomics):
    """An isolated set of keys, logs and locks. Made by `namespace()`, cheaply enough to do so for every message."""

    __slots__ = ()

    def namespace(self, *segments: Key, readonly: bool = False) -> "Namespace":
        """A handle on a namespace below this one, or with no segments, on this one. It cannot reach upwards."""
        return Namespace(self._engine, checks.child_path(self._path, segments), readonly or self._readonly)

    async def namespaces(self) -> AsyncIterator[str]:
        """The segments directly below this namespace that lead to any live entry or log, in code point order."""
        async for child in scans.children(self._engine, self._path):
            if paths.is_users(child):
                yield paths.segment_name(child)

    def log(self, name: Key) -> Log:
        """A handle on a log. Logs' names are apart from keys."""
        return Log(self._engine, self._path + paths.LOGS, self._readonly, checks.key(name, "log name"))

    def batch(self, durable: bool | None = None) -> Batch:
        """`async with ns.batch() as b:` collects writes, and applies them all or not at all."""
        return Batch(self._writable(), self._path, durable)

    def lock(
        self, name: Key, *, ttl: Duration = 30, timeout: Duration | None = None
    ) -> AbstractAsyncContextManager[Lease]:
        """Exclude other tasks and processes. The holder sees all that earlier holders wrote.

        The lease is renewed while the block runs; `ttl` is how long others wait if this process dies or stalls.
        """
        lease = checks.seconds(ttl, "ttl")
        if lease == NEVER:
            raise ValueError("a lock's ttl must be finite")
        patience = NEVER if timeout is None else checks.seconds(timeout, "timeout", zero=True)
        name = "lock " + checks.key(name, "lock name")
        return locked(self._writable(), self._path + paths.LOCKS, name, lease, None if patience == NEVER else patience)

    async def clear(self, *, durable: bool | None = None) -> None:
        """Delete this namespace's own keys and logs. The namespaces below it stay."""
        await self._write("clear", (Clear(self._path), Clear(self._path + paths.LOGS)), self._is_durable(durable))

    async def erase(self, *, scrub: bool = True) -> None:
        """Delete this namespace and all below it, durably, and keep work that is under way from writing there.

        By default it also removes every trace of them from the store's files, which rewrites the whole store. With
        `scrub=False` the cost depends on the erased data alone, and a later `TieredMemory.scrub()` removes the traces.
        """
        session = self._writable().session
        if session is not None and session.serves():
            session.chores.cancel_under(self._path)
            session.locks.erasing(self._path)
        # Shards can refuse a commit apart, and an erasure that reaches them all must not be sent to one twice.
        alone = self._engine.store.shards != 1 and paths.spans_partitions(self._path)
        await self._write("erase", (Erase(self._path, alone * int(self._engine.writer.room)),), durable=True)
        await self._engine.lifecycle.ready()
        await self._engine.store.forget(self._path)
        if scrub:
            await (await self._engine.lifecycle.ready()).scrubber.scrub(self._path)

    async def export(self, target: File, *, skip_damaged: bool = False) -> int:
        """Write this namespace and all below it as JSON Lines, unencrypted. Returns the number of values."""
        return await export(self._engine, self._path, target, (lambda _place: None) if skip_damaged else None)

    async def import_(self, source: File) -> int:
        """Add an export's contents below this namespace, durably, once all its lines are known to be good."""
        return await import_(self._writable(), self._path, source)

    async def epoch(self) -> int:
        """A token that `Batch.require(epoch=...)` accepts until this namespace, or one above it, is erased."""
        # It is the version of a hidden entry, which an erasure deletes like any other and so leaves no tombstone.
        known = await self._writable().reads.peek(self._path + paths.EPOCH, EPOCH_KEY)
        return await self._begin_epoch() if known is None else known.version

    async def _begin_epoch(self) -> int:
        engine, path = self._engine, self._path + paths.EPOCH
        fresh = engine.record(engine.codec.encode(None), NEVER, 0.5, (), False)

        def compute(state: State) -> tuple[Sequence[Op], int]:
            stored = state.get(path, EPOCH_KEY, 0.0)
            return ((Put(path, EPOCH_KEY, fresh),), fresh.version) if stored is None else ((), stored.version)

        epoch: int = await self._atomically("epoch", compute, False, ((path, EPOCH_KEY),))
        return epoch
