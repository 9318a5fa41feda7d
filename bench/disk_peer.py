"""diskcache, set up as fast as it goes at a given durability."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import diskcache

from .timing import per_second

T = TypeVar("T")

# Its writers contend for one lock, so a single thread can beat asyncio's default pool. Targets use the faster.
POOLS = {"diskcache, 1 thread": 1, "diskcache, default pool": None}
NORMAL = "Cache(eviction_policy='none'): WAL with synchronous=NORMAL, a commit for each write and no sync"
FULL = "Cache(eviction_policy='none', sqlite_synchronous=2): WAL with synchronous=FULL, synced before it returns"


def open_cache(folder: Path, synced: bool = False) -> diskcache.Cache:
    return diskcache.Cache(str(folder), eviction_policy="none", sqlite_synchronous=2 if synced else 1)


async def per_second_in_threads(
    items: Sequence[T], call: Callable[[T], object], tasks: int, threads: int | None
) -> float:
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(threads) as pool:
        return await per_second(items, lambda item: loop.run_in_executor(pool, call, item), tasks)


def lead(rates: dict[str, float]) -> float:
    """How many times as fast tieredmem is as diskcache in its better pool."""
    return rates["tieredmem"] / max(rates[name] for name in POOLS)
