"""What the memory layers need beyond the public API, so that isolation and erasure hold for them unchanged."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import copy_context
from copy import copy
from hashlib import blake2b
from time import monotonic
from typing import Any, Generic, NamedTuple, Self, TypeVar

from .. import _checks as checks
from .._api import epochs
from .._api.batch import Batch
from .._api.epochs import EPOCH_KEY
from .._api.handle import scope_of
from .._api.namespace import Namespace
from .._checks import Key
from .._codec import paths
from .._core.atomics import Snapshot
from .._core.delta import op_size
from .._core.freshness import Role, Watch
from .._core.logview import LogView, Parsed
from .._engine.services.jobs import Erased, Work
from .._engine.services.locks import Turn
from .._model import NEVER, Append, Clear, Item, Op, Put, Record, Remove, Touch, versions
from .._threads.waiting import is_blocking
from ..errors import ClosedError, ConflictError, LockLostError
from ..metrics._stats import Counts

P = TypeVar("P", bound=Parsed)
T = TypeVar("T")

_SALT = "salt"


class Tail(NamedTuple, Generic[P]):
    """A log's newest values, oldest first."""

    values: list[P]
    whole: bool  # the log holds nothing older


class Fence(NamedTuple):
    """Stands until a namespace is erased, or a workspace lowers its own."""

    path: bytes
    epoch: int
    also: "Fence | None" = None  # another that must stand
    began: float = NEVER  # by `time.monotonic`. What is written within it counts as issued then

    @property
    def reads(self) -> list[tuple[bytes, str]]:
        return [(self.path, EPOCH_KEY), *(() if self.also is None else self.also.reads)]

    def check(self, state: Snapshot) -> None:
        record = state.get(self.path, EPOCH_KEY, 0.0)
        if record is None or record.version != self.epoch:
            raise Erased
        if self.also is not None:
            self.also.check(state)


async def until_it_lands(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat an optimistic change for as long as another writer gets there first."""
    while True:
        try:
            return await attempt()
        except LockLostError:
            raise
        except ConflictError:
            continue


class Stored(NamedTuple):
    """A live entry's value, and its expiry."""

    value: Any
    expires: float


class Edit(Batch):
    """A batch with the further operations that layers need."""

    __slots__ = ()

    @property
    def ops(self) -> list[Op]:
        return self._ops

    def within(self, fence: Fence) -> None:
        self._reads += fence.reads
        self._checks.append(fence.check)
        self._began = min(self._began, fence.began)

    def put(self, key: str, value: Any, expires: float = NEVER, importance: float = 0.5) -> None:
        record = Record(self._engine.codec.encode(value), versions.next(), expires, importance)
        self._collect([Put(self._path, key, record)])

    def clear(self) -> None:
        """Delete the workspace's keys and logs."""
        self._collect([Clear(self._path), Clear(self._path + paths.LOGS)])

    def remove(self, log: str, positions: Sequence[int]) -> None:
        self._collect([Remove(*self._log(log), position) for position in positions])


class Workspace(Namespace):
    """A layer's own namespace below the user's. No segment of a user's can name it, and `clear` leaves it alone."""

    __slots__ = ("_fenced_by", "_logs", "_owner", "fence")

    def __init__(self, owner: Namespace, layer: bytes, name: Key | None = None, own_fence: bool = False) -> None:
        """Open a layer's workspace in `owner`. With `own_fence`, its fence also falls with `lower_fence`."""
        if not isinstance(owner, Namespace):
            raise TypeError(f"expected a TieredMemory or a Namespace, not {type(owner).__name__}")
        engine, self._owner, readonly = scope_of(owner)
        path = self._owner + paths.RESERVED + layer + b"\0"
        if name is not None:
            path += paths.segment(checks.layer_name(name))
        super().__init__(engine, path, readonly)
        self._logs = path + paths.LOGS
        self._fenced_by = path if own_fence else self._owner
        self.fence: Fence | None = None

    @property
    def readonly(self) -> bool:
        return self._readonly

    @property
    def counts(self) -> Counts:
        return self._engine.counts

    @property
    def erasures(self) -> int:
        """The number of erasures that this process has made or heard of."""
        return self._engine.cache.erasures

    @property
    def owner_name(self) -> str | None:
        """The last segment of the owner's path."""
        return paths.segment_name(self._owner[len(paths.parent(self._owner)) :]) if self._owner else None

    @property
    def name(self) -> str:
        """The name that it was made with."""
        return paths.segment_name(self._path[len(paths.parent(self._path)) :])

    def covers(self, other: "Workspace") -> bool:
        """Tell whether another belongs to the same namespace, or to one below it. The root is nobody's own."""
        return self.has_owner_of(other) or (bool(self._owner) and other._owner.startswith(self._owner))  # noqa: SLF001

    @property
    def owner(self) -> tuple[object, bytes]:
        """The owner's engine and path, which are equal for the workspaces of one namespace."""
        return self._engine, self._owner

    def has_owner_of(self, other: "Workspace") -> bool:
        return self.owner == other.owner

    def has_store_of(self, other: "Workspace") -> bool:
        return self.owner[0] is other.owner[0]

    @property
    def owner_namespace(self) -> Namespace:
        return Namespace(self._engine, self._owner, self._readonly)

    @property
    def address(self) -> bytes:
        """What `at` takes to find this workspace again."""
        return self._path

    def at(self, address: bytes) -> "Workspace":
        """Return the workspace at `address` in the same store."""
        owner, _, _ = address.rpartition(b"\0" + paths.RESERVED)
        space = Workspace(Namespace(self._engine, owner and owner + b"\0", self._readonly), b"")
        Namespace.__init__(space, self._engine, address, self._readonly)
        space._logs = address + paths.LOGS
        return space

    def kept(self, name: str) -> dict[Any, Any]:
        """Return a dict that all handles of this memory share. Whoever fills it must bound it."""
        return self._engine.layers.setdefault(name, {})

    def check_writable(self) -> None:
        self._writable()

    def is_durable(self, durable: bool | None, importance: float) -> bool:
        return self._is_durable(durable, importance)

    def snapshot(self, value: Any) -> Any:
        """Return a copy of `value` as the store would give it back."""
        codec = self._writable().codec
        return codec.decode(codec.encode([value]))[0]

    def now(self) -> float:
        return self._engine.cache.now()

    def serial(self) -> int:
        """Return a number that no other call, in any process, is given."""
        return versions.next()

    async def catch_up(self) -> None:
        await self._engine.feed.catch_up(self._path)

    async def peek(self, key: str) -> tuple[Any, int | None]:
        """Return a key's value and version, or None twice.

        It is for keys that are usually absent, which is no miss to count.
        """
        record = await self._engine.keys.peek(self._path, key)
        if record is None or record.expires <= self._engine.cache.now():
            return None, None
        return self._engine.cache.decode(record.data), record.version

    def edit(self, durable: bool | None) -> Edit:
        edit = Edit(self._writable(), self._path, durable)
        if self.fence is not None:
            edit.within(self.fence)
        return edit

    async def fenced(self) -> Self:
        """Return a handle whose `edit`, `append` and `transact` raise `Erased` if the owner is erased from now on."""
        if self.fence is not None:
            return self
        engine, path, began = self._writable(), self._fenced_by + paths.EPOCH, monotonic()
        with self._watching([Watch(path, EPOCH_KEY, Role.START)]) as (watch,):
            await self.catch_up()
            known = await engine.keys.peek(path, EPOCH_KEY)
        if watch.broken:
            raise Erased
        epoch = await epochs.begin(engine, self._fenced_by) if known is None else known.version
        return self.within(Fence(path, epoch, began=began))

    @contextmanager
    def _watching(self, watches: list[Watch]) -> Iterator[list[Watch]]:
        """Keep watches for a block. One that has come to guard a write is the buffer's."""
        lock, freshness = self._engine.runtime.lock, self._engine.cache.freshness
        with lock:
            for watch in watches:
                freshness.add(watch)
        try:
            yield watches
        finally:
            with lock:
                for watch in watches:
                    if watch.role is not Role.GUARD:
                        freshness.remove(watch)

    def lower_fence(self, edit: Edit) -> None:
        """Add the fall of this workspace's fence to `edit`.

        Once `edit` commits, what was fenced before can write no more, in any process.
        """
        assert self._fenced_by != self._owner
        edit.ops.append(Put(self._fenced_by + paths.EPOCH, EPOCH_KEY, None))

    def within(self, fence: Fence | None) -> Self:
        fenced = copy(self)
        fenced.fence = fence
        return fenced

    async def transact(
        self, keys: Sequence[str], plan: Callable[[dict[str, Stored], Edit], T], durable: bool, size: int = 0
    ) -> T:
        """Run `plan` atomically, and return its result.

        `plan` gets those of `keys` that exist, writes only to `keys`, and may run again.
        """
        engine, path, fence, now = self._writable(), self._path, self.fence, self.now()

        def compute(state: Snapshot) -> tuple[Sequence[Op], T]:
            if fence is not None:
                fence.check(state)
            records = ((key, state.get(path, key, now)) for key in keys)
            found = {key: Stored(engine.cache.decode(each.data), each.expires) for key, each in records if each}
            edit = Edit(engine, path, durable)
            return edit.ops, plan(found, edit)

        writes = [(path, key) for key in keys]
        reads, began = (writes, NEVER) if fence is None else ([*writes, *fence.reads], fence.began)
        result: T = await self._atomically("batch", compute, durable, reads, writes, size=size, issued=began)
        return result

    async def digester(self) -> Callable[[str], str]:
        """Return a function that makes keys from content, which keys must not show.

        Its secret is a stored value, and so is encrypted.
        """
        salt = (await self.peek(_SALT))[0]
        if salt is None:
            fresh = secrets.token_bytes(16)

            def plan(found: dict[str, Stored], edit: Edit) -> Any:
                if not found:
                    edit.put(_SALT, fresh)
                return found[_SALT].value if found else fresh

            salt = await self.transact([_SALT], plan, durable=False)
        return lambda text: blake2b(paths.to_bytes(text), key=salt, digest_size=10).hexdigest()

    async def append(
        self, logs: Sequence[str], values: Sequence[Any], ttl: float, importance: float, durable: bool | None,
        along: Sequence[str] = (), keys: Sequence[str] = (),
    ) -> None:  # fmt: skip
        """Append to all of `logs` at once. They, the logs in `along` and `keys` then expire `ttl` from now."""
        engine = self._writable()
        now = engine.cache.now()
        expires = now + ttl
        encoded = [engine.codec.encode(value) for value in values]
        ops: list[Op] = [Append(self._logs, log, [Item(data) for data in encoded], now, expires) for log in logs]
        with engine.runtime.lock:
            for log in along:
                view = engine.tiers.view(self._logs, log)
                if view is None or view.expires != expires:
                    ops.append(Append(self._logs, log, [], now, expires))
            for key in keys:
                known = engine.tiers.record(self._path, key, False)
                if not isinstance(known, Record) or known.expires != expires:
                    ops.append(Touch(self._path, key, now, expires))
        durable = self._is_durable(durable, importance)
        if (fence := self.fence) is not None:

            def compute(state: Snapshot) -> tuple[Sequence[Op], None]:
                fence.check(state)
                return ops, None

            size = sum(map(op_size, ops))
            await self._atomically("append", compute, durable, fence.reads, size=size, issued=fence.began)
        elif len(ops) > 1:
            await self._write("append", ops, durable)
        elif (waiter := engine.writer.write(ops[0], durable, importance)) is not None:
            await self._finish("append", waiter, durable)

    async def parsed_tail(self, log: str, count: int, parse: Callable[[Any], P]) -> Tail[P]:
        """Return a log's newest values, each passed through `parse` once for as long as the tiers hold it."""
        engine = self._engine

        def look(view: LogView) -> tuple[LogView, list[Item], list[Any], bool]:
            items = view.tail(count, engine.cache.now())
            whole = len(items) < count or (view.whole and len(view.items) == count)
            return view, items, list(map(view.parsed.get, items)), whole

        view, items, values, whole = await engine.logs.view(self._logs, log, count, look)
        if None in values:
            new = {
                item: parse(engine.cache.decode(item.data))
                for item, old in zip(items, values, strict=True)
                if old is None
            }
            values = [new.get(item, old) for item, old in zip(items, values, strict=True)]
            engine.logs.remember_parsed(self._logs, log, view, new)
        return Tail(values, whole)

    async def long_tail(self, log: str, count: int) -> list[Any]:
        """Return a log's newest values like `Log.tail`, but without asking the tiers to keep that many."""
        return await self._engine.logs.values(self._logs, log, count, keep=False)

    async def expiry(self, log: str) -> float | None:
        """Return when the log expires, or None if it is empty."""
        return await self._engine.logs.view(
            self._logs, log, 1, lambda view: view.expires if view.tail(1, self.now()) else None
        )

    def later(self, name: str, work: Work, due: float | None = None) -> None:
        """Run `work` in the background, after any of that name that is running. Closing or erasing cancels it.

        With `due` it waits for the clock to reach that, and is forgotten if too much other work is waiting.
        """
        if not self._readonly:
            self._engine.jobs.run((self._path, name), work, due)

    async def flush(self) -> None:
        await self._writable().writer.commit(True, self._path)

    async def to_the_end(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `work` to its end even if the caller is cancelled, for writes that must not be parted."""
        await self._engine.runtime.ready()
        visit = self._engine.runtime.visit()
        if visit is None or is_blocking():
            return await work()
        task = visit.spawn(work(), copy_context())
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # the caller may be gone
        await asyncio.wait([task])
        if task.cancelled():
            raise ClosedError("the memory was closed during this call")
        task.result()

    @asynccontextmanager
    async def in_line(self, name: str) -> AsyncIterator[None]:
        """Exclude this process's other callers, which spares optimistic writers from undoing each other's work."""
        await self._engine.runtime.ready()
        lines, turn = self._engine.locks.lines, Turn((self._path, name))
        try:
            self._engine.locks.look_in(NEVER)
            await lines.join(turn)
            yield
        finally:
            lines.leave(turn)
