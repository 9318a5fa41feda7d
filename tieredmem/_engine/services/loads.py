"""Running loaders: once for all who ask, in a task that no caller owns, and never over a newer write."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from inspect import isawaitable
from time import perf_counter
from typing import Any, NamedTuple

from ..._codec import paths
from ..._core.cache import Cache
from ..._core.delta import op_size
from ..._core.freshness import Role, Watch
from ..._core.tiers import MISS
from ..._model import Address, Put, Record
from ...errors import ClosedError, DecodeError, EncodeError, LimitError, StoreError
from ...metrics._publisher import Meter
from ..feed import Feed
from ..read.keys import KeyReader
from ..runtime import Runtime, State
from ..waiting import fail, release
from ..write.writer import Writer
from .locks import Hold, Locks

logger = logging.getLogger("tieredmem")

_LEASE = 30.0


@dataclass(slots=True)
class LoadOptions:
    """The options of `get_or_set` and `@cached`, checked."""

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


class LoadRequest(NamedTuple):
    """How one caller would have a key loaded."""

    options: LoadOptions
    loader: Callable[[], Awaitable[Any]]
    tags: tuple[str, ...]


class _Load:
    """One run of a loader, and those who wait for it."""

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
    """The loads that are under way, by key."""

    def __init__(
        self, runtime: Runtime, cache: Cache, keys: KeyReader, writer: Writer, feed: Feed, locks: Locks, meter: Meter
    ) -> None:
        self._runtime = runtime
        self._cache = cache
        self._keys = keys
        self._writer = writer
        self._feed = feed
        self._locks = locks
        self._meter = meter
        self.stop()

    def start(self) -> None:
        """Loads start on demand."""

    def stop(self) -> None:
        self._joinable: dict[tuple[Address, bool], _Load] = {}
        self._all: set[_Load] = set()

    async def get(self, path: bytes, key: str, request: LoadRequest) -> Any:
        """The key's value, or a stale one while it is refreshed, or else what a load gives."""
        options, stale = request.options, MISS
        with suppress(DecodeError), options.tolerance():  # a damaged value is counted, and loaded again
            record, value = await self._keys.get(path, key)
            if value is not MISS:
                return value
            if isinstance(record, Record) and self._cache.now() < record.expires + min(record.stale, options.stale):
                stale = self._cache.decode(record.data)
        with options.tolerance():
            await self._runtime.ready()
        if not self._runtime.serves():
            return await request.loader()
        if stale is MISS:
            return await self._load(path, key, request)
        self._cache.counts.stale_hits += 1
        if not options.readonly:
            self._find_or_start(path, key, request, background=True)
        return stale

    async def _load(self, path: bytes, key: str, request: LoadRequest) -> Any:
        load = self._find_or_start(path, key, request, background=False)
        asker = _running.get()
        if asker is not None and asker in load.depends_on():
            raise RuntimeError("a loader asked for a key whose load is waiting for it")
        waiter = self._runtime.loop.create_future()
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
        return value if data is None else self._cache.decode(data)

    async def drain(self) -> None:
        while tasks := [load.task for load in self._all if load.background and load is not _running.get()]:
            await asyncio.wait(tasks)

    def cancel_all(self) -> None:
        for load in self._all:
            load.task.cancel()
            if load.hold is not None:
                load.hold.release()

    def _find_or_start(self, path: bytes, key: str, request: LoadRequest, background: bool) -> _Load:
        slot = (path, key), request.options.readonly
        load = self._joinable.get(slot)
        if load is None or load.task.done() or (load.watch is not None and load.watch.broken):
            load = self._joinable[slot] = _Load(slot, background)
            context = copy_context()  # the first caller's, so that tracing and the like carry over
            context.run(_running.set, load)
            load.task = self._runtime.spawn(self._run(load, path, key, request), context)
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
            closed = self._runtime.state is not State.SERVING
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

    async def _run(self, load: _Load, path: bytes, key: str, request: LoadRequest) -> tuple[bytes | None, Any]:
        """The value's bytes, from which each waiter decodes a copy of its own, or else the value to share."""
        cache = self._cache
        options, loader, tags = request
        storable = False
        try:
            with options.tolerance():
                # Catching up first keeps an older commit of another process from being taken for a newer one.
                if options.lock:
                    load.hold = self._locks.hold(path + paths.LOCKS, "load " + key, _LEASE)
                    await load.hold.acquire(None)
                elif self._feed.shared:
                    await self._feed.poll()
            load.watch = cache.freshness.add(Watch(path, key, Role.LOAD, tags))
            with options.tolerance():
                if (found := await self._stored(path, key)) is not None:
                    return found, None
                storable = True  # not before: what could not be read may be worth more than a loader's result
            value = await self._call(loader)
            if options.cache_if is not None and not options.cache_if(value):
                with suppress(EncodeError, LimitError):
                    return self._copyable(value, self._cache.codec.encode(value))
                return None, value
            data = self._cache.codec.encode(value)
            if storable:
                with options.tolerance():
                    record = cache.make_record(data, options.ttl, options.importance, tags, True, options.stale)
                    await self._store(load, Put(path, key, record), value, options)
            return self._copyable(value, data)
        finally:
            _running.set(None)  # or the task and its result would be in a cycle, and wait for the collector
            if load.watch is not None and load.watch.role is Role.LOAD:
                cache.freshness.remove(load.watch)
            if load.hold is not None:
                load.hold.release()

    def _copyable(self, value: Any, data: bytes) -> tuple[bytes | None, Any]:
        return (None, value) if self._cache.codec.is_immutable_object(value) else (data, None)

    async def _stored(self, path: bytes, key: str) -> bytes | None:
        record = await self._keys.peek(path, key)
        if record is None or record.expires <= self._cache.now():
            return None
        try:
            self._cache.codec.decode(record.data)
        except DecodeError:
            return None
        return record.data

    async def _call(self, loader: Callable[[], Awaitable[Any]]) -> Any:
        self._cache.counts.loads += 1
        started = perf_counter()
        try:
            pending = loader()
            if not isawaitable(pending):
                raise TypeError(f"the loader must be async, but it returned {type(pending).__name__}")
            return await pending
        except Exception:
            self._cache.counts.load_failures += 1
            raise
        finally:
            self._meter.load(perf_counter() - started)

    async def _store(self, load: _Load, put: Put, value: Any, options: LoadOptions) -> None:
        await self._writer.room_for(op_size(put), unless_failing=options.survive)
        assert load.watch is not None
        if self._writer.offer(put, load.watch, value):
            self._unlist(load)  # from here on the key's record answers, and later writes replace it
            if options.durable:
                await self._writer.commit(sync=True)
