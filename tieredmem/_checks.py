"""Argument checks, so that a bad call fails at once and changes nothing. Messages never quote a key."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from numbers import Real
from random import SystemRandom
from typing import Any
from uuid import UUID

from ._codec import paths
from ._model import NEVER
from .errors import LimitError

Key = str | int | UUID
Duration = float | timedelta
Expiry = Duration | datetime

MAX_KEY_BYTES = 1024
SHORT_KEY = MAX_KEY_BYTES // 4  # characters that are within the limit whatever they are
MAX_PATH_BYTES = 512
MAX_NAME_BYTES = 256
MAX_TAGS = 256
_BIG = 2**256
_random = SystemRandom().random  # workers that were forked or seeded alike must still differ
_EARLIEST, _LATEST = -62_135_510_400, 253_402_214_400  # the years 1 to 9999, in any time zone


def key(value: Any, what: str = "key") -> str:
    if type(value) is int and -_BIG < value < _BIG:
        return f"{value}"
    if type(value) is not str:
        if isinstance(value, str):
            value = str.__str__(value)
        elif isinstance(value, int) and not isinstance(value, bool):
            if value.bit_length() > 4 * MAX_KEY_BYTES:
                raise _too_long(what)
            value = int.__repr__(value)
        elif isinstance(value, UUID):
            value = UUID.__str__(value)
        else:
            raise TypeError(f"a {what} must be a str, an int or a UUID, not {type(value).__name__}")
    text: str = value
    if not 0 < len(text) <= SHORT_KEY:
        if not text:
            raise ValueError(f"a {what} must not be empty")
        if len(text) > MAX_KEY_BYTES or len(paths.to_bytes(text)) > MAX_KEY_BYTES:
            raise _too_long(what)
    return text


def layer_name(value: Any) -> str:
    """Check the name of a conversation, a memory, a ranking or a queue, and return it as text.

    With the longest path and key, it must still fit an entry of PostgreSQL's index.
    """
    name = key(value, "name")
    if len(name) > MAX_NAME_BYTES // 4 and len(paths.to_bytes(name)) > MAX_NAME_BYTES:
        raise LimitError(
            f"the name of a conversation, a memory, a ranking or a queue may take at most {MAX_NAME_BYTES} bytes"
        )
    return name


def _too_long(what: str) -> LimitError:
    return LimitError(f"a {what} may take at most {MAX_KEY_BYTES} bytes")


def keys(values: Iterable[Key], what: str = "key") -> list[str]:
    return list(dict.fromkeys(_each_key(values, what)))


def _each_key(values: Iterable[Key], what: str) -> Iterator[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise TypeError(f"{what}s must be a collection, such as a list, not one {type(values).__name__}")
    return (key(value, what) for value in values)


def tags(values: Iterable[Key]) -> tuple[str, ...]:
    checked: dict[str, None] = {}
    for tag in _each_key(values, "tag"):
        checked[tag] = None
        if len(checked) > MAX_TAGS:
            raise LimitError(f"an entry may have at most {MAX_TAGS} tags")
    return tuple(checked)


def prefix(value: Any) -> str:
    return "" if value == "" else key(value, "prefix")


def child_path(path: bytes, segments: tuple[Key, ...]) -> bytes:
    for segment in segments:
        if type(segment) is str and 0 < len(segment) <= SHORT_KEY and segment.isprintable():
            path += segment.encode() + b"\0"  # it has nothing to escape
        elif type(segment) is int and -_BIG < segment < _BIG:
            path += b"%d\0" % segment
        else:
            path += paths.segment(key(segment, "namespace segment"))
        if len(path) > MAX_PATH_BYTES and _path_size(path) > MAX_PATH_BYTES:
            raise LimitError(f"a namespace's path may take at most {MAX_PATH_BYTES} bytes")
    return path


def _path_size(path: bytes) -> int:
    """Count its segments in UTF-8, with a byte between each two. Escapes are not the user's doing."""
    return len(path) - path.replace(b"\1\1", b"\1").count(b"\1") - 1


def seconds(value: Any, what: str, zero: bool = False) -> float:
    if type(value) is not float and type(value) is not int:
        if isinstance(value, timedelta):
            value = value.total_seconds()
        elif isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{what} must be a number of seconds or a timedelta, not {type(value).__name__}")
    if not (value > 0 or (zero and value == 0)):
        raise ValueError(f"{what} must be {'zero or more' if zero else 'more than zero'}, not {value}")
    return float(value) if value < 1e300 else NEVER


def ttl(value: Any) -> float:
    return NEVER if value is None else seconds(value, "ttl")


def timestamp(value: Any, what: str) -> float:
    if not isinstance(value, datetime):
        raise TypeError(f"{what} must be a datetime, not {type(value).__name__}")
    if value.utcoffset() is None:
        raise ValueError(f"{what} must be a datetime with a time zone")
    return value.timestamp()


def moment(value: Any, what: str, may_be_infinite: bool = True) -> float:
    """Return seconds since 1970 for a time in the layers. A datetime without a time zone is local."""
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, bool) or not isinstance(value, Real) or value != value:
        raise TypeError(f"{what} must be a datetime or seconds since 1970, not {type(value).__name__}")
    number: Any = value
    if not (_EARLIEST <= number <= _LATEST or (may_be_infinite and abs(number) == float("inf"))):
        raise ValueError(f"{what} must be in the years 1 to 9999; a number is seconds since 1970, not milliseconds")
    return float(number)


def lifetime(value: Any, now: Callable[[], float], spread: Any = 0) -> float:
    """Return the seconds that a write's `ttl` and `jitter` give."""
    if not isinstance(value, datetime):
        left = ttl(value)
    elif (left := timestamp(value, "ttl") - now()) <= 0:
        raise ValueError("ttl must be in the future")
    return left if type(spread) is int and not spread else jittered(left, jitter(spread, value))


def jitter(value: Any, ttl: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"jitter must be a number, not {type(value).__name__}")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"jitter must be a share from 0 to 1, not {value}")
    if value and ttl is None:
        raise ValueError("jitter needs a ttl")
    return float(value)


def jittered(seconds: float, share: float) -> float:
    return seconds * (1 - share * _random()) if share else seconds


def importance(value: Any, what: str = "importance") -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{what} must be a number, not {type(value).__name__}")
    number: Any = value
    if not 0 < number <= 1:
        raise ValueError(f"{what} must be above 0 and at most 1, not {value}")
    return float(value)


def count(value: Any, what: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{what} must be an int, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{what} must be at least {least}, not {value}")
    return min(int(value), 2**62)


def clock(value: Any) -> None:
    function(value, "clock")
    if not isinstance(now := value(), Real):
        raise TypeError(f"clock must return a number of seconds, not {type(now).__name__}")


def function(value: Any, what: str) -> None:
    if not callable(value):
        raise TypeError(f"{what} must be a function, not {type(value).__name__}")
