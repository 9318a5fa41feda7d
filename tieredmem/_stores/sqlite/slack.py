"""Zeroes the unused middle of b-tree pages, which `secure_delete` misses.

When SQLite rebalances a tree it rebuilds pages and leaves old copies of moved rows between the cell pointers and the
cells. Deleting such a row later zeroes only its live copy. No statement short of VACUUM reaches those bytes, so they
are overwritten in the file, whose layout is fixed by https://www.sqlite.org/fileformat2.html. SQLite never reads them,
so neither a concurrent reader nor a torn write can be affected.

So that an erasure need not read the whole file, every checkpoint wipes the pages that it copied, and then *marks* the
file by giving its modification time a particular fraction of a second. A marked file has slack only in pages that are
still in the write-ahead log. Any other write to it (another program's checkpoint, or ours cut short) removes the mark,
as does a file system with coarse times; the next erasure then wipes every page.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from struct import Struct
from typing import BinaryIO

_TREE_PAGES = (1, 5)  # in a pointer map: a root, and any other page of a tree
_HEADER = Struct(">B2xHH")  # a page's kind, its number of cells, and where they start
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # by kind
_LOCK_BYTE = 2**30  # the page that holds this offset is never used
_MARK = 271_828_100  # nanoseconds, in steps of 100 for NTFS
_FRAMES_AT_ONCE = 256
_ZEROS = memoryview(bytes(65536))
LOG_HEADER, FRAME_HEADER = 32, 24


def is_marked(path: str) -> bool:
    return os.stat(path).st_mtime_ns % 10**9 == _MARK


def mark(path: str) -> None:
    with suppress(OSError):  # only the file's owner may
        times = os.stat(path)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns // 10**9 * 10**9 + _MARK))


def wipe_copied(file: FileIO, log: BinaryIO, frames: int, size: int) -> None:
    """The write-ahead log has that many frames of pages of that size, and all have just been copied into `file`."""
    newest: dict[int, tuple[int, int] | None] = {}
    log.seek(LOG_HEADER)
    for done in range(0, frames, _FRAMES_AT_ONCE):
        read = log.read(min(_FRAMES_AT_ONCE, frames - done) * (FRAME_HEADER + size))
        for at in range(0, len(read), FRAME_HEADER + size):
            newest[int.from_bytes(read[at : at + 4], "big")] = _used_gap(read, at + FRAME_HEADER, size)
    gaps = sorted((page, gap) for page, gap in newest.items() if page > 2 and gap)
    end, run, roles, roles_of = os.fstat(file.fileno()).st_size, size // 5 + 1, b"", 0
    for page, (start, length) in gaps:
        map_page = (page - 2) // run * run + 2
        map_page += (map_page - 1) * size == _LOCK_BYTE
        if page > map_page and page * size <= end:
            if roles_of != map_page:
                file.seek((map_page - 1) * size)
                roles, roles_of = file.read(size), map_page
            if roles[5 * (page - map_page - 1)] in _TREE_PAGES:
                _write_zeros(file, (page - 1) * size + start, length)
    if gaps:
        os.fsync(file.fileno())


def wipe(file: FileIO) -> None:
    """The caller holds the write lock, and has emptied the write-ahead log into `file`, an auto-vacuum database."""
    file.seek(16)
    size = int.from_bytes(file.read(2), "big")
    size = 65536 if size == 1 else size
    for offset, pages, start in _tree_pages(file, size):
        if gap := _used_gap(pages, start, size):
            _write_zeros(file, offset + start + gap[0], gap[1])
    os.fsync(file.fileno())


def _used_gap(pages: bytes, start: int, size: int) -> tuple[int, int] | None:
    """If the page at `start` is a tree's: the place and length of its gap, unless that is all zeros."""
    kind, cells, content = _HEADER.unpack_from(pages, start)
    gap = _HEADER_BYTES.get(kind, size) + 2 * cells
    length = min(content or 65536, size) - gap
    return (gap, length) if length > 0 and not pages.startswith(_ZEROS[:length], start + gap) else None


def _write_zeros(file: FileIO, offset: int, length: int) -> None:
    if hasattr(os, "pwrite"):  # which gives up the GIL once, not twice
        os.pwrite(file.fileno(), _ZEROS[:length], offset)
    else:
        file.seek(offset)
        file.write(_ZEROS[:length])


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
