"""`Namespace.sync`: the same calls for threads, and for programs with no event loop. Each awaits its async form."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack, overload

from .. import _checks as checks
from .._checks import Duration, Key
from .._codec.annotations import expect
from .._core.entry import NO_SPACE
from .._core.tiers import MISS
from .._engine.portal import Mailbox, on_new_thread
from .._engine.services.loads import LoadRequest
from .._identity.functions import Identities
from .._model import NEVER, Record
from ..errors import DecodeError, TieredMemError
from .batch import Batch
from .caching.cached import load_blocking
from .calls import Calls
from .handle import Handle, scope_of
from .load_options import Options
from .loading import checked_options, load_many
from .lock import Lease
from .log import Log, LogEntry

D = TypeVar("D")
K = TypeVar("K", bound=Key)
P = ParamSpec("P")
T = TypeVar("T")

_PAGE = 256
_type = type


class Blocking(Handle):
    """The base of the blocking handles."""

    __slots__ = ("_async",)

    def __init__(self, handle: Any) -> None:
        self._engine, self._path, self._readonly = scope_of(handle)
        self._async = handle

    def _place(self) -> tuple[Identities, Any]:
        place: tuple[Identities, Any] = self._async._place()  # noqa: SLF001
        return place

    def _call(self, method: Callable[..., Coroutine[Any, Any, T]], *args: Any, once: bool = False) -> T:
        return self._engine.portal.call(method.__name__, functools.partial(method, *args), once)


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]], once: bool = False
) -> Callable[Concatenate[Any, P], T]:
    """The blocking form of a method. With `once`, making the call again could change its effect."""

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> T:
        args, kwargs = tuple(map(_reusable, args)), {name: _reusable(each) for name, each in kwargs.items()}
        make = functools.partial(method, self._async, *args, **kwargs)
        result: T = self._engine.portal.call(method.__name__, make, once)
        return result

    return call


def _reusable(argument: Any) -> Any:
    """An iterator runs on its own thread, and would be spent if the call were made again."""
    return list(argument) if isinstance(argument, Iterator) else argument


class SyncLog(Blocking):
    """The blocking form of a `Log`, with the same calls. `SyncNamespace.log` makes it."""

    __slots__ = ()

    append = blocking(Log.append, once=True)
    tail = blocking(Log.tail)
    size = blocking(Log.size)
    end = blocking(Log.end)
    pop = blocking(Log.pop, once=True)
    delete = blocking(Log.delete)
    trim = blocking(Log.trim)
    clear = blocking(Log.clear)

    def entries(
        self, *, after: int | None = None, before: int | None = None, reverse: bool = False, limit: int | None = None
    ) -> Iterator[LogEntry]:
        """As `Log.entries`."""

        async def entries(count: int) -> list[LogEntry]:
            return [
                each async for each in self._async.entries(after=after, before=before, reverse=reverse, limit=count)
            ]

        left = NEVER if limit is None else checks.count(limit, "limit")
        before = self.end() + 1 if before is None else before  # or a loop that appends would never end
        while left and (page := self._call(entries, min(left, _PAGE))):
            yield from page
            left -= len(page)
            after, before = (after, page[-1].position) if reverse else (page[-1].position, before)


class SyncNamespace(Blocking):
    """The blocking form of a `Namespace`, which `Namespace.sync` gives. Any number of threads may share it.

    It has every call but `cached`, `export` and `import_`, with the same arguments, results and errors. Loaders are
    plain functions, listings are plain iterators, and `batch` and `lock` take a plain `with`. On the thread of the loop
    that owns the memory, each call raises `RuntimeError`.
    """

    __slots__ = ()

    get_many = blocking(Calls.get_many)
    contains = blocking(Calls.contains)
    entry = blocking(Calls.entry)
    count = blocking(Calls.count)
    set = blocking(Calls.set, once=True)
    set_many = blocking(Calls.set_many, once=True)
    delete = blocking(Calls.delete, once=True)
    touch = blocking(Calls.touch, once=True)
    invalidate = blocking(Calls.invalidate)
    add = blocking(Calls.add, once=True)
    incr = blocking(Calls.incr, once=True)
    update = blocking(Calls.update, once=True)
    pop = blocking(Calls.pop, once=True)
    rate_limit = blocking(Calls.rate_limit, once=True)
    clear = blocking(Calls.clear, once=True)
    erase = blocking(Calls.erase)
    epoch = blocking(Calls.epoch)

    def namespace(self, *segments: Key, readonly: bool = False) -> "SyncNamespace":
        """As `Namespace.namespace`."""
        return SyncNamespace(self._async.namespace(*segments, readonly=readonly))

    def log(self, name: Key) -> SyncLog:
        """As `Namespace.log`."""
        return SyncLog(self._async.log(name))

    @overload
    def get(self, key: Key, default: Any = None) -> Any: ...
    @overload
    def get(self, key: Key, *, type: type[T]) -> T | None: ...
    @overload
    def get(self, key: Key, default: D, *, type: type[T]) -> T | D: ...
    @overload
    def get(self, key: Key, default: Any = None, *, type: object) -> Any: ...

    def get(self, key: Key, default: Any = None, *, type: Any = None) -> Any:
        """As `Namespace.get`. A hit in L1 does not wait for the loop."""
        if (value := self._hit(key)) is MISS:
            return self._call(self._async.get, key, default, type)
        return value if type is None else expect(type)(value)

    def _hit(self, key: Key) -> Any:
        engine = self._engine
        entries = engine.tiers.spaces.by_path.get(self._path, NO_SPACE).entries
        entry = entries.get(key if _type(key) is str else checks.key(key))
        try:
            return MISS if entry is None else engine.gate.hit_from_afar(entry)
        except DecodeError:
            return MISS  # the long way counts it

    def get_or_set(
        self, key: Key, loader: Callable[[], T], *, tags: Iterable[Key] = (), **options: Unpack[Options]
    ) -> T:
        """As `Namespace.get_or_set`, with a plain loader."""
        _check_plain(loader)
        engine, checked, tags = self._engine, checked_options(self._async, "get_or_set", options), checks.tags(tags)
        if checked.margin or (value := self._hit(key)) is MISS:
            get = functools.partial(engine.loads.get, self._path, checks.key(key))
            value = load_blocking(engine.portal, LoadRequest(checked, loader, tags), get)  # type: ignore[arg-type]
        return value  # type: ignore[no-any-return]

    def get_or_set_many(
        self,
        keys: Iterable[K],
        loader: Callable[[list[K]], Mapping[K, T]],
        *,
        tags: Iterable[Key] = (),
        **options: Unpack[Options],
    ) -> dict[K, T]:
        """As `Namespace.get_or_set_many`, with a plain loader."""
        _check_plain(loader)
        mailbox, apart = Mailbox(), on_new_thread(loader)
        waited = mailbox.runs(loader) if options.get("timeout") is None else apart
        make = functools.partial(load_many, self._async, _reusable(keys), waited, apart, _reusable(tags), options)
        return self._engine.portal.call("get_or_set_many", make, mailbox=mailbox)

    def keys(self, prefix: Key = "") -> Iterator[str]:
        """As `Namespace.keys`."""
        return (key for key, _ in self._scan("keys", checks.prefix(prefix), False))

    def items(self, prefix: Key = "") -> Iterator[tuple[str, Any]]:
        """As `Namespace.items`."""
        decode = self._engine.cache.decode
        return ((key, decode(record.data)) for key, record in self._scan("items", checks.prefix(prefix), True))

    def _scan(self, name: str, prefix: str, values: bool) -> Iterator[tuple[str, Record]]:
        engine, after = self._engine, None
        while True:
            page, after = engine.portal.call(
                name, functools.partial(engine.scans.page, self._path, prefix, after, values)
            )
            yield from page
            if after is None:
                return

    def namespaces(self) -> Iterator[str]:
        """As `Namespace.namespaces`."""

        async def namespaces() -> list[str]:
            return [name async for name in self._async.namespaces()]

        return iter(self._call(namespaces))

    @contextmanager
    def batch(self, durable: bool | None = None) -> Iterator[Batch]:
        """As `Namespace.batch`, for a plain `with`."""
        collected = self._async.batch(durable)

        async def batch() -> None:
            await collected.__aexit__(None, None, None)

        yield collected
        self._call(batch, once=True)

    @contextmanager
    def lock(self, name: Key, *, ttl: Duration = 30, timeout: Duration | None = None) -> Iterator[Lease]:
        """As `Namespace.lock`, for a plain `with`. It excludes other threads too."""

        async def lock() -> tuple[Any, Lease]:
            held = self._async.lock(name, ttl=ttl, timeout=timeout)
            return held, await held.__aenter__()

        async def unlock() -> None:
            await self._engine.runtime.ready()  # the loop that took the lock may have ended
            await held.__aexit__(None, None, None)

        held, lease = self._call(lock)
        try:
            yield lease
        except BaseException:
            with suppress(TieredMemError):  # the body's error says more
                self._call(unlock, once=True)
            raise
        self._call(unlock, once=True)


def _check_plain(loader: Any) -> None:
    checks.function(loader, "loader")
    if inspect.iscoroutinefunction(loader):
        raise TypeError("a blocking call takes a plain loader, not an async one")
