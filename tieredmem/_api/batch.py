"""Several writes to one namespace that happen together or not at all."""

from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import Any, Self, overload

from .. import _checks as checks
from .._checks import Expiry, Key
from .._codec import paths
from .._core.atomics import Snapshot
from .._core.delta import op_size
from .._engine.engine import Engine
from .._model import NEVER, Address, Op, Put
from ..errors import ConflictError, LockLostError
from .epochs import EPOCH_KEY
from .handle import Handle
from .lock import Lease, hold_of

_NOT_GIVEN: Any = object()


class Batch(Handle):
    """Made by `Namespace.batch`. Its methods only collect; leaving the block without an exception applies them."""

    __slots__ = ("_began", "_checks", "_done", "_durable", "_importance", "_logs", "_ops", "_reads")

    def __init__(self, engine: Engine, path: bytes, durable: bool | None) -> None:
        super().__init__(engine, path, readonly=False)
        self._durable = durable
        self._importance = 0.0
        self._done = False
        self._began = NEVER  # when the work that it belongs to began, if that counts
        self._ops: list[Op] = []
        self._checks: list[Callable[[Snapshot], None]] = []
        self._reads: list[Address] = []
        self._logs: list[Address] = []

    def set(
        self,
        key: Key,
        value: Any,
        *,
        ttl: Expiry | None = None,
        jitter: float = 0,
        importance: float = 0.5,
        tags: Iterable[Key] = (),
        evictable: bool = False,
    ) -> None:
        """Collect a `Namespace.set`.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.
            value: Any built-in value, or an instance of a registered class. It is encoded at once.
            ttl: When it expires: seconds, a `timedelta`, or a future `datetime` with a time zone. With None it never
                does.
            jitter: Shortens the `ttl` by a random share of up to this, from 0 to 1.
            importance: Above 0 and at most 1. It weighs the place in L1, and from `durable_at` up the write is durable.
            tags: Up to 256 names by which `invalidate` can delete the entry.
            evictable: Whether `disk_bytes` may drop the entry from the store.

        Raises:
            EncodeError: A value cannot be stored.
            LimitError: A key or a value is too large.
            RuntimeError: The batch has ended.
        """
        self._collect([self._make_put(key, value, ttl, jitter, importance, tags, evictable)], importance)

    def delete(self, *keys: Key) -> None:
        """Collect a `Namespace.delete`.

        Args:
            *keys: The keys.

        Raises:
            RuntimeError: The batch has ended.
        """
        self._collect([Put(self._path, key, None) for key in checks.keys(keys)])

    def append(self, log: Key, *values: Any, ttl: Expiry | None = None, importance: float = 0.5) -> None:
        """Collect a `Log.append`.

        Args:
            log: The log's name.
            *values: The values, which stay next to each other.
            ttl: The whole log's new expiry. With None it stays.
            importance: Above 0 and at most 1. It weighs the place in L1, and from `durable_at` up the write is durable.

        Raises:
            EncodeError: A value cannot be stored.
            LimitError: A key or a value is too large.
            RuntimeError: The batch has ended.
        """
        append = self._make_append(*self._log(log), values, ttl)
        self._collect([append] if values else [], checks.importance(importance))

    def trim(self, log: Key, *, keep: int | None = None, through: int | None = None) -> None:
        """Collect a `Log.trim`.

        Args:
            log: The log's name.
            keep: How many of the newest entries stay.
            through: The last position to remove.

        Raises:
            TypeError: Neither `keep` nor `through` is given.
            RuntimeError: The batch has ended.
        """
        self._collect([self._make_trim(*self._log(log), keep, through)])

    @overload
    def require(self, key: Key, version: int | None) -> None: ...
    @overload
    def require(self, *, log: Key, end: int) -> None: ...
    @overload
    def require(self, *, lease: Lease) -> None: ...
    @overload
    def require(self, *, epoch: int) -> None: ...

    def require(
        self,
        key: Any = _NOT_GIVEN,
        version: Any = _NOT_GIVEN,
        *,
        log: Any = _NOT_GIVEN,
        end: Any = _NOT_GIVEN,
        lease: Any = _NOT_GIVEN,
        epoch: Any = _NOT_GIVEN,
    ) -> None:
        """Apply the batch only if something is still so just before it. Each call states one requirement.

        A batch with a requirement is an atomic operation.

        Args:
            key: With `version`: an entry that must be unchanged.
            version: The version that `entry` gave, or None if the key must be absent.
            log: With `end`: a log that must be unchanged.
            end: The position that `Log.end` gave.
            lease: A lock's lease, which must still be held.
            epoch: What `Namespace.epoch` gave, if the namespace must not have been erased since.

        Raises:
            ConflictError: When the block ends: a requirement does not hold, so nothing was changed. For a lease it is a
                `LockLostError`.
            TypeError: The arguments are not one of the four forms.
        """
        self._collect([], 0.0)
        match [value is not _NOT_GIVEN for value in (key, version, log, end, lease, epoch)]:
            case [True, True, False, False, False, False]:
                self._require_version((self._path, checks.key(key)), version, "an entry has changed")
            case [False, False, True, True, False, False]:
                self._require_end(self._log(log), checks.count(end, "end"))
            case [False, False, False, False, True, False]:
                self._require_lease(lease)
            case [False, False, False, False, False, True]:
                checks.count(epoch, "epoch")
                self._require_version((self._path + paths.EPOCH, EPOCH_KEY), epoch, "the namespace has been erased")
            case _:
                raise TypeError("require takes one of: key and version; log= and end=; lease=; epoch=")

    def _require_version(self, address: Address, version: int | None, otherwise: str) -> None:
        if version is not None:
            checks.count(version, "version")

        def check(state: Snapshot) -> None:
            record = state.get(*address, self._engine.cache.time.shared())
            if (record and record.version) != version:
                raise ConflictError(otherwise)

        self._reads.append(address)
        self._checks.append(check)

    def _require_end(self, address: Address, end: int) -> None:
        def check(state: Snapshot) -> None:
            newest = state.log(*address).tail(1, self._engine.cache.time.shared())
            if (newest[0].position if newest else 0) != end:
                raise ConflictError("a log's end has moved")

        self._logs.append(address)
        self._checks.append(check)

    def _require_lease(self, lease: Lease) -> None:
        if not isinstance(lease, Lease) or (hold := hold_of(lease, self._engine)) is None:
            raise TypeError("lease must come from a lock of the same memory")
        if self._engine.store.shards > 1 and paths.partition(hold.path) != paths.partition(self._path):
            raise ValueError("on a cluster, the lock's namespace must have the same first two segments as the batch's")

        def check(state: Snapshot) -> None:
            if not hold.holds(state):
                raise LockLostError("the lock is no longer held")

        self._reads.append(hold.address)
        self._checks.append(check)

    def _log(self, name: Key) -> Address:
        return self._path + paths.LOGS, checks.key(name, "log name")

    def _collect(self, ops: Sequence[Op], importance: float = 0.5) -> None:
        if self._done:
            raise RuntimeError("this batch has ended; make a new one")
        self._ops += ops
        self._importance = max(self._importance, importance)

    async def __aenter__(self) -> Self:
        self._collect([], 0.0)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._done = True
        if kind is not None:
            return
        ops = self._ops
        if not self._checks:
            await self._write("batch", ops, self._is_durable(self._durable, self._importance))
            return

        def compute(state: Snapshot) -> tuple[Sequence[Op], None]:
            for check in self._checks:
                check(state)
            return ops, None

        writes = [(op.path, op.key) for op in ops if type(op) is Put]
        size = sum(map(op_size, ops))
        await self._atomically(
            "batch", compute, self._durable, self._reads, writes, self._logs, size, issued=self._began
        )
