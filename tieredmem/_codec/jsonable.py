"""Stored values as JSON and back, without loss and without their classes.

What JSON can hold is written as it is. Anything else is an object with one key, which starts with `$` and names a type.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from math import isfinite
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from . import paths
from .registration import Unbuilt
from .values import CodecWithoutClasses

CODEC = CodecWithoutClasses()

SURROGATE = re.compile("[\ud800-\udfff]")  # JSON would join two of them into one character


def to_json(value: Any) -> Any:
    kind = type(value)
    if kind is str:
        return value if value.isascii() or not SURROGATE.search(value) else {"$str": _base64(paths.to_bytes(value))}
    if kind is dict:
        plain = all(type(key) is str and to_json(key) is key for key in value)
        if plain and not (len(value) == 1 and next(iter(value)).startswith("$")):
            return {key: to_json(item) for key, item in value.items()}
        return {"$dict": [[to_json(key), to_json(item)] for key, item in value.items()]}
    if kind is list:
        return list(map(to_json, value))
    if kind is int and not -(2**63) <= value < 2**64:
        return {"$int": hex(value)}  # Python limits the length of decimal ones
    if kind is float and not isfinite(value):
        return {"$float": str(value)}
    written = _WRITERS.get(kind)
    return (
        value if written is None else {"$" + ("object" if kind is Unbuilt else kind.__name__.lower()): written(value)}
    )


def from_json(found: dict[str, Any]) -> Any:
    """Return the value that a JSON object stands for, as an `object_hook`.

    Raises ValueError for a typed value that is malformed.
    """
    if len(found) != 1 or not (name := next(iter(found))).startswith("$"):
        return found
    if name not in _READERS:
        raise ValueError("a key that starts with $ and stands alone must name a known type")
    expected, read = _READERS[name]
    try:
        if not isinstance(found[name], expected):
            raise TypeError
        return read(found[name])
    except (ValueError, TypeError, LookupError, ArithmeticError, OSError):
        raise ValueError(f"a {name} is malformed") from None


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _bytes(text: str) -> bytes:
    return b64decode(text, validate=True)


def _write_moment(value: datetime | time) -> Any:
    more: dict[str, Any] = {"fold": 1} if value.fold else {}
    if isinstance(value.tzinfo, ZoneInfo):
        more["zone"] = value.tzinfo.key
    elif (offset := value.utcoffset()) is not None and value.tzname() != timezone(offset).tzname(None):
        more["zone_name"] = to_json(value.tzname())
    return {"iso": value.isoformat(), **more} if more else value.isoformat()


def _read_moment(cls: type[datetime] | type[time], found: Any) -> datetime | time:
    parts: dict[str, Any] = {"iso": found} if type(found) is str else found
    value = cls.fromisoformat(parts["iso"]).replace(fold=parts.get("fold", 0))
    if "zone" in parts:
        return value.replace(tzinfo=ZoneInfo(parts["zone"]))
    if "zone_name" in parts and (offset := value.utcoffset()) is not None:
        return value.replace(tzinfo=timezone(offset, parts["zone_name"]))
    return value


def _read_object(found: dict[str, Any]) -> Unbuilt:
    if type(found["class"]) is not str or type(found["version"]) is not int or not 1 <= found["version"] < 2**31:
        raise TypeError
    checked, member = found.get("checked", False), found.get("member")
    if type(checked) is not bool or not (member is None or type(member) is str):
        raise TypeError
    return Unbuilt(found["class"], checked, found["version"], found["state"], member)


def _write_object(value: Unbuilt) -> dict[str, Any]:
    written = {"class": to_json(value.name), "version": value.version, "state": to_json(value.state)}
    if value.checked:
        written["checked"] = True
    if value.member is not None:
        written["member"] = to_json(value.member)
    return written


_WRITERS: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys((tuple, set, frozenset), lambda value: list(map(to_json, value))),
    **dict.fromkeys((bytes, bytearray), _base64),
    **dict.fromkeys((datetime, time), _write_moment),
    **dict.fromkeys((date, Decimal, UUID), str),
    timedelta: lambda value: [value.days, value.seconds, value.microseconds],
    Unbuilt: _write_object,
}

_READERS: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "$str": (str, lambda text: paths.to_text(_bytes(text))),
    "$dict": (list, dict),
    "$int": (str, lambda text: int(text, 16)),
    "$float": (str, float),
    "$tuple": (list, tuple),
    "$set": (list, set),
    "$frozenset": (list, frozenset),
    "$bytes": (str, _bytes),
    "$bytearray": (str, lambda text: bytearray(_bytes(text))),
    "$datetime": ((str, dict), lambda found: _read_moment(datetime, found)),
    "$time": ((str, dict), lambda found: _read_moment(time, found)),
    "$date": (str, date.fromisoformat),
    "$decimal": (str, Decimal),
    "$uuid": (str, UUID),
    "$timedelta": (list, lambda parts: timedelta(*parts)),
    "$object": (dict, _read_object),
}
