"""The keys that `@cached` derives from a function and its arguments. They are part of what is stored."""

import dataclasses
import enum
import functools
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from numbers import Number
from pathlib import PurePath
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

from .._codec.canonical import fingerprint
from .._codec.values import MAX_DEPTH, Codec
from ..errors import EncodeError
from .handle import Handle, scope_of

if sys.version_info >= (3, 14):
    from annotationlib import Format

    signature_of = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)  # names may come later
else:
    signature_of = inspect.signature

# The functions that `@cached` has made, and the paths of their namespaces.
wrappers: WeakKeyDictionary[Any, bytes] = WeakKeyDictionary()


def module_of(thing: Any) -> str:
    """Every script is `__main__`, so one is known by the name that would import it, or else by its file."""
    name: str = thing.__module__
    if name in ("__main__", "__mp_main__"):
        module = sys.modules.get(name)
        if (spec := getattr(module, "__spec__", None)) is not None and spec.name != "__main__":
            return str(spec.name)
        if file := getattr(module, "__file__", None):
            return str(os.path.realpath(file))
    return name


def default_key(codec: Codec, function: Callable[..., Any]) -> Callable[..., str]:
    outer = signature_of(function, follow_wrapped=False)
    passes_on = all(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in outer.parameters.values())
    inner = signature_of(function) if passes_on else outer
    _identity(codec, function, set())  # so that a function that needs `key=` is refused at once
    # Not before the first call: a variable that it closes over may be assigned after it is defined.
    identify = functools.cache(lambda: fingerprint(codec.classes, _identity(codec, function, set())))
    name = getattr(function, "__name__", "partial")[:100]

    def key(*args: Any, **kwargs: Any) -> str:
        try:
            bound = inner.bind(*args, **kwargs)
        except TypeError:  # a decorator in between may supply some arguments
            bound = outer.bind(*args, **kwargs)
        signature, given = bound.signature, set(bound.arguments)
        bound.apply_defaults()
        arguments, identity = bound.arguments, identify()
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
    if inspect.isfunction(function) and function in wrappers:
        return [wrappers[function], _constant(codec, vars(function)["__wrapped__"], seen, 0)]
    if not hasattr(function, "__qualname__"):
        raise TypeError(f"@cached needs key= for a {type(function).__name__}, which has no name")
    identity: list[Any] = [module_of(function), function.__qualname__]
    if not hasattr(function, "__code__"):  # a class, or a built-in
        return identity
    if function.__code__.co_name == "<lambda>":  # they all have one name
        identity.append(_code(function.__code__))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell that is not filled yet
            if (constant := _constant(codec, cell.cell_contents, seen, 0)) is not None:
                identity.append([name, constant])
    return identity


def _code(code: CodeType) -> list[Any]:
    constants = [
        _code(each)
        if isinstance(each, CodeType)
        else sorted(map(repr, each))
        if type(each) is frozenset
        else repr(each)
        for each in code.co_consts
    ]
    return [code.co_code, code.co_names, constants]


def _constant(codec: Codec, value: Any, seen: set[int], depth: int) -> list[Any] | None:
    """The part of a value that cannot change, in a form that can be encoded."""
    kind = type(value)
    if inspect.isfunction(value):
        return None if id(value) in seen else _identity(codec, value, seen)
    if isinstance(value, type):
        return [module_of(value), value.__qualname__]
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
