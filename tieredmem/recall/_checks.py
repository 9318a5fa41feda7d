"""Argument checks for text."""

from typing import Any

from ..errors import LimitError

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
