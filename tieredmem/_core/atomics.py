"""Atomic operations, computed here against what is believed to be stored.

The invariant is that an atomic takes effect, and its caller gets a result, only if all that it read was true at its
commit. `Snapshot` notes each belief that an atomic uses, the commit carries those, and the store refuses it if one is
wrong; the atomics then run again. So no user code runs under a store's lock, and any number of atomics on a key cost
one comparison.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

from .._model import NEVER, Address, Commit, Erase, LogPage, Op, Put, Record, Touch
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

    def erased(self, paths: Iterable[bytes]) -> "Snapshot":
        """Return a view in which these namespaces are empty."""
        view, erasing = copy(self), Delta()
        for path in paths:
            erasing.add(Erase(path), 0)
        view.deltas += (erasing,)
        return view

    def get(self, path: bytes, key: str, now: float) -> Record | None:
        record = overlay(self.deltas, path, key)
        if record is UNKNOWN:
            stored = self.expected[path, key] = self._entries[path, key]
            record = overlay(self.deltas, path, key, stored)
        return record if record is not None and record.expires > now else None

    def log(self, path: bytes, key: str) -> LogView:
        view = LogView(self._page((path, key), False), 0)
        for op in log_ops(self.deltas, path, key):
            view.apply(op)
        return view

    def log_head(self, path: bytes, key: str) -> LogHead:
        head = LogHead(self._page((path, key), True))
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

    reads: Sequence[Address]
    compute: Callable[[Snapshot], tuple[Sequence[Op], Any]]  # the operations, and the caller's result
    waiter: Any  # the engine's, for the caller. If it is `done()` the caller has given up, and this is withdrawn
    writes: Sequence[Address] = ()  # the keys it may write
    logs: Sequence[Address] = ()  # the logs it reads
    size: int = OP_BYTES
    oldest: bool = False  # it reads their oldest items, not their newest
    issued: float = NEVER  # as for an operation

    @property
    def path(self) -> bytes:
        """Of something that it touches. On a store with several shards, the rest is in the same one."""
        return (self.reads or self.logs)[0][0]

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

    def part(self, wanted: Callable[[bytes], bool]) -> "Plan":
        return Plan(
            replace(self.commit, ops=[op for op in self.commit.ops if wanted(op.path)]),
            [op for op in self.effects if wanted(op.path)],
            [outcome for outcome in self.outcomes if wanted(outcome[0].path)],
            self.deltas,
        )

    def run(self, script: Sequence[Op | Atomic], snapshot: Snapshot, erasures: Erasures) -> None:
        """Add writes and atomics to the commit, in order."""
        for step in script:
            if not isinstance(step, Atomic):
                if not (isinstance(step, Put | Touch) and step.guard is not None and step.guard.broken):
                    snapshot.planned.add(step, op_size(step))
            elif not step.waiter.done():
                try:
                    effects, result = step.run(snapshot, erasures)
                except BaseException as error:  # whatever a user's function raises is for its caller alone
                    self.outcomes.append((step, None, error))  # true only if the expectations are
                    continue
                for op in effects:
                    snapshot.planned.add(op, op_size(op))
                self.effects += effects
                self.outcomes.append((step, result, None))
        self.commit.issued = min(self.commit.issued, *map(issued_of, script))
        self.commit.ops = [*self.commit.ops, *snapshot.planned.ops()]
        self.commit.expected, self.commit.expected_logs = snapshot.expected, snapshot.expected_logs
        self.deltas = snapshot.deltas
