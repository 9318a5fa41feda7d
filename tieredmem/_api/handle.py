"""What every handle has: a memory, a path in it, and perhaps no right to write."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from .. import _checks as checks
from .._checks import Expiry, Key
from .._core.atomics import Atomic, Snapshot
from .._core.delta import OP_BYTES
from .._engine.engine import Engine
from .._identity.functions import Identities, Place
from .._model import NEVER, Address, Append, Item, Op, Put, Trim
from .._threads.waiting import Waiter
from ..errors import ReadOnlyError


class Handle(Place):
    """The base of namespaces, logs and batches."""

    __slots__ = ("_engine", "_path", "_readonly")

    def __init__(self, engine: Engine, path: bytes, readonly: bool) -> None:
        self._engine = engine
        self._path = path
        self._readonly = readonly

    def _place(self) -> tuple[Identities, Any]:
        return self._engine.identities, (type(self).__name__, self._path)

    def _writable(self) -> Engine:
        if self._readonly:
            raise ReadOnlyError("this handle is read-only")
        return self._engine

    def _is_durable(self, durable: bool | None, importance: float = 0.5) -> bool:
        return importance >= self._engine.settings.durable_at if durable is None else bool(durable)

    def _make_put(
        self, key: Key, value: Any, ttl: Expiry | None, jitter: float, importance: float, tags: Iterable[Key],
        evictable: bool,
    ) -> Put:  # fmt: skip
        engine = self._engine
        # The usual arguments skip the calls that would check them, for speed.
        if self._readonly:
            self._writable()
        if type(key) is not str or not 0 < len(key) <= checks.SHORT_KEY:
            key = checks.key(key)
        lifetime = NEVER if ttl is None and jitter == 0 else checks.lifetime(ttl, engine.tiers.clock, jitter)
        if type(importance) is not float or not 0.0 < importance <= 1.0:
            importance = checks.importance(importance)
        checked_tags = () if tags == () else checks.tags(tags)
        record = engine.cache.make_record(engine.codec.encode(value), lifetime, importance, checked_tags, evictable)
        return Put(self._path, key, record)

    def _make_append(self, path: bytes, name: str, values: Sequence[Any], ttl: Expiry | None) -> Append:
        engine = self._writable()
        now = engine.cache.now()
        expires = None if ttl is None else now + checks.lifetime(ttl, lambda: now)
        return Append(
            path, name, [Item(engine.codec.encode(value)) for value in values], engine.cache.time.shared(), expires
        )

    def _make_trim(self, path: bytes, name: str, keep: int | None, through: int | None) -> Trim:
        self._writable()
        if keep is None and through is None:
            raise TypeError("trim needs keep= or through=")
        keep = None if keep is None else checks.count(keep, "keep")
        return Trim(path, name, keep, None if through is None else checks.count(through, "through"))

    async def _write(self, operation: str, ops: Sequence[Op], durable: bool) -> None:
        await self._finish(operation, self._writable().writer.write_all(ops, durable), durable)

    async def _finish(self, operation: str, waiter: Awaitable[Any] | None, durable: bool) -> Any:
        """Await a write if it must wait, and time it if so."""
        if waiter is None:
            return None
        started = perf_counter()
        result = await waiter
        if durable:
            self._engine.meter.time(operation, "l3", perf_counter() - started)
        return result

    async def _atomically(
        self,
        operation: str,
        compute: Callable[[Snapshot], tuple[Sequence[Op], Any]],
        durable: bool | None,
        reads: Sequence[Address] = (),
        writes: Sequence[Address] = (),
        logs: Sequence[Address] = (),
        size: int = 0,
        oldest: bool = False,
        issued: float = NEVER,
    ) -> Any:
        """Run `compute` on the memory's thread, perhaps more than once, and return the result of the run that lands.

        `reads` and `logs` must name all that it looks at, and at least one thing. `writes` names the keys that it may
        write, which keeps loaders' results away from them meanwhile. `size` is the bytes that it holds. `oldest`
        says which end of the logs it looks at. `issued` is when the work that it belongs to began, if that was earlier.
        """
        atomic = Atomic(self._path, reads, compute, Waiter(), writes, logs, size + 2 * OP_BYTES, oldest, issued)
        return await self._finish(operation, self._writable().writer.atomically(atomic, durable is not False), True)


class Scope(NamedTuple):
    """What a handle is, for the library's other packages."""

    engine: Engine
    path: bytes
    readonly: bool


def scope_of(handle: Handle) -> Scope:
    return Scope(handle._engine, handle._path, handle._readonly)  # noqa: SLF001  public names here would be for good
