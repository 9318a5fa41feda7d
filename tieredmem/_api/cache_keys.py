"""The keys that `@cached` derives from a function and its arguments. They are part of what is stored."""

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from numbers import Number
from pathlib import PurePath
from typing import Any
from uuid import UUID

from .._codec.canonical import fingerprint
from .._codec.values import MAX_DEPTH, Codec
from ..errors import EncodeError
from .handle import Handle, scope_of

PLAINLY_EQUAL = frozenset({int, str})  # two such values are equal only if their keys are
_EXACT = PLAINLY_EQUAL | {bytes, bool, type(None), UUID, date}  # likewise, given their types


def name_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Something hashable that is equal for two calls only if their default keys are, or else None."""
    values = (*args, *kwargs.values()) if kwargs else args
    kinds = tuple(map(type, values))
    if not _EXACT.issuperset(kinds):
        if not all(type(each) in _EXACT or type(each) is float or isinstance(each, enum.Enum) for each in values):
            return None
        values = tuple(repr(each) if type(each) is float else each for each in values)  # 0.0 equals -0.0
    return (*values, *kinds, *kwargs)


def has_constant_defaults(codec: Codec, function: Callable[..., Any]) -> bool:
    """A default is part of the key, so one that can change makes equal calls differ."""
    for parameter in inspect.signature(function).parameters.values():
        if codec.shared_size(parameter.default) is None:
            with suppress(EncodeError):  # what cannot be encoded is left out of the key
                fingerprint(codec.classes, parameter.default)
                return False
    return True


def default_key(codec: Codec, function: Callable[..., Any]) -> Callable[..., str]:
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
        return [kind.__qualname__, scope_of(value).path, getattr(value, "_name", None)]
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
