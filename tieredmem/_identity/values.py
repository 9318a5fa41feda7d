"""Describes data, so that two values have the same description only if no function could tell them apart."""

import dataclasses
import enum
import functools
import ipaddress
import operator
import re
import types
import typing
from collections.abc import Iterable
from contextlib import suppress
from datetime import timezone
from fractions import Fraction
from hashlib import blake2b
from pathlib import PurePath
from typing import Any
from zoneinfo import ZoneInfo

from msgpack import packb

from .._codec.classes import Classes
from .._codec.converters import converters, is_pydantic_text
from .._codec.kinds import LEAVES, SCALARS
from .._codec.limits import MAX_DEPTH, too_deep
from .._codec.outlook import can_store
from ..errors import EncodeError

_SHORT = 64  # characters or bytes of a value that stands for itself. A longer one is digested, once
_SHOWN_WHOLE = frozenset(  # immutable, and `repr` shows all of their state
    {complex, Fraction, range, timezone, types.EllipsisType, types.NotImplementedType}
    | {ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv4Interface}
    | {ipaddress.IPv6Address, ipaddress.IPv6Network, ipaddress.IPv6Interface}
)
_SUBCLASSED: tuple[Any, ...] = (str, bytes, int, float)
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)
_converters = functools.lru_cache(1024)(converters)


class Opaque(Exception):
    """A value may change, or has a state that cannot be read."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        self.variables: list[str] = []  # those that lead to it, outermost first


def digest(description: Any, key: bytes = b"") -> bytes:
    return blake2b(packb(description, unicode_errors="surrogatepass"), digest_size=16, key=key).digest()


def is_data(cls: type) -> bool:
    """Tell whether `DataDescriber` knows a class that is not registered."""
    known = (*_SUBCLASSED, *_SHOWN_WHOLE, PurePath, ZoneInfo, re.Pattern, slice, enum.Enum)
    return can_store(cls) or issubclass(cls, known)


class DataDescriber:
    """Describes some values. A subclass knows about functions and classes."""

    def __init__(self, classes: Classes, mutable: bool, sort_dicts: bool = False) -> None:
        """Prepare to describe values.

        With `mutable`, a value that can change is described as it is now. Otherwise it is opaque.
        """
        self._classes = classes
        self._mutable = mutable
        self._sort_dicts = sort_dicts
        self._depth = 0
        self._seen: dict[int, tuple[Any, Any]] = {}  # by id: a value, kept so that no other gets its id, and its digest
        self.order_matters = False  # whether it has met a dict of several items

    def describe(self, value: Any) -> Any:
        """Return something small that msgpack can pack. Raises Opaque."""
        kind = type(value)
        if kind is str or kind is bytes:
            if len(value) <= _SHORT:
                return value
        elif kind in SCALARS and (kind is not int or -(2**63) <= value < 2**64):
            return value
        if (seen := self._seen.get(id(value))) is not None:
            return seen[1]
        if self._depth > MAX_DEPTH:
            raise too_deep()
        self._depth += 1
        try:
            description = [digest(self._parts(value))]
        finally:
            self._depth -= 1
        self._seen[id(value)] = value, description
        return description

    def _parts(self, value: Any) -> Any:
        kind, describe = type(value), self.describe
        if kind is str or kind is bytes:
            return value
        if kind in (list, dict, set, bytearray) and not self._mutable:
            return self._opaque(value, f"is a {kind.__name__}, which can change")
        if kind is tuple or kind is list:
            return kind.__name__, [describe(item) for item in value]
        if kind is set or kind is frozenset:
            return kind.__name__, sorted([digest(describe(item)) for item in value])
        if kind is dict:
            self.order_matters |= len(value) > 1
            pairs = self._pairs(value.items())
            return "dict", sorted(map(digest, pairs)) if self._sort_dicts else pairs
        if kind in LEAVES:
            with suppress(EncodeError):
                return kind.__name__, LEAVES[kind][1](value)
        elif kind in _SHOWN_WHOLE or isinstance(value, PurePath) or (kind is ZoneInfo and value.key):
            return describe(kind), repr(value)
        elif isinstance(value, enum.Enum):
            return describe(kind), value.name, self._value_of(value)
        elif kind is re.Pattern:
            return "pattern", value.pattern, value.flags
        elif kind is slice:
            return "slice", describe((value.start, value.stop, value.step))
        elif kind in _GETTERS:
            return "getter", describe(value.__reduce__())
        elif kind is typing.ForwardRef:
            return "form", value.__forward_arg__
        elif (origin := typing.get_origin(value)) is not None:
            return "form", describe(origin), describe(typing.get_args(value))
        return self._other_parts(value)

    def _value_of(self, member: enum.Enum) -> Any:
        """Describe a member's value, which an edit of the enum may change. One that is no data adds nothing."""
        try:
            return DataDescriber(self._classes, mutable=True).describe(member.value)
        except Opaque:
            return None

    def _pairs(self, items: Iterable[tuple[Any, Any]]) -> list[Any]:
        return [(self.describe(key), self.describe(item)) for key, item in items]

    def _other_parts(self, value: Any) -> Any:
        """Describe an instance by its class and its state."""
        kind: Any = type(value)
        known = self._classes.of(kind)
        for scalar in _SUBCLASSED:
            if isinstance(value, scalar) and known is None and not getattr(value, "__dict__", None):
                return self.describe(kind), self.describe(scalar.__getnewargs__(value))
        promised = known is not None and known.immutable
        try:
            state = (_converters(kind)[0] if known is None else known.encode)(value)
        except Exception:
            return self._opaque(value, f"is a {kind.__qualname__}, whose state cannot be read")
        automatic = known is None or known.automatic
        if not (self._mutable or promised or (automatic and _is_frozen(kind))):
            return self._opaque(value, f"is a {kind.__qualname__}, which can change")
        mutable, self._mutable = self._mutable, self._mutable or promised
        try:
            return self.describe(kind), self._fields(kind, state) if automatic else self.describe(state)
        finally:
            self._mutable = mutable

    def _fields(self, kind: type, state: dict[str, Any]) -> list[Any]:
        fields = []
        for name, item in state.items():
            if name == "__unset__":
                fields.append((name, item))
            elif name.startswith("__") and type(item) is dict:  # attributes. Reading a cached property is no change
                own = [
                    pair for pair in item.items() if type(getattr(kind, pair[0], None)) is not functools.cached_property
                ]
                fields += [(name, self._pairs(own))] if own else []
            else:
                fields.append((name, self.describe(item)))
        return fields

    def _opaque(self, value: Any, cause: str) -> Any:
        raise Opaque(cause)


def _is_frozen(kind: Any) -> bool:
    if dataclasses.is_dataclass(kind):
        return bool(kind.__dataclass_params__.frozen)  # type: ignore[union-attr]
    return issubclass(kind, tuple) or is_pydantic_text(kind) or bool(getattr(kind, "model_config", {}).get("frozen"))
