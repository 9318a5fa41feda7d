"""The `@cached` decorator."""

import functools
import inspect
import types
from collections.abc import Callable, Coroutine
from sys import getsizeof
from typing import Any

from .._core.entry import Entry
from .._core.tiers import MISS
from .._engine.portal import Mailbox, Portal, on_new_thread
from .._engine.services.loads import LoadOptions, LoadRequest
from .._model import NEVER, Put
from ..errors import DecodeError, ReadOnlyError
from .cache_keys import PLAINLY_EQUAL, KeyOption, NamespaceOption, Naming, TagsOption
from .default_keys import wrappers
from .handle import scope_of
from .keys import Keys

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def make_cached(
    space: Keys, function: Callable[..., Any], options: LoadOptions, key: KeyOption | None, tags: TagsOption,
    namespace: NamespaceOption | None,
) -> Any:  # fmt: skip
    if isinstance(function, staticmethod | classmethod):
        raise TypeError(f"@cached must stand below @{type(function).__name__}")
    inner = inspect.unwrap(function)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise TypeError("@cached cannot store a generator; return a list")
    engine, path, _ = scope_of(space)
    cached = _Cached(space, function, options, Naming(engine.codec, function, path, key, tags, namespace))
    is_async = any(map(inspect.iscoroutinefunction, (function, inner, type(function).__call__)))
    call: Any = functools.wraps(function)(cached.async_form() if is_async else cached.plain_form())
    wrappers[call] = path
    call.invalidate = cached.invalidate if is_async else cached.invalidate_blocking
    call.stats = cached.counts.stats
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    return _Method(call) if scope and not scope.endswith("<locals>") else call


class _Cached:
    """One decorated function.

    A default key is a digest, which takes ten times as long as a hit. So L1's entries are also listed here by the
    call's *name*, which is made of its arguments.
    """

    def __init__(self, space: Keys, function: Callable[..., Any], options: LoadOptions, naming: Naming) -> None:
        self._engine = scope_of(space).engine
        self._function = function
        self._options = options
        self._naming = naming
        self._by_name: dict[Any, Entry] = {}
        self.counts = self._engine.meter.functions.add(naming.label)

    def async_form(self) -> Callable[..., Any]:
        tiers, by_name, counts, options, load = (
            self._engine.tiers,
            self._by_name,
            self.counts,
            self._options,
            self._load,
        )
        name_of, simple, timed = self._naming.name, self._naming.by_arguments_alone, bool(options.margin)

        async def call(*args: Any, **kwargs: Any) -> Any:
            if not simple or kwargs or len(args) != 1 or type(name := args[0]) not in PLAINLY_EQUAL:
                name = name_of(args, kwargs)
            entry = by_name.get(name)
            if entry is not None and (not timed or options.is_young(entry, tiers.clock())):
                try:
                    if (value := tiers.hit(entry)) is not MISS:
                        counts.hits += 1
                        return value
                except DecodeError:
                    pass  # the long way counts it, and loads again
            return await load(name, args, kwargs)

        return call

    def plain_form(self) -> Callable[..., Any]:
        engine, by_name, counts, options = self._engine, self._by_name, self.counts, self._options
        tiers, name_of, simple = engine.tiers, self._naming.name, self._naming.by_arguments_alone

        def call(*args: Any, **kwargs: Any) -> Any:
            if not simple or kwargs or len(args) != 1 or type(name := args[0]) not in PLAINLY_EQUAL:
                name = name_of(args, kwargs)
            entry = by_name.get(name)
            if entry is not None and (not options.margin or options.is_young(entry, tiers.clock())):
                try:
                    if (value := tiers.hit(entry)) is not MISS or (
                        value := engine.gate.hit_from_afar(entry)
                    ) is not MISS:
                        counts.hits += 1
                        return value
                except DecodeError:
                    pass
            return self._load_blocking(name, args, kwargs)

        return call

    def _request(self, args: Arguments, kwargs: Keywords) -> LoadRequest:
        loader = functools.partial(self._function, *args, **kwargs)
        return LoadRequest(self._options, loader, self._naming.tags(args, kwargs), self.counts)

    async def _load(self, name: Any, args: Arguments, kwargs: Keywords) -> Any:
        return await self._get(name, self._naming.address(name, args, kwargs), self._request(args, kwargs))

    async def _get(self, name: Any, address: tuple[bytes, str], request: LoadRequest) -> Any:
        value = await self._engine.loads.get(*address, request)
        self._list(name, address)
        return value

    def _load_blocking(self, name: Any, args: Arguments, kwargs: Keywords) -> Any:
        engine, address, request = self._engine, self._naming.address(name, args, kwargs), self._request(args, kwargs)
        if engine.portal.is_own_thread():
            value = engine.loads.get_at_once(*address, request._replace(refresher=on_new_thread(request.loader)))
            self._list(name, address)
            return value
        return load_blocking(engine.portal, request, functools.partial(self._get, name, address))

    def _list(self, name: Any, address: tuple[bytes, str]) -> None:
        if name is not None and self._engine.runtime.serves_this_thread():
            self._engine.tiers.alias(*address, self._by_name, name, _size(name))

    def _deletion(self, args: Arguments, kwargs: Keywords) -> Put:
        if self._options.readonly:
            raise ReadOnlyError("this handle is read-only")
        return Put(*self._naming.address(self._naming.name(args, kwargs), args, kwargs), None)

    async def _delete(self, deletion: Put) -> None:
        if (waiter := self._engine.writer.write(deletion, self._options.durable)) is not None:
            await waiter

    async def invalidate(self, /, *args: Any, **kwargs: Any) -> None:
        await self._delete(self._deletion(args, kwargs))

    def invalidate_blocking(self, /, *args: Any, **kwargs: Any) -> None:
        deletion, engine = self._deletion(args, kwargs), self._engine
        if engine.portal.is_own_thread() and engine.runtime.loop.is_running():
            engine.writer.write_behind(deletion)
        else:
            engine.portal.call("invalidate", lambda: self._delete(deletion))


def load_blocking(portal: Portal, request: LoadRequest, get: Callable[[LoadRequest], Coroutine[Any, Any, Any]]) -> Any:
    """Have `get` load one key with a plain loader. That runs on the calling thread, unless it may be timed out."""
    mailbox, apart = Mailbox(), on_new_thread(request.loader)
    loader = mailbox.runs(request.loader) if request.options.timeout == NEVER else apart
    request = request._replace(loader=loader, refresher=apart)
    return portal.call("get_or_set", lambda: get(request), mailbox=mailbox, instead=lambda: mailbox.results)


def _size(name: Any) -> int:
    if isinstance(name, type):
        return 0
    return getsizeof(name) + (sum(map(_size, name)) if type(name) is tuple else 0)


class _Method(functools.partial[Any]):
    """Binds `invalidate` along with the call. As a partial of one, it is a coroutine function to `inspect`."""

    def __init__(self, call: Any, *bound: object) -> None:
        functools.update_wrapper(self, call)
        self.invalidate = functools.partial(call.invalidate, *bound)
        if bound:
            self.__wrapped__ = types.MethodType(call, *bound)  # so that its signature lacks `self`

    def __get__(self, instance: object, owner: type | None = None) -> "_Method":
        return self if instance is None or self.args else _Method(self.func, instance)
