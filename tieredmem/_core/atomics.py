"""Atomic operations, computed here against what is believed to be stored.

The invariant is that an atomic takes effect, and its caller gets a result, only if all that it read was true at its
commit. `Snapshot` notes each belief that an atomic uses, the commit carries those, and the store refuses it if one is
wrong; the atomics then run again. So no user code runs under a store's lock, and any number of atomics on a key cost
one comparison.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from .._model import NEVER, Address, Clear, Commit, Erase, LogOp, LogPage, Op, Put, Record, Touch
from .delta import OP_BYTES, UNKNOWN, Delta, log_ops, op_size, overlay
from .erasures import Erasures
from .loghead import LogHead
from .logview import LogView

Pages = dict[tuple[Address, bool], LogPage]  # by the log, and whether the page is of its oldest items
issued_of = attrgetter("issued")
_NO_VERSION = 2**62 - 1  # no log reaches it


class Snapshot:
    """What an atomic sees: the store as believed, and every write issued before it."""

    def __init__(self, head: Delta, entries: dict[Address, Record | None], logs: Pages) -> None:
        self.planned = Delta()
        self.deltas: tuple[Delta, ...] = (head, self.planned)
        self.expected: dict[Address, Record | None] = {}
        self.expected_logs: dict[Address, int] = {}
        self._entries = entries
        self._pages = logs
        self._views: dict[Address, LogView] = {}  # kept current, so that many pops of one log cost little each
        self._heads: dict[Address, LogHead] = {}

    def add(self, op: Op) -> None:
        """Plan a write, which later atomics see."""
        self.planned.add(op, op_size(op))
        if isinstance(op, LogOp):
            for known in (self._views.get((op.path, op.key)), self._heads.get((op.path, op.key))):
                if known is not None:
                    known.apply(op)
        elif isinstance(op, Clear | Erase):
            self._views, self._heads = {}, {}

    def erased(self, paths: Iterable[bytes]) -> "Snapshot":
        """Return a view in which these namespaces are empty."""
        view = Snapshot(self.deltas[0], self._entries, self._pages)
        view.expected, view.expected_logs = self.expected, self.expected_logs
        for path in paths:
            view.add(Erase(path))
        view.deltas = (*self.deltas, view.planned)
        return view

    def get(self, path: bytes, key: str, now: float) -> Record | None:
        record = overlay(self.deltas, path, key)
        if record is UNKNOWN:
            stored = self.expected[path, key] = self._entries[path, key]
            record = overlay(self.deltas, path, key, stored)
        return record if record is not None and record.expires > now else None

    def log(self, path: bytes, key: str) -> LogView:
        view = self._views.get((path, key))
        if view is None:
            view = self._views[path, key] = LogView(self._page((path, key), False), 0)
            for op in log_ops(self.deltas, path, key):
                view.apply(op)
        return view

    def log_head(self, path: bytes, key: str) -> LogHead:
        head = self._heads.get((path, key))
        if head is None:
            head = self._heads[path, key] = LogHead(self._page((path, key), True))
            for op in log_ops(self.deltas, path, key):
                head.apply(op)
        return head

    def _page(self, address: Address, oldest: bool) -> LogPage:
        page = self._pages[address, oldest]
        if self.expected_logs.setdefault(address, page.version) != page.version:  # it changed between the two reads
            self.expected_logs[address] = _NO_VERSION
        return page


@dataclass(slots=True, eq=False)
class Atomic:
    """Operations that depend on what is stored, computed when their turn comes and again if that has changed."""

    path: bytes  # in the shard that it writes to
    reads: Sequence[Address]
    compute: Callable[[Snapshot], tuple[Sequence[Op], Any]]  # the operations, and the caller's result
    waiter: Any  # the engine's, for the caller. If it is `done()` the caller has given up, and this is withdrawn
    writes: Sequence[Address] = ()  # the keys it may write
    logs: Sequence[Address] = ()  # the logs it reads
    size: int = OP_BYTES
    oldest: bool = False  # it reads their oldest items, not their newest
    issued: float = NEVER  # as for an operation
    sync: bool = False  # its caller waits until it is on disk

    def run(self, snapshot: Snapshot, erasures: Erasures) -> tuple[Sequence[Op], Any]:
        """Compute it. Where an erasure has beaten it, it finds nothing and leaves nothing."""
        effects, result = self.compute(snapshot)
        if erasures.marks:
            erased = {path for op in effects if (path := erasures.erased_since(op.path, self.issued)) is not None}
            if erased:
                effects, result = self.compute(snapshot.erased(erased))
                effects = [op for op in effects if erasures.erased_since(op.path, self.issued) is None]
        return effects, result


@dataclass(slots=True)
class Plan:
    """A commit, and what is to follow if it lands."""

    commit: Commit
    effects: list[Op] = field(default_factory=list)  # what the atomics wrote, which the tiers have yet to hear of
    outcomes: list[tuple[Atomic, Any, BaseException | None]] = field(default_factory=list)
    deltas: tuple[Delta, ...] = ()

    def run(self, script: Sequence[Op | Atomic], snapshot: Snapshot, erasures: Erasures) -> None:
        """Add writes and atomics to the commit, in order."""
        for step in script:
            if not isinstance(step, Atomic):
                if not (isinstance(step, Put | Touch) and step.guard is not None and step.guard.broken):
                    snapshot.add(step)
            elif not step.waiter.done():
                try:
                    effects, result = step.run(snapshot, erasures)
                except BaseException as error:  # whatever a user's function raises is for its caller alone
                    self.outcomes.append((step, None, error))  # true only if the expectations are
                    continue
                for op in effects:
                    snapshot.add(op)
                self.effects += effects
                self.outcomes.append((step, result, None))
        self.commit.issued = min(self.commit.issued, *map(issued_of, script))
        self.commit.ops = [*self.commit.ops, *snapshot.planned.ops()]
        self.commit.expected, self.commit.expected_logs = snapshot.expected, snapshot.expected_logs
        self.deltas = snapshot.deltas
