"""What L1 remembers of keys it has evicted: eight bytes each, and never the key itself."""

from array import array

SLOTS_PER_ENTRY = 4  # a slot lasts about as many evictions as there are slots
_STAMPS = 2**28


class Ghosts:
    """A direct-mapped table in which a newer ghost overwrites an older one.

    A slot holds, from the top: 23 bits of the key's hash, 12 of its uses, 28 of a count of evictions of its kind, and
    its kind.
    """

    def __init__(self) -> None:
        self._slots = array("Q", bytes(8 * 16))
        self._evictions = [0, 0]

    @property
    def size(self) -> int:
        return 8 * len(self._slots)

    def fit(self, capacity: int) -> None:
        wanted = SLOTS_PER_ENTRY * capacity
        while len(self._slots) < wanted:
            self._slots *= 2  # each ghost is now at both places where its hash may look for it
        while len(self._slots) > max(16, 8 * wanted):
            del self._slots[len(self._slots) // 2 :]

    def bury(self, key_hash: int, uses: int, from_window: bool) -> None:
        stamp = self._evictions[from_window] = (self._evictions[from_window] + 1) % _STAMPS
        mark = key_hash >> 40 & 0x7FFFFF
        self._slots[key_hash % len(self._slots)] = mark << 41 | min(uses, 0xFFF) << 29 | stamp << 1 | from_window

    def raise_up(self, key_hash: int) -> tuple[int, bool, int] | None:
        """The key's uses, whether it left from the window, and how many of its kind have left since."""
        index = key_hash % len(self._slots)
        slot = self._slots[index]
        if slot >> 41 != key_hash >> 40 & 0x7FFFFF or not slot:
            return None
        self._slots[index] = 0
        from_window = bool(slot & 1)
        return slot >> 29 & 0xFFF, from_window, (self._evictions[from_window] - (slot >> 1)) % _STAMPS
