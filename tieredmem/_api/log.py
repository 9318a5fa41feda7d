"""An append-only sequence of values."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from .. import _checks as checks
from .._checks import Expiry
from .._core.atomics import Snapshot
from .._engine.engine import Engine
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

    async def append(
        self, *values: Any, ttl: Expiry | None = None, importance: float = 0.5, durable: bool | None = None
    ) -> None:
        """Add the values, next to each other. `ttl` sets the whole log's expiry; without it, that stays as it is."""
        importance = checks.importance(importance)
        append = self._make_append(self._path, self._name, values, ttl)
        if values:
            durable = self._is_durable(durable, importance)
            waiter = self._engine.writer.write(append, durable, importance)
            if waiter is not None:
                await self._finish("append", waiter, durable)

    async def tail(self, n: int) -> list[Any]:
        """The newest `n` values, oldest first."""
        return await self._engine.logs.values(self._path, self._name, checks.count(n, "n"))

    async def entries(
        self, *, after: int | None = None, before: int | None = None, reverse: bool = False, limit: int | None = None
    ) -> AsyncIterator[LogEntry]:
        """The entries between two positions, both excluded. A position comes with a commit, so this waits for one."""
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
        return await self._engine.logs.size(self._path, self._name)

    async def end(self) -> int:
        """The newest entry's position, or 0 if there is none. For `Batch.require`."""
        pages = self._engine.logs.pages(self._path, self._name, 0, None, True, 1)
        return max([item.position or 0 async for page in pages for item in page], default=0)

    async def pop(self, default: Any = None, *, oldest: bool = False, durable: bool | None = None) -> Any:
        """Atomically remove and return the newest value, or with `oldest` the oldest, or else `default`."""
        engine, path, name, now = self._engine, self._path, self._name, self._engine.cache.now()

        def take_newest(state: Snapshot) -> tuple[Sequence[Op], Any]:
            newest = state.log(path, name).tail(1, now)
            return ((Remove(path, name, None),), engine.cache.decode(newest[0].data)) if newest else ((), default)

        def take_oldest(state: Snapshot) -> tuple[Sequence[Op], Any]:
            head = state.log_head(path, name)
            if not head.known:
                return (), _AGAIN
            if (item := head.first(now)) is None:
                return (), default
            op = Trim(path, name, head.size - 1) if item.position is None else Remove(path, name, item.position)
            return (op,), engine.cache.decode(item.data)

        take, value = take_oldest if oldest else take_newest, _AGAIN
        while value is _AGAIN:
            value = await self._atomically("pop", take, durable, logs=((path, name),), oldest=bool(oldest))
        return value

    async def delete(self, position: int, *, durable: bool | None = None) -> None:
        """Remove the entry at `position`, if there is one."""
        remove = Remove(self._path, self._name, checks.count(position, "position"))
        await self._write("delete", (remove,), self._is_durable(durable))

    async def trim(self, *, keep: int | None = None, through: int | None = None, durable: bool | None = None) -> None:
        """Remove all but the newest `keep` entries, and those up to and including position `through`."""
        await self._write("trim", (self._make_trim(self._path, self._name, keep, through),), self._is_durable(durable))

    async def clear(self, *, durable: bool | None = None) -> None:
        await self._write("clear", (Trim(self._path, self._name, keep=0),), self._is_durable(durable))
