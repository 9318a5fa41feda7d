"""The records and operations that every layer speaks in.

Every operation and expectation names its path, and what must be atomic together never spans partitions, so a store
that spreads partitions over servers can apply a commit partition by partition.
"""

import enum
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from ._codec import paths
from ._codec.cipher import PLAIN, Ring

FORMAT = 3  # of every store, and of exports
NEVER = float("inf")
DAMAGED = b""  # stands in for a value whose checksum failed; no value encodes to it
ANYONE = b""  # the maker of a value that the user wrote, which any cached function with its key may serve
FUNCTION_TAG = "@cached "  # starts the tag that all the results of one cached function share

Address = tuple[bytes, str]  # a namespace's path, and a key or a log's name in it
Position = Any  # in the feed. Only the store knows what it means


class Record(NamedTuple):
    """A stored entry."""

    data: bytes
    version: int
    expires: float
    importance: float
    stale: float = 0.0  # how long after it expires a loader may still serve it
    tags: tuple[str, ...] = ()
    rank: float | None = None  # its place in the order of eviction from disk; None if it may not be evicted
    maker: bytes = ANYONE  # for a result of `@cached`, a digest of the code that made it


class Versions:
    """Counts up from a random 62-bit number, so a write has its version before any store has seen it."""

    def __init__(self) -> None:
        self.reseed()

    def reseed(self) -> None:
        self.next = count(secrets.randbits(62) + 1).__next__


versions = Versions()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=versions.reseed)


class StoreClock(Protocol):
    """The time by a store that is on another machine."""

    correction: float | None  # what its first reading has added to this machine's time, once there has been one

    def __call__(self) -> float: ...


class Guard(Protocol):
    """Makes a loader's result, or its renewal, give way to any other process's change to its key or tags."""

    path: bytes
    key: str
    tags: tuple[str, ...] | None
    broken: bool


@dataclass(slots=True)
class Put:
    """Sets or deletes one entry."""

    path: bytes
    key: str
    record: Record | None  # None deletes
    guard: Guard | None = None
    under: "Put | Touch | None" = None  # the queued write that this one hides, which stands again if the guard breaks
    issued: float = NEVER  # for every operation: when the call was made, by `time.monotonic`. See `_core/erasures.py`


@dataclass(slots=True)
class Touch:
    """Sets the expiry of an entry that was alive at `now`. Its version stays."""

    path: bytes
    key: str
    now: float
    expires: float
    guard: Guard | None = None
    issued: float = NEVER


@dataclass(slots=True)
class Clear:
    """Deletes the entries and logs at exactly this path."""

    path: bytes
    issued: float = NEVER


@dataclass(slots=True)
class Invalidate:
    """Deletes the entries at this path that carry a tag."""

    path: bytes
    tag: str
    issued: float = NEVER


@dataclass(slots=True)
class Erase:
    """Deletes everything at and below this path. The feed tells of it by a digest."""

    path: bytes
    issued: float = NEVER


@dataclass(slots=True, eq=False)
class Item:
    """One value in a log. It has no position until it is committed."""

    data: bytes
    position: int | None = None


@dataclass(slots=True)
class Append:
    """Adds to a log, which starts afresh if it had expired at `now`."""

    path: bytes
    key: str
    items: list[Item]
    now: float
    expires: float | None  # None keeps the log's expiry
    issued: float = NEVER


@dataclass(slots=True)
class Trim:
    """Drops a log's items up to position `through`, and all but the newest `keep`. An emptied log ceases to exist."""

    path: bytes
    key: str
    keep: int | None
    through: int | None = None  # one beyond every position issued so far drops everything
    issued: float = NEVER


@dataclass(slots=True)
class Remove:
    """Takes one item out of a log."""

    path: bytes
    key: str
    position: int | None  # None is the newest item
    issued: float = NEVER


LogOp = Append | Trim | Remove
Op = Put | Touch | Clear | Invalidate | Erase | LogOp


class Cause(enum.IntEnum):
    """Why something changed. The numbers are part of the stored format."""

    WRITTEN = 1  # names are keys
    DROPPED = 2  # names are keys that were swept or evicted, which is no reason to discard a load under way
    INVALIDATED = 3  # names are tags
    CLEARED = 4
    ERASED = 5  # the path is a digest


class Change(NamedTuple):
    """Names what a commit touched in one namespace, without the values."""

    cause: Cause
    path: bytes
    names: Sequence[str] = ()


def is_wide(op: Op) -> bool:
    """Tell whether an operation concerns partitions other than its own, so that every shard and reader must get it."""
    if type(op) is Invalidate and op.path.endswith(paths.BELOW):
        return paths.spans_partitions(paths.parent(op.path))
    return is_wide_erase(op)


def is_wide_erase(op: Op) -> bool:
    return type(op) is Erase and paths.spans_partitions(op.path)


def describe(op: Op) -> Change:
    if isinstance(op, Erase):
        return Change(Cause.ERASED, paths.digest(op.path))
    if isinstance(op, Clear):
        return Change(Cause.CLEARED, op.path)
    if isinstance(op, Invalidate):
        return Change(Cause.INVALIDATED, op.path, (op.tag,))
    return Change(Cause.WRITTEN, op.path, (op.key,))


class Erasure(NamedTuple):
    """Another writer's `Erase`, as the store remembers it."""

    mark: bytes  # the path's digest, and then the time by the store's clock
    moment: float  # by our `time.monotonic`: after that call began, and before it returned

    @property
    def digest(self) -> bytes:
        return self.mark[: paths.DIGEST_BYTES]


class Candidate(NamedTuple):
    """An entry that may be evicted from the store."""

    path: bytes
    key: str
    version: int
    rank: float
    size: int  # of its value
    footprint: int  # about all that it takes in the store


@dataclass(slots=True)
class Tidy:
    """Upkeep that rides on a commit, after its operations, so that it cannot overtake a queued write."""

    expired_before: float
    limit: int  # the most rows to sweep
    evict: Sequence[Candidate] = ()  # each applies only if the entry still has that version
    rerank: Sequence[Candidate] = ()


@dataclass(slots=True)
class Commit:
    """All or nothing, and at most once: each shard remembers each writer's last number."""

    writer: int
    number: int
    ops: Sequence[Op]
    sync: bool
    seen: Position  # the feed position that the guards have been checked up to
    guards: Sequence[Guard] = ()
    expected: dict[Address, Record | None] = field(default_factory=dict)  # compared by version and expiry
    expected_logs: dict[Address, int] = field(default_factory=dict)
    claim: float = 0.0  # if refused, hold off other writers' conditional commits this long, so that none starves
    tidy: Tidy | None = None
    ring: Ring = (PLAIN,)  # what its values are encrypted with, which the store notes or refuses
    shard: int = 0  # which all of its operations are for
    issued: float = NEVER  # of its oldest operation. It is refused if another's erasure since then covers one of them
    heeded: frozenset[bytes] = frozenset()  # the marks of erasures whose victims have been taken out already


class Committed(NamedTuple):
    """A commit was applied."""

    positions: Sequence[int]  # of the first item of each Append, in order
    feed: tuple[int, int] | None  # the feed's position before and after, if this writer has nothing to read there
    receipt: object = None  # from a store that was asked to sync it, and does so only in a `sync` of its own


class Conflict(NamedTuple):
    """A commit was refused whole, because the store has changed in a way that its writer had not heard of."""

    entries: dict[Address, Record | None]  # what is stored where the expectation was wrong
    logs: Sequence[Address]
    behind: bool  # the feed holds a change that breaks a guard
    erasures: Sequence[Erasure] = ()  # that the commit has not heeded


class Following(NamedTuple):
    """How the partitions that a reader wants to hear of have changed since its last poll that succeeded.

    The store keeps the set, so that a poll costs what has changed. The same changes may be sent again.
    """

    afresh: bool  # it follows none but those named here. Otherwise, a store that has lost the set reports a gap
    added: Sequence[bytes] = ()  # their changes are wanted from this poll's position on
    late: Sequence[bytes] = ()  # added too, but theirs are wanted from `since`, an earlier position
    since: Position = None
    dropped: Sequence[bytes] = ()


class FeedPage(NamedTuple):
    """What other writers have committed since some position in the feed."""

    position: Position
    changes: Sequence[Change] | None  # None if the feed no longer reaches back to the position asked for
    applied: Mapping[int, int]  # by shard, the asking writer's last commit, in the same snapshot
    down: Mapping[int, Exception] = MappingProxyType({})  # shards out of reach, whose part of `position` stays


class LogPage(NamedTuple):
    """A run of a log's items, with the state of the whole log at that moment."""

    items: list[Item]
    size: int
    expires: float
    version: int  # 0 if there is no such log
    issued: int  # no item anywhere has a later position
    applied: int  # the asking writer's last commit, in the same snapshot


class Survey(NamedTuple):
    """What the sweeper needs to know of a store."""

    used_bytes: int
    evictable_bytes: int  # the part that entries with a rank take
    expired: bool  # there are rows to sweep
    bloated: bool  # there is free space to give back


class Rewrite(NamedTuple):
    """Other bytes for the same value, if it still has the old ones. Nothing else about it changes."""

    address: Address
    position: int | None  # in a log; None for an entry
    old: bytes
    new: bytes
