"""L2: what L1 evicted, encoded, in an LRU; and weak references to immutable objects that the program still holds."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Final
from weakref import KeyedRef

from cachetools import LRUCache

from .entry import LRU, NOWHERE, WEAK, Entry, Extra, remove_key

LRU_BYTES: Final = 150  # an entry's share of the LRU's tables


class L2:
    """Holds entries within its budgets, and calls `dropped` for each that it gives up."""

    def __init__(self, max_bytes: int, max_entries: int, dropped: Callable[[Entry], None]) -> None:
        self.max_bytes = max_bytes
        self.max_entries = max_entries
        self._dropped = dropped
        self.bytes = 0
        self.count = 0
        self.evictions = 0
        # Both budgets are enforced here, because namespaces take bytes too; the cache keeps the order.
        self._lru: LRUCache[Entry, None] = LRUCache(float("inf"))
        self._weak: dict[int, Entry] = {}  # by the object's id: one object under many keys must not cost many entries
        self._dead: deque[Any] = deque()  # the collector may run on any thread, so its callback only takes a note

    def __iter__(self) -> Iterator[Entry]:
        return iter([*self._lru, *self._weak.values()])

    def watch(self, entry: Entry, value: object) -> None:
        """Remember the object that `entry` decodes to, if its class allows weak references."""
        if type(value).__weakrefoffset__:
            entry.extra = entry.extra or Extra()
            entry.extra.ref = KeyedRef(value, self._dead.append, id(value))

    def fits(self, entry: Entry) -> bool:
        return self.max_entries > 0 and entry.size + LRU_BYTES + entry.space.cost <= self.max_bytes

    def admit(self, entry: Entry) -> None:
        """It may be dropped at once."""
        if self.fits(entry):
            space = entry.space
            entry.place = LRU
            self._lru[entry] = None
            self.bytes += entry.size + LRU_BYTES + (0 if space.in_l2 else space.cost)
            space.in_l2 += 1
            self.count += 1
            while self.bytes > self.max_bytes or self.count > self.max_entries:
                oldest = self._lru.popitem()[0]
                self._uncharge(oldest)
                self.evictions += 1
                self._let_go(oldest)
        else:
            self._let_go(entry)
        if self._dead:
            self.reap()

    def remove(self, entry: Entry) -> None:
        if entry.place is LRU:
            del self._lru[entry]
            self._uncharge(entry)
        elif entry.place is WEAK and entry.extra is not None:
            remove_key(self._weak, entry.extra.ref.key)
            entry.place = NOWHERE

    def reap(self) -> None:
        """Drop the entries whose objects have died."""
        while self._dead:
            ref = self._dead.popleft()
            entry = self._weak.get(ref.key)
            if entry is not None and entry.extra is not None and entry.extra.ref is ref:
                self.remove(entry)
                self._dropped(entry)

    def _uncharge(self, entry: Entry) -> None:
        space = entry.space
        space.in_l2 -= 1
        self.bytes -= entry.size + LRU_BYTES + (0 if space.in_l2 else space.cost)
        self.count -= 1
        entry.place = NOWHERE

    def _let_go(self, entry: Entry) -> None:
        if entry.extra is None or held_object(entry) is None:
            self._dropped(entry)
            return
        if (earlier := self._weak.get(entry.extra.ref.key)) is not None:
            self.remove(earlier)
            self._dropped(earlier)
        entry.place, entry.data = WEAK, None
        self._weak[entry.extra.ref.key] = entry


def held_object(entry: Entry) -> Any:
    """The object that the entry decodes to, if the program still holds it."""
    return None if entry.extra is None or entry.extra.ref is None else entry.extra.ref()
