"""Argument checks for what is remembered."""

from collections.abc import Mapping
from typing import Any
from uuid import UUID

from .. import _checks as checks
from ..errors import LimitError
from ._search._where import Where

LONGEST_TEXT = 100_000
LONGEST_NAME = 500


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


def at(value: Any, what: str = "at") -> float | None:
    return None if value is None else checks.moment(value, what, may_be_infinite=False)


def flag(value: Any, what: str) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{what} must be True or False, not {type(value).__name__}")
    return value


def author(value: Any) -> str | None:
    return None if value is None else text(checks.key(value, "memory's author"), "author", LONGEST_NAME)


def replaces(value: Any) -> list[str]:
    if value is None:
        return []
    return checks.keys([value] if isinstance(value, str | int | UUID) else value, "replaced id")


def where(value: Any) -> Where | None:
    if value is not None and not isinstance(value, Mapping):
        raise TypeError(f"where must be a dict, not {type(value).__name__}")
    return Where.of(value) if value else None
