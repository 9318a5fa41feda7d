"""Replays requests through real caches, filling on a miss. Each says, for every request, whether it was a hit."""

from collections.abc import Callable, Sequence
from pathlib import Path

import theine

from tieredmem import TieredMemory

Entries = Callable[[str], tuple[object, float]]  # a key's value and importance

_UNBOUNDED = 2**40

SETTINGS = {
    "tieredmem": "get, then set on a miss; only L1's hits count. L2 is unbounded, which spares the replay disk reads",
    "theine": "Cache(capacity, nolock=True)",
}


async def through_l1(path: Path, keys: Sequence[str], entry: Entries, **budget: int) -> list[bool]:
    hits, counted = [], 0
    async with _memory(path, budget) as memory:
        for key in keys:
            await _request(memory, key, entry)
            before, counted = counted, memory.stats().l1_hits
            hits.append(counted > before)
    return hits


async def l1_hit_ratio(path: Path, keys: Sequence[str], entry: Entries, **budget: int) -> float:
    """The mean of `through_l1`, without the cost of `stats` for every request."""
    async with _memory(path, budget) as memory:
        for key in keys:
            await _request(memory, key, entry)
        return memory.stats().l1_hits / len(keys)


def _memory(path: Path, budget: dict[str, int]) -> TieredMemory:
    return TieredMemory(path, **{"l1_bytes": _UNBOUNDED, "l2_bytes": _UNBOUNDED, **budget})


async def _request(memory: TieredMemory, key: str, entry: Entries) -> None:
    if await memory.get(key) is None:
        value, importance = entry(key)
        await memory.set(key, value, importance=importance, durable=False)


def through_theine(keys: Sequence[str], capacity: int) -> list[bool]:
    cache, hits = theine.Cache(capacity, nolock=True), []
    numbers: dict[str, int] = {}  # its policy works on hashes, and those of strings change from run to run
    for key in keys:
        number = numbers.setdefault(key, len(numbers))
        hits.append(cache.get(number)[1])
        if not hits[-1]:
            cache.set(number, True)
    cache.close()
    return hits
