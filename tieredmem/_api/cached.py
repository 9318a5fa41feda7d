"""The `@cached` decorator, and the keys that it derives from arguments."""

import dataclasses
import enum
import functools
import inspect
import types
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from numbers import Number
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, overload

from .. import _checks as checks
from .._checks import Key
from .._codec.canonical import fingerprint
from .._codec.values import MAX_DEPTH, Codec
from .._engine.loads import Recipe
from ..errors import EncodeError
from .handle import Handle

if TYPE_CHECKING:
    from .loading import Loading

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
    space: "Loading",
    function: Callable[P, Awaitable[T]],
    recipe: Recipe,
    key: Callable[..., Key] | None,
    tags: tuple[str, ...] | Callable[..., Iterable[Key]],
) -> CachedFunction[P, T]:
    if not inspect.iscoroutinefunction(function) and not inspect.iscoroutinefunction(inspect.unwrap(function)):
        raise TypeError("@cached needs an async function")
    key_for = key or _default_key(space._engine.codec, function)

    @functools.wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        entry_tags = checks.tags(tags(*args, **kwargs)) if callable(tags) else tags
        loader = functools.partial(function, *args, **kwargs)
        return await space._load(checks.key(key_for(*args, **kwargs)), recipe, loader, entry_tags)

    async def invalidate(*args: Any, **kwargs: Any) -> None:
        await space.delete(key_for(*args, **kwargs), durable=recipe.durable)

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


def _default_key(codec: Codec, function: Callable[..., Any]) -> Callable[..., str]:
    outer = inspect.signature(function, follow_wrapped=False)
    passes_on = all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in outer.parameters.values())
    inner = inspect.signature(function) if passes_on else outer
    identity = fingerprint(codec.classes, _identity(codec, function, set()))
    name = getattr(function, "__name__", "partial")[:100]

    def key(*args: Any, **kwargs: Any) -> str:
        try:
            bound = inner.bind(*args, **kwargs)
        except TypeError:  # a decorator in between may supply some arguments
            bound = outer.bind(*args, **kwargs)
        signature, given = bound.signature, set(bound.arguments)
        bound.apply_defaults()
        arguments = bound.arguments
        try:
            return f"{name}:{fingerprint(codec.classes, [identity, *arguments.values()])}"
        except EncodeError:
            pass
        # A default that cannot be encoded, such as a sentinel, is the same in every call and can be left out.
        for parameter, value in list(arguments.items()):
            try:
                fingerprint(codec.classes, value)
            except EncodeError as error:
                if parameter in given and value is not signature.parameters[parameter].default:
                    raise EncodeError(f"@cached needs key= because of the argument {parameter!r}: {error}") from None
                del arguments[parameter]
        return f"{name}:{fingerprint(codec.classes, {identity: arguments})}"

    return key


def _identity(codec: Codec, function: Any, seen: set[int]) -> list[Any]:
    """What tells this function from others, including those that the same factory made."""
    seen.add(id(function))
    if isinstance(function, functools.partial):
        return [_identity(codec, function.func, seen), list(function.args), function.keywords]
    if inspect.ismethod(function):
        try:
            return [_identity(codec, function.__func__, seen), fingerprint(codec.classes, function.__self__)]
        except EncodeError as error:
            raise EncodeError(f"@cached needs key= for a bound method: {error}") from None
    identity: list[Any] = [function.__module__, function.__qualname__]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell that is not filled yet
            if (constant := _constant(codec, cell.cell_contents, seen, 0)) is not None:
                identity.append([name, constant])
    return identity


def _constant(codec: Codec, value: Any, seen: set[int], depth: int) -> list[Any] | None:
    """The part of a value that cannot change, in a form that can be encoded."""
    kind = type(value)
    if inspect.isfunction(value):
        return None if id(value) in seen else _identity(codec, value, seen)
    if isinstance(value, type):
        return [value.__module__, value.__qualname__]
    if isinstance(value, Handle):
        return [kind.__qualname__, value._path, getattr(value, "_name", None)]
    if isinstance(value, enum.Enum):
        return [kind.__qualname__, value.name]
    if codec.shared_size(value) is not None:
        return [value]
    if isinstance(value, str | bytes | Number | PurePath | range):
        return [kind.__qualname__, repr(value)]
    if dataclasses.is_dataclass(value) and kind.__dataclass_params__.frozen:
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif getattr(kind, "model_config", {}).get("frozen"):
        parts = [getattr(value, name) for name in kind.model_fields]
    elif isinstance(value, tuple | frozenset):
        parts = list(value)
    else:
        return None
    digests = [
        fingerprint(codec.classes, _constant(codec, part, set(seen), depth + 1)) for part in parts if depth < MAX_DEPTH
    ]
    return [kind.__qualname__, sorted(digests) if isinstance(value, frozenset) else digests]
