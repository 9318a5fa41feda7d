"""What L1 remembers of keys it has evicted: four bytes each, and never the key itself."""

from array import array
from typing import Final

_SLOTS_PER_ENTRY: Final = 4  # a slot lasts about as many evictions as there are slots


class Ghosts:
    """A direct-mapped table in which a newer ghost overwrites an older. A slot has 22 bits of hash, 10 of uses."""

    def __init__(self) -> None:
        self._slots = array("I", [0] * 16)

    def fit(self, capacity: int) -> None:
        wanted = _SLOTS_PER_ENTRY * capacity
        while len(self._slots) < wanted:
            self._slots *= 2  # each ghost is now at both places where its hash may look for it
        while len(self._slots) > max(16, 8 * wanted):
            del self._slots[len(self._slots) // 2 :]

    def remember(self, key_hash: int, uses: int) -> None:
        self._slots[key_hash % len(self._slots)] = key_hash >> 28 & 0xFFFFFC00 | (uses if uses < 0x3FF else 0x3FF)

    def uses_of(self, key_hash: int) -> int:
        slot: int = self._slots[key_hash % len(self._slots)] ^ key_hash >> 28 & 0xFFFFFC00
        return slot if slot <= 0x3FF else 0
