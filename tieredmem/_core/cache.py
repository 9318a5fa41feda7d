"""The tiers, the write buffer and the watches, kept in step.

The invariant is that the tiers equal the store with the buffer laid over it, as of the feed's position. So our own
writes come in through `accept`, and every other cause of staleness through `invalidate`. The caller holds the lock.

Ctrl-C, or any signal's handler, can raise at any point of a change that runs on the main thread. The write is then
finished, and the tiers start again empty, since they may be half changed.
"""

import secrets
from collections.abc import Callable, Sequence
from sys import getsizeof
from typing import Any

from .._codec import paths
from .._codec.values import Codec
from .._model import (
    ANYONE,
    NEVER,
    Append,
    Cause,
    Change,
    Clear,
    Committed,
    Erase,
    Invalidate,
    LogOp,
    Op,
    Position,
    Put,
    Record,
    Touch,
    Trim,
    describe,
    is_wide,
    versions,
)
from ..errors import DecodeError
from ..metrics._stats import Counts
from .atomics import Atomic, Plan
from .buffer import Buffer, Segment
from .curve import Reads
from .delta import UNKNOWN, Delta, changes_log, op_size, overlay
from .entry import Entry
from .erasures import Erasures
from .freshness import Freshness
from .interest import Interest
from .logview import LogView
from .payloads import NO_VALUE
from .score import disk_rank
from .tiers import MISS, Tiers, View
from .timekeeping import Timekeeper

Answer = tuple[
    Record | None, Any
]  # the value is MISS if the record has expired. Only then is its data sure to be there


class Cache:
    """All that a memory knows without asking its store."""

    def __init__(
        self, codec: Codec, tiers: Tiers, counts: Counts, shard_of: Callable[[bytes], int], selective: bool,
        purging: Callable[[], None], time: Timekeeper,
    ) -> None:  # fmt: skip
        """Set up the cache with an empty buffer.

        A `selective` feed can leave out partitions. `purging` hears that there is work for `Tiers.purge_some`.
        """
        self.codec = codec
        self.tiers = tiers
        self.counts = counts
        self.writer = secrets.randbits(62) + 1  # under which the store numbers our commits
        self.erasures = 0  # of any process
        self.buffers = [Buffer()]  # one for each shard
        self.freshness = Freshness()
        self.freshness.interest = Interest() if selective else None
        self._shard_of = shard_of
        self._purging = purging
        self.keep_time(time)

    def keep_time(self, time: Timekeeper) -> None:
        self.time = time
        self.tiers.clock = time.own

    def open(self, position: Position, shards: int) -> None:
        """Start to follow a store. The tiers may be left from another, or from the parent of a forked process."""
        if shards != len(self.buffers):
            self.buffers = [Buffer() for _ in range(shards)]
        if self.tiers.spaces.interest is not self.freshness.interest or self.tiers.l1.count or self.tiers.l2.count:
            self.tiers.start_afresh(self.freshness.interest)
        self.freshness.position = position
        self.reset()

    def buffer_of(self, path: bytes) -> Buffer:
        buffers = self.buffers
        return buffers[0] if len(buffers) == 1 else buffers[self._shard_of(path)]

    def deltas(self, path: bytes) -> tuple[Delta, ...]:
        """Return the queued writes that may concern a path, oldest first."""
        buffers = self.buffers
        return buffers[0].deltas if len(buffers) == 1 else buffers[self._shard_of(path)].deltas

    def all_deltas(self) -> tuple[Delta, ...]:
        return tuple(delta for buffer in self.buffers for delta in buffer.deltas)

    def now(self) -> float:
        return self.tiers.clock()

    def make_record(
        self, data: bytes, ttl: float, importance: float, tags: tuple[str, ...], evictable: bool, stale: float = 0.0,
        maker: bytes = ANYONE,
    ) -> Record:  # fmt: skip
        expires = NEVER if ttl == NEVER else self.tiers.clock() + ttl
        rank = disk_rank(self.tiers.clock(), importance, len(data)) if evictable else None
        fields = data, versions.next(), expires, importance, stale, tags, rank, maker
        return tuple.__new__(Record, fields)  # twice as fast as calling the class

    def reads(self) -> Reads:
        """Return how many reads RAM has answered, the store has answered, and found nothing.

        Safe from another thread.
        """
        counts = self.counts
        return Reads(
            self.tiers.l1_hits + counts.l1_hits + self.tiers.l2_hits + counts.l2_hits, counts.l3_hits, counts.misses
        )

    def decode(self, data: bytes) -> Any:
        try:
            return self.codec.decode(data)
        except DecodeError:
            self.counts.decode_errors += 1
            raise

    def peek(self, path: bytes, key: str) -> Record | None:
        """Return the key's record, even if expired, or UNKNOWN. It counts no read."""
        record = self.tiers.record(path, key)
        return overlay(self.deltas(path), path, key) if record is UNKNOWN else record

    def look_up(self, path: bytes, key: str) -> tuple[Answer | None, str]:
        """Return a key's answer, if RAM has it, and the tier that gave it or must. The caller has passed the gate."""
        tiers = self.tiers
        record = tiers.record(path, key, False)
        if record is UNKNOWN:
            record = overlay(self.deltas(path), path, key)
            if record is UNKNOWN:
                return None, "l3"
            return self.deliver(path, key, record, record is not None), "buffer"
        if record is not None and (record.expires == NEVER or record.expires > tiers.clock()):
            entry = tiers.find(path, key)
            value = self.hit_l2(path, key) if entry is None else self._hit_l1(entry)
            if value is not MISS:
                return (record, value), "l2" if entry is None else "l1"
        if (record := tiers.record(path, key)) is UNKNOWN:  # its weakly held value has just died
            return self.look_up(path, key)
        self.counts.misses += 1
        return (record, MISS), "miss"

    def _hit_l1(self, entry: Entry) -> Any:
        try:
            value = self.tiers.hit(entry, True)
            return self.tiers.ready(entry) if value is MISS else value
        except DecodeError:
            self.counts.decode_errors += 1
            raise
        except BaseException:
            self.recover()
            raise

    def hit_l2(self, path: bytes, key: str) -> Any:
        """Return a key's value from L2, or MISS. The caller has passed the gate."""
        try:
            return self.tiers.hit_l2(path, key)
        except DecodeError:
            self.counts.decode_errors += 1
            raise
        except BaseException:
            self.recover()
            raise

    def deliver(self, path: bytes, key: str, record: Record | None, admit: bool) -> Answer:
        """Count a read that the store or the buffer has answered. With `admit`, the record is known to be current."""
        if record is None or (record.expires != NEVER and record.expires <= self.tiers.clock()):
            self.counts.misses += 1
            return self.note(path, key, record, admit and record is None), MISS
        value = self.decode(record.data)
        self.counts.l3_hits += 1
        try:
            if admit:
                self.tiers.put(path, key, record, value, True)
        except BaseException:
            self.recover()
            raise
        return record, value

    def note(self, path: bytes, key: str, record: Record | None, admit: bool) -> Record | None:
        """Return the record, and with `admit` cache it. Unlike `deliver`, this decodes and counts nothing."""
        try:
            if admit and record is None:
                self.tiers.put_absent(path, key)
            elif admit and record is not None and record.expires > self.now():
                self.tiers.put(path, key, record)
        except BaseException:
            self.recover()
            raise
        return record

    def alias(self, path: bytes, key: str, maker: bytes, table: dict[Any, Entry], name: Any) -> None:
        """List a key's entry in a cached function's table too, if that function may be served it."""
        try:
            entry = self.tiers.find(path, key)
            if entry is not None and entry.maker in (maker, ANYONE):
                self.tiers.alias(entry, table, name, _size(name))
        except BaseException:
            self.recover()
            raise

    def keep_view(self, path: bytes, key: str, view: View, outcome: int) -> None:
        try:
            self.tiers.put_view(path, key, view, outcome)
        except BaseException:
            self.recover()
            raise

    def accept(self, op: Op, size: int, hint: Any = NO_VALUE) -> None:
        """Take a write of `op_size(op)`. `hint` is a put's value, or an append's importance."""
        buffers = self.buffers
        if len(buffers) > 1 and not is_wide(op):
            buffers = [buffers[self._shard_of(op.path)]]
        try:
            for buffer in buffers:
                buffer.add(op, size)
            self.counts.writes += 1
            self.show(op, hint)
        except BaseException:
            for buffer in buffers:
                buffer.finish_adding(op, size)
            self.recover()
            raise

    def accept_all(self, ops: Sequence[Op], hint: Any = NO_VALUE) -> None:
        """Take writes that belong together."""
        done = 0
        try:
            for op in ops:
                self.accept(op, op_size(op), hint)
                done += 1
        except BaseException:
            for op in ops[done:]:
                for buffer in self.buffers if is_wide(op) else [self.buffer_of(op.path)]:
                    buffer.finish_adding(op, op_size(op))
            self.recover()
            raise

    def accept_atomic(self, atomic: Atomic, sync: bool) -> None:
        self.buffer_of(atomic.path).add_atomic(atomic, sync)
        self.counts.writes += 1

    def recover(self) -> None:
        """Drop all that may depend on a change that was cut short. Queued results of loaders stay."""
        self.freshness.break_all(guards=False)
        self.tiers.start_afresh(self.freshness.interest)

    def settle(self, buffer: Buffer, plan: Plan, committed: Committed | None) -> Segment:
        """Retire and return a buffer's sealed segment, which is in the store or needed no commit."""
        commit = plan.commit
        if committed is not None:
            self.counts.commits += bool(commit.ops)
            if committed.positions:
                appends = (op for op in commit.ops if type(op) is Append)
                for append, first in zip(appends, committed.positions, strict=True):
                    for offset, item in enumerate(append.items):
                        item.position = first + offset
            self.freshness.committed(plan.deltas, commit.number, committed.feed)
        segment = buffer.retire(
            committed and commit, commit.sync and committed is not None and committed.receipt is None
        )
        for guard in segment.guards:
            self.freshness.remove(guard)
        if plan.effects:
            self._show_effects(plan, buffer.deltas, (*segment.deltas[1:], *buffer.deltas))
        return segment

    def _show_effects(self, plan: Plan, queued: tuple[Delta, ...], later: tuple[Delta, ...]) -> None:
        """Bring the tiers up to date with what the atomics wrote. They already show the plain writes in `later`."""
        deltas = (*plan.deltas, *queued)
        for path, key in {(op.path, op.key) for op in plan.effects if type(op) is Put}:
            if not path.endswith(paths.PLACES):
                self.show(Put(path, key, overlay(deltas, path, key)))
            elif path in self.freshness.by_path:
                self._tell(Change(Cause.WRITTEN, path, (key,)), False)
        for op in plan.effects:
            if isinstance(op, LogOp) and not changes_log(later, op.path, op.key):
                self.show(op)
            elif type(op) is not Put:
                self.invalidate(describe(op), foreign=False)

    def show(self, op: Op, hint: Any = NO_VALUE) -> None:
        """Bring the tiers and the watches up to date with a write of our own."""
        if type(op) is Put:
            path = op.path
            if path in self.freshness.by_path or path.endswith(paths.INDEXED):
                self._tell(Change(Cause.WRITTEN, path, (op.key,)), False)
            if op.record is None:
                self.tiers.discard(path, op.key)
            else:
                self.tiers.put(path, op.key, op.record, hint)
        elif isinstance(op, Touch):
            # To a load this is no newer value, so it is reported like a sweep: only reads mind.
            self._tell(Change(Cause.DROPPED, op.path, (op.key,)), False)
            self.tiers.touch(op.path, op.key, op.now, op.expires)
        elif isinstance(op, Clear | Invalidate | Erase):
            self.invalidate(describe(op), foreign=False)
        elif not isinstance(op, Put):
            self._show_in_log(op, hint)

    def _show_in_log(self, op: LogOp, importance: Any) -> None:
        view: LogView | None = self.tiers.view(op.path, op.key)
        if view is None:
            return
        if not (type(op) is Append or (type(op) is Trim and op.through is None)):
            self.tiers.discard(op.path, op.key)  # it names a position, and the view may not know which were issued
            return
        view.apply(op)
        view.shorten()
        if importance is not NO_VALUE:
            view.importance = importance
        self.tiers.put_view(op.path, op.key, view)

    def invalidate(self, change: Change, foreign: bool) -> None:
        self._tell(change, foreign)
        tiers, (cause, path, names) = self.tiers, change
        self.erasures += cause is Cause.ERASED
        for name in names if cause is Cause.WRITTEN else ():
            tiers.curve.forget(hash(name) ^ hash(path))
        space = (tiers.spaces.by_digest if cause is Cause.ERASED else tiers.spaces.by_path).get(path)
        if space is None:
            return
        if cause is Cause.ERASED or cause is Cause.CLEARED:
            tiers.discard_all(space, below=cause is Cause.ERASED)
        for name in names:
            if cause is Cause.INVALIDATED:
                tiers.discard_all(space, tag=name)
            else:
                tiers.discard(path, name)
        if tiers.purges:
            self._purging()

    def heed(self, erasures: Erasures) -> None:
        """Drop the queued writes that other processes' erasures have beaten."""
        self.forget([op for buffer in self.buffers for op in buffer.drop(erasures.beats)])

    def forget(self, ops: Sequence[Op]) -> None:
        """Drop what the tiers show of some writes of ours, which is no longer what the store has."""
        for op in ops:
            change = describe(op)
            self.invalidate(change._replace(cause=Cause.DROPPED) if change.cause is Cause.WRITTEN else change, False)

    def reset(self) -> None:
        """Drop the cached entries and break the watches, since anything may have changed."""
        self.freshness.break_all()
        self.drop_entries()

    def drop_entries(self, where: Callable[[bytes], bool] | None = None) -> None:
        self.tiers.discard_all(self.tiers.spaces.by_path.get(paths.ROOT), below=True, where=where)
        if self.tiers.purges:
            self._purging()

    def _tell(self, change: Change, foreign: bool) -> None:
        """Pass a change on to the watches and the indexes that it concerns.

        An index that rests in the tiers is found there, so that thousands of them cost an erasure nothing.
        """
        if self.freshness.by_path:
            self.freshness.notify(change, foreign)
        if change.path.endswith(paths.INDEXED) and (
            space := self.tiers.spaces.by_path.get(change.path + paths.DERIVED)
        ):
            for name in [*space.entries, *space.warm]:
                if (index := self.tiers.view(space.path, name)) is not None:
                    index.watch.tell(change, foreign)
                    if index.useless:
                        self.tiers.discard(space.path, name)


def _size(name: Any) -> int:
    if isinstance(name, type):
        return 0
    return getsizeof(name) + (sum(map(_size, name)) if type(name) is tuple else 0)
