"""Writes an export, a page at a time, with the encoding and the writing on a thread."""

import io
import os
from collections.abc import Callable
from contextlib import aclosing
from typing import IO, Any, cast

from .._codec import paths
from .._engine.engine import Engine
from .._model import Address
from .._text.showing import json_line
from .._threads.waiting import offload
from ..errors import DecodeError
from . import full_scan, lines
from .backups import commit_queued
from .files import File, drafting

OnDamage = Callable[[dict[str, Any]], object]


async def export(
    engine: Engine,
    path: bytes,
    target: File,
    damaged: OnDamage | None,
    progress: full_scan.Progress = lambda _count: None,
) -> int:
    """Write all that is at or below `path` to `target` as JSON Lines, and return the number of values.

    `damaged` is told the place of each damaged value. Without it, the first one raises.
    """
    if isinstance(target, str | os.PathLike):
        async with drafting(target, engine.backend.file) as draft:
            with open(draft, "wb") as file:
                return await export(engine, path, file, damaged, progress)
    if not hasattr(target, "write"):
        raise TypeError(f"export takes a path or a file, not {type(target).__name__}")
    await commit_queued(engine)
    writer = _Writer(target, path, engine.cache.now(), damaged)
    await offload(writer.write, [lines.HEADER])
    async with aclosing(cast(Any, full_scan.pages(engine.backend, engine.cipher, path, damaged is not None))) as pages:
        async for page in pages:
            await offload(writer.add, page)
            progress(len(page))
    await offload(writer.write, [lines.FOOTER])
    await offload(getattr(target, "flush", lambda: None))
    return writer.values


class _Writer:
    """Turns pages of values into lines of a file."""

    def __init__(self, file: IO[Any], base: bytes, now: float, damaged: OnDamage | None) -> None:
        self._file, self._base, self._now, self._damaged = file, base, now, damaged
        self._text = isinstance(file, io.TextIOBase) or hasattr(file, "encoding")
        self._address: Address | None = None
        self._index = 0
        self._conversation: bytes | None = None
        self.values = 0

    def write(self, found: list[dict[str, Any]]) -> None:
        text = "".join([json_line(line) + "\n" for line in found])
        self._file.write(text if self._text else text.encode())

    def add(self, page: list[full_scan.Value]) -> None:
        found = []
        for value in page:
            if not full_scan.is_users(value, self._now):
                continue
            if value.address != self._address:
                self._address, self._index = value.address, 0
                found += self._opening(value.address[0])
            try:
                found.append(lines.line_for(value, self._base, self._index))
            except DecodeError:
                if self._damaged is None:
                    raise DecodeError("a stored value is damaged; `tieredmem check` names it") from None
                self._damaged(lines.place(value, self._base))
            else:
                self._index += 1
                self.values += 1
        self.write(found)

    def _opening(self, path: bytes) -> list[dict[str, Any]]:
        """Return the line that clears a conversation if `path` begins a new one, or else no lines.

        A conversation is replaced whole, or another history's summary might stay with it.
        """
        if paths.CHAT not in path or (path := path.removesuffix(paths.LOGS)) == self._conversation:
            return []
        self._conversation = path
        return [{"namespace": lines.segments(path[len(self._base) :]), "clear": True}]
