"""A part as the columns that `commit.sql` takes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import Any, NamedTuple
from zlib import crc32

from ..._codec import paths
from ..._model import Address, Append, Cause, Clear, Commit, Erase, Invalidate, Op, Put, Touch, Trim, is_wide
from ..protocol import pack_notes
from ..servers.shard_commits import ShardCommit, mark, sealed, tag_marks

EVERY_PARTITION = 0

_LOG_KINDS = frozenset({"append", "item", "trim", "remove"})


class Step(NamedTuple):
    """One row of the arrays that the commit function takes."""

    kind: str
    part: bytes
    rest: bytes
    partition: int
    whole: int | None = None  # a version; a tag's mark; how many items are appended, or kept
    bound: int | None = None  # a position; how many tags a put has
    expires: float | None = None
    other: float | None = None  # a put's importance; otherwise the time that expiry is judged at
    stale: float | None = None
    rank: float | None = None
    notes: bytes | None = None  # after the marks of the tags
    value: bytes | None = None  # or where a range ends


def part_of(path: bytes) -> bytes:
    """Return a path's part, which is its first two segments.

    Unlike the partition, that includes reserved ones, so parts sort like addresses.
    """
    return path[: path.find(b"\0", path.find(b"\0") + 1) + 1] or path


def place(address: Address) -> tuple[bytes, bytes]:
    part = part_of(address[0])
    return part, paths.order(address)[len(part) :]


def place_of_bound(bound: bytes) -> tuple[bytes, bytes]:
    """Split a bound into its part and the rest. It may be any bytes that addresses are compared with."""
    end = 0
    for _ in range(2):
        if bound[end : end + 1] == b"\0":  # a key follows
            break
        if not (end := bound.find(b"\0", end) + 1):
            return bound, b""
    return bound[:end], bound[end:]


def partition_id(path: bytes) -> int:
    """Return the number that stands for a path's partition.

    It is a digest, whose lowest ten bits choose the row of `floors`. Part of the stored format.
    """
    partition = paths.partition(path)
    return int.from_bytes(paths.digest(partition), "big", signed=True) & ~1023 | crc32(partition) & 1023


class _Paths(dict[bytes, tuple[bytes, bytes, int]]):
    """For one commit: each path's part, the start of its keys' rest, and its partition."""

    def __missing__(self, path: bytes) -> tuple[bytes, bytes, int]:
        found = self[path] = *place((path, "")), partition_id(path)
        return found

    def at(self, path: bytes, key: str) -> tuple[bytes, bytes, int]:
        part, start, partition = self[path]
        return part, start + paths.to_bytes(key), partition


def _steps_for(op: Op, known: _Paths) -> list[Step]:
    if isinstance(op, Erase) and part_of(op.path + b"x\0") != part_of(op.path):
        return [Step("partitions", op.path, b"", known[op.path][2], value=op.path + paths.END)]
    if isinstance(op, Erase | Clear):
        part = part_of(op.path)
        rest = op.path[len(part) :] + (b"\0" if isinstance(op, Clear) else b"")
        return [Step("range", part, rest, known[op.path][2], value=rest + paths.END)]
    if isinstance(op, Invalidate):
        tag = int.from_bytes(mark(Cause.INVALIDATED, op.path, op.tag), "big", signed=True)
        return [Step("invalidate", *known[op.path], tag)]
    at = known.at(op.path, op.key)
    if isinstance(op, Put):
        if op.record is None:
            return [Step("delete", *at)]
        data, version, expires, importance, stale, tags, rank, _ = op.record
        notes = pack_notes(op.record)
        packed = notes and tag_marks(op.path, tags) + notes
        return [Step("put", *at, version, len(tags), expires, importance, stale, rank, packed, sealed(data))]
    if isinstance(op, Touch):
        return [Step("touch", *at, expires=op.expires, other=op.now)]
    if isinstance(op, Append):
        items = (Step("item", *at, value=sealed(item.data)) for item in op.items)
        return [Step("append", *at, len(op.items), expires=op.expires, other=op.now), *items]
    return [Step("trim", *at, op.keep, op.through) if isinstance(op, Trim) else Step("remove", *at, bound=op.position)]


def _in_runs(steps: list[Step]) -> list[list[Step]]:
    """Group the steps into runs that one statement can take together. A statement can change a row only once."""
    runs = []
    for kind, group in groupby(steps, lambda s: "log" if s.kind in _LOG_KINDS else s.kind.replace("delete", "put")):
        if kind == "put":
            last = {(step.part, step.rest): step for step in group}
            runs += [[step for step in last.values() if step.kind == each] for each in ("delete", "put")]
        elif kind == "touch":
            touched: set[tuple[bytes, bytes]] = set()
            runs.append([])
            for step in group:
                if (step.part, step.rest) in touched:
                    touched = set()
                    runs.append([])
                touched.add((step.part, step.rest))
                runs[-1].append(step)
        else:
            runs.append(list(group))
    return list(filter(None, runs))


def _records(part: ShardCommit, writer: int, known: _Paths) -> Iterator[tuple[int, int, bytes, bytes]]:
    """Yield the feed's rows for a commit: each a partition, a writer, marks and changes."""
    shares: defaultdict[int, ShardCommit] = defaultdict(ShardCommit)
    for op in part.ops:
        shares[EVERY_PARTITION if is_wide(op) else known[op.path][2]].ops.append(op)
    for sweep in part.sweeps:
        shares[known[sweep.address[0]][2]].sweeps.append(sweep)
    for candidate in part.evict:
        shares[known[candidate.path][2]].evict.append(candidate)
    for partition, share in shares.items():
        if share.ops:
            changes, marks = share.record()
            yield partition, writer, marks, changes
        if share.sweeps or share.evict:
            yield partition, 0, b"", share.dropped()


def _record_columns(part: ShardCommit, writer: int, known: _Paths) -> list[Any]:
    rows = list(_records(part, writer, known))
    partitions, writers, marks, changes = zip(*rows, strict=True) if rows else [()] * 4
    records = list(map(bytes.__add__, marks, changes))
    starts = list(accumulate(map(len, records), initial=1))[:-1]
    return [partitions, writers, starts, list(map(len, marks)), list(map(len, changes)), b"".join(records)]


def arguments(commit: Commit, part: ShardCommit) -> list[Any]:
    """Return the arguments of `apply_commit`, from `erasing` on."""
    known = _Paths()
    steps = [
        *(Step("expect", *known.at(*at), r and r.version, expires=r and r.expires) for at, r in part.expected),
        *(Step("expect log", *known.at(*at), version or None) for at, version in part.expected_logs),
    ]
    expectations, ends = len(steps), []
    upkeep = (
        [Step("delete", *known.at(*each.address), other=each.before) for each in part.sweeps if not each.is_log],
        [Step("sweep log", *known.at(*each.address), other=each.before) for each in part.sweeps if each.is_log],
        [Step("delete", *known.at(each.path, each.key), each.version) for each in part.evict],
        [Step("rerank", *known.at(each.path, each.key), each.version, rank=each.rank) for each in part.rerank],
    )
    for run in (*_in_runs([step for op in part.ops for step in _steps_for(op, known)]), *filter(None, upkeep)):
        steps += run
        ends.append(len(steps))
    wide = any(type(op) is Erase and paths.spans_partitions(op.path) for op in part.ops)
    slots = {partition: slot for slot, partition in enumerate({step.partition for step in steps}, 1)}
    guarded = list({EVERY_PARTITION, *(known[guard.path][2] for guard in part.guards)})
    # Values go end to end as one argument, since arrays are sent as text.
    columns: list[Any] = list(zip(*steps, strict=True))[:-1] if steps else [()] * (len(Step._fields) - 1)
    columns[3] = [slots[partition] for partition in columns[3]]
    values = [step.value or b"" for step in steps]
    lengths = list(map(len, values))
    starts = list(accumulate(lengths, initial=1))[:-1]
    return [
        [paths.digest(op.path) for op in part.ops if type(op) is Erase],
        *(list(slots), wide, *(commit.seen[:2] if part.guards else ("", "")), part.guard_marks(), guarded),
        *(min(commit.claim, 2.0), expectations, ends, *columns, starts, lengths, b"".join(values)),
        *_record_columns(part, commit.writer, known),
    ]
