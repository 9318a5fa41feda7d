"""What rankings and queues share: their names, and reading their rows in order."""

from typing import Any
from uuid import UUID

from .. import _checks as checks
from .._checks import Key
from .._codec import paths
from .._core.ordered import Ordered
from .._engine.read.scans import PAGE
from .._model import Record
from ..errors import LimitError
from .handle import Handle

_MAX_NAME_BYTES = 512  # with its place before it, it is still within a key's limit


def checked_name(given: Key, what: str) -> tuple[Key, str]:
    """Return a member or an id as a plain `str`, `int` or `UUID`, and the text that it stands for."""
    text = checks.key(given, what)
    if len(text) > _MAX_NAME_BYTES // 4 and len(paths.to_bytes(text)) > _MAX_NAME_BYTES:
        raise LimitError(f"a {what} may take at most {_MAX_NAME_BYTES} bytes")
    if type(given) in (str, int, UUID):
        return given, text
    return (text if isinstance(given, str) else int(text) if isinstance(given, int) else UUID(text)), text


class Rows(Handle):
    """The base of `Ranking` and `Queue`."""

    __slots__ = ()

    @property
    def _rows(self) -> Ordered:
        return Ordered(self._engine.cache, self._path)

    async def _read(self, path: bytes, key: str) -> Any:
        record = await self._engine.keys.peek(path, key)
        return None if record is None else self._engine.cache.decode(record.data)

    async def _size(self, section: str) -> int:
        return await self._read(*self._rows.count_at(section)) or 0

    async def _page(
        self, section: str, after: str | None, limit: int, values: bool = True
    ) -> tuple[list[tuple[str, Record]], str | None]:
        """Return some of a section's places in order, and the `after` of the next ones if there are more."""
        return await self._engine.scans.page(self._rows.places, section, after, values, min(limit, PAGE))
