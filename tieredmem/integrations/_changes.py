"""The difference between two dicts, by their top-level keys."""

from collections.abc import Mapping, MutableMapping
from datetime import datetime, time
from decimal import Decimal
from itertools import repeat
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


def same(old: Any, new: Any, within: tuple[int, ...] = ()) -> bool:
    """Tell whether a value is unchanged, by a comparison of its types and contents.

    `==` would miss a change from 1 to True, and see one in every copy of NaN or of an object without `__eq__`.

    It would also miss one in what an `__eq__` leaves out: Telegram's own objects compare only their ids.
    `within` has the ids of the objects whose state is being compared, which that state may refer back to.
    """
    if old is new:
        return True
    kind = type(old)
    if kind is not type(new) or old is ABSENT or new is ABSENT:
        return False
    if kind is str or kind is int:
        return bool(old == new)
    if kind is dict:
        return len(old) == len(new) and all(map(same, old.items(), new.items(), repeat(within)))
    if kind is list or kind is tuple:
        return len(old) == len(new) and all(map(same, old, new, repeat(within)))
    if kind is float:
        return bool(old.hex() == new.hex())
    if kind is Decimal:  # equal whatever the precision
        return str(old) == str(new)
    if kind is datetime or kind is time:  # equal across zones
        return _as_stored(old) == _as_stored(new)
    if id(old) in within:
        return True
    within = (*within, id(old))
    if not any("__eq__" in vars(base) for base in kind.__mro__[:-1]):
        state = old.__getstate__()
        return state is not None and same(state, new.__getstate__(), within)
    if (old == new) is not True:  # an array's answer is another array
        return False
    # An attribute that is private, or that only one of them has, may be a cache which a mere read has filled.
    olds, news = _attributes(old), _attributes(new)
    return all(same(olds[name], news[name], within) for name in olds if name in news and not name.startswith("_"))


def _as_stored(moment: datetime | time) -> tuple[object, ...]:
    """Return all that a memory keeps of a moment."""
    return moment.isoformat(), moment.fold, moment.tzname(), getattr(moment.tzinfo, "key", None)


def _attributes(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)
    plain, slots = state if isinstance(state, tuple) else (state, None)
    return {**(plain or {}), **(slots or {})}
