"""Where `@cached` keeps a call's result, and under which tags."""

import enum
import functools
import re
import string
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import date
from typing import Any
from uuid import UUID

from .. import _checks as checks
from .._checks import Key
from .._codec.canonical import fingerprint
from .._codec.values import Codec
from .._model import Address
from ..errors import EncodeError
from .default_keys import default_key, signature_of

KeyOption = str | Callable[..., Key]
TagsOption = Iterable[Key] | Callable[..., Iterable[Key]]
NamespaceOption = Callable[..., Key | Sequence[Key]]

PLAINLY_EQUAL = frozenset({int, str})  # two such values are equal only if their keys are
_EXACT = PLAINLY_EQUAL | {bytes, bool, type(None), UUID, date}  # likewise, given their types


class Naming:
    """The options `key`, `tags` and `namespace`, for one function."""

    def __init__(
        self, codec: Codec, function: Callable[..., Any], path: bytes, key: KeyOption | None, tags: TagsOption,
        namespace: NamespaceOption | None,
    ) -> None:  # fmt: skip
        self._path = path
        self._namespace = namespace
        self._own_key = callable(key)  # a function of the user's may look at more than the arguments
        if isinstance(key, str):
            self._key: Callable[..., Any] = _Template(key, function)
        else:
            self._key = key or default_key(codec, function)
        self._tags = tags if callable(tags) else _tag_templates(checks.tags(tags), function)
        self._nameable = self._own_key or _has_constant_defaults(codec, function)
        self.by_arguments_alone = self._nameable and not self._own_key and namespace is None
        while isinstance(function, functools.partial):
            function = function.func
        self.label = f"{function.__module__}.{getattr(function, '__qualname__', type(function).__qualname__)}"

    def name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Something hashable that is equal for two calls only if their addresses are, or else None."""
        if self._own_key:
            name = checks.key(self._key(*args, **kwargs))
        elif not self._nameable:
            return None
        elif kwargs or len(args) != 1 or type(name := args[0]) not in PLAINLY_EQUAL:
            name = _name_of(args, kwargs)
        return name if self._namespace is None or name is None else (self._path_for(args, kwargs), name)

    def address(self, name: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Address:
        path = self._path
        if self._namespace is not None:
            path, name = name or (self._path_for(args, kwargs), None)
        return path, name if self._own_key else checks.key(self._key(*args, **kwargs))

    def tags(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[str, ...]:
        return checks.tags(self._tags(*args, **kwargs))

    def _path_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        assert self._namespace is not None
        segments: Any = self._namespace(*args, **kwargs)
        return checks.child_path(self._path, tuple(segments) if isinstance(segments, tuple | list) else (segments,))


class _Template(string.Formatter):
    """Text such as "user:{user_id}", which a function's arguments fill in."""

    def __init__(self, text: str, function: Callable[..., Any]) -> None:
        self._text = text
        self._signature = signature_of(function)
        for _, field, _, _ in self.parse(text):
            if field is not None and re.split(r"[.\[]", field)[0] not in self._signature.parameters:
                raise ValueError(f"the template's {{{field}}} names no parameter of the function")

    def __call__(self, /, *args: Any, **kwargs: Any) -> str:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return self.vformat(self._text, (), bound.arguments)

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        kind: Any = type(value)
        if kind.__str__ is object.__str__ and kind.__repr__ is object.__repr__:  # an address, which the next may reuse
            raise TypeError(f"a {kind.__name__} has no text of its own for a template; name an attribute of it")
        return super().convert_field(value, conversion)


def _tag_templates(tags: tuple[str, ...], function: Callable[..., Any]) -> Callable[..., Iterable[str]]:
    templates = {}
    for tag in tags:
        try:
            if re.search(r"(?<!\{)\{[^\W\d]", tag):
                templates[tag] = _Template(tag, function)
        except ValueError as error:
            warnings.warn(f"a tag is taken as it is: {error}", stacklevel=5)
    return lambda *args, **kwargs: [templates[tag](*args, **kwargs) if tag in templates else tag for tag in tags]


def _name_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    values = (*args, *kwargs.values()) if kwargs else args
    kinds = tuple(map(type, values))
    if not _EXACT.issuperset(kinds):
        if not all(type(each) in _EXACT or type(each) is float or isinstance(each, enum.Enum) for each in values):
            return None
        values = tuple(repr(each) if type(each) is float else each for each in values)  # 0.0 equals -0.0
    return (*values, *kinds, *kwargs)


def _has_constant_defaults(codec: Codec, function: Callable[..., Any]) -> bool:
    """A default is part of the key, so one that can change makes equal calls differ."""
    for parameter in signature_of(function).parameters.values():
        if codec.shared_size(parameter.default) is None:
            with suppress(EncodeError):  # what cannot be encoded is left out of the key
                fingerprint(codec.classes, parameter.default)
                return False
    return True
