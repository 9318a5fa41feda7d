"""The tiers, the write buffer and the watches, kept in step.

The invariant is that the tiers equal the store with the buffer laid over it, as of the feed's position. So our own
writes come in through `accept`, and every other cause of staleness through `invalidate`.
"""

from collections.abc import Callable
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
    Erase,
    Invalidate,
    LogOp,
    Op,
    Put,
    Record,
    Touch,
    Trim,
    describe,
    versions,
)
from ..errors import DecodeError
from ..metrics._stats import Counts
from .buffer import Buffer
from .curve import Reads
from .delta import UNKNOWN, overlay
from .entry import MAIN, WINDOW, Entry
from .erasures import Erasures
from .freshness import Freshness
from .interest import Interest
from .logview import LogView
from .payloads import NO_VALUE
from .score import disk_rank
from .tiers import MISS, Tiers

Answer = tuple[Entry | Record | None, Any]  # a Record if it has expired. The value is then MISS, as it is for None


class Cache:
    """All that a memory knows without asking its store."""

    def __init__(self, codec: Codec, tiers: Tiers, counts: Counts, purging: Callable[[], None]) -> None:
        """`purging` is called when the tiers have work left for `Tiers.purge_some`."""
        self.codec = codec
        self.tiers = tiers
        self.counts = counts
        self.buffer = Buffer()
        self.freshness = Freshness()
        self._purging = purging

    def follow_partitions(self, selective: bool) -> None:
        """For a new store, which has a feed that can leave out partitions or has not."""
        self.freshness.interest = self.tiers.spaces.interest = Interest() if selective else None
        for space in self.tiers.spaces.by_path.values():
            self.tiers.spaces.follow(space)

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
        """Safe from another thread."""
        counts = self.counts
        return Reads(self.tiers.l1_hits + counts.l1_hits + counts.l2_hits, counts.l3_hits, counts.misses)

    def decode(self, data: bytes) -> Any:
        try:
            return self.codec.decode(data)
        except DecodeError:
            self.counts.decode_errors += 1
            raise

    def peek(self, path: bytes, key: str) -> Record | None:
        """The key's record, even if expired, or UNKNOWN. It counts no read."""
        entry = self.tiers.find(path, key)
        return overlay(self.buffer.deltas, path, key) if entry is None else self.tiers.record(entry)

    def look_up(self, path: bytes, key: str) -> tuple[Answer | None, str]:
        """For a caller who has passed the gate: the answer, if RAM has it, and the tier that gave it or must."""
        tiers = self.tiers
        entry = tiers.find(path, key)
        if entry is None:
            record = overlay(self.buffer.deltas, path, key)
            return (
                (None, "l3") if record is UNKNOWN else (self.deliver(path, key, record, record is not None), "buffer")
            )
        tier = "l1" if entry.place is MAIN or entry.place is WINDOW else "l2"
        try:
            if (value := tiers.hit(entry, True)) is not MISS:
                return (entry, value), tier
            if not entry.version or entry.expires <= tiers.clock():
                self.counts.misses += 1
                return (tiers.record(entry), MISS), "miss"
            record = Record(
                b"", entry.version, entry.expires, entry.importance, entry.stale, entry.tags, None, entry.maker
            )
            value = tiers.promote(entry)  # which may drop the entry again
        except DecodeError:
            self.counts.decode_errors += 1
            raise
        self.counts.l2_hits += tier == "l2"
        return (record, value), tier

    def deliver(self, path: bytes, key: str, record: Record | None, admit: bool) -> Answer:
        """Count a read that the store or the buffer has answered. With `admit`, the record is known to be current."""
        if record is None or (record.expires != NEVER and record.expires <= self.tiers.clock()):
            self.counts.misses += 1
            return self.note(path, key, record, admit and record is None), MISS
        value = self.decode(record.data)
        self.counts.l3_hits += 1
        if admit:
            self.tiers.put(path, key, record, value, True)
        return record, value

    def note(self, path: bytes, key: str, record: Record | None, admit: bool) -> Record | None:
        """`deliver`, without decoding or counting."""
        if admit and record is None:
            self.tiers.put_absent(path, key)
        elif admit and record is not None and record.expires > self.now():
            self.tiers.put(path, key, record)
        return record

    def accept(self, op: Op, size: int, hint: Any = NO_VALUE) -> None:
        """Take a write of `op_size(op)`. `hint` is a put's value, or an append's importance."""
        self.buffer.add(op, size)
        self.counts.writes += 1
        self.show(op, hint)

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
        entry = self.tiers.find(op.path, op.key)
        if entry is None:
            return
        if not (type(op) is Append or (type(op) is Trim and op.through is None)):
            self.tiers.discard(op.path, op.key)  # it names a position, and the view may not know which were issued
            return
        view: LogView = entry.payload
        view.apply(op)
        view.shorten()
        if importance is not NO_VALUE:
            view.importance = importance
        self.tiers.put_view(op.path, op.key, view)

    def invalidate(self, change: Change, foreign: bool) -> None:
        self._tell(change, foreign)
        tiers, (cause, path, names) = self.tiers, change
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
        for op in self.buffer.drop(erasures.beats):
            change = describe(op)
            self.invalidate(change._replace(cause=Cause.DROPPED) if change.cause is Cause.WRITTEN else change, False)

    def reset(self) -> None:
        """Anything may have changed."""
        self.freshness.break_all()
        self.drop_entries()

    def drop_entries(self, where: Callable[[bytes], bool] | None = None) -> None:
        self.tiers.discard_all(self.tiers.spaces.by_path.get(paths.ROOT), below=True, where=where)
        if self.tiers.purges:
            self._purging()

    def _tell(self, change: Change, foreign: bool) -> None:
        """An index that rests in the tiers is found there, so that thousands of them cost an erasure nothing."""
        if self.freshness.by_path:
            self.freshness.notify(change, foreign)
        if change.path.endswith(paths.INDEXED) and (
            space := self.tiers.spaces.by_path.get(change.path + paths.DERIVED)
        ):
            for entry in list(space.entries.values()):
                entry.payload.watch.tell(change, foreign)
                if entry.payload.useless:
                    self.tiers.discard(space.path, entry.key)
