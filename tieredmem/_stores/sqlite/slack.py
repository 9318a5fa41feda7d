"""Zeroes the unused middle of b-tree pages, which `secure_delete` misses.

When SQLite rebalances a tree it rebuilds pages and leaves old copies of moved rows between the cell pointers and the
cells. Deleting such a row later zeroes only its live copy. No statement short of VACUUM reaches those bytes, so they
are overwritten in the file, whose layout is fixed by https://www.sqlite.org/fileformat2.html. SQLite never reads them,
so neither a concurrent reader nor a torn write can be affected.
"""

import os
from collections.abc import Iterator
from io import FileIO
from struct import Struct

_TREE_PAGES = (1, 5)  # in a pointer map: a root, and any other page of a tree
_HEADER = Struct(">B2xHH")  # a page's kind, its number of cells, and where they start
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by kind
_LOCK_BYTE = 2**30  # the page that holds this offset is never used


def wipe(file: FileIO) -> None:
    """The caller holds the write lock, and has emptied the write-ahead log into `file`, an auto-vacuum database."""
    file.seek(16)
    size = int.from_bytes(file.read(2), "big")
    size = 65536 if size == 1 else size
    zeros = bytes(size)
    for offset, pages, start in _tree_pages(file, size):
        kind, cells, content = _HEADER.unpack_from(pages, start)
        if kind in _HEADER_BYTES:
            gap = _HEADER_BYTES[kind] + 2 * cells
            length = min(content or 65536, size) - gap
            if length > 0 and not pages.startswith(zeros[:length], start + gap):
                file.seek(offset + start + gap)
                file.write(zeros[:length])
    os.fsync(file.fileno())


def _tree_pages(file: FileIO, size: int) -> Iterator[tuple[int, bytes, int]]:
    """For each: the offset of a run of pages, the run, and the page's place in it. A run starts with its map."""
    run = (size // 5 + 1) * size
    for offset in range(size, os.fstat(file.fileno()).st_size, run):
        file.seek(offset)
        pages = file.read(run)
        map_at = size if offset == _LOCK_BYTE else 0
        starts = range(map_at + size, len(pages) - size + 1, size)
        for start, role in zip(starts, pages[map_at : map_at + size : 5], strict=False):
            if role in _TREE_PAGES and offset + start != _LOCK_BYTE:
                yield offset, pages, start
