"""Running loaders: once for all who ask, in a task that no caller owns, and never over a newer write."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from inspect import isawaitable
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from .._codec import paths
from .._stores.protocol import Address, Put, Record
from ..errors import ClosedError, DecodeError, EncodeError, LimitError, StoreError
from .delta import op_size
from .locks import Hold
from .waiting import fail, release
from .watches import Role, Watch

if TYPE_CHECKING:
    from .session import Session

logger = logging.getLogger("tieredmem")

_LEASE = 30.0


@dataclass(slots=True)
class Recipe:
    ttl: float
    stale: float
    importance: float
    durable: bool
    cache_if: Callable[[Any], object] | None
    lock: bool
    survive: bool  # carry on without the store if it fails
    readonly: bool

    def tolerance(self) -> AbstractContextManager[None]:
        return suppress(StoreError) if self.survive else nullcontext()


class Order(NamedTuple):
    recipe: Recipe
    loader: Callable[[], Awaitable[Any]]
    tags: tuple[str, ...]


class _Load:
    __slots__ = ("awaiting", "background", "hold", "slot", "task", "waiters", "watch")
    task: asyncio.Task[Any]

    def __init__(self, slot: tuple[Address, bool], background: bool) -> None:
        self.slot = slot  # a read-only handle's load stores nothing, so other handles do not join it
        self.background = background
        self.waiters: dict[asyncio.Future[Any], None] = {}
        self.awaiting: list[_Load] = []  # loads that its loader is waiting for
        self.watch: Watch | None = None
        self.hold: Hold | None = None

    def depends_on(self) -> Iterator["_Load"]:
        seen, frontier = {self}, [self]
        while frontier:
            yield (load := frontier.pop())
            frontier += set(load.awaiting) - seen
            seen.update(load.awaiting)


_running: ContextVar[_Load | None] = ContextVar("tieredmem load", default=None)


class Loads:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._engine = session.engine
        self._joinable: dict[tuple[Address, bool], _Load] = {}
        self._all: set[_Load] = set()

    async def load(self, path: bytes, key: str, order: Order) -> Any:
        load = self._find_or_start(path, key, order, background=False)
        asker = _running.get()
        if asker is not None and asker in load.depends_on():
            raise RuntimeError("a loader asked for a key whose load is waiting for it")
        waiter = self._session.loop.create_future()
        load.waiters[waiter] = None
        if asker is not None:
            asker.awaiting.append(load)
        try:
            data, value = await waiter
        finally:
            del load.waiters[waiter]
            if asker is not None:
                asker.awaiting.remove(load)
            if not (load.waiters or load.background) and load.task.cancel():  # or a hung loader would trap the key
                self._unlist(load)
        return value if data is None else self._engine.reads.decode(data)

    def refresh(self, path: bytes, key: str, order: Order) -> None:
        self._find_or_start(path, key, order, background=True)

    async def drain(self) -> None:
        while tasks := [load.task for load in self._all if load.background and load is not _running.get()]:
            await asyncio.wait(tasks)

    def cancel_all(self) -> None:
        for load in self._all:
            load.task.cancel()
            if load.hold is not None:
                load.hold.release()

    def _find_or_start(self, path: bytes, key: str, order: Order, background: bool) -> _Load:
        slot = (path, key), order.recipe.readonly
        load = self._joinable.get(slot)
        if load is None or load.task.done() or (load.watch is not None and load.watch.broken):
            load = self._joinable[slot] = _Load(slot, background)
            context = copy_context()  # the first caller's, so that tracing and the like carry over
            context.run(_running.set, load)
            load.task = self._session.spawn(self._run(load, path, key, order), context)
            load.task.add_done_callback(lambda _: self._finished(load))
            self._all.add(load)
        return load

    def _unlist(self, load: _Load) -> None:
        if self._joinable.get(load.slot) is load:
            del self._joinable[load.slot]

    def _finished(self, load: _Load) -> None:
        self._unlist(load)
        self._all.discard(load)
        if load.task.cancelled():
            closed = self._session.closing or self._session.ended
            fail(
                load.waiters,
                ClosedError("the memory was closed") if closed else RuntimeError("the loader was cancelled"),
            )
        elif (error := load.task.exception()) is None:
            release(load.waiters, load.task.result())
        else:
            if load.background:
                logger.warning("a background refresh raised %s; the stale value stays", type(error).__name__)
            for waiter in load.waiters:
                if not waiter.done():
                    waiter.set_exception(error)

    async def _run(self, load: _Load, path: bytes, key: str, order: Order) -> tuple[bytes | None, Any]:
        """The value's bytes, from which each waiter decodes a copy of its own, or else the value to share."""
        engine, session = self._engine, self._session
        watches = engine.coherence.watches
        recipe, loader, tags = order
        storable = False
        try:
            with recipe.tolerance():
                # Catching up first keeps an older commit of another process from being taken for a newer one.
                if recipe.lock:
                    load.hold = session.locks.hold(path + paths.LOCKS, "load " + key, _LEASE)
                    await load.hold.acquire(None)
                elif engine.store.shared:
                    await session.feed.poll()
            load.watch = watches.add(path, key, Role.LOAD, tags)
            with recipe.tolerance():
                if (found := await self._stored(path, key)) is not None:
                    return found, None
                storable = True  # not before: what could not be read may be worth more than a loader's result
            value = await self._call(loader)
            if recipe.cache_if is not None and not recipe.cache_if(value):
                with suppress(EncodeError, LimitError):
                    return self._copyable(value, engine.codec.encode(value))
                return None, value
            data = engine.codec.encode(value)
            if storable:
                with recipe.tolerance():
                    record = engine.record(data, recipe.ttl, recipe.importance, tags, True, recipe.stale)
                    await self._store(load, Put(path, key, record), value, recipe)
            return self._copyable(value, data)
        finally:
            _running.set(None)  # or the task and its result would be in a cycle, and wait for the collector
            if load.watch is not None and load.watch.role is Role.LOAD:
                watches.remove(load.watch)
            if load.hold is not None:
                load.hold.release()

    def _copyable(self, value: Any, data: bytes) -> tuple[bytes | None, Any]:
        return (None, value) if self._engine.codec.is_immutable_object(value) else (data, None)

    async def _stored(self, path: bytes, key: str) -> bytes | None:
        engine = self._engine
        record: Record | None = await engine.reads.peek(path, key)
        if record is None or record.expires <= engine.clock():
            return None
        try:
            engine.codec.decode(record.data)
        except DecodeError:
            return None
        return record.data

    async def _call(self, loader: Callable[[], Awaitable[Any]]) -> Any:
        engine = self._engine
        engine.counts.loads += 1
        started = perf_counter()
        try:
            pending = loader()
            if not isawaitable(pending):
                raise TypeError(f"the loader must be async, but it returned {type(pending).__name__}")
            return await pending
        except Exception:
            engine.counts.load_failures += 1
            raise
        finally:
            if engine.meter is not None:
                engine.meter.load(perf_counter() - started)

    async def _store(self, load: _Load, put: Put, value: Any, recipe: Recipe) -> None:
        writer, flusher = self._engine.writer, self._session.flusher
        size = op_size(put)
        if recipe.survive and flusher.failure is not None and not writer.has_room(size):
            return
        await writer.room_for(size)
        assert load.watch is not None
        if writer.offer(put, load.watch, value):
            self._unlist(load)  # from here on the key's record answers, and later writes replace it
            if recipe.durable:
                await flusher.committed(sync=True)
            else:
                flusher.schedule()
