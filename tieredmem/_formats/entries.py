"""The core's own records, as formats 1 and 2 held them."""

from typing import Any

_UNKNOWN_MAKER = b"?"  # no function's digest, so none serves it


def upgrade_maker(evictable: bool) -> bytes:
    """Return the maker of an entry that names none. An evictable one may be the result of any version of a function."""
    return _UNKNOWN_MAKER if evictable else b""


def upgrade_export_line(line: dict[str, Any], format: int) -> dict[str, Any]:
    if format < 3 and line.get("evictable") is True:
        return line | {"made_by": upgrade_maker(True).hex()}
    return line


def upgrade_rate_limit(state: Any, limit: int, per: float) -> tuple[Any, ...] | None:
    """Return the buckets of a key that had one state for all its limits. That goes to the limit that asks first."""
    if type(state) is not tuple or len(state) != 3 or state[0] != "gcra":
        return None
    _, since, used = state
    return ((limit, per, since, used, 0),)
