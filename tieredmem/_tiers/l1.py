"""L1: keeps the entries of highest value (see `score`).

Value alone is LFU, which new keys cannot break into. So, as in W-TinyLFU (Einziger, Friedman and Manes, 2017), a new
key first spends time in an LRU window, and on leaving it must outscore the least valuable entry in the main part. In
that contest the use that brought it in does not count, since every candidate has one: with it, a loop over more keys
than fit would replace each key just before its turn.

Evicted keys leave ghosts, so that their uses count if they return; and, as in ARC (Megiddo and Modha, 2003), a key
that returns soon shows which of the two parts was too small.

A hit only writes `last` and `uses` on the entry. Both parts are heaps of outdated, too low priorities that are
corrected when they reach the top, so the cost of ordering is paid at eviction, and only for entries near it.
"""

from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush, heapreplace
from math import exp, inf

from .entry import MAIN, NOWHERE, WINDOW, Entry, remove_key
from .ghosts import Ghosts
from .score import USE_TERMS, score

TAU = 16  # value decays by e in this many times the capacity, counted in requests: wall time ignores how busy we are
FIRST_WINDOW = 0.1
SOON = 0.1  # a key has returned soon if within this share of the capacity, counted in evictions of its kind
_REVIEW_EVERY = 64  # admissions between estimates of the capacity
_CORRECTIONS = 48  # per look at a heap: after a long run of hits all priorities are outdated, and we must not stall
_VACANCY_BYTES = 250  # a removed entry's shell, which stays in its heap for now


class L1:
    __slots__ = (
        "_capacity",
        "_evicted",
        "_ghosts",
        "_main",
        "_share",
        "_tau",
        "_until_review",
        "_usual_worth",
        "_vacancies",
        "_window",
        "_window_bytes",
        "_window_count",
        "bytes",
        "count",
        "evictions",
        "horizon",
        "max_bytes",
        "max_entries",
        "other_ticks",
        "tick",
    )

    def __init__(self, max_bytes: int, max_entries: int | None, evicted: Callable[[Entry], None]) -> None:
        self.max_bytes = max_bytes
        self.max_entries = 2**62 if max_entries is None else max_entries
        self._evicted = evicted
        self.tick = 0.0  # requests so far. A float, because CPython allocates those faster than large ints
        self.other_ticks = 0  # those that were not hits, so that a hit need not also bump a counter
        self.horizon = 0.0  # the hit path stops at this tick and lets the engine look around
        self.evictions = 0
        self.reset()

    def reset(self) -> None:
        self.bytes = self.count = self._window_bytes = self._window_count = self._vacancies = 0
        self._window: list[tuple[float, Entry]] = []
        self._main: list[tuple[float, Entry]] = []
        self._ghosts = Ghosts()
        self._share = FIRST_WINDOW
        self._usual_worth = 0.0
        self._capacity = 1
        self._tau = 1.0
        self._until_review = 0

    @property
    def hits(self) -> int:
        """Safe from another thread: it may be one short, never one over."""
        return int(self.tick) - self.other_ticks

    def __iter__(self) -> Iterator[Entry]:
        return (entry for _, entry in (*self._window, *self._main) if entry.place is not NOWHERE)

    def fits(self, entry: Entry) -> bool:
        return self.max_entries > 0 and entry.size + entry.space.cost <= self.max_bytes

    def use(self, entry: Entry, hit: bool) -> None:
        if not hit:
            self.other_ticks += 1
        self.tick = entry.last = self.tick + 1.0
        entry.uses += 1

    def admit(self, entry: Entry) -> None:
        """Add an entry whose `uses` are those before this one. It may be evicted at once."""
        space = entry.space
        ghost = self._ghosts.raise_up(hash((space.path, entry.key))) if self.evictions else None
        if ghost is not None:
            entry.uses, from_window, evictions_since = ghost
            if evictions_since <= SOON * self._capacity:
                self._adapt(entry, from_window)
        self.other_ticks += 1
        self.tick = entry.last = self.tick + 1.0
        entry.uses += 1
        entry.place = WINDOW
        heappush(self._window, (entry.last, entry))
        self.bytes += entry.size if space.hot else entry.size + space.cost
        space.hot[entry.key] = entry
        self.count += 1
        self._window_count += 1
        self._window_bytes += entry.size
        self._until_review -= 1
        if self._until_review < 0:
            self._review()
        self._settle()

    def resize(self, entry: Entry, size: int) -> None:
        growth = size - entry.size
        entry.size = size
        self.bytes += growth
        if entry.place is WINDOW:
            self._window_bytes += growth
        if self.bytes > self.max_bytes:
            self._settle()

    def remove(self, entry: Entry) -> None:
        """The entry cannot be used again: its shell stays in a heap."""
        self._unlink(entry)
        entry.record = entry.payload = entry.decode = None
        del entry.space, entry.key
        self._vacancies += 1
        self.bytes += _VACANCY_BYTES
        if self._vacancies > self.count // 2:
            for heap in (self._window, self._main):
                heap[:] = [node for node in heap if node[1].place is not NOWHERE]
                heapify(heap)
            self.bytes -= self._vacancies * _VACANCY_BYTES
            self._vacancies = 0

    def _adapt(self, returned: Entry, from_window: bool) -> None:
        """Give about one entry's room to the part that lost it: more if it was worth more than such entries are."""
        worth = exp(returned.weight)
        self._usual_worth += (worth - self._usual_worth) / 32 if self._usual_worth else worth
        step = worth / (self._usual_worth or 1.0) / self._capacity
        self._share = min(1.0, self._share + step) if from_window else max(0.0, self._share - step)

    def _review(self) -> None:
        self._until_review = min(_REVIEW_EVERY, self.count)
        self._capacity = max(1, min(self.max_entries, self.max_bytes * self.count // self.bytes))
        tau = float(TAU * self._capacity)
        if not 0.8 < tau / self._tau < 1.25:  # priorities in the heap assume the old value, so it changes rarely
            self._tau = tau
        self._ghosts.fit(self.count)

    def _settle(self) -> None:
        """Move the window's overflow to the main part, and evict until the budgets hold."""
        while True:
            full = self.bytes > self.max_bytes or self.count > self.max_entries
            in_window = self._window_count
            overflow = in_window > 1 and (
                in_window > self._share * self.max_entries or self._window_bytes > self._share * self.max_bytes
            )
            if not (full or overflow) or not self.count:
                return
            if not overflow and self.count > in_window:
                self._evict(self._main, self._least_valuable()[1])
                continue
            candidate = self._least_recent()
            if full:
                to_beat, victim = self._least_valuable() if self.count > in_window else (inf, candidate)
                if self._score(candidate, 1) <= to_beat:
                    self._evict(self._window, candidate)
                    continue
                self._evict(self._main, victim)
            heappop(self._window)
            self._window_count -= 1
            self._window_bytes -= candidate.size
            candidate.place = MAIN
            heappush(self._main, (self._score(candidate), candidate))

    def _score(self, entry: Entry, uncounted: int = 0) -> float:
        # Weights are taken relative to a typical one, so that a change of tau moves old priorities little.
        uses = entry.uses - uncounted
        if uses < len(USE_TERMS):  # `score`, inlined for speed
            return entry.last + self._tau * (entry.weight + _TYPICAL_WEIGHT + USE_TERMS[uses])
        return score(entry.last, self._tau, entry.weight + _TYPICAL_WEIGHT, uses)

    def _least_recent(self) -> Entry:
        heap = self._window
        last, entry = heap[0]
        if last == entry.last and entry.place is WINDOW:
            return entry
        for _ in range(_CORRECTIONS):
            last, entry = self._top(heap)
            if last == entry.last:
                return entry
            heapreplace(heap, (entry.last, entry))
        return self._top(heap)[1]

    def _least_valuable(self) -> tuple[float, Entry]:
        heap = self._main
        value, entry = heap[0]
        if entry.place is MAIN and (current := self._score(entry)) <= value:
            return current, entry
        for _ in range(_CORRECTIONS):
            value, entry = self._top(heap)
            current = self._score(entry)
            if current <= value:
                return current, entry
            heapreplace(heap, (current, entry))
        entry = self._top(heap)[1]
        return self._score(entry), entry

    def _top(self, heap: list[tuple[float, Entry]]) -> tuple[float, Entry]:
        while heap[0][1].place is NOWHERE:
            heappop(heap)
            self._vacancies -= 1
            self.bytes -= _VACANCY_BYTES
        return heap[0]

    def _evict(self, heap: list[tuple[float, Entry]], entry: Entry) -> None:
        heappop(heap)
        self._ghosts.bury(hash((entry.space.path, entry.key)), entry.uses, entry.place is WINDOW)
        self._unlink(entry)
        self.evictions += 1
        self._evicted(entry)

    def _unlink(self, entry: Entry) -> None:
        space = entry.space
        remove_key(space.hot, entry.key)
        self.bytes -= entry.size if space.hot else entry.size + space.cost
        self.count -= 1
        if entry.place is WINDOW:
            self._window_count -= 1
            self._window_bytes -= entry.size
        entry.place = NOWHERE


_TYPICAL_WEIGHT = 7.6  # -ln(0.5 / 1,000 bytes)
