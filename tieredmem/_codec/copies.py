"""Copies a decoded value several times faster than decoding it again, by knowing where its mutable parts are."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import cache
from sys import getsizeof
from typing import Any

from .converters import lives_in_dict
from .kinds import SCALARS
from .values import Codec

Copier = Callable[[Any], Any]
Steps = list[tuple[Any, Copier, Any]]  # where a mutable part is, how to copy it, and the part

_COPIER_BYTES = 400
_STEP_BYTES = 100
_NO_CLASSES = Codec()
_lives_in_dict = cache(lives_in_dict)


class NotCopyable(Exception):
    """Only the user's own `decode` knows how to make such an object."""


def copier(template: Any, codec: Codec = _NO_CLASSES) -> tuple[Copier, int]:
    """Return a function that deeply copies this mutable value, and the RAM that the two of them hold."""
    kind = type(template)
    if kind is dict or kind is list:
        return _of_container(template, codec)
    if kind is set or kind is bytearray:
        if (size := codec.shared_size(frozenset(template) if kind is set else bytes(template))) is None:
            raise NotCopyable
        return kind.copy, size
    known = codec.classes.by_type.get(kind)
    if kind is not tuple and not (known and known.automatic):
        raise NotCopyable
    if isinstance(template, tuple) and not getattr(template, "__dict__", None):
        copy_items, size = _of_container(items := list(template), codec)
        return lambda _: tuple.__new__(kind, copy_items(items)), size + _COPIER_BYTES
    if dataclasses.is_dataclass(kind) and _lives_in_dict(kind):
        return _of_instance(kind, vars(template), codec)
    assert known is not None
    copy_state, size = _of_container(state := known.encode(template), codec)
    return lambda _: known.decode(copy_state(state)), size + getsizeof(template) + _COPIER_BYTES


def _of_container(template: Any, codec: Codec) -> tuple[Copier, int]:
    is_dict = type(template) is dict
    steps, size = _steps(template.items() if is_dict else enumerate(template), codec)
    size += getsizeof(template)
    for key in template if is_dict else ():
        if (key_size := codec.shared_size(key)) is None:
            raise NotCopyable
        size += key_size
    if not steps:
        return type(template).copy, size

    def copy(template: Any) -> Any:
        result = template.copy()
        for at, copy_item, item in steps:
            result[at] = copy_item(item)
        return result

    return copy, size + _COPIER_BYTES


def _of_instance(cls: type, fields: dict[str, Any], codec: Codec) -> tuple[Copier, int]:
    steps, size = _steps(fields.items(), codec)
    new = object.__new__

    def copy(_template: Any) -> Any:
        result: Any = new(cls)
        own = result.__dict__
        own |= fields
        for name, copy_item, item in steps:
            own[name] = copy_item(item)
        return result

    return copy, size + 2 * getsizeof(fields) + _COPIER_BYTES


def _steps(parts: Iterable[tuple[Any, Any]], codec: Codec) -> tuple[Steps, int]:
    steps: Steps = []
    size = 0
    for at, item in parts:
        if type(item) in SCALARS:
            size += getsizeof(item)
        elif (shared := codec.shared_size(item)) is not None:
            size += shared
        else:
            copy_item, item_size = copier(item, codec)
            steps.append((at, copy_item, item))
            size += item_size + _STEP_BYTES
    return steps, size


def is_plain(value: Any) -> bool:
    """Tell whether a dict or a list holds nothing but dicts, lists and scalars."""
    if type(value) is dict:
        value = value.values()
    return all(type(item) in SCALARS or (type(item) in (dict, list) and is_plain(item)) for item in value)
