"""Dropping very many entries at once would hold the lock for long, so a large invalidation becomes a *purge*.

It notes the tick, and the tiers drop any entry that they find it to cover and that has not been written since. While
one lasts, the gate stays shut, so every read makes that check; and `Tiers.purge_some` works through the rest.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple


class Purge(NamedTuple):
    """An invalidation that has taken effect, though its entries are still being dropped."""

    tick: float
    path: bytes
    below: bool
    tag: str | None
    keys: Iterator[tuple[bytes, str]]
    where: Callable[[bytes], bool] | None


def is_purged(purges: list[Purge], path: bytes, tick: float, tags: tuple[str, ...]) -> bool:
    """Tell whether any covers an entry that was last known to be current at `tick`."""
    for purge in purges:
        there = path.startswith(purge.path) if purge.below else path == purge.path
        there = there and (purge.where is None or purge.where(path))
        if there and tick <= purge.tick and (purge.tag is None or purge.tag in tags):
            return True
    return False
