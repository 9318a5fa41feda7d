"""A commit, made ready for a server that cannot read the feed's records.

For that server to check guards, each record carries a *mark*, a short digest, for everything that it changed.
"""

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple
from zlib import crc32

from ..._codec import paths
from ..._model import (
    DAMAGED,
    Address,
    Append,
    Candidate,
    Cause,
    Change,
    Commit,
    Guard,
    Op,
    Put,
    Record,
    describe,
)
from ..changes import pack_changes
from ..protocol import lineage_digests, written_paths

_BYTES_A_SECOND, _OPS_A_SECOND = 2**22, 4000  # the least that a server is expected to take in


class Sweep(NamedTuple):
    """Deletes an entry or a log, if it is still expired."""

    address: Address
    is_log: bool
    before: float


@dataclass(slots=True)
class ShardCommit:
    """What a commit has its shard apply, all or nothing."""

    ops: list[Op] = field(default_factory=list)
    expected: list[tuple[Address, Record | None]] = field(default_factory=list)
    expected_logs: list[tuple[Address, int]] = field(default_factory=list)
    guards: list[Guard] = field(default_factory=list)
    sweeps: list[Sweep] = field(default_factory=list)
    evict: list[Candidate] = field(default_factory=list)
    rerank: list[Candidate] = field(default_factory=list)

    def is_empty(self) -> bool:
        return not (self.ops or self.expected or self.expected_logs or self.sweeps or self.evict or self.rerank)

    def record(self) -> tuple[bytes, bytes]:
        """Return, for the feed, what its operations change and their marks. Both are empty if they change nothing."""
        names: dict[tuple[Cause, bytes], dict[str, None]] = {}
        for cause, path, named in map(describe, self.ops):
            names.setdefault((cause, path), {}).update(dict.fromkeys(named))
        changes = [Change(cause, path, list(found)) for (cause, path), found in names.items()]
        marks = (mark(cause, path, name) for cause, path, found in changes for name in found or ("",))
        return (pack_changes(changes), b"".join(marks)) if changes else (b"", b"")

    def dropped(self) -> bytes:
        """Return the feed's record of what upkeep may delete."""
        addresses = (*(sweep.address for sweep in self.sweeps), *((each.path, each.key) for each in self.evict))
        return pack_changes([Change(Cause.DROPPED, path, (key,)) for path, key in addresses]) if addresses else b""

    def more_time(self) -> float:
        """Return the seconds that this commit may take beyond the timeout.

        A large commit that always ran out of time would block its writer for ever.
        """
        puts = (op.record for op in self.ops if type(op) is Put and op.record is not None)
        items = (item for op in self.ops if type(op) is Append for item in op.items)
        sizes = [*(len(record.data) for record in puts), *(len(item.data) for item in items)]
        return sum(sizes) / _BYTES_A_SECOND + (len(sizes) + len(self.ops)) / _OPS_A_SECOND

    def lineage(self) -> bytes:
        """Join the digests of the paths whose erasure would cover one of its operations."""
        return b"".join(lineage_digests(written_paths(self.ops)))

    def guard_marks(self) -> bytes:
        return b"".join({each for guard in self.guards for each in _marks_that_break(guard)})


class Verdict(enum.IntEnum):
    """What a shard made of its part."""

    APPLIED = 0
    REFUSED = 1
    WAIT = 2  # another writer has claimed the next turn
    UNKNOWN_KEY = 3  # the store has yet to note the encryption key


class Outcome(NamedTuple):
    """A shard's reply to its part."""

    verdict: Verdict
    numbers: Sequence[int]  # where each Append starts; or which expectations failed, from 0, those of logs last
    behind: bool
    erased: bool = False  # it has an erasure that the commit has not heeded
    receipt: object = None  # see `Committed`


def mark(cause: Cause, path: bytes, name: str = "") -> bytes:
    return blake2b(bytes([cause]) + paths.order((path, name)), digest_size=8).digest()


def tag_marks(path: bytes, tags: Iterable[str]) -> bytes:
    return b"".join([mark(Cause.INVALIDATED, path, tag) for tag in tags])


def _marks_that_break(guard: Guard) -> Iterator[bytes]:
    yield mark(Cause.WRITTEN, guard.path, guard.key)
    yield mark(Cause.CLEARED, guard.path)
    yield from (mark(Cause.INVALIDATED, guard.path, tag) for tag in guard.tags or ())
    for above in paths.lineage(guard.path):
        yield mark(Cause.ERASED, paths.digest(above))
        yield from (mark(Cause.INVALIDATED, above + paths.BELOW, tag) for tag in guard.tags or ())


def shard_commit(commit: Commit, sweeps: Sequence[Sweep], shard_of: Callable[[bytes], int]) -> ShardCommit:
    expected, expected_logs = list(commit.expected.items()), list(commit.expected_logs.items())
    part = ShardCommit(list(commit.ops), expected, expected_logs, list(commit.guards), list(sweeps))
    if commit.tidy is not None:  # it is planned for the whole store
        part.evict = [each for each in commit.tidy.evict if shard_of(each.path) == commit.shard]
        part.rerank = [each for each in commit.tidy.rerank if shard_of(each.path) == commit.shard]
    return part


def sealed(data: bytes) -> bytes:
    return crc32(data).to_bytes(4, "big") + data


def unsealed(stored: bytes) -> bytes:
    data = stored[4:]
    return data if crc32(data).to_bytes(4, "big") == stored[:4] else DAMAGED
