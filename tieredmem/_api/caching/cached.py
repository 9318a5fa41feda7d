"""The `@cached` decorator."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from ..._core.entry import NO_SPACE
from ..._core.tiers import MISS
from ..._engine.services.loads import LoadOptions, LoadRequest
from ..._identity.functions import decorated
from ..._threads.waiting import drive
from ...errors import DecodeError, ReadOnlyError
from ..handle import Handle, scope_of
from .default_keys import Arguments, Keywords
from .naming import PLAINLY_EQUAL, Call, Naming, NamingOptions


def make_cached(space: Handle, function: Callable[..., Any], options: LoadOptions, named: NamingOptions) -> Any:
    if isinstance(function, staticmethod | classmethod):
        raise TypeError(f"@cached must stand below @{type(function).__name__}")
    inner = inspect.unwrap(function)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise TypeError("@cached cannot store a generator; return a list")
    engine, path, _ = scope_of(space)
    naming = Naming(engine, function, path, named)
    cached = _Cached(space, function, options, naming)
    is_async = any(map(inspect.iscoroutinefunction, (function, inner, type(function).__call__)))
    call: Any = functools.wraps(function)(cached.async_form() if is_async else cached.plain_form())
    decorated[call] = naming.told
    call.invalidate = cached.invalidate if is_async else cached.invalidate_blocking
    call.stats = cached.counts.stats
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    return _Method(call) if scope and not scope.endswith("<locals>") else call


class _Cached:
    """One decorated function.

    A default key is a digest, which takes ten times as long as a hit. So L1's entries are also listed by the
    call's *name*, which is made of its arguments. The two forms of the hit are inlined for speed.
    """

    def __init__(self, space: Handle, function: Callable[..., Any], options: LoadOptions, naming: Naming) -> None:
        self._engine = scope_of(space).engine
        self._function = function
        self._options = options
        self._naming = naming
        self.counts = self._engine.meter.functions.add(naming.callee.label)

    def async_form(self) -> Callable[..., Any]:
        tiers, counts, options, callee = self._engine.tiers, self.counts, self._options, self._naming.callee
        name_of, simple, timed = self._naming.name, self._naming.by_arguments_alone, bool(options.margin)
        load = self._load

        async def call(*args: Any, **kwargs: Any) -> Any:
            if not simple or kwargs or len(args) != 1 or type(name := args[0]) not in PLAINLY_EQUAL:
                name = name_of(args, kwargs)
            identity = callee.identity
            entry = identity.results.get(name)
            if entry is not None and (not timed or options.is_young(entry, tiers.clock())):
                try:
                    for cell, value in identity.cells:
                        if cell.cell_contents is not value:
                            break
                    else:
                        if (value := tiers.hit(entry)) is not MISS:
                            counts.hits += 1
                            return value
                except (DecodeError, ValueError):  # the second is for a variable with no value
                    pass  # the long way counts it, and loads again
            return await load(args, kwargs)

        return call

    def plain_form(self) -> Callable[..., Any]:
        engine, counts, options, callee = self._engine, self.counts, self._options, self._naming.callee
        tiers, name_of, simple = engine.tiers, self._naming.name, self._naming.by_arguments_alone

        def call(*args: Any, **kwargs: Any) -> Any:
            if not simple or kwargs or len(args) != 1 or type(name := args[0]) not in PLAINLY_EQUAL:
                name = name_of(args, kwargs)
            identity = callee.identity
            entry = identity.results.get(name)
            if entry is not None and (not options.margin or options.is_young(entry, tiers.clock())):
                try:
                    for cell, value in identity.cells:
                        if cell.cell_contents is not value:
                            break
                    else:
                        if (value := tiers.hit(entry)) is not MISS:
                            counts.hits += 1
                            return value
                except (DecodeError, ValueError):
                    pass
            if engine.runtime.cannot_block():  # as in an update's function
                return self._function(*args, **kwargs)
            return drive(self._load(args, kwargs, plain=True))

        return call

    async def _load(self, args: Arguments, kwargs: Keywords, plain: bool = False) -> Any:
        call = self._naming.call(args, kwargs)
        if call.name is None and (value := self._hit_by_key(call)) is not MISS:
            return value
        loader = functools.partial(self._function, *call.args, **call.kwargs)
        is_unchanged = functools.partial(self._naming.is_unchanged, call)
        tags = self._naming.tags(call)
        request = LoadRequest(self._options, loader, tags, self.counts, False, plain, call.maker, is_unchanged)
        value = (await self._engine.loads.get(call.path, (call.key,), request))[call.key]
        if call.name is not None:
            with self._engine.runtime.lock:
                self._engine.cache.alias(call.path, call.key, call.maker, call.identity.results, call.name)
        return value

    def _hit_by_key(self, call: Call) -> Any:
        """Answer a call that has no name from L1, before its tags are worked out."""
        tiers = self._engine.tiers
        entry = tiers.spaces.by_path.get(call.path, NO_SPACE).entries.get(call.key)
        if entry is None or self._options.margin:
            return MISS
        version = entry.version
        try:
            value = tiers.hit(entry) if entry.maker == call.maker else MISS
        except DecodeError:
            return MISS
        if value is MISS or entry.version != version:  # another thread has put other code's result there
            return MISS
        self.counts.hits += 1
        return value

    async def invalidate(self, /, *args: Any, **kwargs: Any) -> None:
        if self._options.readonly:
            raise ReadOnlyError("this handle is read-only")
        deletions = self._naming.deletions(args, kwargs)
        if (waiter := self._engine.writer.write_all(deletions, self._options.durable)) is not None:
            await waiter

    def invalidate_blocking(self, /, *args: Any, **kwargs: Any) -> None:
        self._engine.runtime.block(self.invalidate(*args, **kwargs))


class _Method(functools.partial[Any]):
    """Binds `invalidate` along with the call. As a partial of one, it is a coroutine function to `inspect`."""

    def __init__(self, call: Any, *bound: object) -> None:
        functools.update_wrapper(self, call)
        self.invalidate = functools.partial(call.invalidate, *bound)
        if bound:
            self.__wrapped__ = types.MethodType(call, *bound)  # so that its signature lacks `self`

    def __get__(self, instance: object, owner: type | None = None) -> "_Method":
        return self if instance is None or self.args else _Method(self.func, instance)
