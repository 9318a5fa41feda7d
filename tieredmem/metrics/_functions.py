"""How the calls of each `@cached` function were answered."""

from collections import Counter
from dataclasses import dataclass
from itertools import count
from weakref import WeakValueDictionary


@dataclass(frozen=True, slots=True)
class FunctionStats:
    """The calls of one `@cached` function. None is counted twice."""

    hits: int
    """Calls that got a stored result, or shared another call's load."""
    stale_hits: int
    """Calls that got an expired result while it was refreshed."""
    loads: int
    """Calls that ran the function, even if it failed. The calls that shared its failure are not counted."""


class FunctionCounts:
    """One function's counts. They pass to `ended` with it, since a program may make functions without end."""

    __slots__ = ("__weakref__", "_ended", "_name", "hits", "loads", "stale_hits")

    def __init__(self, name: str, ended: Counter[tuple[str, str]]) -> None:
        self._name = name
        self._ended = ended
        self.hits = self.stale_hits = self.loads = 0

    def stats(self) -> FunctionStats:
        return FunctionStats(self.hits, self.stale_hits, self.loads)

    def by_labels(self) -> dict[tuple[str, str], int]:
        return {
            (self._name, "hit"): self.hits,
            (self._name, "stale"): self.stale_hits,
            (self._name, "load"): self.loads,
        }

    def __del__(self) -> None:
        self._ended.update(self.by_labels())


class Functions:
    """The functions of one memory."""

    def __init__(self) -> None:
        self._live: WeakValueDictionary[int, FunctionCounts] = WeakValueDictionary()
        self._ended: Counter[tuple[str, str]] = Counter()
        self._numbers = count()

    def add(self, name: str) -> FunctionCounts:
        counts = self._live[next(self._numbers)] = FunctionCounts(name, self._ended)
        return counts

    def totals(self) -> Counter[tuple[str, str]]:
        """Add up the counts of all cached functions, by their labels.

        Safe from another thread: a total may be short, and is never over.
        """
        totals = self._ended.copy()
        for ref in self._live.valuerefs():
            if (counts := ref()) is not None:
                totals.update(counts.by_labels())
        return totals
