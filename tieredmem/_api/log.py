"""An append-only sequence of values."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from .. import _checks as checks
from .._checks import Expiry
from .._core.atomics import Snapshot
from .._engine.engine import Engine
from .._identity.functions import Identities
from .._model import Op, Remove, Trim
from .handle import Handle

_AGAIN: Any = object()  # a queued trim has cut past what was read of the log; now it is committed


class LogEntry(NamedTuple):
    """A log's value, and its position, which is greater than those of all earlier values."""

    position: int
    value: Any


class Log(Handle):
    """Made by `Namespace.log`. Its order is the order of commits, whichever processes append to it."""

    __slots__ = ("_name",)

    def __init__(self, engine: Engine, path: bytes, readonly: bool, name: str) -> None:
        super().__init__(engine, path, readonly)
        self._name = name

    def _place(self) -> tuple[Identities, Any]:
        return self._engine.identities, (self._path, self._name)

    async def append(
        self, *values: Any, ttl: Expiry | None = None, importance: float = 0.5, durable: bool | None = None
    ) -> None:
        """Add values to the end. They are written behind, as by `set`.

        Args:
            *values: The values, which stay next to each other.
            ttl: The whole log's new expiry, as for `set`. With None the expiry stays, and `math.inf` lifts it.
            importance: Above 0 and at most 1. It weighs the place in L1, and from `durable_at` up the write is durable.
            durable: Whether to wait until the write is on disk. By default, `importance` decides.

        Raises:
            EncodeError: A value cannot be stored.
            LimitError: A key or a value is too large.
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        importance = checks.importance(importance)
        append = self._make_append(self._path, self._name, values, ttl)
        if values:
            durable = self._is_durable(durable, importance)
            waiter = self._engine.writer.write(append, durable, importance)
            if waiter is not None:
                await self._finish("append", waiter, durable)

    async def tail(self, n: int) -> list[Any]:
        """Read the newest values, queued ones included. They are cached in the RAM tiers.

        Args:
            n: How many at most.

        Returns:
            The values, oldest first.

        Raises:
            DecodeError: A stored value is damaged, or no registered class can read it.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        return await self._engine.logs.values(self._path, self._name, checks.count(n, "n"))

    async def entries(
        self, *, after: int | None = None, before: int | None = None, reverse: bool = False, limit: int | None = None
    ) -> AsyncIterator[LogEntry]:
        """List the entries with their positions.

        Positions are given out by commits, so this first commits what is queued for the log.

        Args:
            after: Only those after this position.
            before: Only those before this position.
            reverse: Whether the newest comes first.
            limit: How many at most.

        Yields:
            The entries.

        Raises:
            DecodeError: A stored value is damaged, or no registered class can read it.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        pages = self._engine.logs.pages(
            self._path,
            self._name,
            0 if after is None else checks.count(after, "after"),
            None if before is None else checks.count(before, "before"),
            reverse,
            None if limit is None else checks.count(limit, "limit"),
        )
        async for page in pages:
            for item in page:
                yield LogEntry(item.position or 0, self._engine.cache.decode(item.data))

    async def size(self) -> int:
        """Count the entries.

        Returns:
            Their number, queued ones included.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        return await self._engine.logs.size(self._path, self._name)

    async def end(self) -> int:
        """Find the newest entry's position, after committing what is queued for the log.

        Returns:
            The position, for `Batch.require`, or 0 if the log is empty.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        pages = self._engine.logs.pages(self._path, self._name, 0, None, True, 1)
        return max([item.position or 0 async for page in pages for item in page], default=0)

    async def pop(self, default: Any = None, *, oldest: bool = False, durable: bool | None = None) -> Any:
        """Remove and return a value, atomically across tasks and processes.

        Args:
            default: What to return if there is no value.
            oldest: Whether to take the oldest value, as from a queue, rather than the newest.
            durable: With False the call waits for its commit, but not for the sync.

        Returns:
            The value, or `default` if the log is empty.

        Raises:
            DecodeError: A stored value is damaged, or no registered class can read it.
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. Only after an `OutcomeUnknownError` may the call have taken effect.
        """
        engine, path, name, now = self._engine, self._path, self._name, self._engine.cache.now()
        corrected = engine.cache.time.correction()

        def take_newest(state: Snapshot) -> tuple[Sequence[Op], Any]:
            newest = state.log(path, name).tail(1, corrected(now))
            return ((Remove(path, name, None),), engine.cache.decode(newest[0].data)) if newest else ((), default)

        def take_oldest(state: Snapshot) -> tuple[Sequence[Op], Any]:
            head = state.log_head(path, name)
            if not head.known:
                return (), _AGAIN
            if (item := head.first(corrected(now))) is None:
                return (), default
            op = Trim(path, name, head.size - 1) if item.position is None else Remove(path, name, item.position)
            return (op,), engine.cache.decode(item.data)

        take, value = take_oldest if oldest else take_newest, _AGAIN
        while value is _AGAIN:
            value = await self._atomically("pop", take, durable, logs=((path, name),), oldest=bool(oldest))
        return value

    async def delete(self, position: int, *, durable: bool | None = None) -> None:
        """Remove the entry at a position, if there is one.

        Args:
            position: As `entries` gave it.
            durable: Whether to wait until the change is on disk. By default it is written behind.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        remove = Remove(self._path, self._name, checks.count(position, "position"))
        await self._write("delete", (remove,), self._is_durable(durable))

    async def trim(self, *, keep: int | None = None, through: int | None = None, durable: bool | None = None) -> None:
        """Remove old entries.

        Args:
            keep: How many of the newest entries stay.
            through: The last position to remove.
            durable: Whether to wait until the change is on disk. By default it is written behind.

        Raises:
            TypeError: Neither `keep` nor `through` is given.
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        await self._write("trim", (self._make_trim(self._path, self._name, keep, through),), self._is_durable(durable))

    async def clear(self, *, durable: bool | None = None) -> None:
        """Remove every entry.

        Args:
            durable: Whether to wait until the change is on disk. By default it is written behind.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        await self._write("clear", (Trim(self._path, self._name, keep=0),), self._is_durable(durable))
