"""A namespace: its keys, and the way to its children, logs, batches and locks."""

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

_new = object.__new__
_LONGEST_PATH = checks.MAX_PATH_BYTES


class Namespace(Calls):
    """An isolated set of keys, logs and locks. Made by `namespace()`, cheaply enough to do so for every message."""

    __slots__ = ()

    def namespace(self, *segments: Key, readonly: bool = False) -> "Namespace":
        """A handle on a namespace below this one, or with no segments, on this one. It cannot reach upwards."""
        # For a kind and a number, this is `checks.child_path` and `Keys.__init__`, inlined for speed.
        try:
            kind, id = segments if len(segments) == 2 else (0, 0)
            usual = type(id) is int and type(kind) is str and kind.isidentifier()
            path = self._path + f"{kind}\0{id}\0".encode() if usual else b""
        except ValueError:
            path = b""
        if not 0 < len(path) <= _LONGEST_PATH:
            path = checks.child_path(self._path, segments)
        child: Namespace = _new(Namespace)
        child._engine, child._path, child._readonly = self._engine, path, readonly or self._readonly
        child._tiers = tiers = self._tiers
        child._entries = tiers.spaces.by_path.get(path, NO_SPACE).entries
        return child

    @property
    def sync(self) -> SyncNamespace:
        """The blocking form of this handle, for threads and for programs with no event loop."""
        return SyncNamespace(self)

    async def namespaces(self) -> AsyncIterator[str]:
        """The segments directly below this namespace that lead to any live entry or log, in code point order."""
        async for child in self._engine.scans.children(self._path):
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
        return Locked(self._writable(), self._path + paths.LOCKS, name, lease, None if patience == NEVER else patience)

    async def export(self, target: File, *, skip_damaged: bool = False) -> int:
        """Write this namespace and all below it as JSON Lines, unencrypted. Returns the number of values."""
        return await export(self._engine, self._path, target, (lambda _place: None) if skip_damaged else None)

    async def import_(self, source: File) -> int:
        """Add an export's contents below this namespace, durably, once all its lines are known to be good."""
        return await import_(self._writable(), self._path, source)
