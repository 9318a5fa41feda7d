"""The write buffer: everything that was accepted and is not yet known to be in the store, in the order issued.

The invariant is that the store always holds a prefix of that order, so a crash leaves a past moment. It is kept by
committing whole segments, one at a time. There are at most two: one sealed for the commit under way (or left by one
that failed), and one open. A write leaves only when its commit is known to have landed.

A store with several shards has a buffer for each, and that order holds for each.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, TypeVar

from .._model import Address, Commit, Op
from .atomics import Atomic, Plan
from .delta import OP_BYTES, Delta
from .freshness import Role, Watch

W = TypeVar("W")


class Segment:
    """The writes of one commit.

    Plain writes coalesce in `head` until an atomic arrives that may depend on them. From then on `script` keeps the
    order, and `tail` holds the net effect of its plain writes, for readers.
    """

    __slots__ = ("guards", "head", "script", "script_bytes", "since", "sync", "sync_waiters", "tail", "waiters")

    def __init__(self) -> None:
        self.head = Delta()
        self.script: list[Op | Atomic] = []
        self.script_bytes = 0
        self.tail: Delta | None = None
        self.guards: list[Watch] = []
        self.waiters: list[Any] = []  # the engine's, for those who wait for its commit
        self.sync_waiters: list[Any] = []  # and for those who wait until it is on disk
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


class Buffer:
    """The two segments, and what is known of our commits. Only its own methods change them."""

    def __init__(self) -> None:
        self.open = Segment()
        self.sealed: Segment | None = None
        self.sent: Plan | None = None  # the commit under way, or one whose outcome is unknown
        self.deltas: tuple[Delta, ...] = self.open.deltas  # oldest first
        self.contested: Counter[Address] = Counter()  # keys that a queued atomic may write
        self.unsynced = False  # something is committed that a power cut could still undo
        self.settled = 0  # the last commit known to be applied
        self._written = 0  # the last of those that had operations
        self._numbered = 0
        self._sealed_bytes = 0

    @property
    def size(self) -> int:
        return self._sealed_bytes + self.open.head.bytes + self.open.script_bytes

    @property
    def count(self) -> int:
        return sum(segment.head.count + len(segment.script) for segment in (self.sealed, self.open) if segment)

    @property
    def since(self) -> float | None:
        sealed = self.sealed
        return (sealed and sealed.since) or self.open.since

    @property
    def unfinished(self) -> bool:
        return bool(self.sealed or self.open.head.count or self.open.script or self.unsynced)

    def has_landed(self, applied: int) -> bool:
        """Tell whether a store whose last commit of ours is `applied` has one that the buffer still holds."""
        return applied > self.settled and self.sent is not None

    def add(self, op: Op, size: int) -> None:
        segment = self.open
        if segment.tail is None:
            segment.head.add(op, size)
        else:
            segment.tail.add(op, size)
            segment.script.append(op)
            segment.script_bytes += size + OP_BYTES

    def finish_adding(self, op: Op, size: int) -> None:
        """Add an operation whose `add` may have been cut short at any point."""
        segment = self.open
        if not segment.deltas[-1].ends_with(op):
            segment.deltas[-1].add(op, size)
        if segment.tail is not None and not (segment.script and segment.script[-1] is op):
            segment.script.append(op)

    def add_atomic(self, atomic: Atomic, sync: bool) -> None:
        segment = self.open
        tail = segment.tail or Delta()
        contested = self.contested
        for address in atomic.writes:
            contested[address] = contested.get(address, 0) + 1
        if segment.tail is None:
            segment.tail = tail
            self.deltas += (tail,)
        segment.script_bytes += atomic.size
        segment.sync |= sync
        atomic.sync = sync
        segment.script.append(atomic)

    def add_guard(self, watch: Watch) -> None:
        """Take over the watch of a guarded write, until its commit."""
        watch.role = Role.GUARD
        self.open.guards.append(watch)

    def start_clock(self) -> float:
        """Return when the open segment got its first write, which is now unless that has been noted."""
        self.open.since = self.open.since or monotonic()
        return self.open.since

    def join(self, waiter: W, sync: bool) -> W:
        """Add one who waits for the open segment's commit."""
        self.open.sync |= sync
        (self.open.sync_waiters if sync else self.open.waiters).append(waiter)
        return waiter

    def seal(self, sync: bool) -> Segment:
        """Take everything for one commit."""
        segment, earlier = self.open, self.sealed
        if earlier is not None:
            earlier.head.absorb(segment.head)
            segment.head = earlier.head
            segment.since = earlier.since or segment.since
            segment.guards += earlier.guards
            segment.waiters += earlier.waiters
            segment.sync_waiters += earlier.sync_waiters
            segment.sync |= earlier.sync
        segment.sync |= sync
        self.sealed, self.open = segment, Segment()
        self._changed()
        return segment

    def next_number(self) -> int:
        self._numbered += 1
        return self._numbered

    def sending(self, plan: Plan) -> None:
        self.sent = plan

    def not_applied(self) -> None:
        """Forget the commit that was sent, since the store has refused it or failed to apply it."""
        self.sent = None

    def withdraw_atomics(self) -> None:
        """Leave only the plain writes of the first segment that is known not to be in the store, after a failure."""
        segment = self.sealed if self.sent is None else self.open
        if segment is not None and segment.tail is not None:
            self._uncontest(segment.atomics)
            segment.head.absorb(segment.tail)
            segment.script, segment.script_bytes, segment.tail = [], 0, None
            self._changed()

    def synced(self, number: int) -> None:
        """Note that the store has put our commits up to that number on its disk."""
        self.unsynced &= number < self._written

    def retire(self, applied: Commit | None, is_synced: bool) -> Segment:
        """Remove and return the sealed segment, which is in the store by that commit, or needed none."""
        segment = self.sealed
        assert segment is not None
        if applied is not None:
            self.settled = applied.number
            self._written = applied.number if applied.ops else self._written
            self.unsynced = not is_synced and (self.unsynced or bool(applied.ops))
        if segment.script:
            self._uncontest(segment.atomics)
        self.sealed = self.sent = None
        self._changed()
        return segment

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

    def _uncontest(self, atomics: Sequence[Atomic]) -> None:
        for atomic in atomics:
            for address in atomic.writes:
                self.contested[address] -= 1
                if not self.contested[address]:
                    del self.contested[address]

    def _changed(self) -> None:
        sealed = self.sealed
        self.deltas = self.open.deltas if sealed is None else sealed.deltas + self.open.deltas
        self._sealed_bytes = 0 if sealed is None else sealed.head.bytes + sealed.script_bytes
