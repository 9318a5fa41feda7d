"""Turns a sealed stretch into a commit, running its atomics in order against what is believed to be stored.

The commit carries those beliefs, and the store refuses it if one is wrong. So no user code runs under a store's lock,
and any number of atomics on a key cost one comparison.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from .._stores.protocol import Address, Commit, LogPage, Op, Put, Record, Refusal, Remove
from ..errors import StoreError
from .buffer import Atomic, Stretch
from .delta import UNKNOWN, Delta, log_ops, op_size, overlay
from .logview import LogView

if TYPE_CHECKING:
    from .session import Session


@dataclass(slots=True)
class Plan:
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


class State:
    """What an atomic sees: the store as believed, and every write issued before it."""

    def __init__(self, head: Delta, entries: dict[Address, Record | None], logs: dict[Address, LogPage]) -> None:
        self.planned = Delta()
        self.deltas = (head, self.planned)
        self.expected: dict[Address, Record | None] = {}
        self.expected_logs: dict[Address, int] = {}
        self._entries = entries
        self._pages = logs

    def get(self, path: bytes, key: str, now: float) -> Record | None:
        record = overlay(self.deltas, path, key)
        if record is UNKNOWN:
            stored = self.expected[path, key] = self._entries[path, key]
            record = overlay(self.deltas, path, key, stored)
        return record if record is not None and record.expires > now else None

    def log(self, path: bytes, key: str) -> LogView:
        page = self._pages[path, key]
        self.expected_logs[path, key] = page.version
        view = LogView(page, 0)
        for op in log_ops(self.deltas, path, key):
            view.apply(op)
        return view


class Planner:
    """Lasts for one stretch, through any refusals."""

    def __init__(self, session: "Session", stretch: Stretch) -> None:
        self._session = session
        self._stretch = stretch
        self._entries: dict[Address, Record | None] = {}
        self._logs: dict[Address, LogPage] = {}

    async def gather(self) -> None:
        """Learn what the atomics need. If the store cannot say, they fail, and the plain writes go on."""
        engine, stretch = self._session.engine, self._stretch
        atomics = [atomic for atomic in stretch.atomics if not atomic.future.done()]
        unknown = [
            address
            for address in {address for atomic in atomics for address in atomic.reads}
            if address not in self._entries
            and overlay((stretch.head,), *address) is UNKNOWN
            and not self._guess(address)
        ]
        pops = Counter(address for atomic in atomics for address in atomic.logs)
        try:
            if unknown:
                stored = await engine.store.read(unknown)
                self._entries.update((address, stored.get(address)) for address in unknown)
            for address in pops.keys() - self._logs.keys():
                removals = sum(type(op) is Remove for op in log_ops(stretch.deltas, *address))
                depth = pops[address] + removals + 1
                self._logs[address] = await engine.store.read_log(address, engine.buffer.writer, depth)
        except StoreError as error:
            engine.counts.read_errors += 1
            for atomic in atomics:
                if not atomic.future.done() and not self._informed(atomic):
                    atomic.future.set_exception(type(error)(*error.args))

    def _informed(self, atomic: Atomic) -> bool:
        return all(address in self._logs for address in atomic.logs) and all(
            address in self._entries or overlay((self._stretch.head,), *address) is not UNKNOWN
            for address in atomic.reads
        )

    @property
    def ready(self) -> bool:
        """False if a guard broke while gathering, and uncovered a key that is still unknown."""
        return all(atomic.future.done() or self._informed(atomic) for atomic in self._stretch.atomics)

    def _guess(self, address: Address) -> bool:
        """The tiers show the stored record unless a queued write has changed it. A wrong guess is refused."""
        engine = self._session.engine
        entry = engine.tiers.find(*address)
        if entry is None or overlay(engine.buffer.deltas, *address) is not UNKNOWN:
            return False
        record = engine.tiers.record(entry)
        if overlay(engine.buffer.deltas, *address, record) is not record:
            return False
        self._entries[address] = record
        return True

    def correct(self, refusal: Refusal) -> None:
        self._entries.update(refusal.entries)
        for address in refusal.logs:
            del self._logs[address]

    def plan(self, commit: Commit) -> Plan:
        """Fill in `commit`."""
        stretch = self._stretch
        ops = commit.ops = stretch.head.ops()
        commit.guards = [guard for guard in stretch.guards if not guard.broken]
        plan = Plan(commit, deltas=(stretch.head,))
        if not stretch.script:
            return plan
        state = State(stretch.head, self._entries, self._logs)
        for step in stretch.script:
            if not isinstance(step, Atomic):
                if not (type(step) is Put and step.guard is not None and step.guard.broken):
                    state.planned.add(step, op_size(step))
            elif not step.future.done():  # otherwise its caller has given up, and it is withdrawn
                try:
                    effects, result = step.compute(state)
                except BaseException as error:  # whatever a user's function raises is for its caller alone
                    plan.outcomes.append((step, None, error))  # true only if the expectations are
                    continue
                for op in effects:
                    state.planned.add(op, op_size(op))
                plan.effects += effects
                plan.outcomes.append((step, result, None))
        ops += state.planned.ops()
        commit.expected, commit.expected_logs, plan.deltas = state.expected, state.expected_logs, state.deltas
        return plan
