"""The write buffer: everything that was accepted and is not yet known to be in the store, in the order issued.

It is at most two stretches: one sealed for the commit under way (or left by one that failed), and one open. It
belongs to no event loop, so it outlives one that is torn down.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._stores.protocol import Address, Op
from .delta import OP_BYTES, Delta
from .waiting import fail
from .watches import Watch

if TYPE_CHECKING:
    from .atomics import Plan, State

Paths = Callable[[bytes], bool]  # tells those that are meant


@dataclass(slots=True, eq=False)
class Atomic:
    """Operations that depend on what is stored, computed when their turn comes and again if that has changed."""

    reads: Sequence[Address]
    compute: Callable[["State"], tuple[Sequence[Op], Any]]  # the operations, and the caller's result
    future: asyncio.Future[Any]
    writes: Sequence[Address] = ()  # the keys it may write
    logs: Sequence[Address] = ()  # the logs it reads
    size: int = OP_BYTES

    @property
    def path(self) -> bytes:
        """Of something that it touches. On a store with several shards, the rest is in the same one."""
        return (self.reads or self.logs)[0][0]


class Stretch:
    """Plain writes coalesce in `head` until an atomic arrives that may depend on them.

    From then on `script` keeps the order, and `tail` holds the net effect of its plain writes, for readers.
    """

    __slots__ = ("guards", "head", "script", "script_bytes", "since", "sync", "tail", "waiters")

    def __init__(self) -> None:
        self.head = Delta()
        self.script: list[Op | Atomic] = []
        self.script_bytes = 0
        self.tail: Delta | None = None
        self.guards: list[Watch] = []
        self.waiters: list[asyncio.Future[Any]] = []
        self.sync = False
        self.since: float | None = None  # when its first write was accepted

    @property
    def deltas(self) -> tuple[Delta, ...]:
        return (self.head,) if self.tail is None else (self.head, self.tail)

    @property
    def atomics(self) -> list[Atomic]:
        return [step for step in self.script if type(step) is Atomic]

    def fail(self, error: Exception) -> None:
        fail([*self.waiters, *(atomic.future for atomic in self.atomics)], error)
        self.waiters.clear()


class Buffer:
    def __init__(self) -> None:
        self.open = Stretch()
        self.sealed: Stretch | None = None
        self.sent: Plan | None = None  # the commit under way, or one whose outcome is unknown
        self.deltas: tuple[Delta, ...] = self.open.deltas  # oldest first
        self.sealed_bytes = 0
        self.contested: Counter[Address] = Counter()  # keys that a queued atomic may write
        self.unsynced = False  # something is committed that a power cut could still undo
        self.writer = 0
        self.numbered = 0  # the last commit sent
        self.settled = 0  # the last commit known to be applied

    @property
    def bytes(self) -> int:
        return self.sealed_bytes + self.open.head.bytes + self.open.script_bytes

    @property
    def count(self) -> int:
        return sum(stretch.head.count + len(stretch.script) for stretch in (self.sealed, self.open) if stretch)

    @property
    def since(self) -> float | None:
        sealed = self.sealed
        return (sealed and sealed.since) or self.open.since

    @property
    def unfinished(self) -> bool:
        return bool(self.sealed or self.count or self.unsynced)

    def add(self, op: Op, size: int) -> None:
        stretch = self.open
        if stretch.tail is None:
            stretch.head.add(op, size)
        else:
            stretch.tail.add(op, size)
            stretch.script.append(op)
            stretch.script_bytes += size + OP_BYTES

    def add_atomic(self, atomic: Atomic) -> None:
        stretch = self.open
        if stretch.tail is None:
            stretch.tail = Delta()
            self.deltas += (stretch.tail,)
        stretch.script.append(atomic)
        stretch.script_bytes += atomic.size
        stretch.since = stretch.since or monotonic()
        for address in atomic.writes:
            self.contested[address] += 1

    def seal(self) -> Stretch:
        """Take everything for one commit."""
        stretch, earlier = self.open, self.sealed
        if earlier is not None:
            earlier.head.absorb(stretch.head)
            stretch.head = earlier.head
            stretch.since = earlier.since or stretch.since
            stretch.guards += earlier.guards
            stretch.waiters += earlier.waiters
            stretch.sync |= earlier.sync
        self.sealed, self.open = stretch, Stretch()
        self._changed()
        return stretch

    def withdraw_atomics(self, stretch: Stretch) -> None:
        """Leave only its plain writes."""
        if stretch.tail is not None:
            self._uncontest(stretch.atomics)
            stretch.head.absorb(stretch.tail)
            stretch.script, stretch.script_bytes, stretch.tail = [], 0, None
            self._changed()

    def retire(self) -> None:
        """The sealed stretch is in the store."""
        if self.sealed is not None:
            self._uncontest(self.sealed.atomics)
        self.sealed = self.sent = None
        self._changed()

    def retire_part(self, landed: Paths) -> None:
        """What the sealed stretch does to these paths is in the store."""
        stretch = self.sealed
        assert stretch is not None
        self._uncontest([atomic for atomic in stretch.atomics if landed(atomic.path)])
        stretch.head = stretch.head.without(landed)
        stretch.tail = stretch.tail and stretch.tail.without(landed)
        stretch.script = [step for step in stretch.script if not landed(step.path)]
        stretch.guards = [guard for guard in stretch.guards if not landed(guard.path)]
        self.sent = None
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
