"""Chooses the share of L1's window, by running small copies of L1 with other shares beside it.

A copy is given only the keys whose hash falls in a sample, and budgets that are smaller by as much, so it hits as
often as a full one would (Waldspurger et al., "Cache Modeling and Optimization using Miniature Simulations", 2017).
L1 starts as nearly a plain LRU, and follows the copy that has lately hit most. They hold hashes, and never a key.
"""

from collections import deque
from typing import Final

from .entry import NO_SPACE, Entry
from .l1 import L1

SHARES: Final = (0.01, 0.25, 0.75, 0.99)  # of equally good ones, the first is taken
_FEWEST: Final = 32  # entries in each copy
_MOST: Final = 256
_BUDGET_EACH: Final = 12_000  # bytes of L1's budget for each, so that the copies take about a tenth of a small one
_MEMORY: Final = 16  # hits fade by e in this many times the capacity, counted in requests
SAMPLE_MASK: Final = 2**28 - 256  # a key is in the sample if these bits of its hash are below a threshold
ALL: Final = 2**28

Use = tuple[int, int, float]  # a key's hash, and its entry's size and importance


class Shadow:
    """A small L1 with a fixed share, which only counts its hits."""

    def __init__(self, share: float) -> None:
        self.l1 = L1(0, 0, self._evicted, share)
        self.hits = 0.0
        self._entries: dict[int, Entry] = {}

    def use(self, key_hash: int, size: int, importance: float, tick: float) -> None:
        entry = self._entries.get(key_hash)
        if entry is not None:
            self.hits += importance
            entry.last = tick
            entry.uses += 1
            return
        entry = self._entries[key_hash] = Entry(NO_SPACE, "")
        entry.version, entry.size, entry.importance, entry.last = key_hash, size, importance, tick
        entry.uses = self.l1.ghosts.uses_of(key_hash) + 1
        self.l1.admit(entry)

    def _evicted(self, entry: Entry) -> None:
        del self._entries[entry.version]
        self.l1.ghosts.remember(entry.version, entry.uses)


class Tuner:
    """Collects the uses of sampled keys, and replays them to the copies from time to time."""

    def __init__(self, l1: L1) -> None:
        self._l1 = l1
        self._entries = max(_FEWEST, min(_MOST, l1.max_bytes // _BUDGET_EACH))
        self.uses: deque[Use] = deque(maxlen=8 * self._entries)  # a long run of hits loses its oldest, at no cost
        self._shadows = [Shadow(share) for share in SHARES]
        self.threshold = ALL if l1.max_entries <= self._entries else 0
        self._capacity = 0
        self._tick = 0.0

    def tune(self) -> None:
        l1 = self._l1
        capacity = l1.capacity
        if not 0.7 * self._capacity <= capacity <= 1.4 * self._capacity:
            self._capacity = capacity
            self.threshold = max(1, min(ALL, ALL * self._entries // capacity))
        if not (self.uses and l1.evictions):
            return
        uses = [use for use in self.uses if use[0] & SAMPLE_MASK < self.threshold]
        self.uses.clear()
        entries = max(1, min(l1.max_entries, capacity * 5 // 4) * self.threshold // ALL)
        fading = (1 - 1 / (_MEMORY * entries)) ** len(uses)
        best = self._shadows[0]
        for shadow in self._shadows:
            shadow.l1.max_bytes, shadow.l1.max_entries = l1.max_bytes * self.threshold // ALL, entries
            shadow.hits *= fading
            tick = self._tick
            for key_hash, size, importance in uses:
                tick += 1.0
                shadow.use(key_hash, size, importance, tick)
            if shadow.hits > best.hits:
                best = shadow
        self._tick += len(uses)
        l1.share = best.l1.share
