"""The `@cached` decorator."""

import functools
import inspect
import types
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from sys import getsizeof
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, overload

from .. import _checks as checks
from .._checks import Key
from .._core.entry import Entry
from .._core.tiers import MISS
from .._engine.services.loads import LoadOptions, LoadRequest
from ..errors import DecodeError
from .cache_keys import PLAINLY_EQUAL, default_key, has_constant_defaults, name_of
from .handle import scope_of
from .keys import Keys

P = ParamSpec("P")
Q = ParamSpec("Q")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class CachedFunction(Protocol[P, T_co]):
    """An async function under `@cached`."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T_co]: ...

    async def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Delete the result for these arguments."""

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...

    @overload
    def __get__(
        self: "CachedFunction[Concatenate[Any, Q], T]", instance: object, owner: type | None = None, /
    ) -> "CachedFunction[Q, T]": ...


def make_cached(
    space: Keys,
    function: Callable[P, Awaitable[T]],
    options: LoadOptions,
    key: Callable[..., Key] | None,
    tags: tuple[str, ...] | Callable[..., Iterable[Key]],
) -> CachedFunction[P, T]:
    if not inspect.iscoroutinefunction(function) and not inspect.iscoroutinefunction(inspect.unwrap(function)):
        raise TypeError("@cached needs an async function")
    engine, path, _ = scope_of(space)
    key_for: Callable[..., Any] = key or default_key(engine.codec, function)
    tiers = engine.tiers
    # A default key is a digest, which takes ten times as long as a hit. So L1's entries are also listed by arguments.
    by_name: dict[Any, Entry] = {}
    listed = key is not None or has_constant_defaults(engine.codec, function)

    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        if key is not None:
            name = checks.key(key(*args, **kwargs))
        elif kwargs or len(args) != 1 or type(name := args[0]) not in PLAINLY_EQUAL:
            name = name_of(args, kwargs)
        try:
            if (entry := by_name.get(name)) is not None and (value := tiers.hit(entry)) is not MISS:
                return value
        except DecodeError:
            pass  # the long way counts it, and loads again
        return await load(name, args, kwargs)

    async def load(name: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        text = name if key is not None else key_for(*args, **kwargs)
        entry_tags = checks.tags(tags(*args, **kwargs)) if callable(tags) else tags
        request = LoadRequest(options, functools.partial(function, *args, **kwargs), entry_tags)
        value = await engine.loads.get(path, text, request)
        if listed and name is not None and engine.runtime.serves():
            tiers.alias(path, text, by_name, name, sum(map(getsizeof, (name, *args, *kwargs.values()))))
        return value

    async def invalidate(*args: Any, **kwargs: Any) -> None:
        await space.delete(key_for(*args, **kwargs), durable=options.durable)

    call.invalidate = invalidate  # type: ignore[attr-defined]
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    return cast(CachedFunction[P, T], _Method(call) if scope and not scope.endswith("<locals>") else call)


class _Method(functools.partial[Any]):
    """Binds `invalidate` along with the call. As a partial of one, it is a coroutine function to `inspect`."""

    def __init__(self, call: Any, *bound: object) -> None:
        functools.update_wrapper(self, call)
        self.invalidate = functools.partial(call.invalidate, *bound)
        if bound:
            self.__wrapped__ = types.MethodType(call, *bound)  # so that its signature lacks `self`

    def __get__(self, instance: object, owner: type | None = None) -> "_Method":
        return self if instance is None or self.args else _Method(self.func, instance)
