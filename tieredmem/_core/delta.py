"""A run of plain writes, folded into their net effect.

A later write absorbs what it makes redundant: a clear drops the puts before it, a touch amends the put before it.
What is left can be applied in a fixed order (erasures, clears, invalidations, keys, logs), and laying it over a state
that already includes it changes no key. So a read need not know whether a commit under way had landed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from .._codec import paths
from .._model import Append, Clear, Erase, Invalidate, LogOp, Op, Put, Record, Remove, Touch, Trim

UNKNOWN: Any = object()  # in place of a record: it depends on what the store holds

# What CPython spends on a queued write beyond its value's bytes, here and on its way into a statement.
OP_BYTES = 400
_SPACE_BYTES = 500
_ITEM_BYTES = 150


def op_size(op: Op) -> int:
    if type(op) is Put:
        size, record = OP_BYTES + len(op.key), op.record
        if record is not None:
            size += len(record.data)
            for tag in record.tags:
                size += OP_BYTES + len(tag)
        return size
    if type(op) is Append:
        return OP_BYTES + len(op.key) + sum([_ITEM_BYTES + len(item.data) for item in op.items])
    return OP_BYTES + len(getattr(op, "key", None) or getattr(op, "tag", ""))


class _Changes:
    """What a delta does to one namespace."""

    __slots__ = ("cleared", "invalidated", "keys", "logs", "removals", "tagged")

    def __init__(self, cleared: Clear | None = None) -> None:
        self.cleared = cleared
        self.invalidated: dict[str, Invalidate] = {}
        self.keys: dict[str, Put | Touch] = {}
        self.tagged: dict[str, dict[str, None]] = {}  # keys that were put with a tag, and may still have it
        self.logs: dict[str, list[LogOp]] = {}
        self.removals = 0  # at least as many as `logs` has for any one log


class Delta:
    """The net effect of some writes, and the bytes that they hold."""

    __slots__ = ("_by_partition", "bytes", "count", "erased", "spaces")

    def __init__(self) -> None:
        self.spaces: dict[bytes, _Changes] = {}
        self.erased: dict[bytes, Erase] = {}
        self.bytes = self.count = 0
        self._by_partition: dict[bytes, set[bytes]] | None = None

    def add(self, op: Op, size: int) -> None:
        """Add an operation, and merge it with the earlier ones that it affects. `size` is `op_size(op)`."""
        self.bytes += size
        self.count += 1
        path = op.path
        if type(op) is Erase:
            for below in self._paths_within(path):
                self._refund_all(self.spaces.pop(below))
            self.erased[path] = op
            return
        changes = self.spaces.get(path)
        if changes is None:
            if self._by_partition is not None:
                self._by_partition.setdefault(paths.partition(path), set()).add(path)
            changes = self.spaces[path] = _Changes()
            self.bytes += _SPACE_BYTES + len(path)
        if type(op) is Put:
            earlier = changes.keys.get(op.key)
            if earlier is not None:
                self._refund(earlier)
                if op.guard is not None:
                    op = replace(op, under=earlier.under if type(earlier) is Put and earlier.guard else earlier)
            changes.keys[op.key] = op
            if op.record is not None and op.record.tags:
                for tag in op.record.tags:
                    changes.tagged.setdefault(tag, {})[op.key] = None
        elif isinstance(op, Touch):
            if op.key in changes.keys:
                self._refund(op)
            changes.keys[op.key] = _touched(_standing(changes.keys.get(op.key)), op)
        elif isinstance(op, Invalidate):
            if op.tag in changes.invalidated:
                self._refund(op)
            changes.invalidated[op.tag] = op
            for key in changes.tagged.pop(op.tag, ()):
                put = changes.keys[key]
                if type(put) is Put and put.record is not None and op.tag in put.record.tags:
                    changes.keys[key] = replace(put, record=None)
                    self.bytes -= op_size(put) - op_size(changes.keys[key])
        elif isinstance(op, Clear):
            self._refund_all(changes)
            self.spaces[path] = _Changes(cleared=op)
        elif isinstance(op, LogOp):
            queued = changes.logs.setdefault(op.key, [])
            while queued and type(op) is Trim and op.keep == 0:
                self._refund(queued.pop())
            changes.removals += type(op) is Remove
            queued.append(op)

    def _paths_within(self, path: bytes) -> list[bytes]:
        """Return those that it changes at or below a path. Only a delta that erases lists its paths by partition."""
        if self._by_partition is None:
            self._by_partition = {}
            for each in self.spaces:
                self._by_partition.setdefault(paths.partition(each), set()).add(each)
        near = self.spaces if paths.spans_partitions(path) else self._by_partition.get(paths.partition(path), ())
        return [each for each in near if each in self.spaces and paths.is_within(each, path)]

    def ends_with(self, op: Op) -> bool:
        """Tell whether this is the last operation on a log. Any other may be added twice."""
        changes = self.spaces.get(op.path)
        queued = changes.logs.get(op.key) if changes is not None and isinstance(op, LogOp) else None
        return bool(queued and queued[-1] is op)

    def _refund(self, op: Op) -> None:
        self.bytes -= op_size(op)
        self.count -= 1
        if type(op) is Put and op.record is not None and op.record.tags:
            tagged = self.spaces[op.path].tagged if op.path in self.spaces else {}
            for tag in op.record.tags:
                keys = tagged.get(tag, {})
                keys.pop(op.key, None)
                if not keys:
                    tagged.pop(tag, None)

    def _refund_all(self, changes: _Changes) -> None:
        for op in (*changes.keys.values(), *(op for queued in changes.logs.values() for op in queued)):
            self._refund(op)
        if changes.cleared:
            self._refund(changes.cleared)

    def without(self, unwanted: Callable[[Op], bool]) -> "Delta":
        rest = Delta()
        for op in self.held():
            if not unwanted(op):
                rest.add(op, op_size(op))
        return rest

    def absorb(self, later: "Delta") -> None:
        for op in later.held():
            self.add(op, op_size(op))

    def held(self) -> Iterator[Op]:
        """Yield `ops`, and before a guarded put, the write that it hides."""
        for op in self.ops():
            if type(op) is Put and op.under is not None:
                yield op.under
                op = replace(op, under=None)
            yield op

    def ops(self) -> list[Op]:
        """Return the operations in an order that may be applied, with those of a kind together."""
        spaces = self.spaces.items()
        ops: list[Op] = list(self.erased.values())
        ops += [changes.cleared for _, changes in spaces if changes.cleared]
        ops += [op for _, changes in spaces for op in changes.invalidated.values()]
        touches: list[Op] = []
        for changes in self.spaces.values():
            for op in changes.keys.values():
                if type(op) is Put and op.guard is None:
                    ops.append(op)
                elif (standing := _standing(op)) is not None:
                    (ops if type(standing) is Put else touches).append(standing)
        ops += touches
        ops += [op for _, changes in spaces for queued in changes.logs.values() for op in queued]
        return ops

    def erases(self, path: bytes) -> bool:
        return bool(self.erased) and not self.erased.keys().isdisjoint(paths.lineage(path))


def _standing(op: Put | Touch | None) -> Put | Touch | None:
    if op is None or op.guard is None or not op.guard.broken:
        return op
    return op.under if type(op) is Put else None


def _touched(earlier: Put | Touch | None, touch: Touch) -> Put | Touch:
    """Merge a touch with the key's earlier write, if there is one.

    A guarded touch never follows an unguarded one. See `has_touch`.
    """
    if earlier is None:
        return touch
    if isinstance(earlier, Touch):
        return replace(touch, now=earlier.now) if earlier.expires > touch.now else earlier
    return replace(earlier, record=_after_touch(earlier.record, touch))


def has_touch(deltas: Iterable[Delta], path: bytes, key: str) -> bool:
    """Tell whether the user's own `touch` of a key is queued, which one operation could not hold with a renewal."""
    queued = (delta.spaces[path].keys.get(key) for delta in deltas if path in delta.spaces)
    return any(type(op) is Touch and op.guard is None for op in queued)


def _after_touch(record: Record | None, touch: Touch) -> Record | None:
    return record._replace(expires=touch.expires) if record is not None and record.expires > touch.now else record


def overlay(deltas: Iterable[Delta], path: bytes, key: str, stored: Record | None = UNKNOWN) -> Record | None:
    """Return the key's record after `deltas`, given what is `stored`. UNKNOWN if that is needed and was not given."""
    record = stored
    for delta in deltas:
        if delta.erased and delta.erases(path):
            record = None
        changes = delta.spaces.get(path)
        if changes is None:
            continue
        known = record is not UNKNOWN and record is not None
        if changes.cleared or (known and record and not changes.invalidated.keys().isdisjoint(record.tags)):
            record = None
        op = changes.keys.get(key)
        if op is not None:
            op = _standing(op)
            if isinstance(op, Put):
                record = op.record
            elif op is not None and record is not UNKNOWN:
                record = _after_touch(record, op)
    return record


def affects(deltas: Iterable[Delta], path: bytes) -> bool:
    return any(path in delta.spaces or delta.erases(path) for delta in deltas)


def pending_keys(deltas: Iterable[Delta], path: bytes) -> Iterator[str]:
    for delta in deltas:
        if (changes := delta.spaces.get(path)) is not None:
            yield from changes.keys


def pending_logs(deltas: Iterable[Delta], path: bytes) -> Iterator[str]:
    for delta in deltas:
        if (changes := delta.spaces.get(path)) is not None:
            yield from changes.logs


def changes_log(deltas: Iterable[Delta], path: bytes, key: str) -> bool:
    """Tell whether `log_ops` has any."""
    for delta in deltas:
        changes = delta.spaces.get(path)
        if delta.erases(path) or (changes is not None and (changes.cleared or key in changes.logs)):
            return True
    return False


def most_removals(deltas: Iterable[Delta], path: bytes, key: str) -> int:
    """Return a bound on how many single items they take out of a log."""
    queued = (delta.spaces[path] for delta in deltas if path in delta.spaces)
    return sum(min(changes.removals, len(changes.logs.get(key, ()))) for changes in queued)


def log_ops(deltas: Iterable[Delta], path: bytes, key: str) -> Sequence[LogOp]:
    """Return what `deltas` do to a log, in order. Unlike writes to keys, these must be applied exactly once."""
    ops: list[LogOp] = []
    for delta in deltas:
        changes = delta.spaces.get(path)
        if delta.erases(path) or (changes is not None and changes.cleared):
            ops = [Trim(path, key, keep=0)]
        if changes is not None:
            ops += changes.logs.get(key, ())
    return ops
