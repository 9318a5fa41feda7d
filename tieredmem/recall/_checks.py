"""Argument checks for what is remembered."""

from collections.abc import Mapping
from datetime import datetime
from numbers import Real
from typing import Any
from uuid import UUID

from .. import _checks as checks
from ..errors import LimitError

LONGEST_TEXT = 100_000
LONGEST_NAME = 500
_EARLIEST, _LATEST = -62_135_510_400, 253_402_214_400  # the years 1 to 9999, in any time zone


def text(value: Any, what: str, longest: int = LONGEST_TEXT, may_be_blank: bool = False) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if len(value) > longest:
        raise LimitError(f"{what} may have at most {longest:,} characters")
    if not (may_be_blank or value.strip()):
        raise ValueError(f"{what} must not be blank")
    return str.__str__(value)


def name(value: Any, what: str) -> str:
    return text(value, what, LONGEST_NAME).strip()


def category(value: Any) -> str | None:
    return None if value is None else text(value, "category", LONGEST_NAME)


def moment(value: Any, what: str) -> float:
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, bool) or not isinstance(value, Real) or value != value:
        raise TypeError(f"{what} must be a datetime or seconds since 1970, not {type(value).__name__}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{what} is too large to be seconds since 1970") from None


def at(value: Any) -> float | None:
    if value is None:
        return None
    if not _EARLIEST <= (seconds := moment(value, "at")) <= _LATEST:
        raise ValueError("at must be in the years 1 to 9999; a number is seconds since 1970, not milliseconds")
    return seconds


def pinned(value: Any) -> bool | None:
    """As it is stored, which is not at all if it is false."""
    if not isinstance(value, bool):
        raise TypeError(f"pinned must be True or False, not {type(value).__name__}")
    return value or None


def author(value: Any) -> str | None:
    return None if value is None else text(checks.key(value, "memory's author"), "author", LONGEST_NAME)


def replaces(value: Any) -> list[str]:
    if value is None:
        return []
    return checks.keys([value] if isinstance(value, str | int | UUID) else value, "replaced id")


def where(value: Any) -> dict[Any, Any] | None:
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"where must be a dict, not {type(value).__name__}")
    return dict(value) if value else None
