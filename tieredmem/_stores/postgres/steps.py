"""A part as the columns that `commit.sql` takes."""

from itertools import accumulate, groupby
from typing import Any, NamedTuple
from zlib import crc32

from ..._codec import paths
from ..._model import Address, Append, Cause, Clear, Erase, Invalidate, Op, Put, Touch, Trim
from ..protocol import pack_tags
from ..servers.shard_commits import ShardCommit, mark, sealed, tag_marks

LOCKS = 1024  # rows of `shards`. Part of the stored format

_LOG_KINDS = frozenset({"append", "item", "trim", "remove"})


class Step(NamedTuple):
    """One row of the arrays that the commit function takes."""

    kind: str
    part: bytes
    rest: bytes
    shard: int
    whole: int | None = None  # a version; a tag's mark; how many items are appended, or kept
    bound: int | None = None  # a position; how many tags a put has
    expires: float | None = None
    other: float | None = None  # a put's importance; otherwise the time that expiry is judged at
    stale: float | None = None
    rank: float | None = None
    tags: bytes | None = None  # their marks, and then themselves
    value: bytes | None = None  # or where a range ends; or the start of the addresses that a tag applies to


def part_of(path: bytes) -> bytes:
    """Its first two segments. Unlike the partition, that includes reserved ones, so parts sort like addresses."""
    return path[: path.find(b"\0", path.find(b"\0") + 1) + 1] or path


def place(address: Address) -> tuple[bytes, bytes]:
    part = part_of(address[0])
    return part, paths.order(address)[len(part) :]


def place_of_bound(bound: bytes) -> tuple[bytes, bytes]:
    """For any bytes that addresses are compared with."""
    end = 0
    for _ in range(2):
        if bound[end : end + 1] == b"\0":  # a key follows
            break
        if not (end := bound.find(b"\0", end) + 1):
            return bound, b""
    return bound[:end], bound[end:]


def lock_of(path: bytes) -> int:
    return crc32(paths.partition(path)) % LOCKS + 1


def _at(path: bytes, key: str) -> tuple[bytes, bytes, int]:
    return *place((path, key)), lock_of(path)


def _steps_for(op: Op) -> list[Step]:
    if isinstance(op, Erase) and part_of(op.path + b"x\0") != part_of(op.path):
        return [Step("partitions", op.path, b"", lock_of(op.path), value=op.path + paths.END)]
    if isinstance(op, Erase | Clear):
        part = part_of(op.path)
        rest = op.path[len(part) :] + (b"\0" if isinstance(op, Clear) else b"")
        return [Step("range", part, rest, lock_of(op.path), value=rest + paths.END)]
    if isinstance(op, Invalidate):
        tag = int.from_bytes(mark(Cause.INVALIDATED, op.path, op.tag), "big", signed=True)
        return [Step("invalidate", b"", b"", lock_of(op.path), tag, value=op.path + b"\0")]
    at = _at(op.path, op.key)
    if isinstance(op, Put):
        if op.record is None:
            return [Step("delete", *at)]
        data, version, expires, importance, stale, tags, rank = op.record
        packed = tag_marks(op.path, tags) + (pack_tags(tags) or b"") if tags else None
        return [Step("put", *at, version, len(tags), expires, importance, stale, rank, packed, sealed(data))]
    if isinstance(op, Touch):
        return [Step("touch", *at, expires=op.expires, other=op.now)]
    if isinstance(op, Append):
        items = (Step("item", *at, value=sealed(item.data)) for item in op.items)
        return [Step("append", *at, len(op.items), expires=op.expires, other=op.now), *items]
    return [Step("trim", *at, op.keep, op.through) if isinstance(op, Trim) else Step("remove", *at, bound=op.position)]


def _in_runs(steps: list[Step]) -> list[list[Step]]:
    """Steps that one statement can take together. It can change a row only once."""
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


def arguments(part: ShardCommit) -> tuple[list[int], list[Any]]:
    """The rows to lock; and the number of expectations, where each run of steps ends, and the steps' columns."""
    steps = [
        *(Step("expect", *_at(*at), r and r.version, expires=r and r.expires) for at, r in part.expected),
        *(Step("expect log", *_at(*at), version or None) for at, version in part.expected_logs),
    ]
    expectations, ends = len(steps), []
    upkeep = (
        [Step("delete", *_at(*each.address), other=each.before) for each in part.sweeps if not each.is_log],
        [Step("sweep log", *_at(*each.address), other=each.before) for each in part.sweeps if each.is_log],
        [Step("delete", *_at(each.path, each.key), each.version) for each in part.evict],
        [Step("rerank", *_at(each.path, each.key), each.version, rank=each.rank) for each in part.rerank],
    )
    for run in (*_in_runs([step for op in part.ops for step in _steps_for(op)]), *filter(None, upkeep)):
        steps += run
        ends.append(len(steps))
    wide = any(type(op) is Erase and paths.spans_partitions(op.path) for op in part.ops)
    locks = range(1, LOCKS + 1) if wide else {step.shard for step in steps}
    # Values go end to end as one argument, since arrays are sent as text.
    columns = list(zip(*steps, strict=True))[:-1] if steps else [()] * (len(Step._fields) - 1)
    values = [step.value or b"" for step in steps]
    lengths = list(map(len, values))
    starts = list(accumulate(lengths, initial=1))[:-1]
    return list(locks), [expectations, ends, *columns, starts, lengths, b"".join(values)]
