"""Records and parts as the Lua scripts take them. `rows.lua` describes the fields."""

from math import isnan, nan
from struct import Struct
from typing import Any

from msgpack import packb

from ..._codec import paths
from ..._model import Address, Append, Cause, Clear, Erase, Invalidate, Op, Put, Record, Touch, Trim
from ..protocol import make_record, pack_notes
from ..servers.shard_commits import ShardCommit, mark, sealed, tag_marks, unsealed

ENTRY = Struct(">8xqddddHI")  # the scripts put a row's era first
HEAD = Struct(">8xQQQd8x")
_IDENTITY = Struct(">qd")  # an entry's version and expiry
_ERA = 8  # bytes
LARGEST = 2**52  # Lua's numbers are floats


def pack(*arguments: Any) -> bytes:
    """Pack a script's arguments as msgpack, with bytes as strings. The server's msgpack predates the type for bytes."""
    data: bytes = packb(arguments, use_bin_type=False)
    return data


def entry_field(address: Address) -> bytes:
    return b"e" + paths.order(address)


def log_field(address: Address) -> bytes:
    return b"l" + paths.order(address)


def eight(number: int) -> bytes:
    return number.to_bytes(8, "big")


def unpack_record(stored: bytes) -> Record:
    version, expires, importance, stale, rank, count, length = ENTRY.unpack_from(stored)
    start = ENTRY.size + 8 * count
    notes, data = stored[start : start + length], unsealed(stored[start + length :])
    return make_record(data, version, expires, importance, stale, notes, None if isnan(rank) else rank)


def _pack_record(path: bytes, record: Record) -> bytes:
    data, version, expires, importance, stale, tags, rank, _ = record
    packed = pack_notes(record) or b""
    header = ENTRY.pack(version, expires, importance, stale, nan if rank is None else rank, len(tags), len(packed))
    return b"".join((header[_ERA:], tag_marks(path, tags), packed, sealed(data)))


def _maybe(number: float | None) -> float | bool:
    """Return a number as a script takes it: False for None, and an integer no larger than `LARGEST`.

    Lua's lists cannot hold nil.
    """
    return False if number is None else min(number, LARGEST) if type(number) is int else number


def _step(op: Op) -> tuple[Any, ...]:
    if isinstance(op, Put):
        field = entry_field((op.path, op.key))
        return ("delete", field) if op.record is None else ("put", field, _pack_record(op.path, op.record))
    if isinstance(op, Erase):
        return "erase", op.path, paths.digest(op.path)
    if isinstance(op, Clear):
        return "clear", op.path + b"\0"
    if isinstance(op, Invalidate):
        return "invalidate", op.path + b"\0", mark(Cause.INVALIDATED, op.path, op.tag)
    if isinstance(op, Touch):
        return "touch", entry_field((op.path, op.key)), op.now, op.expires
    field = log_field((op.path, op.key))
    if isinstance(op, Append):
        return "append", field, op.now, _maybe(op.expires), [sealed(item.data) for item in op.items]
    if isinstance(op, Trim):
        return "trim", field, _maybe(op.keep), _maybe(op.through)
    return "remove", field, _maybe(op.position)


def steps(part: ShardCommit) -> list[tuple[Any, ...]]:
    return [
        *map(_step, part.ops),
        *(("sweep", (log_field if each.is_log else entry_field)(each.address), each.before) for each in part.sweeps),
        *(("evict", entry_field((each.path, each.key)), eight(each.version)) for each in part.evict),
        *(("rerank", entry_field((each.path, each.key)), eight(each.version), each.rank) for each in part.rerank),
    ]


def expectations(part: ShardCommit) -> list[tuple[bytes, int, int, bytes]]:
    """Return the checks that must pass for the commit to apply.

    Each is a field, the first and last of its bytes to compare, and what they must be.
    """
    return [
        *((entry_field(at), 9, 24, _IDENTITY.pack(r.version, r.expires) if r else b"") for at, r in part.expected),
        *((log_field(at), 17, 24, eight(version) if version else b"") for at, version in part.expected_logs),
    ]


def only_removes(part: ShardCommit) -> bool:
    """Tell whether a part of a commit neither stores an entry nor appends to a log.

    Such a part is let through when the server's memory is full.
    """
    return not any(type(op) is Append or (type(op) is Put and op.record is not None) for op in part.ops)


def footprint(field: bytes, size: int, tags: int) -> int:
    """Return the bytes that `storing.lua` counts for an entry."""
    return size + (1 + tags) * (2 * len(field) + 150)


def evictable_bytes(part: ShardCommit) -> int:
    puts = ((op, op.record) for op in part.ops if type(op) is Put and op.record and op.record.rank is not None)
    return sum(footprint(entry_field((op.path, op.key)), len(each.data), len(each.tags)) for op, each in puts)
