"""Copies a decoded plain value several times faster than decoding it again, by knowing where its containers are."""

from collections.abc import Callable
from sys import getsizeof
from typing import Any

from .values import SCALARS

Copier = Callable[[Any], Any]

_COPIER_BYTES = 400
_STEP_BYTES = 100


def copier(template: Any) -> tuple[Copier, int]:
    """A function that deeply copies this dict or list of plain values, and the RAM that the two of them hold."""
    size = getsizeof(template)
    is_dict = type(template) is dict
    if is_dict:
        size += sum(map(getsizeof, template))
    nested = []
    for at, item in template.items() if is_dict else enumerate(template):
        if type(item) is dict or type(item) is list:
            copy_item, item_size = copier(item)
            nested.append((at, copy_item, item))
            size += item_size + _STEP_BYTES
        else:
            size += getsizeof(item)
    if not nested:
        return type(template).copy, size

    def copy(template: Any) -> Any:
        result = template.copy()
        for at, copy_item, item in nested:
            result[at] = copy_item(item)
        return result

    return copy, size + _COPIER_BYTES


def is_plain(value: Any) -> bool:
    """Whether `copier` can copy it: it holds no container but dicts and lists."""
    if type(value) is dict:
        value = value.values()
    return all(type(item) in SCALARS or (type(item) in (dict, list) and is_plain(item)) for item in value)
