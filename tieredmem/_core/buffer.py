"""The write buffer: everything that was accepted and is not yet known to be in the store, in the order issued.

The invariant is that the store always holds a prefix of that order, so a crash leaves a past moment. It is kept by
committing whole segments, one at a time. There are at most two: one sealed for the commit under way (or left by one
that failed), and one open. A write leaves only when its commit is known to have landed. The buffer belongs to no event
loop, so it outlives one that is torn down.

On a store with several shards that order holds for each. The writes of a shard that is down are *stranded*: they leave
the segments, so that the other shards' can go on, and rejoin them at the front when it is back.
"""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from .._model import Address, Commit, Op
from .atomics import Atomic, Plan
from .delta import OP_BYTES, Delta, op_size
from .freshness import Watch


class Segment:
    """The writes of one commit.

    Plain writes coalesce in `head` until an atomic arrives that may depend on them. From then on `script` keeps the
    order, and `tail` holds the net effect of its plain writes, for readers.
    """

    __slots__ = ("guards", "head", "needs", "script", "script_bytes", "since", "sync", "tail", "waiters")

    def __init__(self) -> None:
        self.head = Delta()
        self.script: list[Op | Atomic] = []
        self.script_bytes = 0
        self.tail: Delta | None = None
        self.guards: list[Watch] = []
        self.waiters: list[Any] = []  # the engine's, for those who wait for its commit
        self.needs: dict[Any, set[int]] = {}  # the shards of those waiters that need only some
        self.sync = False
        self.since: float | None = None  # when its first write was accepted

    @property
    def deltas(self) -> tuple[Delta, ...]:
        return (self.head,) if self.tail is None else (self.head, self.tail)

    @property
    def atomics(self) -> list[Atomic]:
        return [step for step in self.script if type(step) is Atomic]

    def drop(self, unwanted: Callable[[Op], bool]) -> None:
        """Take out some of its plain writes."""
        self.head = self.head.without(unwanted)
        self.tail = self.tail and self.tail.without(unwanted)
        self.script = [step for step in self.script if isinstance(step, Atomic) or not unwanted(step)]


@dataclass(slots=True)
class Stranded:
    """What is queued for a shard that is down."""

    sent: Commit  # it may have been applied, so nothing else goes to the shard until it has been answered
    error: Exception
    since: float
    in_sent: Delta = field(default_factory=Delta)  # that commit's plain writes
    later: Delta = field(default_factory=Delta)


class Buffer:
    """The two segments, and what is known of our commits."""

    def __init__(self) -> None:
        self.open = Segment()
        self.sealed: Segment | None = None
        self.sent: Plan | None = None  # the commit under way, or one whose outcome is unknown
        self.deltas: tuple[Delta, ...] = self.open.deltas  # oldest first
        self.stranded: dict[int, Stranded] = {}
        self.sealed_bytes = 0  # with what is stranded
        self.contested: Counter[Address] = Counter()  # keys that a queued atomic may write
        self.unsynced = False  # something is committed that a power cut could still undo
        self.writer = 0
        self.numbered = 0  # the last commit sent
        self.settled = 0  # the last commit known to be applied

    @property
    def size(self) -> int:
        return self.sealed_bytes + self.open.head.bytes + self.open.script_bytes

    @property
    def count(self) -> int:
        queued = sum(segment.head.count + len(segment.script) for segment in (self.sealed, self.open) if segment)
        return queued + sum(each.in_sent.count + each.later.count for each in list(self.stranded.values()))

    @property
    def since(self) -> float | None:
        sealed = self.sealed
        stranded = min((each.since for each in list(self.stranded.values())), default=None)
        return stranded or (sealed and sealed.since) or self.open.since

    @property
    def unfinished(self) -> bool:
        return bool(self.sealed or self.count or self.unsynced or self.stranded)

    def add(self, op: Op, size: int) -> None:
        segment = self.open
        if segment.tail is None:
            segment.head.add(op, size)
        else:
            segment.tail.add(op, size)
            segment.script.append(op)
            segment.script_bytes += size + OP_BYTES

    def add_atomic(self, atomic: Atomic) -> None:
        segment = self.open
        if segment.tail is None:
            segment.tail = Delta()
            self.deltas += (segment.tail,)
        segment.script.append(atomic)
        segment.script_bytes += atomic.size
        segment.since = segment.since or monotonic()
        for address in atomic.writes:
            self.contested[address] += 1

    def seal(self) -> Segment:
        """Take everything for one commit."""
        segment, earlier = self.open, self.sealed
        if earlier is not None:
            earlier.head.absorb(segment.head)
            segment.head = earlier.head
            segment.since = earlier.since or segment.since
            segment.guards += earlier.guards
            segment.waiters += earlier.waiters
            segment.needs |= earlier.needs
            segment.sync |= earlier.sync
        self.sealed, self.open = segment, Segment()
        self._changed()
        return segment

    def withdraw_atomics(self, segment: Segment) -> None:
        """Leave only its plain writes."""
        if segment.tail is not None:
            self._uncontest(segment.atomics)
            segment.head.absorb(segment.tail)
            segment.script, segment.script_bytes, segment.tail = [], 0, None
            self._changed()

    def retire(self) -> None:
        """The sealed segment is in the store."""
        if self.sealed is not None:
            self._uncontest(self.sealed.atomics)
        self.sealed = self.sent = None
        self._changed()

    def retire_part(self, landed: Callable[[bytes], bool]) -> None:
        """What the sealed segment does to these paths is in the store."""
        segment = self.sealed
        assert segment is not None
        self._uncontest([atomic for atomic in segment.atomics if landed(atomic.path)])
        segment.drop(lambda op: landed(op.path))
        segment.script = [step for step in segment.script if not landed(step.path)]
        segment.guards = [guard for guard in segment.guards if not landed(guard.path)]
        self.sent = None
        self._changed()

    def drop(self, unwanted: Callable[[Op], bool]) -> list[Op]:
        """Take some plain writes out of both segments, and return them."""
        dropped: list[Op] = []
        for segment in filter(None, (self.sealed, self.open)):
            found = [op for delta in segment.deltas for op in delta.held() if unwanted(op)]
            if found or any(unwanted(step) for step in segment.script if not isinstance(step, Atomic)):
                segment.drop(unwanted)
            dropped += found
        self._changed()
        return dropped

    def strand(self, shard_of: Callable[[bytes], int], sent: Container[int]) -> None:
        """Take the stranded shards' steps out of the sealed segment. Those in `sent` have just been sent them."""
        assert self.sealed is not None
        for op in (op for delta in self.sealed.deltas for op in delta.ops()):
            if (stranded := self.stranded.get(shard := shard_of(op.path))) is not None:
                (stranded.in_sent if shard in sent else stranded.later).add(op, op_size(op))
        self.retire_part(lambda path: shard_of(path) in self.stranded)

    def rejoin(self, shard: int, applied: bool) -> None:
        """The shard has said whether it `applied` the commit that it was sent."""
        stranded, first = self.stranded.pop(shard), Delta()
        if applied:  # or a reader would take that commit's number for a later one's
            self.settled = max(self.settled, stranded.sent.number)
        for delta in (*(() if applied else (stranded.in_sent,)), stranded.later, self.open.head):
            first.absorb(delta)
        self.open.head, self.open.since = first, stranded.since
        self._changed()

    def _uncontest(self, atomics: Sequence[Atomic]) -> None:
        for atomic in atomics:
            for address in atomic.writes:
                self.contested[address] -= 1
                if not self.contested[address]:
                    del self.contested[address]

    def _changed(self) -> None:
        sealed = self.sealed
        self.deltas = self.open.deltas if sealed is None else sealed.deltas + self.open.deltas
        self.sealed_bytes = 0 if sealed is None else sealed.head.bytes + sealed.script_bytes
        if self.stranded:
            earlier = tuple(delta for each in self.stranded.values() for delta in (each.in_sent, each.later))
            self.deltas = earlier + self.deltas
            self.sealed_bytes += sum(delta.bytes for delta in earlier)
