"""Turns a sealed segment into a commit, first learning what its atomics need to know of the store."""

from collections import Counter

from ..._core.atomics import Atomic, Pages, Plan, Snapshot, issued_of
from ..._core.buffer import Segment
from ..._core.cache import Cache
from ..._core.delta import UNKNOWN, log_ops, overlay
from ..._core.erasures import Erasures
from ..._model import NEVER, Address, Append, Commit, Conflict, Record, Remove, Trim
from ..._stores.protocol import Store, read_from_live_shards
from ...errors import StoreError
from ..waiting import fail


class Planner:
    """Holds what is believed to be stored. It lasts for one segment, through any conflicts."""

    def __init__(self, store: Store, cache: Cache, segment: Segment) -> None:
        self._store = store
        self._cache = cache
        self._segment = segment
        self._entries: dict[Address, Record | None] = {}
        self._logs: Pages = {}
        self._erasures = Erasures()

    async def plan(self, number: int) -> Plan:
        segment = self._segment
        while not all(atomic.waiter.done() or self._informed(atomic) for atomic in segment.atomics):
            await self._gather()  # again if a guard broke meanwhile, and uncovered a key that is still unknown
        guards = [guard for guard in segment.guards if not guard.broken]
        writer, seen = self._cache.buffer.writer, self._cache.freshness.heard_up_to(guards)
        commit = Commit(writer, number, segment.head.ops(), segment.sync, seen, guards, heeded=self._erasures.marks)
        commit.issued = min(map(issued_of, commit.ops), default=NEVER)
        plan = Plan(commit, deltas=(segment.head,))
        if segment.script:
            plan.run(segment.script, Snapshot(segment.head, self._entries, self._logs), self._erasures)
        return plan

    def correct(self, conflict: Conflict) -> None:
        if conflict.erasures:
            self._erasures.add(conflict.erasures)
            self._cache.heed(self._erasures)
        self._entries.update(conflict.entries)
        for address in conflict.logs:
            self._logs.pop((address, False), None)
            self._logs.pop((address, True), None)

    async def _gather(self) -> None:
        """If the store cannot say, the atomics fail, and the plain writes go on."""
        segment = self._segment
        atomics = [atomic for atomic in segment.atomics if not atomic.waiter.done()]
        reads = {address for atomic in atomics for address in atomic.reads}
        unknown = [address for address in reads if not (self._knows(address) or self._guess(address))]
        pops = Counter((address, atomic.oldest) for atomic in atomics for address in atomic.logs)
        errors: dict[int, StoreError] = {}
        if unknown:
            stored, errors = await read_from_live_shards(self._store, unknown)
            self._entries.update((at, stored.get(at)) for at in unknown if self._store.shard_of(at[0]) not in errors)
        for address, oldest in pops.keys() - self._logs.keys():
            depth, shard = pops[address, oldest] + self._removed(address, oldest) + 1, self._store.shard_of(address[0])
            try:
                if shard not in errors:
                    read = self._store.read_log(address, self._cache.buffer.writer, depth, 0, None, not oldest)
                    self._logs[address, oldest] = await read
            except StoreError as error:
                errors[shard] = error
        self._cache.counts.read_errors += bool(errors)
        for atomic in atomics:
            if (failure := errors.get(self._store.shard_of(atomic.path))) and not self._informed(atomic):
                fail([atomic.waiter], failure)

    def _removed(self, address: Address, oldest: bool) -> int:
        """About how many items the queued writes take from that end of a log."""
        ops = log_ops(self._segment.deltas, *address)
        removed = sum(type(op) is Remove for op in ops)
        if oldest and any(type(op) is Trim for op in ops):  # a log that is kept at a length loses what it gains
            removed += sum(len(op.items) for op in ops if type(op) is Append)
        return removed

    def _knows(self, address: Address) -> bool:
        return address in self._entries or overlay((self._segment.head,), *address) is not UNKNOWN

    def _informed(self, atomic: Atomic) -> bool:
        paged = all((address, atomic.oldest) in self._logs for address in atomic.logs)
        return paged and all(map(self._knows, atomic.reads))

    def _guess(self, address: Address) -> bool:
        """The tiers show the stored record unless a queued write has changed it. A wrong guess is refused."""
        deltas = self._cache.buffer.deltas
        if overlay(deltas, *address) is not UNKNOWN or (record := self._cache.peek(*address)) is UNKNOWN:
            return False
        if overlay(deltas, *address, record) is not record:
            return False
        self._entries[address] = record
        return True
