"""A priority queue that spends eight bytes on an entry, where a heap of pairs would spend a hundred."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import Any

from .entry import NOWHERE, Entry


class BucketQueue:
    """Entries whose priorities are within `width` share a bucket, and leave it in the order that they came."""

    def __init__(self) -> None:
        self.width = 1.0  # it may change at any time
        self._buckets: dict[float, list[Any]] = {}  # by their lowest priority
        self._floors: list[float] = []  # a heap of those
        self._taken = 0  # from the lowest bucket

    def __iter__(self) -> Iterator[Entry]:
        return (entry for bucket in self._buckets.values() for entry in bucket if entry is not None)

    def push(self, entry: Entry, priority: float) -> None:
        floor = priority - priority % self.width
        bucket = self._buckets.get(floor)
        if bucket is not None:
            bucket.append(entry)
            return
        if self._taken and floor < self._floors[0]:
            del self._buckets[self._floors[0]][: self._taken]
            self._taken = 0
        self._buckets[floor] = [entry]
        heappush(self._floors, floor)

    def first(self) -> Entry:
        entry: Entry = self._buckets[self._floors[0]][self._taken]
        return entry

    def ceiling(self) -> float:
        """Return a priority above any that the first bucket holds."""
        return self._floors[0] + self.width

    def pop(self) -> None:
        bucket = self._buckets[self._floors[0]]
        bucket[self._taken] = None
        self._taken += 1
        if self._taken == len(bucket):
            del self._buckets[heappop(self._floors)]
            self._taken = 0
        elif 2 * self._taken > len(bucket) + 64:  # it is being filled as fast as it is emptied
            del bucket[: self._taken]
            self._taken = 0

    def compact(self) -> None:
        """Forget the entries that have been removed."""
        self._buckets = {
            floor: kept
            for floor, bucket in self._buckets.items()
            if (kept := [entry for entry in bucket if entry is not None and entry.place != NOWHERE])
        }
        self._floors, self._taken = list(self._buckets), 0
        heapify(self._floors)
