"""Looks inside the containers and objects that LangGraph's serializer takes apart, and copies them with other parts."""

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from copy import copy
from functools import lru_cache
from typing import Any

from ..._extras import needs_extra

with needs_extra("langgraph"):
    from langgraph.checkpoint.serde.types import SendProtocol
    from langgraph.store.base import Item
    from pydantic import BaseModel

Parts = dict[Any, Any]


def parts_of(value: Any) -> Parts:
    """Return what a value holds: by key, by position or by field name. Anything else has no parts."""
    if isinstance(value, dict):
        return value
    if is_named_tuple(value):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    fields = {name: getattr(value, name, None) for name in _field_names(type(value))}  # type: ignore[arg-type]
    if isinstance(value, BaseModel) and value.model_extra:
        return fields | value.model_extra
    if not fields and hasattr(value, "node") and isinstance(value, SendProtocol):
        return {"arg": value.arg}
    return fields


def with_parts(value: Any, changed: Parts) -> Any:
    """Return a copy of a value with some parts replaced. No validator or `__post_init__` runs again."""
    if not changed:
        return value
    if isinstance(value, dict):
        return with_items(value, {**value, **changed})
    if is_named_tuple(value):
        return value._replace(**changed)
    if isinstance(value, list | tuple | deque):
        items = [changed.get(position, item) for position, item in enumerate(value)]
        if isinstance(value, deque):
            return deque(items, value.maxlen)
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, BaseModel):
        return value.model_copy(update=changed)
    if _is_pydantic_1(type(value)):
        return value.copy(update=changed)
    duplicate = copy(value)
    for name, part in changed.items():
        object.__setattr__(duplicate, name, part)  # it may be frozen
    return duplicate


def with_items(value: dict[Any, Any], items: Parts) -> dict[Any, Any]:
    """Return `items` as the kind of dict that `value` is, which a model's annotation may have chosen."""
    if isinstance(value, defaultdict):
        return defaultdict(value.default_factory, items)
    if isinstance(value, OrderedDict):
        return OrderedDict(items)
    return Counter(items) if isinstance(value, Counter) else items


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


@lru_cache(maxsize=1024)
def _field_names(cls: Any) -> tuple[str, ...]:
    """Name the fields that are stored of a class's instances. What a model excludes from its dump stays out."""
    if issubclass(cls, BaseModel):
        return tuple(name for name, field in cls.model_fields.items() if not field.exclude)
    if _is_pydantic_1(cls):
        return tuple(name for name, field in cls.__fields__.items() if not field.field_info.exclude)
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return ("value",) if issubclass(cls, Item) else ()


def _is_pydantic_1(cls: type) -> bool:
    return hasattr(cls, "__config__") and hasattr(cls, "__fields__")
