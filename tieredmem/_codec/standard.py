"""Classes that every memory stores with no registration: more of the standard library's, and NumPy's.

They are stored like any object, under names that start with `$`. A program's own registration of one takes its place.
"""

import ipaddress
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any

from ..errors import DecodeError, EncodeError
from .converters import Convert
from .limits import MAX_BYTES, too_large
from .registration import Registration

_FACTORIES = {
    each.__name__: each
    for each in (bool, bytes, complex, dict, float, frozenset, int, list, set, str, tuple, Counter, OrderedDict, deque)
}
_AS_TEXT = (
    *(PosixPath, PurePosixPath, PureWindowsPath, WindowsPath),
    *(ipaddress.IPv4Address, ipaddress.IPv4Interface, ipaddress.IPv4Network),
    *(ipaddress.IPv6Address, ipaddress.IPv6Interface, ipaddress.IPv6Network),
)


@dataclass(frozen=True, slots=True)
class Serialized:
    """What a cached function's own `serializer` has made of a result. No value that a program sets can pass for one."""

    data: bytes | str


def _items(mapping: Any) -> dict[Any, Any]:
    if vars(mapping):
        raise EncodeError("it has attributes of its own")
    return dict(mapping)


def _defaultdict_parts(mapping: defaultdict[Any, Any]) -> list[Any]:
    factory = mapping.default_factory
    name = getattr(factory, "__name__", None)
    if factory is not None and _FACTORIES.get(str(name)) is not factory:
        raise EncodeError("its factory is not a built-in class; convert it with dict()")
    return [name, dict(mapping)]


def _defaultdict(parts: list[Any]) -> defaultdict[Any, Any]:
    name, items = parts
    return defaultdict(None if name is None else _FACTORIES[name], items)


def _numpy() -> Any:
    if "numpy" not in sys.modules:
        raise DecodeError("the value holds NumPy data, which only a program that has imported numpy can read")
    return sys.modules["numpy"]


def _array_parts(array: Any) -> list[Any]:
    if array.dtype.hasobject or array.dtype.metadata:
        raise EncodeError("its dtype holds Python objects; convert it with tolist()")
    if array.nbytes > MAX_BYTES:
        raise too_large()
    return [_numpy().lib.format.dtype_to_descr(array.dtype), list(array.shape), array.tobytes()]


def _array(parts: list[Any]) -> Any:
    numpy, (description, shape, data) = _numpy(), parts
    return numpy.frombuffer(bytearray(data), numpy.lib.format.descr_to_dtype(description)).reshape(shape)


def _registration(cls: Any, name: str, encode: Convert, decode: Convert, immutable: bool = False) -> Registration:
    return Registration(cls, f"${name}", f"${name}", 1, encode, decode, None, immutable, False, None, True)


_ARRAY = _registration(None, "ndarray", _array_parts, _array)
_SCALAR = _registration(None, "generic", lambda item: _array_parts(_numpy().asarray(item)), lambda at: _array(at)[()])
_BY_TYPE = {
    known.cls: known
    for known in (
        *(_registration(cls, cls.__name__, str, cls, immutable=True) for cls in _AS_TEXT),
        _registration(Fraction, "Fraction", Fraction.as_integer_ratio, lambda pair: Fraction(*pair), immutable=True),
        _registration(complex, "complex", lambda z: [z.real, z.imag], lambda pair: complex(*pair), immutable=True),
        _registration(Serialized, "Serialized", lambda packed: packed.data, Serialized, immutable=True),
        _registration(Counter, "Counter", _items, Counter),
        _registration(OrderedDict, "OrderedDict", _items, OrderedDict),
        _registration(deque, "deque", lambda items: [list(items), items.maxlen], lambda parts: deque(*parts)),
        _registration(defaultdict, "defaultdict", _defaultdict_parts, _defaultdict),
    )
}
BY_NAME = {known.name: known for known in (*_BY_TYPE.values(), _ARRAY, _SCALAR)}


def registration_of(cls: type) -> Registration | None:
    if cls.__module__ != "numpy" or "numpy" not in sys.modules:
        return _BY_TYPE.get(cls)
    numpy = _numpy()
    if cls is numpy.ndarray:
        return _ARRAY
    return _SCALAR if issubclass(cls, numpy.generic) and cls is not numpy.record else None
