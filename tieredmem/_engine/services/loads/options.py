"""What a caller asks of a load."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from numbers import Real
from typing import Any, NamedTuple, Protocol

from .... import _checks as checks
from ...._core.entry import Entry
from ...._model import ANYONE, NEVER, Record
from ....metrics._functions import FunctionCounts

Loader = Callable[..., Any]

RENEW_BELOW = 0.9  # of a lifetime, so that renewing writes at most once in each tenth of it


def overtaking(key: str) -> str:
    """Return a tag that no entry has, and whose invalidation stops only a cached function's loads of that key."""
    return f"\0overtaken {key}"


@dataclass(slots=True)
class LoadOptions:
    """The options of `get_or_set` and `@cached`, checked."""

    ttl: float | datetime | Callable[[Any], Any]
    jitter: float
    stale: float
    margin: float  # a hit on an entry with less than this share of its lifetime left renews or refreshes it
    renew: bool
    timeout: float
    importance: float
    durable: bool
    cache_if: Callable[[Any], object] | None
    lock: bool
    survive: bool  # carry on without the store if it fails
    readonly: bool

    def lifetime(self, value: Any, now: float) -> float:
        """Return for how many seconds a result is to be stored, before any jitter. With 0 or less it is not."""
        ttl = self.ttl(value) if callable(self.ttl) else self.ttl
        if isinstance(ttl, datetime):
            return checks.timestamp(ttl, "ttl") - now
        if isinstance(ttl, timedelta):
            return ttl.total_seconds()
        if isinstance(ttl, Real) and not isinstance(ttl, bool) and float(ttl) <= 0:
            return 0.0
        return checks.ttl(ttl)

    def is_young(self, entry: Entry, now: float) -> bool:
        """Tell whether a hit on the entry is known to need no renewal or refresh."""
        extra = entry.extra
        if extra is None or not extra.lifetime:
            return entry.expires == NEVER
        return entry.expires - now >= self.margin * extra.lifetime


class Lent(enum.Enum):
    """Whether a loader holds objects that may be closed once its caller has returned, as a request's client is."""

    NO = enum.auto()
    PERHAPS = enum.auto()
    YES = enum.auto()


class Tap(Protocol):
    """One caller's end of a load that hands items over as they come."""

    @property
    def has_begun(self) -> bool:
        """Tell whether its caller has been given any, so that no other load can take over."""

    @property
    def is_joinable(self) -> bool:
        """Tell whether its own load still has all its items."""

    def follow(self, leader: "LoadRequest") -> None:
        """Take the items of the load that this caller, or another, has begun."""


class LoadRequest(NamedTuple):
    """How one caller would have some keys loaded."""

    options: LoadOptions
    loader: Loader
    tags: tuple[str, ...]
    counts: FunctionCounts | None = None
    many: bool = False  # the loader takes a list of keys and returns a mapping
    plain: bool = False  # the loader is a plain function, and its caller is blocking
    maker: bytes = ANYONE  # for a cached function, the digest of its code
    is_unchanged: Callable[[], bool] | None = None  # whether what the loader works from is still what the key says
    label: str = "a loader"
    lent: Lent = Lent.NO
    objects: Sequence[object] = ()  # those that are lent
    forced: bool = False  # it is to run whatever is stored or under way
    tap: Tap | None = None

    def has_objects_of(self, other: "LoadRequest") -> bool:
        """Tell whether it keeps open all that another's loader was lent."""
        return {*map(id, other.objects)} <= {*map(id, self.objects)}

    def may_follow(self, leader: "LoadRequest") -> bool:
        """Tell whether it may share another's load. One that hands items over cannot be begun again."""
        if leader.tap is None:
            return True
        is_unchanged = leader.is_unchanged is None or leader.is_unchanged()
        return leader.tap.is_joinable and self.has_objects_of(leader) and is_unchanged

    def watched_tags(self, key: str) -> tuple[str, ...]:
        """Return the tags whose invalidation keeps a load's result from being stored."""
        return self.tags if self.maker == ANYONE else (*self.tags, overtaking(key))

    def accepts(self, stored: Record) -> bool:
        """Tell whether a stored value may be served: a cached function is not served what other code has made."""
        return self.maker == ANYONE or stored.maker in (self.maker, ANYONE)
