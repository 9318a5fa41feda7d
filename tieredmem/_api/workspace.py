"""What the memory layers need beyond the public API, so that isolation and erasure hold for them unchanged."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Generic, NamedTuple, TypeVar

from .._codec import paths
from .._engine.chores import Work
from .._engine.engine import Counts, versions
from .._engine.logview import Parsed
from .._stores.protocol import NEVER, Append, Item, Op, Remove, Touch
from . import checks
from .batch import Batch
from .checks import Key
from .namespace import Namespace

P = TypeVar("P", bound=Parsed)


class Tail(NamedTuple, Generic[P]):
    values: list[P]
    whole: bool  # the log holds nothing older


class Edit(Batch):
    """A batch that can also remove entries from the middle of a log."""

    __slots__ = ()

    def remove(self, log: str, positions: Sequence[int]) -> None:
        self._collect([Remove(*self._log(log), position) for position in positions])


class Workspace(Namespace):
    """A layer's own namespace below the user's. No segment of a user's can name it, and `clear` leaves it alone."""

    __slots__ = ("_logs",)

    def __init__(self, owner: Namespace, layer: bytes, name: Key | None = None) -> None:
        if not isinstance(owner, Namespace):
            raise TypeError(f"expected a TieredMemory or a Namespace, not {type(owner).__name__}")
        path = owner._path + paths.RESERVED + layer + b"\0"
        if name is not None:
            path += paths.segment(checks.key(name, "name"))
        super().__init__(owner._engine, path, owner._readonly)
        self._logs = path + paths.LOGS

    @property
    def readonly(self) -> bool:
        return self._readonly

    @property
    def counts(self) -> Counts:
        return self._engine.counts

    def now(self) -> float:
        return self._engine.clock()

    def serial(self) -> int:
        """A number that no other call, in any process, is given."""
        return versions.next()

    async def catch_up(self) -> None:
        await (await self._engine.lifecycle.ready()).feed.poll()

    async def peek(self, key: str) -> tuple[Any, int | None]:
        """The value and its version, or None twice. For keys that are usually absent, which is no miss to count."""
        record = await self._engine.reads.peek(self._path, key)
        if record is None or record.expires <= self._engine.clock():
            return None, None
        return self._engine.reads.decode(record.data), record.version

    def edit(self, durable: bool | None) -> Edit:
        return Edit(self._writable(), self._path, durable)

    async def append(
        self, logs: Sequence[str], values: Sequence[Any], ttl: float, importance: float, durable: bool | None,
        along: Sequence[str] = (), keys: Sequence[str] = (),
    ) -> None:  # fmt: skip
        """Append to all of `logs` at once. They, the logs in `along` and `keys` then expire `ttl` from now."""
        engine = self._writable()
        now = engine.clock()
        expires = now + ttl
        encoded = [engine.codec.encode(value) for value in values]
        ops: list[Op] = [Append(self._logs, log, [Item(data) for data in encoded], now, expires) for log in logs]
        for log in along:
            known = engine.tiers.find(self._logs, log)
            if known is None or known.payload.expires != expires:
                ops.append(Append(self._logs, log, [], now, expires))
        for key in keys:
            known = engine.tiers.find(self._path, key)
            if known is None or (NEVER if known.record is None else known.record.expires) != expires:
                ops.append(Touch(self._path, key, now, expires))
        durable = self._is_durable(durable, importance)
        if len(ops) > 1:
            await self._write("append", ops, durable)
        elif (waiter := engine.writer.write(ops[0], durable, importance)) is not None:
            await self._finish("append", waiter, durable)

    async def parsed_tail(self, log: str, count: int, parse: Callable[[Any], P]) -> Tail[P]:
        """The newest values, each passed through `parse` once for as long as the tiers hold it."""
        engine = self._engine
        view = await engine.logs.view(self._logs, log, count)
        items = view.tail(count, engine.clock())
        memo: dict[Item, Any] = view.parsed
        values: list[Any] = list(map(memo.get, items))
        if None in values:
            for index, item in enumerate(items):
                if values[index] is None:
                    parsed = values[index] = memo[item] = parse(engine.reads.decode(item.data))
                    view.bytes += parsed.size
            engine.logs.grown(self._logs, log, view)
        return Tail(values, len(items) < count or (view.whole and len(view.items) == count))

    async def long_tail(self, log: str, count: int) -> list[Any]:
        """Like `Log.tail`, but the tiers are not asked to keep that many."""
        engine = self._engine
        view = await engine.logs.view(self._logs, log, count, keep=False)
        return [engine.reads.decode(item.data) for item in view.tail(count, engine.clock())]

    async def expiry(self, log: str) -> float | None:
        """When the log expires, or None if it is empty."""
        view = await self._engine.logs.view(self._logs, log, 1)
        return view.expires if view.tail(1, self.now()) else None

    def later(self, name: str, work: Work) -> None:
        """Run `work` in the background, after any of that name that is running. Closing or erasing cancels it."""
        session = self._engine.session
        if not self._readonly and session is not None and session.serves():
            session.chores.start((self._path, name), work)

    @asynccontextmanager
    async def in_line(self, name: str) -> AsyncIterator[None]:
        """Excludes this process's other tasks only, which spares optimistic writers from undoing each other's work."""
        locks, address = (await self._engine.lifecycle.ready()).locks, (self._path, name)
        line = await locks.wait_in_line(address, None)
        try:
            yield
        finally:
            locks.leave(address, line, had_turn=True)
