"""The feed's records, with the index that lets a follower be sent only its partitions. See `publishing.lua`."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from struct import Struct

from msgpack import Packer, Unpacker

from ..._codec import paths
from ..._model import Cause, Change, Op, describe, is_wide
from ..changes import unpack_records
from ..servers.shard_commits import ShardCommit, mark

_EVERYONE = bytes(8)
_HEADER, _SLICE = Struct(">QII"), Struct(">8sII")


def digest(partition: bytes) -> bytes:
    return blake2b(partition, digest_size=8, person=b"partition").digest()


def _record(writer: int, slices: Mapping[bytes | None, Sequence[Change]], marks: bytes = b"") -> bytes:
    """Pack changes into a record of the feed, which is empty if there are none.

    `slices` go by partition, and wide changes by None.
    """
    if not slices:
        return b""
    packer = Packer(unicode_errors="surrogatepass")
    pieces, index = [packer.pack_array_header(sum(map(len, slices.values())))], []
    start = len(pieces[0])
    for partition, changes in slices.items():
        pieces.append(piece := b"".join(map(packer.pack, changes)))
        index.append(_SLICE.pack(_EVERYONE if partition is None else digest(partition), start, len(piece)))
        start += len(piece)
    header = _HEADER.pack(writer, len(index), len(marks))
    return b"".join((header, *index, marks, *pieces))


def record_of(writer: int, ops: Iterable[Op]) -> bytes:
    """Return the feed's record of these operations, which is empty if there are none."""
    names: dict[tuple[Cause, bytes], dict[str, None]] = {}
    slices: dict[bytes | None, list[tuple[Cause, bytes]]] = {}
    for op in ops:
        cause, path, named = describe(op)
        if (found := names.get((cause, path))) is None:
            found = names[cause, path] = {}
            slices.setdefault(None if is_wide(op) else paths.partition(op.path), []).append((cause, path))
        for name in named:
            found[name] = None
    marks = b"".join([mark(cause, path, name) for (cause, path), found in names.items() for name in found or ("",)])
    changes = {partition: [Change(*each, list(names[each])) for each in some] for partition, some in slices.items()}
    return _record(writer, changes, marks)


def record_of_upkeep(part: ShardCommit) -> bytes:
    """Return the feed's record of what a commit sweeps and evicts.

    It has no writer, so that the one who sweeps hears of it too.
    """
    slices: dict[bytes | None, list[Change]] = {}
    for path, key in (*(sweep.address for sweep in part.sweeps), *((each.path, each.key) for each in part.evict)):
        slices.setdefault(paths.partition(path), []).append(Change(Cause.DROPPED, path, (key,)))
    return _record(0, slices)


def changes_in(found: Iterable[bytes | list[bytes]]) -> list[Change] | None:
    """Unpack the changes that were read from the feed, or return None if any cannot be understood.

    Each of `found` is the changes of a whole record, or a slice in a list.
    """
    whole, slices = [], Unpacker(unicode_errors="surrogatepass", max_buffer_size=0)
    for each in found:
        if isinstance(each, bytes):
            whole.append(each)
        else:
            slices.feed(each[0])
    try:
        sliced = [Change(Cause(cause), path, names) for cause, path, names in slices]
    except (ValueError, TypeError):
        return None
    return None if (changes := unpack_records(whole)) is None else changes + sliced
