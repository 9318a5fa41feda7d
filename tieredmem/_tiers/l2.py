"""L2: what L1 evicted, encoded, in an LRU; and weak references to immutable objects that the program still holds."""

from collections import deque
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any
from weakref import KeyedRef

from cachetools import LRUCache

from .entry import LRU, NOWHERE, SHED, WEAK, Entry, remove_key


class L2:
    def __init__(self, max_bytes: int, max_entries: int | None, dropped: Callable[[Entry], None]) -> None:
        self.max_bytes = max_bytes
        self.max_entries = 2**62 if max_entries is None else max_entries
        self.evictions = 0
        self._dropped = dropped
        self.reset()

    def reset(self) -> None:
        self.bytes = self.count = 0
        # Both budgets are enforced here, because namespaces take bytes too; the cache keeps the order.
        self._lru: LRUCache[Entry, None] = LRUCache(float("inf"))
        self._weak: dict[int, Entry] = {}  # by the object's id: one object under many keys must not cost many entries
        self._dead: deque[Any] = deque()  # the collector may run on any thread, so its callback only takes a note

    def __iter__(self) -> Iterator[Entry]:
        return iter((*self._lru, *self._weak.values()))

    def watch(self, entry: Entry, value: object) -> None:
        """Remember the object that `entry` decodes to, if its class allows weak references."""
        if type(value).__weakrefoffset__:
            entry.ref = KeyedRef(value, self._dead.append, id(value))

    def admit(self, entry: Entry) -> None:
        """It may be dropped at once."""
        space = entry.space
        space.warm[entry.key] = entry
        if entry.size + space.cost > self.max_bytes or not self.max_entries:
            self._let_go(entry)
        else:
            entry.place = LRU
            self._lru[entry] = None
            self.bytes += entry.size if space.in_lru else entry.size + space.cost
            space.in_lru += 1
            self.count += 1
            while self.bytes > self.max_bytes or self.count > self.max_entries:
                oldest, _ = self._lru.popitem()
                self._uncharge(oldest)
                self.evictions += 1
                if oldest.ref is None:  # `_let_go` of most entries, inlined for speed
                    remove_key(oldest.space.warm, oldest.key)
                    self._dropped(oldest)
                else:
                    self._let_go(oldest)
        if self._dead:
            self.reap()

    def refresh(self, entry: Entry) -> None:
        self._lru.get(entry)

    def remove(self, entry: Entry) -> None:
        if entry.place is LRU:
            del self._lru[entry]
            self._uncharge(entry)
        elif entry.place is WEAK:
            remove_key(self._weak, _object_id(entry))
        entry.place = NOWHERE
        remove_key(entry.space.warm, entry.key)

    def reap(self) -> None:
        while self._dead:
            ref = self._dead.popleft()
            entry = self._weak.get(ref.key)
            if entry is not None and entry.ref is ref:
                self._drop(entry)

    def _uncharge(self, entry: Entry) -> None:
        space = entry.space
        space.in_lru -= 1
        self.bytes -= entry.size if space.in_lru else entry.size + space.cost
        self.count -= 1
        entry.place = NOWHERE

    def _let_go(self, entry: Entry) -> None:
        if entry.ref is None or entry.ref() is None or entry.record is None:
            self._drop(entry)
            return
        entry.place = WEAK
        entry.record = entry.record._replace(data=SHED)
        earlier = self._weak.get(_object_id(entry))
        if earlier is not None:
            self._drop(earlier)
        self._weak[_object_id(entry)] = entry

    def _drop(self, entry: Entry) -> None:
        self.remove(entry)
        self._dropped(entry)


_object_id = attrgetter("ref.key")
