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
from .._model import Address, Op, Put
from ..errors import ConflictError, LockLostError
from .epochs import EPOCH_KEY
from .handle import Handle
from .lock import Lease, hold_of

_NOT_GIVEN: Any = object()


class Batch(Handle):
    """Made by `Namespace.batch`. Its methods only collect; leaving the block without an exception applies them."""

    __slots__ = ("_checks", "_done", "_durable", "_importance", "_logs", "_ops", "_reads")

    def __init__(self, engine: Engine, path: bytes, durable: bool | None) -> None:
        super().__init__(engine, path, readonly=False)
        self._durable = durable
        self._importance = 0.0
        self._done = False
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
        self._collect([self._make_put(key, value, ttl, jitter, importance, tags, evictable)], importance)

    def delete(self, *keys: Key) -> None:
        self._collect([Put(self._path, key, None) for key in checks.keys(keys)])

    def append(self, log: Key, *values: Any, ttl: Expiry | None = None, importance: float = 0.5) -> None:
        """Append to the log of that name."""
        append = self._make_append(*self._log(log), values, ttl)
        self._collect([append] if values else [], checks.importance(importance))

    def trim(self, log: Key, *, keep: int | None = None, through: int | None = None) -> None:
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
        """Apply the batch only if, just before it, something is still so. Otherwise it raises `ConflictError`.

        - `require(key, version)`: the entry has that version, or with None, is absent.
        - `require(log=name, end=position)`: the log's `end()` is that position.
        - `require(lease=lease)`: the lock is still held.
        - `require(epoch=epoch)`: the namespace has not been erased since its `epoch()` gave that.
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
            record = state.get(*address, self._engine.cache.now())
            if (record and record.version) != version:
                raise ConflictError(otherwise)

        self._reads.append(address)
        self._checks.append(check)

    def _require_end(self, address: Address, end: int) -> None:
        def check(state: Snapshot) -> None:
            newest = state.log(*address).tail(1, self._engine.cache.now())
            if (newest[0].position if newest else 0) != end:
                raise ConflictError("a log's end has moved")

        self._logs.append(address)
        self._checks.append(check)

    def _require_lease(self, lease: Lease) -> None:
        if not isinstance(lease, Lease) or (hold := hold_of(lease, self._engine)) is None:
            raise TypeError("lease must come from a lock of the same memory")
        if self._engine.store.shards > 1 and paths.partition(hold.address[0]) != paths.partition(self._path):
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
        await self._atomically("batch", compute, self._durable, self._reads, writes, self._logs, sum(map(op_size, ops)))
