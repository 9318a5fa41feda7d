"""L2: encoded values in an LRU, and weak references to immutable objects that the program still holds.

It has no object for an entry. What it holds is a plain tuple, which the garbage collector stops walking once it has
seen that it holds no container. So a full L2 adds little to a collection's pause.
"""

from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any
from weakref import KeyedRef

from .._model import Address
from .entry import Space
from .held import LRU_BYTES, REF, SIZE, TAGS, VERSION, Held
from .spaces import Spaces


class L2:
    """Keeps each namespace's `warm` dict within the budgets."""

    def __init__(self, max_bytes: int, max_entries: int, spaces: Spaces) -> None:
        self.max_bytes = max_bytes
        self.max_entries = max_entries
        self.bytes = 0
        self.count = 0
        self.evictions = 0
        self._spaces = spaces
        self._order: OrderedDict[Address, float] = OrderedDict()  # least recently used first, with the tick of that use
        self._weak: dict[int, Address] = {}  # by the object's id: one object under many keys must not cost many entries
        self._dead: deque[Any] = deque()  # the collector may run on any thread, so its callback only takes a note

    def __iter__(self) -> Iterator[Address]:
        return iter([*self._order, *self._weak.values()])

    def refer_to(self, value: object) -> Any:
        """Return a weak reference, if the value's class allows one."""
        return KeyedRef(value, self._dead.append, id(value)) if type(value).__weakrefoffset__ else None

    def fits(self, space: Space, size: int) -> bool:
        return self.max_entries > 0 and size + LRU_BYTES + space.cost <= self.max_bytes

    def add(self, space: Space, key: str, record: Held, size: int, tick: float, ref: Any) -> None:
        """Hold a record whose key is in neither tier, and whose tags are listed. It may be dropped at once."""
        held = record + (size, tick, ref)  # noqa: RUF005  twice as fast as unpacking
        space.warm[key] = held
        if self.fits(space, size):
            self._order[space.path, key] = tick
            self.bytes += size + LRU_BYTES + (0 if space.in_l2 else space.cost)
            space.in_l2 += 1
            self.count += 1
            while self.bytes > self.max_bytes or self.count > self.max_entries:
                self._evict()
        else:
            self._let_go(space, key, held)
        if self._dead:
            self.reap()

    def use(self, space: Space, key: str, tick: float) -> float:
        """Note a use of an entry in the LRU, and return the tick of its last."""
        address = space.path, key
        last = self._order.pop(address)
        self._order[address] = tick
        return last

    def take(self, space: Space, key: str) -> None:
        """Give an entry up. Its namespace and its tags stay listed."""
        held = space.warm.pop(key)
        if self._order.pop((space.path, key), None) is None:
            del self._weak[held[REF].key]
        else:
            self._uncharge(space, held[SIZE])

    def reap(self) -> None:
        """Drop the entries whose objects have died."""
        while self._dead:
            ref = self._dead.popleft()
            address = self._weak.get(ref.key)
            if address is not None and self._spaces.by_path[address[0]].warm[address[1]][REF] is ref:
                self._drop_weak(address)

    def _evict(self) -> None:
        (path, key), _ = self._order.popitem(False)
        space = self._spaces.by_path[path]
        held = space.warm[key]
        self._uncharge(space, held[SIZE])
        self.evictions += 1
        self._let_go(space, key, held)

    def _uncharge(self, space: Space, size: int) -> None:
        space.in_l2 -= 1
        self.bytes -= size + LRU_BYTES + (0 if space.in_l2 else space.cost)
        self.count -= 1

    def _let_go(self, space: Space, key: str, held: Held) -> None:
        ref = held[REF]
        if ref is None or ref() is None:
            del space.warm[key]
            self._spaces.unlist(space, key, held[TAGS])
            return
        space.warm[key] = (None, *held[VERSION:])
        earlier = self._weak.get(ref.key)
        if earlier is not None:
            self._drop_weak(earlier)
        self._weak[ref.key] = space.path, key

    def _drop_weak(self, address: Address) -> None:
        space, key = self._spaces.by_path[address[0]], address[1]
        tags = space.warm[key][TAGS]
        self.take(space, key)
        self._spaces.unlist(space, key, tags)
