"""What the engine asks of L3. A store holds bytes and compares versions; the engine computes.

Every operation and expectation names its path, and what must be atomic together never spans partitions, so a store
that spreads partitions over servers can apply a commit partition by partition.
"""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from msgpack import packb, unpackb

from .._codec import paths
from .changes import Cause, Change
from .keyuse import PLAIN, KeyUse, Ring

NEVER = float("inf")
DAMAGED = b""  # stands in for a value whose checksum failed; no value encodes to it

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


def pack_tags(tags: Sequence[str]) -> bytes | None:
    return packb(tags, unicode_errors="surrogatepass") if tags else None


def unpack_tags(data: bytes | None) -> tuple[str, ...]:
    return unpackb(data, use_list=False, unicode_errors="surrogatepass") if data else ()


class Guard(Protocol):
    """Makes a loader's result give way to any other process's change to its key or tags."""

    path: bytes
    key: str
    tags: tuple[str, ...] | None
    broken: bool


@dataclass(slots=True)
class Put:
    path: bytes
    key: str
    record: Record | None  # None deletes
    guard: Guard | None = None
    under: "Put | Touch | None" = None  # the queued write that this one hides, which stands again if the guard breaks


@dataclass(slots=True)
class Touch:
    """Sets the expiry of an entry that was alive at `now`. Its version stays."""

    path: bytes
    key: str
    now: float
    expires: float


@dataclass(slots=True)
class Clear:
    """Deletes the entries and logs at exactly this path."""

    path: bytes


@dataclass(slots=True)
class Invalidate:
    path: bytes
    tag: str


@dataclass(slots=True)
class Erase:
    """Deletes everything at and below this path. The feed tells of it by a digest."""

    path: bytes
    weight: int = 0  # charged to the write buffer. As much as that holds makes it commit alone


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


@dataclass(slots=True)
class Trim:
    """Drops a log's items up to position `through`, and all but the newest `keep`. An emptied log ceases to exist."""

    path: bytes
    key: str
    keep: int | None
    through: int | None = None  # one beyond every position issued so far drops everything


@dataclass(slots=True)
class Remove:
    path: bytes
    key: str
    position: int | None  # None is the newest item


LogOp = Append | Trim | Remove
Op = Put | Touch | Clear | Invalidate | Erase | LogOp


def describe(op: Op) -> Change:
    if isinstance(op, Erase):
        return Change(Cause.ERASED, paths.digest(op.path))
    if isinstance(op, Clear):
        return Change(Cause.CLEARED, op.path)
    if isinstance(op, Invalidate):
        return Change(Cause.INVALIDATED, op.path, (op.tag,))
    return Change(Cause.WRITTEN, op.path, (op.key,))


def first_positions(ops: Sequence[object], issued: int) -> list[int]:
    """Where each Append starts, given the last position issued before their commit."""
    positions = []
    for op in ops:
        if type(op) is Append:
            positions.append(issued + 1)
            issued += len(op.items)
    return positions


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
    """All or nothing on each shard, and at most once: a store remembers each writer's last number."""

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


class Receipt(NamedTuple):
    """A commit was applied."""

    positions: Sequence[int]  # of the first item of each Append, in order
    feed: tuple[int, int] | None  # the feed's position before and after, if this writer has nothing to read there


class Refusal(NamedTuple):
    """A commit was not applied, or not on every shard, because an expectation or a guard did not hold."""

    entries: dict[Address, Record | None]  # what is stored where the expectation was wrong
    logs: Sequence[Address]
    behind: bool  # the feed holds a change that breaks a guard
    landed: frozenset[int] = frozenset()  # the shards that did apply their part
    positions: Sequence[int] = ()  # as in a receipt, for those


class News(NamedTuple):
    position: Position
    changes: Sequence[Change] | None  # None if the feed no longer reaches back to the position asked for
    applied: int  # the asking writer's last commit, in the same snapshot


class LogPage(NamedTuple):
    items: list[Item]
    size: int
    expires: float
    version: int  # 0 if there is no such log
    issued: int  # no item anywhere has a later position
    applied: int  # the asking writer's last commit, in the same snapshot


class Survey(NamedTuple):
    used_bytes: int
    expired: bool  # there are rows to sweep
    bloated: bool  # there is free space to give back


class Rewrite(NamedTuple):
    """Other bytes for the same value, if it still has the old ones. Nothing else about it changes."""

    address: Address
    position: int | None  # in a log; None for an entry
    old: bytes
    new: bytes


class Store(Protocol):
    """Methods raise StoreError. From `commit` that means "not applied", unless it is an OutcomeUnknownError."""

    shared: bool  # whether anyone else can write to it
    file: str | None  # its path, if it is a file
    shards: int  # into which its partitions are divided, once it is open. A commit is atomic within one
    largest_commit: float  # in bytes
    may_create: bool  # whether opening makes the store if there is none

    @property
    def held_up(self) -> bool:
        """Whether commits are waiting for a scrub, which will end."""

    def shard_of(self, path: bytes) -> int: ...

    async def open(self) -> Position:
        """Connect, creating the schema if need be. Returns the feed's position."""

    async def close(self) -> None: ...

    def abandon(self) -> None:
        """Let go of the connections without an event loop."""

    def forked(self) -> None:
        """This is a child process, and the connections are its parent's."""

    def commit(self, commit: Commit) -> Awaitable[Receipt | Refusal]: ...

    def commit_blocking(self, commit: Commit) -> Receipt | Refusal:
        """Commit while the interpreter exits, when no loop runs and no thread can start."""

    def read(self, addresses: Sequence[Address]) -> Awaitable[dict[Address, Record]]: ...

    def scan(
        self, path: bytes, prefix: str, after: str | None, limit: int, values: bool
    ) -> Awaitable[tuple[list[tuple[str, Record]], bool]]:
        """Entries in key order, expired ones included, and whether more may follow."""

    def count(self, path: bytes, prefix: str, now: float) -> Awaitable[int]: ...

    def children(self, path: bytes, after: bytes | None, limit: int, now: float) -> Awaitable[list[bytes]]:
        """The segments under `path` that lead to a live entry or log, bookkeeping aside, in order."""

    def log_names(self, path: bytes, after: str | None, limit: int) -> Awaitable[list[str]]: ...

    def read_log(
        self, address: Address, writer: int, limit: int, after: int = 0, before: int | None = None, reverse: bool = True
    ) -> Awaitable[LogPage]: ...

    def news(self, position: Position, writer: int) -> Awaitable[News]:
        """What others have committed since `position`."""

    def survey(self, expired_before: float) -> Awaitable[Survey]: ...

    def candidates(self, limit: int) -> Awaitable[list[Candidate]]:
        """The evictable entries of lowest rank."""

    def forget(self, erased: bytes) -> Awaitable[None]:
        """Follows every erasure. A store that has no files to scrub takes the path out of its feed now."""

    def scrub(self, erased: Sequence[bytes] | None) -> Awaitable[None]:
        """Remove what has been deleted from the store's files. Of names, only those under `erased`, if it is given."""

    def walk(self, path: bytes, after: Address | None) -> Awaitable[list[tuple[Address, Record]]]:
        """The next entries at or below `path`, or none at the end. Those of a path come together, ahead of its logs."""

    def walk_logs(self, path: bytes, after: Address | None) -> Awaitable[list[Address]]:
        """The same for logs. Both go by `paths.order`."""

    def key_use(self) -> Awaitable[KeyUse]: ...

    def swap_key_use(self, old: KeyUse, new: KeyUse) -> Awaitable[bool]: ...

    def rings_in_use(self, within: float) -> Awaitable[list[Ring]]:
        """Those of the writers that committed in the last `within` seconds and have not closed."""

    def rewrite(self, rewrites: Sequence[Rewrite]) -> Awaitable[None]:
        """Durably."""

    def backup(self, target: str) -> Awaitable[None]:
        """Into a file that exists and is empty."""

    def check(self) -> Awaitable[list[str]]:
        """What is wrong with the store's own structures."""

    def shrink(self) -> Awaitable[bool]:
        """Give back some free space. Returns whether there may be more."""
