"""An index over all the keys at a path, as the tiers hold it."""

from collections.abc import Iterable
from typing import Any, Protocol

from .._codec import paths
from .freshness import ALL_KEYS, Role, Watch

Row = tuple[str, Any, float]  # a key, its value or None if it is gone, and its expiry

SNAPSHOT = paths.BOOKKEEPING + b"snapshot\0"  # under the keys' path: a stored copy of their index
SNAPSHOT_TAG = "index snapshot"  # on each entry there, so that a scrub can find them

_CHANGE_BYTES = 120


class Index(Protocol):
    """What a layer builds from its records. It is used by one thread at a time."""

    @property
    def size(self) -> int: ...

    @property
    def needs_rebuild(self) -> bool:
        """Tell whether building the index anew would pay."""

    @property
    def untidy(self) -> bool:
        """Tell whether the index needs `tidy`, which is too slow for the loop."""

    def apply(self, rows: Iterable[Row]) -> None:
        """Bring the index up to date with these rows, which come in key order."""

    def tidy(self) -> None: ...


class CachedIndex:
    """A `View`: an index, and a watch that collects the keys that it has yet to read again."""

    def __init__(self, path: bytes) -> None:
        self.index: Index | None = None
        self.importance: float | None = None
        self.bytes = 0
        self.watch = Watch(path, ALL_KEYS, Role.INDEX)
        self.changed: set[str] = set()
        self.watch.changed = self.changed

    @property
    def useless(self) -> bool:
        """Tell whether the watch is broken, or the index has gone unread for so long that the changes outweigh it."""
        return self.watch.broken or len(self.changed) * _CHANGE_BYTES > self.bytes + 1000
