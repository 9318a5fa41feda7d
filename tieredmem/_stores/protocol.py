"""What a store must do. It holds bytes and compares versions; the engine computes."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Protocol

from msgpack import packb, unpackb

from .._codec import paths
from .._formats.entries import upgrade_maker
from .._model import (
    FORMAT,
    Address,
    Append,
    Candidate,
    Commit,
    Committed,
    Conflict,
    Erase,
    Erasure,
    FeedPage,
    Following,
    LogPage,
    Op,
    Position,
    Record,
    Rewrite,
    StoreClock,
    Survey,
)
from ..errors import StoreError
from .keyuse import PLAIN, KeyUse, Ring

ERASURES_KEPT = 7 * 86400  # seconds for which a store remembers an erasure, as it does a writer's last commit


class Store(Protocol):
    """What the engine needs of L3.

    Methods raise StoreError. From `commit` that means "not applied", unless it is an OutcomeUnknownError.

    The memory's own loop opens it, commits, polls and closes it. Any other call may come from any loop, or be blocking.
    """

    shared: bool  # whether anyone else can write to it
    selective: bool  # whether its feed can leave out the partitions that a reader does not follow
    reads_in_turn: bool  # whether a query has to wait for the one before it

    @property
    def largest_commit(self) -> float:
        """The most bytes that one call may write. It may fall once the store is open."""

    @property
    def usual_commit(self) -> float:
        """The most bytes that several calls should gather for one commit."""

    @property
    def shards(self) -> int:
        """Return the number of shards that hold its partitions, once it is open. A commit is atomic within one."""

    @property
    def held_up(self) -> bool:
        """Tell whether commits are waiting for a scrub, which will end."""

    def shard_of(self, path: bytes) -> int: ...

    async def open(self, ring: Ring = (PLAIN,)) -> Position:
        """Connect, creating the schema if need be, and check that `ring` can read it. Returns the feed's position."""

    async def close(self) -> None: ...

    def commit(self, commit: Commit) -> Awaitable[Committed | Conflict]: ...

    def sync(self, shard: int) -> Awaitable[object]:
        """Wait until a shard's commits are on disk. Those whose `receipt` is not what it returns may have been lost."""

    def read(self, addresses: Sequence[Address]) -> Awaitable[dict[Address, Record]]: ...

    def scan(
        self, path: bytes, prefix: str, after: str | None, limit: int, values: bool
    ) -> Awaitable[tuple[list[tuple[str, Record]], bool]]:
        """Return entries in key order, expired ones included, and whether more may follow."""

    def count(self, path: bytes, prefix: str, now: float) -> Awaitable[int]: ...

    def children(self, path: bytes, after: bytes | None, limit: int, now: float) -> Awaitable[list[bytes]]:
        """Return the segments under `path` that lead to a live entry or log, bookkeeping aside, in order."""

    def tagged(self, path: bytes, tag: str, after: bytes | None) -> Awaitable[tuple[list[bytes], bytes | None]]:
        """Return some of the paths at or below `path` where an entry has the tag.

        If more follow, the next `after` comes with them.
        """

    def log_names(self, path: bytes, after: str | None, limit: int) -> Awaitable[list[str]]: ...

    def read_log(
        self, address: Address, writer: int, limit: int, after: int = 0, before: int | None = None, reverse: bool = True
    ) -> Awaitable[LogPage]: ...

    def read_feed(self, position: Position, writer: int, following: Following | None = None) -> Awaitable[FeedPage]:
        """Return what others have committed since `position`: with `following`, at least to the partitions followed.

        A change that `is_wide` goes to every reader.
        """

    def erasures(self, written: Collection[bytes], since: float, writer: int) -> Awaitable[list[Erasure]]:
        """Return other writers' erasures that may have come after our time `since`.

        They are the erasures of the `written` paths, or of any above them.
        """

    def survey(self, expired_before: float) -> Awaitable[Survey]: ...

    def candidates(self, limit: int) -> Awaitable[list[Candidate]]:
        """Return the evictable entries of lowest rank."""


class StoreAdmin(Protocol):
    """What work on a store as a whole needs. It sees values as they are stored, so perhaps encrypted."""

    name: str  # tells it from any other store, and holds no password
    file: str | None  # its path, if it is a file
    may_create: bool  # whether opening makes the store if there is none

    @property
    def erasure_margin(self) -> float:
        """The seconds by which another process may take an erasure for later than it was."""

    def forget(self, erased: bytes) -> Awaitable[None]:
        """Take an erased path out of the feed now, if the store has no files to scrub.

        It is called after every erasure.
        """

    def scrub(self, erased: Sequence[bytes] | None, clock: Callable[[], float]) -> Awaitable[None]:
        """Remove what has been deleted from the store's files. Of names, only those under `erased`, if it is given.

        Leases are extended by the time, on `clock`, for which that holds up their renewal.
        """

    def walk(self, path: bytes, after: Address | None) -> Awaitable[list[tuple[Address, Record]]]:
        """Return the next entries at or below `path`, or none at the end.

        Those of a path come together, ahead of its logs.
        """

    def walk_logs(self, path: bytes, after: Address | None) -> Awaitable[list[Address]]:
        """Return the addresses of the next logs at or below `path`, or none at the end.

        Both this and `walk` go by `paths.order`.
        """

    def key_use(self) -> Awaitable[KeyUse]: ...

    def swap_key_use(self, old: KeyUse, new: KeyUse) -> Awaitable[bool]: ...

    def rings_in_use(self, within: float) -> Awaitable[list[Ring]]:
        """Return the key rings of the writers that committed in the last `within` seconds and have not closed."""

    def rewrite(self, rewrites: Sequence[Rewrite]) -> Awaitable[None]:
        """Replace the stored bytes of each value that still has the old ones, durably."""

    def backup(self, target: str) -> Awaitable[None]:
        """Copy the store into a file that exists and is empty."""

    def check(self) -> Awaitable[list[str]]:
        """Return what is wrong with the store's own structures."""

    def shrink(self) -> Awaitable[bool]:
        """Give back some free space. Returns whether there may be more."""


class Backend(Store, StoreAdmin, Protocol):
    """A kind of database. A new one implements this, and `make_store` picks it."""

    @property
    def clock(self) -> StoreClock | None:
        """Return the store's own clock, or None if the store is on this machine."""

    def for_child(self) -> "Backend":
        """Return the same store, not yet open, for a forked child. It must not touch the parent's connections."""


async def read_from_live_shards(
    store: Store, addresses: Sequence[Address]
) -> tuple[dict[Address, Record], dict[int, StoreError]]:
    """Read these addresses, and return the entries found and the error of each shard that failed."""
    try:
        return await store.read(addresses), {}
    except StoreError as error:
        if store.shards == 1:
            return {}, {0: error}
    by_shard: dict[int, list[Address]] = {}
    for address in addresses:
        by_shard.setdefault(store.shard_of(address[0]), []).append(address)
    found: dict[Address, Record] = {}
    errors: dict[int, StoreError] = {}
    for shard, some in by_shard.items():
        try:
            found |= await store.read(some)
        except StoreError as error:
            errors[shard] = error
    return found, errors


def pack_notes(record: Record) -> bytes | None:
    """Pack an entry's tags, and after them, if it is evictable, its maker."""
    notes = record.tags if record.rank is None and not record.maker else (*record.tags, record.maker)
    return packb(notes, unicode_errors="surrogatepass") if notes else None


def make_record(
    data: bytes, version: int, expires: float, importance: float, stale: float, notes: bytes | None, rank: float | None
) -> Record:
    """Put an entry together from what a store holds."""
    tags = unpackb(notes, use_list=False, unicode_errors="surrogatepass") if notes else ()
    if tags and type(tags[-1]) is bytes:
        tags, maker = tags[:-1], tags[-1]
    else:
        maker = upgrade_maker(rank is not None)
    return tuple.__new__(Record, (data, version, expires, importance, stale, tags, rank, maker))


def check_format(found: int) -> None:
    if found > FORMAT:
        raise StoreError(f"it has format {found}, and this release reads up to format {FORMAT}; upgrade tieredmem")


def written_paths(ops: Iterable[Op]) -> set[bytes]:
    """Return the paths where an erasure could beat one of these."""
    return {op.path for op in ops if type(op) is not Erase}


def lineage_digests(some: Iterable[bytes]) -> set[bytes]:
    """Return the digests of these paths and of all above them."""
    seen: set[bytes] = set()
    for path in some:
        for above in paths.lineage(path):
            if above in seen:
                break
            seen.add(above)
    return set(map(paths.digest, seen))


def first_positions(ops: Sequence[object], issued: int) -> list[int]:
    """Return the position where each Append starts, given the last position issued before their commit."""
    positions = []
    for op in ops:
        if type(op) is Append:
            positions.append(issued + 1)
            issued += len(op.items)
    return positions
