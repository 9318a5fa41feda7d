"""The `@cached` decorator."""

import functools
import inspect
import types
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, overload

from .. import _checks as checks
from .._checks import Key
from .._engine.services.loads import LoadOptions, LoadRequest
from .cache_keys import default_key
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
    key_for = key or default_key(engine.codec, function)

    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        entry_tags = checks.tags(tags(*args, **kwargs)) if callable(tags) else tags
        request = LoadRequest(options, functools.partial(function, *args, **kwargs), entry_tags)
        return await engine.loads.get(path, checks.key(key_for(*args, **kwargs)), request)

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
