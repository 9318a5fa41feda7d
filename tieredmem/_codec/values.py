"""Values to bytes and back, with their types intact.

A *plain* value (what JSON holds, plus bytes) is stored as ordinary msgpack, which `unpackb` reads with no options:
that is what keeps a hit on a dict cheap. Anything else is *rich*: the byte 0xC1, which msgpack never uses, then the
msgpack of the tree that `flattening.py` makes.
"""

import threading
from collections.abc import Callable
from sys import getsizeof
from typing import Any

from msgpack import Packer, packb, unpackb

from ..errors import DecodeError
from .classes import Classes, UnsettledError
from .flattening import Flattener
from .kinds import FROZEN, REVIVERS, SCALARS, Kind
from .limits import MAX_BYTES, NotPlain, check_plain, too_large
from .registration import Unbuilt

RICH = 0xC1
_RICH = bytes([RICH])
_KINDS = {kind.value: kind for kind in Kind if kind is not Kind.CHECKED}


class _Packers(threading.local):
    """A packer for each thread."""

    def __init__(self) -> None:
        self.pack = Packer(strict_types=True).pack


_packers = _Packers()  # making a Packer costs more than packing a small value
_PACKER_KEEPS = 256 * 1024  # a Packer's buffer never shrinks, so one that grew past this is dropped


class Codec:
    """Encodes and decodes values, with one memory's registered classes."""

    def __init__(self) -> None:
        self.classes = Classes()

    def encode(self, value: Any, implying: bool = False) -> bytes:
        """Encode a value as bytes. With `implying`, the classes in it that need no converters are registered."""
        try:
            kind = type(value)
            if kind is dict or kind is list:
                check_plain(value)
            elif kind is str or kind is bytes:
                if len(value) > MAX_BYTES:
                    raise too_large()
            elif kind not in SCALARS:
                raise NotPlain
            data: bytes = _packers.pack(value)
        except (NotPlain, TypeError, OverflowError, UnicodeEncodeError):
            data = b""
        if not data:
            data = _RICH + packb(Flattener(self.classes, implying).flatten(value, 0), unicode_errors="surrogatepass")
        if len(data) > _PACKER_KEEPS:
            _packers.pack = Packer(strict_types=True).pack
            if len(data) > MAX_BYTES:
                raise too_large()
        return data

    def decode(self, data: bytes) -> Any:
        try:
            if data[0] != RICH:
                return unpackb(data)
            return self._decode_rich(data)
        except DecodeError:
            raise
        except Exception as error:
            cause = type(error).__name__ if data else "it fails its checksum, or does not decrypt"
            raise DecodeError(f"the stored value is damaged ({cause})") from None

    def _decode_rich(self, data: bytes) -> Any:
        """Build objects as msgpack meets them, inmost first, or else from the outside in, with their annotations."""
        try:
            return _unpack(data, self._revive)
        except UnsettledError:
            return self.classes.rebuild(_unpack(data, _revive_unbuilt))

    def _revive(self, items: list[Any]) -> Any:
        if not items or type(items[0]) is not Kind:
            return items
        if items[0] >= Kind.OBJECT:
            return self.classes.settled(items[1]).build(items[0] is Kind.CHECKED, *items[2:])
        return REVIVERS[items[0]](items[1:])

    def is_immutable_object(self, value: Any) -> bool:
        known = self.classes.by_type.get(type(value))
        return known is not None and known.immutable

    def shared_size(self, value: Any, promised: bool = False) -> int | None:
        """Return the RAM that `value` holds if it is deeply immutable, so that all readers can share it; else None."""
        kind = type(value)
        size = getsizeof(value)
        if kind in FROZEN or (promised and kind is bytearray):
            return size
        if kind is tuple or kind is frozenset or (promised and kind in (list, set)):
            parts = value
        elif promised and kind is dict:
            parts = (*value, *value.values())
        elif (known := self.classes.of(kind)) is not None and (promised or known.immutable):
            parts, promised = (known.encode(value),), True
        else:
            return None
        for part in parts:
            part_size = self.shared_size(part, promised)
            if part_size is None:
                return None
            size += part_size
        return size


class CodecWithoutClasses(Codec):
    """Leaves every object `Unbuilt`, so that exports and the command need no registrations."""

    def _decode_rich(self, data: bytes) -> Any:
        return _unpack(data, _revive_unbuilt)


def _unpack(data: bytes, revive: Callable[[list[Any]], Any]) -> Any:
    body = memoryview(data)[1:]
    return unpackb(body, ext_hook=_kind, list_hook=revive, strict_map_key=False, unicode_errors="surrogatepass")


def _kind(code: int, payload: bytes) -> Kind:
    return Kind.CHECKED if payload and code == Kind.OBJECT else _KINDS[code]


def _revive_unbuilt(items: list[Any]) -> Any:
    if not items or type(items[0]) is not Kind:
        return items
    if items[0] >= Kind.OBJECT:
        return Unbuilt(items[1], items[0] is Kind.CHECKED, *items[2:])
    return REVIVERS[items[0]](items[1:])
