"""Replays requests through real caches, filling on a miss. Each says, for every request, whether it was a hit."""

from collections.abc import Callable, Sequence
from pathlib import Path

import theine

from tieredmem import TieredMemory

_UNBOUNDED = 2**40

SETTINGS = {
    "tieredmem": "get, then set on a miss; only L1's hits count. L2 is unbounded, which spares the replay disk reads",
    "theine": "Cache(capacity, nolock=True)",
}


async def through_l1(
    path: Path,
    keys: Sequence[str],
    entry: Callable[[str], tuple[object, float]],
    *,
    l1_entries: int | None = None,
    l1_bytes: int = _UNBOUNDED,
) -> list[bool]:
    """`entry` gives a key's value and importance."""
    hits, counted = [], 0
    async with TieredMemory(path, l1_entries=l1_entries, l1_bytes=l1_bytes, l2_bytes=_UNBOUNDED) as memory:
        for key in keys:
            if await memory.get(key) is None:
                value, importance = entry(key)
                await memory.set(key, value, importance=importance, durable=False)
            before, counted = counted, memory.stats().l1_hits
            hits.append(counted > before)
    return hits


def through_theine(keys: Sequence[str], capacity: int) -> list[bool]:
    cache, hits = theine.Cache(capacity, nolock=True), []
    numbers: dict[str, int] = {}  # a string's hash, and so the result, would differ from run to run
    for key in keys:
        number = numbers.setdefault(key, len(numbers))
        hits.append(cache.get(number)[1])
        if not hits[-1]:
            cache.set(number, True)
    cache.close()
    return hits
