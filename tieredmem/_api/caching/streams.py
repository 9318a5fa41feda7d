"""A cached async generator: one run, whose items go to every caller as they come, and are stored at its end.

The run is an ordinary load, whose result is the list of the items. It keeps pace with the fastest of its callers,
unless it has a timeout, which a slow caller must not use up.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..._codec.limits import MAX_BYTES
from ..._codec.values import Codec
from ..._core.tiers import MISS
from ..._engine.services.loads import LoadOptions, LoadRequest
from ..._model import NEVER
from ..._threads import native
from ..._threads.waiting import Waiter, release
from ...errors import DecodeError, EncodeError, LimitError
from .cached import Cached
from .default_keys import Arguments, Keywords
from .serializing import Packer

_ITEMS_A_TURN = 64  # of a run that nobody reads, and that may never await
_END: Any = object()
_TOO_LARGE: Any = object()  # in place of the list of the items


class _Diverged(Exception):
    """The arguments of a run have been changed, so that its next items are for its first caller alone."""


class Broadcast:
    """The items of one run, each encoded as it came. Past the size limit it keeps only those that are still unread."""

    def __init__(self, codec: Codec, is_paced: bool) -> None:
        self.is_whole = True
        self._is_paced = is_paced
        self._codec = codec
        self._lock = native.make_rlock()
        self._items: dict[int, tuple[bytes | None, Any]] = {}  # by position: an item encoded, or else as it is
        self._first = self._count = 0
        self._bytes = 16  # for the list itself
        self._places: dict[object, int] = {}  # each reader's next position
        self._hungry: dict[object, Waiter[None]] = {}
        self._asked: Waiter[None] = Waiter()

    async def run(self, generator: AsyncIterator[Any], pack: Callable[[Any], Any]) -> Any:
        """Return the list of the items, or `_TOO_LARGE`."""
        async with aclosing(generator) if isinstance(generator, AsyncGenerator) else nullcontext():
            while await self._is_wanted():
                if (item := await anext(generator, _END)) is _END:
                    break
                self._add(pack(item))
        return [self._item(position) for position in range(self._count)] if self.is_whole else _TOO_LARGE

    async def _is_wanted(self) -> bool:
        """Wait until a reader has had all the items so far."""
        while True:
            with self._lock:
                if self._hungry or not self._places or (self.is_whole and not self._is_paced):
                    break
                asked = self._asked = Waiter()
            await asked.wait()
        if not self._count % _ITEMS_A_TURN:
            await asyncio.sleep(0)
        return self.is_whole or bool(self._places)

    def _add(self, item: Any) -> None:
        try:
            data = self._codec.encode([item], implying=True)
        except LimitError:
            data = None
        with self._lock:
            self._items[self._count] = data, item if data is None else None
            self._count += 1
            self._bytes += MAX_BYTES if data is None else len(data)
            self.is_whole = self._bytes <= MAX_BYTES
            while not self.is_whole and self._first < min(self._places.values(), default=self._count):
                del self._items[self._first]
                self._first += 1
            hungry, self._hungry = self._hungry, {}
        release(hungry.values())

    def _item(self, position: int) -> Any:
        data, item = self._items[position]
        return item if data is None else self._codec.decode(data)[0]

    def enter(self, reader: object) -> bool:
        """Add a reader, unless the first items have gone."""
        with self._lock:
            if not self._first:
                self._places[reader] = 0
            return not self._first

    def leave(self, reader: object) -> None:
        with self._lock:
            self._places.pop(reader, None)
            self._hungry.pop(reader, None)
            release([self._asked])

    def take(self, reader: object, waiter: Waiter[None]) -> Any:
        """Return a copy of a reader's next item, or else MISS, and have `waiter` told when there is one."""
        with self._lock:
            position = self._places[reader]
            if position == self._count:
                self._hungry[reader] = waiter
                release([self._asked])
                return MISS
            self._places[reader] += 1
            return self._item(position)


class Reader:
    """One caller's `Tap`. Only that caller's loop calls it, but for `is_joinable` and `own`."""

    def __init__(self, own: Broadcast) -> None:
        self.own = own  # in case this caller's load is the one that runs
        self.has_begun = False
        self.source: Broadcast | None = None
        self._is_shareable: Callable[[], bool] | None = None
        self._news: Waiter[None] = Waiter()

    @property
    def is_joinable(self) -> bool:
        return self.own.is_whole

    def follow(self, leader: LoadRequest) -> None:
        self.close()
        assert isinstance(leader.tap, Reader)
        if leader.tap.own.enter(self):
            self.source = leader.tap.own
            self._is_shareable = None if leader.tap is self else leader.is_unchanged
            release([self._news])

    def hear_of_end(self, load: "asyncio.Task[Any]") -> None:
        if not load.cancelled():
            load.exception()  # its caller may never ask again
        release([self._news])

    async def next(self, load: "asyncio.Task[Any]") -> Any:
        """Return the next item of the run that it follows, or MISS once the load has ended and none is left."""
        while True:
            news = self._news = Waiter()
            if self.source is not None and (item := self.source.take(self, news)) is not MISS:
                if self._is_shareable is not None and not self._is_shareable():
                    raise _Diverged
                self.has_begun = True
                return item
            if load.done():
                return MISS
            await news.wait()

    def close(self) -> None:
        source, self.source = self.source, None
        if source is not None:
            source.leave(self)


class Stream:
    """One decorated async generator."""

    def __init__(self, cached: Cached, function: Callable[..., Any], packer: Packer | None) -> None:
        self._cached = cached
        self._function = function
        self._pack: Callable[[Any], Any] = packer.pack if packer else _as_it_is
        self._unpack: Callable[[Any], Any] = packer.unpack if packer else _as_it_is
        self._new_broadcast = partial(Broadcast, cached.engine.codec, is_paced=cached.options.timeout == NEVER)

    def adapted(self, options: LoadOptions) -> LoadOptions:
        """Have `cache_if` and `ttl` see the list of the items."""
        cache_if, ttl = options.cache_if, options.ttl

        def is_wanted(stored: Any) -> object:
            return stored is not _TOO_LARGE and (cache_if is None or cache_if(self._unpacked(stored)))

        return replace(
            options, cache_if=is_wanted, ttl=(lambda stored: ttl(self._unpacked(stored))) if callable(ttl) else ttl
        )

    def _unpacked(self, stored: Any) -> list[Any]:
        if type(stored) is not list:  # `set` has written it under the function's key
            raise TypeError(f"the key of a cached stream holds a {type(stored).__name__}, and not a list of its items")
        return list(map(self._unpack, stored))

    def form(self) -> Callable[..., Any]:
        async def call(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            is_bypassed = self._cached.is_bypassed()
            items = self._function(*args, **kwargs) if is_bypassed else self._items(args, kwargs)
            async with aclosing(items) if isinstance(items, AsyncGenerator) else nullcontext():
                async for item in items:
                    yield item

        return call

    async def _items(self, args: Arguments, kwargs: Keywords) -> AsyncIterator[Any]:
        items, forced = self._readable(self._cached.hit(args, kwargs)), False
        while items is None:
            reader = Reader(self._new_broadcast())
            run = partial(self._run, reader.own)
            load = asyncio.create_task(self._cached.load(args, kwargs, run, forced=forced, tap=reader))
            load.add_done_callback(reader.hear_of_end)
            try:
                while (item := await reader.next(load)) is not MISS:
                    yield self._unpack(item)
                stored = load.result()
            except _Diverged:
                if reader.has_begun:
                    raise RuntimeError("the stream that this call shared has had its arguments changed") from None
                continue
            finally:
                await _stop(load, reader)
            items, forced = [] if reader.has_begun else self._readable(stored), True
        for item in items:
            yield item

    def _readable(self, stored: Any) -> list[Any] | None:
        """Return a result's items, or None if the generator must run for this caller."""
        with suppress(DecodeError):  # the serializer cannot read what it once wrote
            return None if stored is MISS or stored is _TOO_LARGE else self._unpacked(stored)
        return None

    async def _run(self, broadcast: Broadcast, /, *args: Any, **kwargs: Any) -> Any:
        generator = self._function(*args, **kwargs)
        if not hasattr(generator, "__aiter__"):
            raise EncodeError(f"a decorator under @cached has made a {type(generator).__name__} of the stream")
        return await broadcast.run(aiter(generator), self._pack)

    async def refresh(self, /, *args: Any, **kwargs: Any) -> None:
        run = partial(self._run, self._new_broadcast())
        if not self._cached.is_bypassed():
            await self._cached.overtake(args, kwargs)
            await self._cached.load(args, kwargs, run, forced=True)


async def _stop(load: "asyncio.Task[Any]", reader: Reader) -> None:
    """End a caller's part in a load. It stays a reader until then, or the run would go on as if nobody read it."""
    load.add_done_callback(lambda _: reader.close())
    if load.cancel():
        await asyncio.wait([load])


def _as_it_is(item: Any) -> Any:
    return item
