"""Reference eviction policies. Each says, for every request from a cold start, whether it was a hit."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from heapq import heappop, heappush
from typing import TypeVar

K = TypeVar("K", bound=Hashable)


def lru(keys: Sequence[K], capacity: int, size: Callable[[K], int] = lambda _: 1) -> list[bool]:
    held: OrderedDict[K, int] = OrderedDict()
    used, hits = 0, []
    for key in keys:
        hits.append(key in held)
        if key in held:
            held.move_to_end(key)
        elif size(key) <= capacity:
            held[key] = size(key)
            used += held[key]
            while used > capacity:
                used -= held.popitem(last=False)[1]
    return hits


def belady(keys: Sequence[Hashable], capacity: int) -> list[bool]:
    """The optimum for a cache that admits every miss: evict the key whose next request is furthest away."""
    following, upcoming = [0] * len(keys), {}
    for at in reversed(range(len(keys))):
        following[at] = upcoming.get(keys[at], len(keys) + at)
        upcoming[keys[at]] = at
    # A held key goes by the position of its next request. Positions that have passed sink in the heap, and stay there.
    held: set[int] = set()
    furthest: list[int] = []
    hits = []
    for at, next_request in enumerate(following):
        hits.append(at in held)
        held.discard(at)
        if capacity:
            if len(held) == capacity:
                held.remove(-heappop(furthest))
            held.add(next_request)
            heappush(furthest, -next_request)
    return hits
