"""`Namespace.sync`: the same calls for plain functions. Each drives its async form on the calling thread."""

import functools
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack, overload

from .. import _checks as checks
from .._checks import Duration, Key
from .._codec.annotations import expect
from .._core.entry import NO_SPACE
from .._core.tiers import MISS
from .._engine.runtime import Runtime
from .._engine.services.loads import LoadRequest
from .._identity.functions import Identities
from ..errors import DecodeError
from .batch import Batch
from .calls import Calls
from .handle import Handle, scope_of
from .load_options import Options
from .loading import checked_options, load_many
from .lock import Lease
from .log import Log, LogEntry
from .queue import Job, Queue
from .ranking import Ranking

D = TypeVar("D")
K = TypeVar("K", bound=Key)
P = ParamSpec("P")
T = TypeVar("T")

_END: Any = object()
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

    def _iterate(self, listing: AsyncIterator[T]) -> Iterator[T]:
        async def step() -> T:
            return await anext(listing, _END)

        while True:
            hooks = sys.get_asyncgen_hooks()
            try:  # a loop that this thread is running must not take the listing for its own, and close it
                sys.set_asyncgen_hooks(None, None)
                item = self._engine.runtime.block(step())
            finally:
                sys.set_asyncgen_hooks(*hooks)
            if item is _END:
                return
            yield item


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """Make the blocking form of a method."""

    @functools.wraps(method)
    def call(self: Any, /, *args: Any, **kwargs: Any) -> T:
        result: T = self._engine.runtime.block(method(self._async, *args, **kwargs))
        return result

    return call


class _Held:
    """One use of a lock or a job, for a plain `with`.

    Ctrl-C can come between that statement and either method. The statement then drops this, and the lock is released.
    """

    def __init__(self, runtime: Runtime, use: Any) -> None:
        self._runtime = runtime
        self._use = use

    def __enter__(self) -> Any:
        return self._runtime.block(self._use.enter(self))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._runtime.block(self._use.__aexit__(kind))


class SyncRanking(Blocking):
    """The blocking form of a `Ranking`, with the same calls. `SyncNamespace.ranking` makes it."""

    __slots__ = ()

    incr = blocking(Ranking.incr)
    set = blocking(Ranking.set)
    remove = blocking(Ranking.remove)
    clear = blocking(Ranking.clear)
    score = blocking(Ranking.score)
    size = blocking(Ranking.size)
    top = blocking(Ranking.top)
    rank = blocking(Ranking.rank)


class SyncQueue(Blocking):
    """The blocking form of a `Queue`, with the same calls. `SyncNamespace.queue` makes it."""

    __slots__ = ()

    put = blocking(Queue.put)
    cancel = blocking(Queue.cancel)
    clear = blocking(Queue.clear)
    size = blocking(Queue.size)
    failed = blocking(Queue.failed)

    def take(self, timeout: Duration | None = None) -> AbstractContextManager[Job]:
        """As `Queue.take`, for a plain `with`."""
        return _Held(self._engine.runtime, self._async.take(timeout))


class SyncLog(Blocking):
    """The blocking form of a `Log`, with the same calls. `SyncNamespace.log` makes it."""

    __slots__ = ()

    append = blocking(Log.append)
    tail = blocking(Log.tail)
    size = blocking(Log.size)
    end = blocking(Log.end)
    pop = blocking(Log.pop)
    delete = blocking(Log.delete)
    trim = blocking(Log.trim)
    clear = blocking(Log.clear)

    def entries(
        self, *, after: int | None = None, before: int | None = None, reverse: bool = False, limit: int | None = None
    ) -> Iterator[LogEntry]:
        """As `Log.entries`."""
        return self._iterate(self._async.entries(after=after, before=before, reverse=reverse, limit=limit))


class SyncNamespace(Blocking):
    """The blocking form of a `Namespace`, which `Namespace.sync` gives. Any number of threads may share it.

    It has every call but `cached`, `export` and `import_`, with the same arguments, results and errors. Loaders are
    plain functions, listings are plain iterators, and `batch` and `lock` take a plain `with`. On an event loop's
    thread, a call blocks that loop while it waits.
    """

    __slots__ = ()

    get_many = blocking(Calls.get_many)
    contains = blocking(Calls.contains)
    entry = blocking(Calls.entry)
    count = blocking(Calls.count)
    set = blocking(Calls.set)
    set_many = blocking(Calls.set_many)
    delete = blocking(Calls.delete)
    touch = blocking(Calls.touch)
    invalidate = blocking(Calls.invalidate)
    add = blocking(Calls.add)
    incr = blocking(Calls.incr)
    update = blocking(Calls.update)
    pop = blocking(Calls.pop)
    rate_limit = blocking(Calls.rate_limit)
    clear = blocking(Calls.clear)
    erase = blocking(Calls.erase)
    epoch = blocking(Calls.epoch)

    def namespace(self, *segments: Key, readonly: bool = False) -> "SyncNamespace":
        """As `Namespace.namespace`."""
        return SyncNamespace(self._async.namespace(*segments, readonly=readonly))

    def log(self, name: Key) -> SyncLog:
        """As `Namespace.log`."""
        return SyncLog(self._async.log(name))

    def ranking(self, name: Key) -> SyncRanking:
        """As `Namespace.ranking`."""
        return SyncRanking(self._async.ranking(name))

    def queue(self, name: Key, *, max_attempts: int = 10, backoff: Duration = 1, lease: Duration = 30) -> SyncQueue:
        """As `Namespace.queue`."""
        return SyncQueue(self._async.queue(name, max_attempts=max_attempts, backoff=backoff, lease=lease))

    @overload
    def get(self, key: Key, default: Any = None) -> Any: ...
    @overload
    def get(self, key: Key, *, type: type[T]) -> T | None: ...
    @overload
    def get(self, key: Key, default: D, *, type: type[T]) -> T | D: ...
    @overload
    def get(self, key: Key, default: Any = None, *, type: object) -> Any: ...

    def get(self, key: Key, default: Any = None, *, type: Any = None) -> Any:
        """As `Namespace.get`."""
        if (value := self._hit(key)) is MISS:
            return self._engine.runtime.block(self._async.get(key, default, type))
        return value if type is None else expect(type)(value)

    def _hit(self, key: Key) -> Any:
        engine = self._engine
        entries = engine.tiers.spaces.by_path.get(self._path, NO_SPACE).entries
        entry = entries.get(key if _type(key) is str else checks.key(key))
        try:
            return MISS if entry is None else engine.tiers.hit(entry)
        except DecodeError:
            return MISS  # the long way counts it

    def get_or_set(
        self, key: Key, loader: Callable[[], T], *, tags: Iterable[Key] = (), **options: Unpack[Options]
    ) -> T:
        """As `Namespace.get_or_set`, with a plain loader."""
        _check_plain(loader)
        engine, checked, tags = self._engine, checked_options(self._async, "get_or_set", options), checks.tags(tags)
        if checked.margin or engine.bypass.blocks or (value := self._hit(key)) is MISS:
            text, request = checks.key(key), LoadRequest(checked, loader, tags, plain=True)
            value = engine.runtime.block(engine.loads.get(self._path, (text,), request))[text]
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
        return self._engine.runtime.block(load_many(self._async, keys, loader, True, tags, options))

    def keys(self, prefix: Key = "") -> Iterator[str]:
        """As `Namespace.keys`."""
        return self._iterate(self._async.keys(checks.prefix(prefix)))

    def items(self, prefix: Key = "") -> Iterator[tuple[str, Any]]:
        """As `Namespace.items`."""
        return self._iterate(self._async.items(checks.prefix(prefix)))

    def namespaces(self) -> Iterator[str]:
        """As `Namespace.namespaces`."""
        return self._iterate(self._async.namespaces())

    @contextmanager
    def batch(self, durable: bool | None = None) -> Iterator[Batch]:
        """As `Namespace.batch`, for a plain `with`."""
        collected = self._async.batch(durable)
        yield collected
        self._engine.runtime.block(collected.__aexit__(None, None, None))

    def lock(self, name: Key, *, ttl: Duration = 30, timeout: Duration | None = None) -> AbstractContextManager[Lease]:
        """As `Namespace.lock`, for a plain `with`.

        On an event loop's thread it raises `RuntimeError` if a task of that loop holds the lock.
        """
        return _Held(self._engine.runtime, self._async.lock(name, ttl=ttl, timeout=timeout))


def _check_plain(loader: Any) -> None:
    checks.function(loader, "loader")
    if inspect.iscoroutinefunction(loader):
        raise TypeError("a blocking call takes a plain loader, not an async one")
