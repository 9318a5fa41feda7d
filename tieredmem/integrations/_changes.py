"""The difference between two dicts, by their top-level keys."""

from collections.abc import Mapping, MutableMapping
from typing import Any

Changes = dict[Any, Any]
ABSENT: Any = object()  # as a change, removes its key


def between(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> Changes:
    changed = {key: value for key, value in new.items() if not same(old.get(key, ABSENT), value)}
    return changed | {key: ABSENT for key in old if key not in new}


def apply(changes: Changes, target: MutableMapping[Any, Any]) -> None:
    for key, value in changes.items():
        if value is ABSENT:
            target.pop(key, None)
        else:
            target[key] = value


def same(old: Any, new: Any) -> bool:
    """`==` would miss a change from 1 to True, and see one in every copy of NaN or of an object without `__eq__`."""
    if old is new:
        return True
    kind = type(old)
    if kind is not type(new) or old is ABSENT or new is ABSENT:
        return False
    if kind is dict:
        return len(old) == len(new) and all(map(same, old.items(), new.items()))
    if kind is list or kind is tuple:
        return len(old) == len(new) and all(map(same, old, new))
    if kind is float:
        return bool(old.hex() == new.hex())
    if not any("__eq__" in vars(base) for base in kind.__mro__[:-1]):
        state = old.__getstate__()
        return state is not None and same(state, new.__getstate__())
    return (old == new) is True  # an array's answer is another array
