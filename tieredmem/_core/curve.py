"""Estimates the share of reads that RAM would answer at other budgets.

It keeps an LRU stack of the keys whose hash falls in a sample, cut into a segment for each scale. A read that finds its
key in a segment would have hit at that scale and all above (SHARDS: Waldspurger et al., "Efficient MRC Construction
with SHARDS", 2015). The real tiers are no plain LRU, and a sample may lack the hottest keys. So the curve starts from
the real ratio, and the sample says only how much of it a smaller RAM would lose, and how many of the store's reads a
larger one would spare. The stack holds hashes, and never a key.
"""

from collections import OrderedDict
from typing import Final, NamedTuple

from .held import LRU_BYTES
from .l1 import L1
from .l2 import L2
from .tuning import ALL, SAMPLE_MASK

SCALES: Final = (0.25, 0.5, 1, 2, 4, 8)
WRITTEN, HIT, FETCHED = range(3)  # what a use was: no read, one that RAM answered, or one that the store did

_NOW: Final = SCALES.index(1)
_FEWEST_SAMPLED, _MOST_SAMPLED = 48, 450  # keys, of as many as the budgets hold
_BUDGET_EACH: Final = 16_000  # bytes of the budgets for each, so that the stack takes about a tenth of small ones
_STACK: Final = 11  # times as many keys at most, at about 170 bytes each
_FEWEST_READS: Final = 1000
_FEWEST_SAMPLED_READS: Final = 200
_FEWEST_KEYS: Final = 25
_HALF_LIFE: Final = 3600.0  # seconds


class Reads(NamedTuple):
    """Counts of reads, by what answered them."""

    ram: float
    store: float
    absent: float


class HitCurve:
    """The stack, and how deep in it the sampled reads found their keys."""

    def __init__(self, l1: L1, l2: L2) -> None:
        self._l1 = l1
        self._l2 = l2
        self._sampled = max(_FEWEST_SAMPLED, min(_MOST_SAMPLED, (l1.max_bytes + l2.max_bytes) // _BUDGET_EACH))
        self.threshold = 0
        self._rate = 0.0  # the share of keys that are in the sample
        self._fullest = 0.0  # the largest share of the budgets that has been in use
        self._segments: list[OrderedDict[int, float]] = []
        self._room: list[float] = []  # for each segment, as a share of the budgets
        self._depths = {HIT: [0.0] * (len(SCALES) + 1), FETCHED: [0.0] * (len(SCALES) + 1)}  # the last: not found
        self._forgotten = Reads(0, 0, 0)  # of the real counts
        self._faded_at: float | None = None
        self._restarted = False

    def use(self, key_hash: int, size: int, outcome: int) -> None:
        segments, room = self._segments, self._room
        depth = 0
        for segment in segments:
            if key_hash in segment:
                break
            depth += 1
        if outcome != WRITTEN:
            self._depths[outcome][depth] += 1
        if not depth and outcome == HIT:
            segments[0].move_to_end(key_hash)
            return
        if depth < len(SCALES):
            room[depth] += segments[depth].pop(key_hash)
        segments[0][key_hash] = weight = self._share(size) / self._rate
        room[0] -= weight
        for depth, segment in enumerate(segments):
            while room[depth] < -1e-9 and segment:
                key_hash, weight = segment.popitem(False)
                room[depth] += weight
                if depth + 1 < len(SCALES):
                    segments[depth + 1][key_hash] = weight
                    room[depth + 1] -= weight

    def forget(self, key_hash: int) -> None:
        """Take a key out of the sample.

        It was deleted, or written by another process, so no budget would spare its next read.
        """
        if key_hash & SAMPLE_MASK < self.threshold:
            for depth, segment in enumerate(self._segments):
                self._room[depth] += segment.pop(key_hash, 0.0)

    def _share(self, size: float) -> float:
        """Return the share of the budgets that an entry of that size takes."""
        l1, l2 = self._l1, self._l2
        fitting = min(l1.max_entries, l1.max_bytes / size) + min(l2.max_entries, l2.max_bytes / (size + LRU_BYTES))
        return 1 / max(fitting, 0.1)

    def adapt(self) -> None:
        """Fit the sample to how many entries the budgets hold. If that has changed much, the stack starts afresh."""
        l1, l2 = self._l1, self._l2
        if not (count := l1.count + l2.count):
            return
        share = self._share((l1.bytes + l2.bytes - l2.count * LRU_BYTES) / count)
        self._fullest = max(self._fullest, 1.0 if l2.evictions else share * count)
        rate = min(1.0, self._sampled * share)
        if sum(map(len, self._segments)) > _STACK * self._sampled or rate < 0.6 * self._rate:
            self._thin(0.75)
        elif rate > 2.5 * self._rate:
            self._restarted = bool(self._rate)
            self._rate, self.threshold = rate, int(rate * ALL)
            self._segments = [OrderedDict() for _ in SCALES]
            self._room = [high - low for low, high in zip((0, *SCALES), SCALES, strict=False)]
            self._depths = {outcome: [0.0] * len(counts) for outcome, counts in self._depths.items()}

    def _thin(self, kept: float) -> None:
        self._rate *= kept
        self.threshold = int(self._rate * ALL)
        for depth, old in enumerate(self._segments):
            new = OrderedDict((key, weight / kept) for key, weight in old.items() if key & SAMPLE_MASK < self.threshold)
            self._room[depth] += sum(old.values()) - sum(new.values())
            self._segments[depth] = new
        self._scale_depths(kept)

    def _scale_depths(self, by: float) -> None:
        self._depths = {outcome: [by * count for count in counts] for outcome, counts in self._depths.items()}

    def fade(self, now: float, total: Reads) -> None:
        """Halve the weight of the past once an hour, unless that would leave too little to go by."""
        if self._faded_at is None or self._restarted:
            self._faded_at = now
            self._forgotten, self._restarted = total if self._restarted else self._forgotten, False
        elif now - self._faded_at > _HALF_LIFE and sum(total) - sum(self._forgotten) > 20 * _FEWEST_READS:
            self._faded_at = now
            self._forgotten = Reads(*((old + new) / 2 for old, new in zip(self._forgotten, total, strict=True)))
            self._scale_depths(0.5)

    def estimate(self, total: Reads) -> dict[float, float]:
        """Estimate the share of reads that RAM would answer at each scale of the budgets.

        The result is empty if too little has been seen. It only reads, and is safe from another thread.
        """
        ram, store, absent = (new - old for old, new in zip(self._forgotten, total, strict=True))
        reads, hits, fetched = ram + store + absent, self._depths[HIT], self._depths[FETCHED]
        if reads < _FEWEST_READS:
            return {}
        if self._fullest <= SCALES[0] and self._rate:  # all of it has fitted in the smallest
            return dict.fromkeys(SCALES, ram / reads)
        if sum(hits) + sum(fetched) < _FEWEST_SAMPLED_READS or sum(map(len, self._segments)) < _FEWEST_KEYS:
            return {}
        sampled = [hit + fetch for hit, fetch in zip(hits, fetched, strict=True)]
        answered = [hit / (count or 1) for hit, count in zip(hits, sampled, strict=True)]
        curve, floor = {}, 0.0
        for index, scale in enumerate(SCALES):
            gain = sum(count * _answered_at(index, depth, answered) for depth, count in enumerate(sampled)) - sum(hits)
            gain = gain * store / (sum(fetched) or 1) if scale > 1 else min(0.0, gain / self._rate)
            curve[scale] = floor = max(floor, (ram + gain * (scale != 1)) / reads)
        return curve


def _answered_at(index: int, depth: int, answered: list[float]) -> float:
    """Return the share of the reads at a depth that RAM would answer at `SCALES[index]`.

    `answered` has the shares that it answers now.
    """
    if depth <= index:
        return 1.0 if index > _NOW else answered[depth]
    if depth > _NOW:  # unlike an LRU, L1 keeps a part of a loop that is too long for it, in proportion to its size
        return min(1.0, answered[depth] * SCALES[index])
    return answered[depth + _NOW - index]
