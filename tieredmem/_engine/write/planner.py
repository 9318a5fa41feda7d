"""Turns a sealed segment into a commit, first learning what its atomics need to know of the store."""

import threading
from collections import Counter

from ..._core.atomics import Atomic, Pages, Plan, Snapshot, issued_of
from ..._core.buffer import Segment
from ..._core.cache import Cache
from ..._core.delta import UNKNOWN, log_ops, overlay
from ..._core.erasures import Erasures
from ..._model import NEVER, Address, Append, Commit, Conflict, Record, Remove, Trim
from ..._stores.protocol import Store
from ..._threads.waiting import fail
from ...errors import StoreError


class Planner:
    """Holds what is believed to be stored. It lasts for one segment, through any conflicts.

    Only the memory's own thread changes a sealed segment, so the atomics' functions run without the lock.
    """

    def __init__(self, lock: threading.RLock, store: Store, cache: Cache, shard: int, segment: Segment) -> None:
        self._lock = lock
        self._store = store
        self._cache = cache
        self._shard = shard
        self._segment = segment
        self._entries: dict[Address, Record | None] = {}
        self._logs: Pages = {}
        self._erasures = Erasures()

    async def plan(self) -> Plan:
        segment, cache = self._segment, self._cache
        while segment.script and not all(atomic.waiter.done() or self._informed(atomic) for atomic in segment.atomics):
            await self._gather()  # again if a guard broke meanwhile, and uncovered a key that is still unknown
        with self._lock:
            guards = [guard for guard in segment.guards if not guard.broken]
            seen = cache.freshness.heard_up_to(guards)
            number = cache.buffers[self._shard].next_number()
        commit = Commit(cache.writer, number, segment.head.ops(), segment.sync, seen, guards, shard=self._shard)
        commit.heeded = self._erasures.marks
        commit.issued = min(map(issued_of, commit.ops), default=NEVER)
        plan = Plan(commit, deltas=(segment.head,))
        if segment.script:
            plan.run(segment.script, Snapshot(segment.head, self._entries, self._logs), self._erasures)
            if len(cache.buffers) > 1:  # a shard cannot check what was read of another
                commit.expected = {at: record for at, record in commit.expected.items() if not self._is_afar(at)}
        return plan

    def _is_afar(self, address: Address) -> bool:
        return self._cache.buffer_of(address[0]) is not self._cache.buffers[self._shard]

    def correct(self, conflict: Conflict) -> None:
        if conflict.erasures:
            self._erasures.add(conflict.erasures)
            with self._lock:
                self._cache.heed(self._erasures)
        self._entries.update(conflict.entries)
        for address in conflict.logs:
            self._logs.pop((address, False), None)
            self._logs.pop((address, True), None)

    async def _gather(self) -> None:
        """Read the entries and logs that the atomics need.

        If the store cannot say, the atomics that lack them fail, and the plain writes go on.
        """
        atomics = [atomic for atomic in self._segment.atomics if not atomic.waiter.done()]
        reads = {address for atomic in atomics for address in atomic.reads}
        with self._lock:
            unknown = [address for address in reads if not (self._knows(address) or self._guess(address))]
            afar = {address: self._cache.deltas(address[0]) for address in unknown if self._is_afar(address)}
        pops = Counter((address, atomic.oldest) for atomic in atomics for address in atomic.logs)
        try:
            if unknown:
                stored = await self._store.read(unknown)
                with self._lock:
                    self._entries.update((at, overlay(afar.get(at, ()), *at, stored.get(at))) for at in unknown)
            for address, oldest in pops.keys() - self._logs.keys():
                depth = pops[address, oldest] + self._removed(address, oldest) + 1
                read = self._store.read_log(address, self._cache.writer, depth, 0, None, not oldest)
                self._logs[address, oldest] = await read
        except StoreError as error:
            self._cache.counts.read_errors += 1
            fail([atomic.waiter for atomic in atomics if not self._informed(atomic)], error)

    def _removed(self, address: Address, oldest: bool) -> int:
        """Return about how many items the queued writes take from that end of a log."""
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
        """Take a key's stored record from the tiers if they show it, and return whether they do.

        The tiers show the stored record unless a queued write has changed it. A wrong guess is refused.
        """
        if self._is_afar(address):
            return False
        deltas = self._cache.buffers[self._shard].deltas
        if overlay(deltas, *address) is not UNKNOWN or (record := self._cache.peek(*address)) is UNKNOWN:
            return False
        if overlay(deltas, *address, record) is not record:
            return False
        self._entries[address] = record
        return True
