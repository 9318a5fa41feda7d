"""Indexes over all the keys at a path: held by the tiers, built off the loop, and then told only what has changed."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .._codec import paths
from .._stores.changes import Cause, Change
from .._stores.protocol import Record
from .._tiers.tiers import Tiers
from ..errors import ClosedError
from . import scans
from .delta import UNKNOWN, overlay
from .waiting import fail

if TYPE_CHECKING:
    from .engine import Engine

T = TypeVar("T")
Row = tuple[str, Any, float]  # a key, its value or None if it is gone, and its expiry

_ON_THE_LOOP, _BYTES_ON_THE_LOOP = 64, 64 * 1024  # a hop to a thread costs more than applying this much
_CHANGE_BYTES = 120


class Index(Protocol):
    """Used by one thread at a time."""

    @property
    def size(self) -> int: ...

    @property
    def worn(self) -> bool:
        """Building it anew would pay."""

    @property
    def untidy(self) -> bool:
        """It asks for `tidy`, which is too slow for the loop."""

    def apply(self, rows: Iterable[Row]) -> None:
        """They come in key order."""

    def tidy(self) -> None: ...


@dataclass(slots=True, eq=False)
class Mirror:
    index: Index | None = None
    changed: set[str] = field(default_factory=set)
    broken: bool = False
    queries: list[tuple[Callable[[Any], Any], asyncio.Future[Any]]] = field(default_factory=list)


class Following:
    """Passes changes on to the mirrors that the tiers hold, and to those that are being refreshed."""

    def __init__(self, tiers: Tiers) -> None:
        self._tiers = tiers
        self.refreshing: dict[bytes, dict[str, Mirror]] = {}

    def changed(self, change: Change) -> None:
        cause, path, names = change
        if cause is Cause.ERASED:  # the tiers drop theirs with the rest
            self._break(at for at in self.refreshing if path in map(paths.digest, paths.lineage(at)))
        elif cause is Cause.WRITTEN or cause is Cause.DROPPED:
            self.written(path, names)
        else:
            self._break([path])
            self._tiers.discard_space(path + paths.DERIVED)

    def written(self, path: bytes, keys: Sequence[str]) -> None:
        for mirror in self.refreshing.get(path, {}).values():
            mirror.changed.update(keys)
        space = self._tiers.spaces.get(path + paths.DERIVED)
        if space is None:
            return
        for entry in (*space.hot.values(), *space.warm.values()):
            mirror = entry.payload
            mirror.changed.update(keys)
            if len(mirror.changed) * _CHANGE_BYTES > entry.size:  # nobody has read it for long, and it is outgrown
                self._tiers.discard(space.path, entry.key)

    def reset(self) -> None:
        self._break(self.refreshing)

    def _break(self, at: Iterable[bytes]) -> None:
        for path in at:
            for mirror in self.refreshing.get(path, {}).values():
                mirror.broken = True


class Mirrors:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._refreshing = engine.coherence.following.refreshing

    async def query(self, path: bytes, name: str, make: Callable[[], Index], query: Callable[[Any], T]) -> T:
        """Call `query` with the index, once it shows every earlier write. Nothing changes the index meanwhile."""
        engine = self._engine
        session = engine.reads.current() or await engine.reads.catch_breath()
        mirror = self._refreshing.get(path, {}).get(name)
        if mirror is None:
            entry = engine.tiers.find(path + paths.DERIVED, name)
            mirror = Mirror() if entry is None else entry.payload
            if self._refresh_from_ram(path, mirror):
                self._keep(path, name, mirror)
                return query(mirror.index)
            engine.tiers.discard(path + paths.DERIVED, name)
            self._refreshing.setdefault(path, {})[name] = mirror
            task = session.spawn(self._serve(path, name, mirror, make))
            task.add_done_callback(lambda _: self._finish(path, name, mirror) if task.cancelled() else None)
        answer: asyncio.Future[T] = session.loop.create_future()
        mirror.queries.append((query, answer))
        return await answer

    def _refresh_from_ram(self, path: bytes, mirror: Mirror) -> bool:
        engine, index = self._engine, mirror.index
        if index is None or index.worn or index.untidy or len(mirror.changed) > _ON_THE_LOOP:
            return False
        found, size = [], 0
        for key in sorted(mirror.changed):
            entry = engine.tiers.find(path, key)
            record = overlay(engine.buffer.deltas, path, key) if entry is None else engine.tiers.record(entry)
            if record is UNKNOWN or (size := size + len(record.data if record else b"")) > _BYTES_ON_THE_LOOP:
                return False
            found.append((key, record))
        self._apply(index, found)
        mirror.changed.clear()
        return True

    async def _serve(self, path: bytes, name: str, mirror: Mirror, make: Callable[[], Index]) -> None:
        """A round answers those who asked before it began, so steady writes cannot keep anyone waiting."""
        while any(not answer.done() for _, answer in mirror.queries):
            asked = len(mirror.queries)
            try:
                await self._refresh(path, mirror, make)
            except Exception as error:
                fail((answer for _, answer in mirror.queries), error)
                mirror.broken = True
            if mirror.broken:
                continue
            for query, answer in mirror.queries[:asked]:
                try:
                    if not answer.done():
                        answer.set_result(query(mirror.index))
                except Exception as error:
                    answer.set_exception(error)
            del mirror.queries[:asked]
        if not mirror.broken:
            self._keep(path, name, mirror)
        self._finish(path, name, mirror)

    async def _refresh(self, path: bytes, mirror: Mirror, make: Callable[[], Index]) -> None:
        engine, index = self._engine, mirror.index
        changed, mirror.changed = sorted(mirror.changed), set()
        if index is None or mirror.broken or index.worn:
            index = mirror.index = make()
            mirror.broken = False
            async for page in scans.pages(engine, path, "", values=True):
                if page:
                    await asyncio.to_thread(self._apply, index, page)
        else:
            for start in range(0, len(changed), scans.PAGE):
                records = await engine.reads.records(path, changed[start : start + scans.PAGE])
                await asyncio.to_thread(self._apply, index, sorted(records.items()))
        if index.untidy:
            await asyncio.to_thread(index.tidy)

    def _apply(self, index: Index, records: Sequence[tuple[str, Record | None]]) -> None:
        decode = self._engine.reads.decode
        index.apply(
            [(key, decode(record.data), record.expires) if record else (key, None, 0.0) for key, record in records]
        )

    def _keep(self, path: bytes, name: str, mirror: Mirror) -> None:
        if mirror.index is not None:
            self._engine.tiers.put_bulky(path + paths.DERIVED, name, mirror, mirror.index.size)

    def _finish(self, path: bytes, name: str, mirror: Mirror) -> None:
        mirrors = self._refreshing[path]
        del mirrors[name]
        if not mirrors:
            del self._refreshing[path]
        fail((answer for _, answer in mirror.queries), ClosedError("the memory was closed during this call"))
        mirror.queries.clear()
