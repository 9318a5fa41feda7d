"""L1's policy: keep the entries of highest value (see `score`).

Value alone is LFU, which new keys cannot break into. So, as in W-TinyLFU (Einziger, Friedman and Manes, 2017), a new
key first spends time in an LRU window, and on leaving it must outscore the least valuable entry in the main part. In
that contest the use that brought it in does not count, since every candidate has one: with it, a loop over more keys
than fit would replace each key just before its turn. Evicted keys leave ghosts, so that their uses count if they
return. `tuning.py` chooses the window's share.

The invariant is that an entry is queued at or below its true priority. A hit only raises `last` and `uses` on the
entry, and a priority is corrected when it reaches the front. So order is paid for at eviction, and only near it.
"""

from collections.abc import Callable, Iterator
from math import log
from typing import Final

from .entry import MAIN, NOWHERE, WINDOW, Entry
from .ghosts import Ghosts
from .queue import BucketQueue
from .score import USE_TERMS

_TAU: Final = 32  # value decays by e in this many times the capacity, counted in requests and not in wall time
_TYPICAL: Final = 2000.0  # bytes for each unit of importance. Relative to that, a change of tau moves priorities little
_REVIEW_EVERY: Final = 64  # admissions between estimates of the capacity
_CORRECTIONS: Final = 128  # for one look at a queue: after a long run of hits all are outdated, and we must not stall
_MOVES: Final = 4  # out of the window, beyond those that make room: a window that shrinks does so gradually
VACANCY_BYTES: Final = 250  # a removed entry's shell, which stays in its queue for now


class L1:
    """Orders entries, and evicts to stay within its budgets. Its owner may add other costs to `bytes`."""

    def __init__(self, max_bytes: int, max_entries: int, evicted: Callable[[Entry], None], share: float) -> None:
        self.max_bytes = max_bytes
        self.max_entries = max_entries
        self._evicted = evicted
        self.share = share  # of the budgets, for the window
        self.bytes = 0
        self.count = 0
        self.evictions = 0
        self.ghosts = Ghosts()
        self._window = BucketQueue()
        self._main = BucketQueue()
        self._window_bytes = 0
        self._window_count = 0
        self._vacancies = 0
        self._tau = 1.0
        self._until_review = 0

    def __iter__(self) -> Iterator[Entry]:
        return (entry for queue in (self._window, self._main) for entry in queue if entry.place != NOWHERE)

    @property
    def capacity(self) -> int:
        """Return how many entries like the present ones would fit."""
        return max(1, min(self.max_entries, self.max_bytes * self.count // (self.bytes or 1)))

    def admit(self, entry: Entry) -> None:
        """Add an entry that has just been used. It may be evicted at once."""
        entry.place = WINDOW
        self._window.push(entry, entry.last)
        self.bytes += entry.size
        self.count += 1
        self._window_bytes += entry.size
        self._window_count += 1
        self._until_review -= 1
        if self._until_review < 0:
            self._review()
        if (
            self._window_count > self.share * self.max_entries
            or self.bytes > self.share * self.max_bytes
            or self.count > self.max_entries
        ):
            self._settle()

    def resize(self, entry: Entry, size: int) -> None:
        growth = size - entry.size
        entry.size = size
        self.bytes += growth
        if entry.place == WINDOW:
            self._window_bytes += growth
        if self.bytes > self.max_bytes:
            self._settle()

    def remove(self, entry: Entry) -> None:
        """Take an entry out of L1. The entry cannot be used again: its shell stays in a queue."""
        self._uncharge(entry)
        self._vacancies += 1
        self.bytes += VACANCY_BYTES
        if self._vacancies > self.count // 2:
            self._window.compact()
            self._main.compact()
            self.bytes -= self._vacancies * VACANCY_BYTES
            self._vacancies = 0

    def _review(self) -> None:
        self._until_review = min(_REVIEW_EVERY, self.count)
        tau = float(_TAU * self.capacity)
        if not 0.8 < tau / self._tau < 1.25:  # queued priorities assume the old value, so it changes rarely
            self._tau = tau
            self._window.width = float(1 + self.capacity // 16)
            self._main.width = float(1 + self.capacity // 4)
        if self.evictions:
            self.ghosts.fit(self.count)

    def _settle(self) -> None:
        """Move the window's overflow to the main part, and evict until the budgets hold."""
        moves = _MOVES
        while self.count:
            full = self.bytes > self.max_bytes or self.count > self.max_entries
            in_window = self._window_count
            overflow = in_window > 1 and (
                in_window > self.share * self.max_entries or self._window_bytes > self.share * self.max_bytes
            )
            if not full:
                moves -= 1
                if not overflow or moves < 0:
                    return
            elif not overflow and self.count > in_window:
                self._evict(self._main, self._front(self._main))
                continue
            candidate = self._front(self._window)
            if full:
                victim = self._front(self._main) if self.count > in_window else candidate
                if victim is candidate or self._score(candidate, 1) <= self._score(victim, 0):
                    self._evict(self._window, candidate)
                    continue
                self._evict(self._main, victim)
            self._window.pop()
            self._window_count -= 1
            self._window_bytes -= candidate.size
            candidate.place = MAIN
            self._main.push(candidate, self._score(candidate, 0))

    def _score(self, entry: Entry, uncounted: int) -> float:
        uses = entry.uses - uncounted
        term = USE_TERMS[uses] if uses < 256 else log(log(uses + 1))
        return entry.last + self._tau * (log(_TYPICAL * entry.importance / entry.size) + term)

    def _front(self, queue: BucketQueue) -> Entry:
        """Return the entry of lowest priority, which is left at the front."""
        corrections = _CORRECTIONS
        while True:
            entry = queue.first()
            if entry.place == NOWHERE:
                queue.pop()
                self._vacancies -= 1
                self.bytes -= VACANCY_BYTES
                continue
            priority = entry.last if entry.place == WINDOW else self._score(entry, 0)
            if priority < queue.ceiling() or not corrections:
                return entry
            corrections -= 1
            queue.pop()
            queue.push(entry, priority)

    def _evict(self, queue: BucketQueue, entry: Entry) -> None:
        queue.pop()
        self._uncharge(entry)
        self.evictions += 1
        self._evicted(entry)

    def _uncharge(self, entry: Entry) -> None:
        self.bytes -= entry.size
        self.count -= 1
        if entry.place == WINDOW:
            self._window_count -= 1
            self._window_bytes -= entry.size
        entry.place = NOWHERE
