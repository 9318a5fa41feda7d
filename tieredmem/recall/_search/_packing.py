"""Named arrays as a run of parts: first a table of them, and then their bytes."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import msgpack
import numpy as np

from ..._layers.snapshots import PART_BYTES
from ._bm25 import Array

_STRINGS_AT_ONCE = 4096  # no other thread runs while msgpack does


def to_parts(arrays: Mapping[str, Array]) -> Iterator[bytes]:
    """Split arrays into parts of bytes, the first of which describes them.

    Zeros at an array's end are left out, so its spare rows take no room.
    """
    flat = {name: _bytes_of(array) for name, array in arrays.items()}
    used = {name: _used(data) for name, data in flat.items()}
    table = msgpack.packb([[name, array.dtype.str, array.shape, used[name]] for name, array in arrays.items()])
    slices = (
        data[start : min(start + PART_BYTES, used[name])]
        for name, data in flat.items()
        for start in range(0, used[name], PART_BYTES)
    )
    return chain([table], (each.tobytes() for each in slices))


async def from_parts(parts: AsyncIterator[bytes]) -> dict[str, Array]:
    """Rebuild the arrays that `to_parts` split. Raises ValueError if the parts end too soon."""
    arrays: dict[str, Array] = {}
    for name, kind, shape, used in msgpack.unpackb(await _next(parts)):
        data = _bytes_of(arrays.setdefault(name, np.zeros(shape, kind)))
        for start in range(0, used, PART_BYTES):
            data[start : min(start + PART_BYTES, used)] = np.frombuffer(await _next(parts), np.uint8)
    return arrays


async def _next(parts: AsyncIterator[bytes]) -> bytes:
    if (part := await anext(parts, None)) is None:
        raise ValueError("a snapshot is cut short")
    return part


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _used(data: Array) -> int:
    for end in range(len(data), 0, -PART_BYTES):
        start = max(0, end - PART_BYTES)
        if data[start:end].any():
            return end - int((data[start:end][::-1] != 0).argmax())
    return 0


def pack_list(values: Sequence[Any]) -> Array:
    packer = msgpack.Packer(unicode_errors="surrogatepass")
    runs = (packer.pack(values[start : start + _STRINGS_AT_ONCE]) for start in range(0, len(values), _STRINGS_AT_ONCE))
    return np.frombuffer(b"".join(runs), np.uint8)


def unpack_list(packed: Array) -> Iterator[Any]:
    unpacker = msgpack.Unpacker(unicode_errors="surrogatepass", max_buffer_size=0)
    unpacker.feed(packed.data)
    for run in unpacker:
        yield from run
