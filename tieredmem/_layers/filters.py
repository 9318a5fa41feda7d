"""Filters on dicts, as LangGraph's stores write them, for `TieredStore` and for `recall`.

A filter is checked whole as it is compiled, so whether it is refused never depends on what is stored.
"""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from typing import Any, SupportsFloat

Test = Callable[[Any], bool]

_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_RELATIONS = {"$eq", "$ne", *_ORDERS}
_JOINS = {"$and": all, "$or": any}
# Other query languages have these where a field's name goes. Any other such name may be a field's, as "$schema" is.
_FOREIGN = {"$not", "$nor", "$in", "$nin", "$exists", "$regex", "$contains", "$text", "$where", "$expr"}


def compile_filter(filter: Mapping[str, Any]) -> Test:
    """Make a test of a dict. Raises `ValueError`, naming the operator, for one that is unknown or misused."""
    tests = [_clause(name, wanted) for name, wanted in filter.items()]
    return tests[0] if len(tests) == 1 else lambda value: all(test(value) for test in tests)


def _clause(name: str, wanted: Any) -> Test:
    if name in _JOINS:
        if not isinstance(wanted, list | tuple) or not all(isinstance(part, Mapping) for part in wanted):
            raise ValueError(f"{name} in a filter takes a list of filters")
        join, tests = _JOINS[name], [compile_filter(part) for part in wanted]
        return lambda value: join(test(value) for test in tests)
    if _is_marked(name):
        nests = isinstance(wanted, list | tuple) or (isinstance(wanted, dict) and not wanted.keys() <= _RELATIONS)
        if nests or name in _FOREIGN or name in _RELATIONS:
            raise ValueError(f"unsupported operator in a filter: {name}")
    fits = _condition(wanted)
    if not isinstance(name, str) or "." not in name:
        return lambda value: fits(value.get(name))
    # `InMemoryStore` takes a dot for part of the name, and `SqliteStore` for a step down.
    path = name.split(".")
    return lambda value: fits(value[name] if name in value else _at(value, path))


def _at(value: Any, path: list[str]) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _is_marked(name: object) -> bool:
    return isinstance(name, str) and name.startswith("$")


def _condition(wanted: Any) -> Test:
    if isinstance(wanted, dict):
        if any(map(_is_marked, wanted)):
            relations = [_relation(name, operand) for name, operand in wanted.items()]
            return lambda value: all(holds(value) for holds in relations)
        passes = compile_filter(wanted)
        return lambda value: isinstance(value, dict) and passes(value)
    if isinstance(wanted, list | tuple):
        tests = [_condition(part) for part in wanted]
        return lambda value: (
            isinstance(value, list | tuple) and len(value) == len(tests) and all(map(operator.call, tests, value))
        )
    return lambda value: bool(value == wanted)


def _relation(name: str, operand: Any) -> Test:
    if name not in _RELATIONS:
        raise ValueError(f"unsupported operator in a filter: {name}")
    if name not in _ORDERS:
        return lambda value: bool(value == operand) == (name == "$eq")
    if not isinstance(operand, SupportsFloat | str | date):
        raise ValueError(f"{name} in a filter takes a number, a string or a date, not {type(operand).__name__}")
    order, bound = _ORDERS[name], _number(operand)

    def holds(value: Any) -> bool:
        if bound is not None and (number := _number(value)) is not None:
            return order(number, bound)
        try:
            return isinstance(value, str | date) and order(value, operand)
        except TypeError:  # one item of another type must not fail the search
            return False

    return holds


def _number(value: Any) -> int | float | None:
    """Convert a value to a number, or return None if it is not one.

    Integers stay as they are, because a float cannot tell those past 2**53 apart.
    """
    if isinstance(value, int | float):
        return value
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value)
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None
