"""An entry in RAM, and the namespace that it is found through."""

import enum
from collections.abc import Callable
from typing import Any
from weakref import KeyedRef

from .._stores.protocol import Record

UNDECODED = float("-inf")  # as an expiry, keeps the hit path away from a payload that is not ready to hand out
SHED = b"\xc1"  # as a record's data: not kept, because the value is. No value encodes to it


class Place(enum.Enum):
    NOWHERE = enum.auto()
    WINDOW = enum.auto()  # L1, on probation
    MAIN = enum.auto()  # L1, by value
    LRU = enum.auto()  # L2
    WEAK = enum.auto()  # L2, only while the program holds the value


NOWHERE, WINDOW, MAIN, LRU, WEAK = Place


class Entry:
    """What RAM knows about one key: a record, a known absence (no record, no payload) or derived state (payload only).

    A hit returns `payload` if `decode` is None, and `decode(payload)` otherwise.
    """

    __slots__ = (
        "decode",
        "expires",
        "key",
        "last",
        "payload",
        "place",
        "record",
        "ref",
        "size",
        "space",
        "uses",
        "weight",
    )

    def __init__(self, space: "Space", key: str) -> None:
        self.space = space
        self.key = key
        self.record: Record | None = None
        self.payload: Any = None
        self.decode: Callable[[bytes], Any] | None = None
        self.expires: float | None = UNDECODED  # None is never, which spares a hit the clock
        self.uses = 0
        self.last = 0.0
        self.size = 0
        self.weight = 0.0
        self.place = NOWHERE
        self.ref: KeyedRef[Any, Any] | None = None

    def __lt__(self, other: "Entry") -> bool:
        return False  # equal scores in a heap


class Space:
    """One namespace's entries. It exists only while it or a namespace below it has any."""

    __slots__ = ("children", "cost", "digest", "hot", "in_lru", "parent", "path", "tagged", "warm")

    def __init__(self, path: bytes, digest: bytes, parent: "Space | None", cost: int) -> None:
        self.path = path
        self.digest = digest
        self.parent = parent
        self.cost = cost  # charged to each tier that holds any of its entries
        self.hot: dict[str, Entry] = {}  # L1. Handles keep a reference to this dict, so it is never replaced
        self.warm: dict[str, Entry] = {}  # L2
        self.in_lru = 0
        self.children: dict[Space, None] = {}
        self.tagged: dict[str, dict[str, None]] = {}


def remove_key(table: dict[Any, Any], key: Any) -> None:
    """Delete, and give back the room of a dict that was once much larger, which Python never does by itself."""
    del table[key]
    if not table:
        table.clear()
    elif table.__sizeof__() > 256 * len(table) + 512:
        items = list(table.items())
        table.clear()
        table.update(items)
