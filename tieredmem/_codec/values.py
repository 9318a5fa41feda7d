"""Values to bytes and back, with their types intact.

A *plain* value (what JSON holds, plus bytes) is stored as ordinary msgpack, which `unpackb` reads with no options:
that is what keeps a hit on a dict cheap. Anything else is *rich*: the byte 0xC1, which msgpack never uses, then
msgpack in which a typed value is an array led by an empty extension that names its type. Arrays, unlike extension
payloads, nest without being copied at each level.
"""

import enum
import threading
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from sys import getsizeof
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from msgpack import ExtType, Packer, packb, unpackb

from ..errors import DecodeError, EncodeError, LimitError
from .classes import Classes, Unbuilt, UnknownClassError

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 128

SCALARS = frozenset({str, bytes, int, float, bool, type(None)})
_FIXED = SCALARS - {str, bytes}
_FROZEN = SCALARS | {datetime, date, time, timedelta, Decimal, UUID}
BUILT_IN = _FROZEN | {dict, list, tuple, set, frozenset, bytearray}
RICH = 0xC1
_RICH = bytes([RICH])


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


_MARKS = {kind: ExtType(kind.value, b"") for kind in Kind} | {Kind.CHECKED: ExtType(Kind.OBJECT.value, b"\1")}
_KINDS = {kind.value: kind for kind in Kind if kind is not Kind.CHECKED}
_COLLECTIONS: dict[type, Kind] = {tuple: Kind.TUPLE, set: Kind.SET, frozenset: Kind.FROZENSET}


class _Packers(threading.local):
    """A packer for each thread."""

    def __init__(self) -> None:
        self.pack = Packer(strict_types=True).pack


_packers = _Packers()  # making a Packer costs more than packing a small value
_PACKER_KEEPS = 256 * 1024  # a Packer's buffer never shrinks, so one that grew past this is dropped


class Codec:
    """Encodes and decodes values, with one memory's registered classes."""

    def __init__(self, classes: Classes | None = None) -> None:
        self.classes = classes or Classes()

    def encode(self, value: Any) -> bytes:
        try:
            kind = type(value)
            if kind is dict or kind is list:
                _plain_size(value, 1, 0)
            elif kind is str or kind is bytes:
                if len(value) > MAX_BYTES:
                    raise _too_large()
            elif kind not in SCALARS:
                raise _NotPlain
            data: bytes = _packers.pack(value)
        except (_NotPlain, TypeError, OverflowError, UnicodeEncodeError):
            data = b""
        if not data:
            data = _RICH + pack_tree(Flattener(self.classes).flatten(value, 0))
        if len(data) > _PACKER_KEEPS:
            _packers.pack = Packer(strict_types=True).pack
            if len(data) > MAX_BYTES:
                raise _too_large()
        return data

    def decode(self, data: bytes) -> Any:
        try:
            if data[0] != RICH:
                return unpackb(data)
            try:
                return _unpack(data, self._revive)
            except UnknownClassError:
                return self._decode_around_unknown(data)
        except DecodeError:
            raise
        except Exception as error:
            cause = type(error).__name__ if data else "it fails its checksum, or does not decrypt"
            raise DecodeError(f"the stored value is damaged ({cause})") from None

    def _decode_around_unknown(self, data: bytes) -> Any:
        """A class that is not registered does no harm in a field that only newer code has."""
        unknown: dict[Unbuilt, DecodeError] = {}

        def excuse(value: Any) -> None:
            if type(value) is Unbuilt:
                unknown.pop(value, None)
                excuse(value.state)
            elif type(value) in (dict, list, tuple, set, frozenset):
                for item in (*value, *value.values()) if type(value) is dict else value:
                    excuse(item)

        def revive(items: list[Any]) -> Any:
            if items and (items[0] is Kind.OBJECT or items[0] is Kind.CHECKED):
                excuse(self.classes.foreign_fields(items[1], items[3]))
            try:
                return self._revive(items)
            except UnknownClassError as error:
                unknown[unbuilt := Unbuilt(*items[1:])] = error
                return unbuilt
            except DecodeError as error:
                raise next(iter(unknown.values()), error) from None

        value = _unpack(data, revive)
        for error in unknown.values():
            raise DecodeError(*error.args)
        return value

    def is_immutable_object(self, value: Any) -> bool:
        known = self.classes.by_type.get(type(value))
        return known is not None and known.immutable

    def shared_size(self, value: Any, promised: bool = False) -> int | None:
        """The RAM that `value` holds if it is deeply immutable, and so can be handed to every reader; else None."""
        kind = type(value)
        size = getsizeof(value)
        if kind in _FROZEN or (promised and kind is bytearray):
            return size
        if kind is tuple or kind is frozenset or (promised and kind in (list, set)):
            parts = value
        elif promised and kind is dict:
            parts = (*value, *value.values())
        elif (known := self.classes.by_type.get(kind)) is not None and (promised or known.immutable):
            parts, promised = (known.encode(value),), True
        else:
            return None
        for part in parts:
            part_size = self.shared_size(part, promised)
            if part_size is None:
                return None
            size += part_size
        return size

    def _revive(self, items: list[Any]) -> Any:
        if not items or type(items[0]) is not Kind:
            return items
        if items[0] >= Kind.OBJECT:
            kind, name, version, state = items
            return self.classes.build(name, version, state, kind is Kind.CHECKED)
        return _REVIVERS[items[0]](items[1:])


def _unpack(data: bytes, revive: Callable[[list[Any]], Any]) -> Any:
    body = memoryview(data)[1:]
    return unpackb(body, ext_hook=_kind, list_hook=revive, strict_map_key=False, unicode_errors="surrogatepass")


class _NotPlain(Exception):
    """The value needs the rich encoding."""


def _plain_size(container: Any, depth: int, size: int) -> int:
    """Check that msgpack would return `container` unchanged, and add to `size` at least what it will take.

    Counting on the way refuses a value that repeats one large part before it is expanded in memory.
    """
    if depth > MAX_DEPTH:
        raise _too_deep()
    size += len(container)
    if type(container) is dict:
        size += len("".join(container))  # TypeError unless the keys are text; the packer refuses a subclass
        container = container.values()
    for item in container:
        kind = type(item)
        if kind is str:
            size += len(item)
        elif kind in _FIXED:
            continue
        elif kind is dict or kind is list:
            size = _plain_size(item, depth + 1, size)
        elif kind is bytes:
            size += len(item)
        else:
            raise _NotPlain
    if size > MAX_BYTES:
        raise _too_large()
    return size


def pack_tree(tree: Any) -> bytes:
    data: bytes = packb(tree, unicode_errors="surrogatepass")
    return data


class Flattener:
    """Rewrites one rich value as a tree that msgpack can pack."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._size = 0

    def flatten(self, value: Any, depth: int) -> Any:
        kind = type(value)
        self._size += len(value) + 1 if kind is str or kind is bytes or kind is bytearray else 1
        if self._size > MAX_BYTES:
            raise _too_large()
        if kind is int and not -(2**63) <= value < 2**64:
            return _MARKS[Kind.BIG_INT], value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True)
        if kind in SCALARS:
            return value
        if (leaf := _LEAVES.get(kind)) is not None:
            return _MARKS[leaf[0]], *leaf[1](value)
        if depth >= MAX_DEPTH:
            raise _too_deep()
        if kind is dict:
            return self.mapping([(self.flatten(k, depth + 1), self.flatten(v, depth + 1)) for k, v in value.items()])
        if kind is list or kind in _COLLECTIONS:
            items = [self.flatten(item, depth + 1) for item in value]
            if kind is list:
                return tuple(items)
            return _MARKS[_COLLECTIONS[kind]], *(items if kind is tuple else self.members(items))
        known = self._classes.by_type.get(kind)
        if kind is Unbuilt:
            state = value.state
            return (
                _MARKS[Kind.OBJECT],
                value.name,
                value.version,
                self.flatten(state, depth + (type(state) is not dict)),
            )
        if known is None:
            raise EncodeError(f"cannot store a {kind.__module__}.{kind.__qualname__}; register its class first")
        try:
            state = known.encode(value)
        except Exception as error:
            raise EncodeError(f"encoding a {known.name!r} raised {type(error).__name__}") from error
        # An object and the dict of its fields are one level, as its author sees it.
        mark = self.mark(known.fields is not None and self._classes.misfit(known, state) is None)
        return mark, known.name, known.version, self.flatten(state, depth + (type(state) is not dict))

    def mark(self, checked: bool) -> ExtType:
        return _MARKS[Kind.CHECKED if checked else Kind.OBJECT]

    def mapping(self, pairs: list[tuple[Any, Any]]) -> Any:
        return _Pairs(pairs)

    def members(self, items: list[Any]) -> list[Any]:
        return items


class _Pairs(dict[Any, Any]):
    """A map for the packer whose keys need be neither hashable nor distinct once flattened."""

    def __init__(self, pairs: list[tuple[Any, Any]]) -> None:
        self._pairs = pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def items(self) -> Any:
        return self._pairs


def _too_large() -> LimitError:
    return LimitError(f"the value takes more than {MAX_BYTES // 2**20} MiB")


def _too_deep() -> LimitError:
    return LimitError(f"the value is nested more than {MAX_DEPTH} levels deep, or contains itself")


def _kind(code: int, payload: bytes) -> Kind:
    return Kind.CHECKED if payload and code == Kind.OBJECT else _KINDS[code]


def _moment_parts(value: datetime | time) -> tuple[Any, ...]:
    zone: Any = value.tzinfo
    if type(zone) is ZoneInfo and zone.key is not None:
        zone = zone.key
    elif (offset := value.utcoffset()) is not None:  # any other kind of zone is kept as the offset it gave
        name = value.tzname()
        zone = offset // timedelta(microseconds=1), None if name == timezone(offset).tzname(None) else name
    elif zone is not None:
        raise EncodeError("cannot store a time whose zone has neither an IANA name nor a fixed offset")
    return value.replace(tzinfo=None).isoformat(), value.fold, zone


def _moment(cls: type[datetime] | type[time], text: str, fold: int, zone: Any) -> datetime | time:
    if zone is None and not fold:
        return cls.fromisoformat(text)
    if type(zone) is str:
        zone = ZoneInfo(zone)
    elif zone is not None:
        offset = timedelta(microseconds=zone[0])
        zone = timezone(offset) if zone[1] is None else timezone(offset, zone[1])
    return cls.fromisoformat(text).replace(tzinfo=zone, fold=fold)


_LEAVES: dict[type, tuple[Kind, Callable[[Any], tuple[Any, ...]]]] = {
    bytearray: (Kind.BYTEARRAY, lambda value: (bytes(value),)),
    datetime: (Kind.DATETIME, _moment_parts),
    date: (Kind.DATE, lambda value: (value.isoformat(),)),
    time: (Kind.TIME, _moment_parts),
    timedelta: (Kind.TIMEDELTA, lambda value: (value.days, value.seconds, value.microseconds)),
    Decimal: (Kind.DECIMAL, lambda value: (str(value),)),
    UUID: (Kind.UUID, lambda value: (value.bytes,)),
}

_REVIVERS: dict[Kind, Callable[[list[Any]], Any]] = {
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
