"""Reads an export twice: first to check every line, and then to write it, a page at a time."""

import logging
import os
import tempfile
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack
from time import monotonic
from typing import IO, Any

from .._codec.limits import MAX_BYTES
from .._core.atomics import Atomic, Snapshot
from .._core.ordered import Ordered, Row, placer_at
from .._engine.engine import Engine
from .._formats.entries import upgrade_export_line
from .._model import Append, Op, Put
from .._threads.waiting import Waiter, offload
from ..errors import ClosedError, ExportFormatError, StoreError
from . import lines
from .files import File, refuse_store
from .full_scan import Progress

logger = logging.getLogger("tieredmem")

_LINES, _CHARACTERS = 256, 2**20
_LONGEST_LINE = 8 * MAX_BYTES  # an escape takes six characters for one byte


async def import_(engine: Engine, path: bytes, source: File, progress: Progress = lambda _count: None) -> int:
    began, erased = monotonic(), list[bytes]()
    with ExitStack() as stack:
        logs = engine.writer.erasure_logs
        logs[id(erased)] = erased
        stack.callback(logs.pop, id(erased))
        await engine.runtime.ready()
        if isinstance(source, str | os.PathLike):
            refuse_store(name := os.path.expanduser(source), engine.backend.file)
            source = stack.enter_context(await offload(open, name, "rb"))
        elif not hasattr(source, "readline"):
            raise TypeError(f"import_ takes a path or a file, not {type(source).__name__}")
        start, spool = 0, None
        try:
            start = source.tell()
            source.seek(start)
        except (OSError, AttributeError):  # a pipe can be read only once
            spool = stack.enter_context(tempfile.TemporaryFile())
        now = engine.cache.now()
        pages, total = _pages(source, path, now, spool), 0
        while (ops := await offload(next, pages, None)) is not None:
            total += _values_in(ops)
            progress(0)
        source = spool or source
        source.seek(start)
        return await _write(engine, _pages(source, path, now, None), total, progress, began, erased)


async def _write(
    engine: Engine, pages: Iterator[list[Op]], total: int, progress: Progress, began: float, erased: list[bytes]
) -> int:
    """Write an import's pages to the store, and return the number of values in them.

    The whole import counts as issued when it `began`, so an erasure since then beats all of it.
    """
    values = 0
    try:
        while (ops := await offload(next, pages, None)) is not None:
            with engine.runtime.lock:
                kept = [op for op in ops if not op.path.startswith(tuple(erased))] if erased else ops
                waiters = _queue(engine, kept, began)
            for waiter in waiters:
                await waiter
            values += (count := _values_in(ops))
            progress(count)
        await engine.writer.commit(sync=True)
    except BaseException as error:
        how_far = f"the import stopped after {values:,} of {total:,} values; run it again to get the whole"
        if isinstance(error, StoreError | ClosedError):
            raise type(error)(f"{error}; {how_far}") from error
        logger.warning(how_far)  # nobody reads a cancellation
        error.add_note(how_far)
        raise
    return values


def _queue(engine: Engine, ops: list[Op], began: float) -> list[Awaitable[Any]]:
    """Queue a page's writes. The rows of rankings and queues go by atomics, which put them in their places."""
    plain: list[Op] = []
    rows: dict[bytes, dict[str, Row]] = {}
    for op in ops:
        if type(op) is Put and op.record is not None and placer_at(op.path) is not None:
            rows.setdefault(op.path, {})[op.key] = engine.cache.decode(op.record.data)
        else:
            plain.append(op)
    waiters = [engine.writer.write_all(plain, durable=False, issued=began)]
    waiters += [
        engine.writer.atomically(_placing(Ordered(engine.cache, at), new, began), False) for at, new in rows.items()
    ]
    return [waiter for waiter in waiters if waiter is not None]


def _placing(rows: Ordered, new: dict[str, Row], began: float) -> Atomic:
    def compute(state: Snapshot) -> tuple[list[Op], None]:
        return rows.change(state, [(name, rows.get(state, name), row) for name, row in new.items()]), None

    return Atomic(rows.path, rows.reads(new), compute, Waiter(), issued=began)


def _values_in(ops: list[Op]) -> int:
    return sum(isinstance(op, Put | Append) for op in ops)


def _pages(file: IO[Any], path: bytes, now: float, copy: IO[bytes] | None) -> Iterator[list[Op]]:
    page: list[Op] = []
    begun = ended = False
    size = number = format = 0
    try:
        while (number := number + 1) and (read := file.readline(_LONGEST_LINE)):
            if len(read) == _LONGEST_LINE:
                raise ValueError("it is too long")
            text = (read if isinstance(read, str) else read.decode(errors="surrogateescape")).removeprefix("\ufeff")
            if copy is not None:
                copy.write(text.encode(errors="surrogateescape"))
            if not text.strip():
                continue
            line = lines.parse(text)
            if not begun or ended:  # exports can be joined end to end
                format = lines.format_of(line)
                begun, ended = True, False
            elif line == lines.FOOTER:
                ended = True
            else:
                page += lines.ops_for(upgrade_export_line(line, format), path, now)
            if len(page) >= _LINES or (size := size + len(text)) > _CHARACTERS:
                yield page
                page, size = [], 0
    except (ValueError, TypeError) as error:
        cause = "it is not text in the file's encoding" if isinstance(error, UnicodeError) else error
        raise ExportFormatError(f"line {number}: {cause}") from None
    if not ended:
        raise ExportFormatError(
            f"line {number}: the export is cut short: its last line is missing"
            if begun
            else "line 1: the file is empty"
        )
    yield page
