"""A filter on metadata: the items that the index can look up, and a test for the rest."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._layers.filters import Test, compile_filter

# As mem0 writes them. Taken for the names of fields, they would find nothing and say nothing.
_BARE_JOINS = {"and", "or", "not"}
_BARE_RELATIONS = {"eq", "ne", "gt", "gte", "lt", "lte", "in", "nin", "contains", "icontains"}


class Where(NamedTuple):
    """What `recall` was given as `where`, checked."""

    items: Mapping[Any, Any]
    test: Test | None

    @classmethod
    def of(cls, filter: Mapping[Any, Any]) -> "Where":
        exact = _exact(filter)
        items = {name: wanted for name, wanted in filter.items() if _is_item(name, wanted)}
        rest = {name: wanted for name, wanted in exact.items() if name not in items}
        return cls(items, compile_filter(rest) if rest else None)


def _is_item(name: Any, wanted: Any) -> bool:
    is_path = isinstance(name, str) and "." in name
    return not (is_path or _has_operator({name: wanted}))


def _has_operator(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(str(name).startswith("$") or _has_operator(item) for name, item in value.items())
    return isinstance(value, list | tuple) and any(map(_has_operator, value))


def _exact(filter: Mapping[Any, Any]) -> dict[Any, Any]:
    """Spell out that a dict without operators must be equal, where a store's filter would take a part of it."""
    exact = {}
    for name, wanted in filter.items():
        _refuse_bare_operator(name, wanted)
        if name in ("$and", "$or") and isinstance(wanted, list | tuple):
            wanted = [_exact(part) if isinstance(part, Mapping) else part for part in wanted]
        elif isinstance(wanted, dict) and not _has_operator({name: wanted}):
            wanted = {"$eq": wanted}
        exact[name] = wanted
    return exact


def _refuse_bare_operator(name: Any, wanted: Any) -> None:
    parts = wanted if isinstance(wanted, list | tuple) else [wanted]
    if str(name).lower() in _BARE_JOINS and any(isinstance(part, Mapping) for part in parts):
        bare = name
    elif isinstance(wanted, Mapping) and wanted and wanted.keys() <= _BARE_RELATIONS:
        bare = next(iter(wanted))
    else:
        return
    raise ValueError(f"unsupported operator in a filter: {bare}. Use $eq, $ne, $gt, $gte, $lt, $lte, $and or $or")
