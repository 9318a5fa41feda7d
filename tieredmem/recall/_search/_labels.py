"""The items of the memories' metadata, indexed for `where`. Like terms, they are kept only as hashes."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from ._bm25 import Array, Keywords


class Labels:
    """Numbers each metadata dict that it is given, from 1, and finds the numbers of those with some items."""

    def __init__(self) -> None:
        self.items = Keywords()
        self.count = 0

    def add(self, metadata: Any) -> int:
        """Index the items of a memory's metadata under a new number, and return that, or 0 if it has no items."""
        if not isinstance(metadata, dict) or not metadata:
            return 0
        self.count += 1
        self.items.add(self.count, dict.fromkeys(map(_spelled, metadata.items()), 1))
        return self.count

    def having(self, items: Mapping[Any, Any]) -> Array:
        """Tell for each number whether its metadata has all of `items`."""
        holders = self.items.holders(map(_spelled, items.items()))
        having: Array = np.bincount(holders, minlength=self.count + 1) == len(items)
        return having


def _spelled(value: Any) -> str:
    """Spell a value as text that is the same for equal values, such as 1 and 1.0, or dicts in another order.

    A tuple equals its list.
    """
    if isinstance(value, str):
        return str.__repr__(value)
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return hex(int(value))
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_spelled, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(sorted(map(_spelled, value.items())))}}}"
    if isinstance(value, set | frozenset):
        return f"<{','.join(sorted(map(_spelled, value)))}>"
    if isinstance(value, datetime) and value.tzinfo is not None:
        return repr(value.astimezone(UTC))
    return repr(value)
