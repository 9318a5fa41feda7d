"""The store's filters and namespace patterns."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}


def passes(value: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    return all(_fits(value.get(field), wanted) for field, wanted in filter.items())


def _fits(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        if any(field.startswith("$") for field in wanted):
            return all(_holds(value, relation, operand) for relation, operand in wanted.items())
        return isinstance(value, dict) and passes(value, wanted)
    if isinstance(wanted, list | tuple):
        return isinstance(value, list | tuple) and len(value) == len(wanted) and all(map(_fits, value, wanted))
    return bool(value == wanted)


def _holds(value: Any, relation: str, operand: Any) -> bool:
    if relation in ("$eq", "$ne"):
        return bool(value == operand) == (relation == "$eq")
    if relation not in _ORDERS:
        raise ValueError(f"unsupported operator in a filter: {relation}")
    try:
        return _ORDERS[relation](float(value), float(operand))
    except (TypeError, ValueError, OverflowError):  # one item without the field must not fail the search
        return isinstance(value, str) and isinstance(operand, str) and _ORDERS[relation](value, operand)


def follows(labels: Sequence[str], end: str, pattern: Sequence[str]) -> bool:
    if end not in ("prefix", "suffix"):
        raise ValueError(f"unsupported match type: {end}")
    if len(labels) < len(pattern):
        return False
    start = 0 if end == "prefix" else len(labels) - len(pattern)
    return all(wanted in ("*", label) for wanted, label in zip(pattern, labels[start:], strict=False))
