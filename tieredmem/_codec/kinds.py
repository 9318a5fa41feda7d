"""The built-in types that msgpack lacks: the code of each, and its parts."""

import enum
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from ..errors import EncodeError

SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
FROZEN = SCALARS | {datetime, date, time, timedelta, Decimal, UUID}
BUILT_IN = FROZEN | {dict, list, tuple, set, frozenset, bytearray}


class Kind(enum.IntEnum):
    """Extension codes. They are part of the stored format."""

    TUPLE = 1
    SET = 2
    FROZENSET = 3
    BIG_INT = 4
    BYTEARRAY = 5
    DATETIME = 6
    DATE = 7
    TIME = 8
    TIMEDELTA = 9
    DECIMAL = 10
    UUID = 11
    OBJECT = 12
    CHECKED = 13  # an object whose fields fitted their annotations. It is stored as OBJECT with a payload


def _moment_parts(value: datetime | time) -> tuple[Any, ...]:
    value = _with_standard_zone(value)
    zone: Any = value.tzinfo
    if type(zone) is ZoneInfo and zone.key is not None:
        zone = zone.key
    elif zone is not None:
        offset, name = zone.utcoffset(None), value.tzname()
        if offset is None:
            raise EncodeError(
                f"cannot store a time whose zone, a {type(zone).__name__}, has neither an IANA name nor a fixed offset;"
                " convert it with astimezone(ZoneInfo(...))"
            )
        zone = offset // timedelta(microseconds=1), None if name == timezone(offset).tzname(None) else name
    return value.replace(tzinfo=None).isoformat(), value.fold, zone


def _with_standard_zone(value: datetime | time) -> datetime | time:
    """Give a moment the `ZoneInfo` of the same name as its pytz zone, if the two agree on the time."""
    zone: Any = value.tzinfo
    if isinstance(value, datetime) and type(name := getattr(zone, "zone", None)) is str and name != "UTC":
        with suppress(LookupError, ValueError, OverflowError):
            standard = value.astimezone(ZoneInfo(name))
            if standard.utcoffset() == value.utcoffset():
                return standard
    return value


def _moment(cls: type[datetime] | type[time], text: str, fold: int, zone: Any) -> datetime | time:
    if zone is None and not fold:
        return cls.fromisoformat(text)
    if type(zone) is str:
        zone = ZoneInfo(zone)
    elif zone is not None:
        offset = timedelta(microseconds=zone[0])
        zone = timezone(offset) if zone[1] is None else timezone(offset, zone[1])
    return cls.fromisoformat(text).replace(tzinfo=zone, fold=fold)


COLLECTIONS: dict[type, Kind] = {tuple: Kind.TUPLE, set: Kind.SET, frozenset: Kind.FROZENSET}

LEAVES: dict[type, tuple[Kind, Callable[[Any], tuple[Any, ...]]]] = {
    int: (Kind.BIG_INT, lambda value: (value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True),)),
    bytearray: (Kind.BYTEARRAY, lambda value: (bytes(value),)),
    datetime: (Kind.DATETIME, _moment_parts),
    date: (Kind.DATE, lambda value: (value.isoformat(),)),
    time: (Kind.TIME, _moment_parts),
    timedelta: (Kind.TIMEDELTA, lambda value: (value.days, value.seconds, value.microseconds)),
    Decimal: (Kind.DECIMAL, lambda value: (str(value),)),
    UUID: (Kind.UUID, lambda value: (value.bytes,)),
}

REVIVERS: dict[Kind, Callable[[list[Any]], Any]] = {
    Kind.TUPLE: tuple,
    Kind.SET: set,
    Kind.FROZENSET: frozenset,
    Kind.BIG_INT: lambda parts: int.from_bytes(parts[0], "big", signed=True),
    Kind.BYTEARRAY: lambda parts: bytearray(parts[0]),
    Kind.DATETIME: lambda parts: _moment(datetime, *parts),
    Kind.DATE: lambda parts: date.fromisoformat(parts[0]),
    Kind.TIME: lambda parts: _moment(time, *parts),
    Kind.TIMEDELTA: lambda parts: timedelta(*parts),
    Kind.DECIMAL: lambda parts: Decimal(parts[0]),
    Kind.UUID: lambda parts: UUID(bytes=parts[0]),
}
