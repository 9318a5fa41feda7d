"""An entry of L1, and the namespace that it is found through."""

from collections.abc import Callable
from typing import Any, Final

from .._model import ANYONE, NEVER

NOT_READY: Final = float("-inf")  # as a deadline, keeps hits away from a payload that cannot be handed out as it is

# What CPython spends beyond a key's and a value's own bytes, measured with tracemalloc.
ENTRY_BYTES: Final = 450  # the entry, its numbers, and its share of the dicts, queues and ghosts
SPACE_BYTES: Final = 550  # for each segment of a path, since its ancestors may exist for its sake alone


# Which part of L1 holds an entry.
NOWHERE: Final = 0
WINDOW: Final = 1  # on probation
MAIN: Final = 2  # by value


class Extra:
    """What few entries have, kept apart so that the others stay small."""

    __slots__ = ("aliases", "lifetime", "maker", "ref", "stale", "tags")

    def __init__(self, stale: float, tags: tuple[str, ...], maker: bytes) -> None:
        self.stale = stale
        self.tags = tags
        self.maker = maker
        self.lifetime = 0.0  # its `ttl`, if a loader is to renew or refresh it
        self.ref: Any = None  # a weak reference to the immutable object that the entry decodes to
        self.aliases: tuple[tuple[dict[Any, Entry], Any], ...] = ()  # other tables that list it, and under what


class Entry:
    """What L1 holds for one key: a value, or with no version, a view as its payload.

    Before `deadline`, a hit returns `payload` if `decode` is None, and `decode(payload)` otherwise.
    """

    __slots__ = (
        "data",
        "deadline",
        "decode",
        "expires",
        "extra",
        "importance",
        "key",
        "last",
        "payload",
        "place",
        "sampled",
        "size",
        "space",
        "uses",
        "version",
    )

    def __init__(self, space: "Space", key: str) -> None:
        self.space = space
        self.key = key
        self.data: bytes | None = None  # None also where the value itself is held, and can be encoded again
        self.version = 0
        self.expires = NEVER
        self.importance = 1.0
        self.extra: Extra | None = None
        self.payload: Any = None
        self.decode: Callable[[Any], Any] | None = None
        self.deadline: float | None = NOT_READY  # None is never, which spares a hit the clock
        self.place: int = NOWHERE
        self.sampled = False
        self.size = 0
        self.uses = 0
        self.last = 0.0  # the tick of its last use

    @property
    def tags(self) -> tuple[str, ...]:
        return () if self.extra is None else self.extra.tags

    @property
    def maker(self) -> bytes:
        return ANYONE if self.extra is None else self.extra.maker


class Space:
    """One namespace's entries, in both tiers. It exists only while it or a namespace below it has any."""

    __slots__ = (
        "children",
        "cost",
        "digest",
        "entries",
        "followed",
        "in_l1",
        "in_l2",
        "name",
        "parent",
        "path",
        "tagged",
        "warm",
    )

    def __init__(self, path: bytes, digest: bytes, parent: "Space | None", name: Any) -> None:
        self.path = path
        self.name = name  # among its parent's children
        self.digest = digest
        self.parent = parent
        self.entries: dict[str, Entry] = {}  # in L1. Handles keep a reference to this dict, so it is never replaced
        self.warm: dict[str, tuple[Any, ...]] = {}  # in L2
        self.cost = (SPACE_BYTES + len(path)) * path.count(b"\0")  # to each tier that holds any of its entries
        self.followed = False  # it has had entries, so its partition is followed in the feed
        self.in_l1 = 0
        self.in_l2 = 0
        self.children = _NO_CHILDREN
        self.tagged: dict[str, dict[str, None]] | None = None


_NO_CHILDREN: Final[dict[Any, Space]] = {}  # shared, so it is replaced before a child is added
NO_SPACE: Final = Space(b"", b"", None, None)


def remove_key(table: dict[Any, Any], key: Any) -> None:
    del table[key]
    shrink(table)


def shrink(table: dict[Any, Any]) -> None:
    """Give back the room of a dict that was once much larger, which Python never does by itself."""
    size = len(table)
    if not size & (size - 1) and table.__sizeof__() > 128 * size + 256:  # looked at as it halves
        items = list(table.items())
        table.clear()
        table.update(items)
