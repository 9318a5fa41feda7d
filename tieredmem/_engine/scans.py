"""Listing, a page at a time, with queued writes laid over each page. The tiers are neither read nor disturbed."""

from collections.abc import AsyncIterator, Awaitable
from typing import TYPE_CHECKING, TypeVar

from .._codec import paths
from .._stores.protocol import Record
from ..errors import StoreError
from .delta import Delta, affects, overlay, pending_keys, pending_logs

if TYPE_CHECKING:
    from .engine import Engine

T = TypeVar("T")
PAGE = 512


async def counted(engine: "Engine", read: Awaitable[T]) -> T:
    try:
        return await read
    except StoreError:
        engine.counts.read_errors += 1
        raise


async def pages(engine: "Engine", path: bytes, prefix: str, values: bool) -> AsyncIterator[list[tuple[str, Record]]]:
    """Live entries in key order. A page may be empty."""
    after: str | None = None
    more = True
    while more:
        await engine.lifecycle.ready()
        deltas = engine.buffer.deltas
        page, more = await counted(engine, engine.store.scan(path, prefix, after, PAGE, values))
        last = page[-1][0] if more else None
        if affects(deltas, path):
            stored = dict(page)
            queued = {
                key
                for key in pending_keys(deltas, path)
                if key.startswith(prefix) and (after is None or key > after) and (last is None or key <= last)
            }
            merged = ((key, overlay(deltas, path, key, stored.get(key))) for key in sorted(queued | stored.keys()))
            page = [(key, record) for key, record in merged if record is not None]
        now = engine.clock()
        yield [(key, record) for key, record in page if record.expires > now]
        after = last


async def count(engine: "Engine", path: bytes, prefix: str) -> int:
    await engine.lifecycle.ready()
    if not affects(engine.buffer.deltas, path):
        return await counted(engine, engine.store.count(path, prefix, engine.clock()))
    return sum([len(page) async for page in pages(engine, path, prefix, values=False)])


async def children(engine: "Engine", path: bytes) -> AsyncIterator[bytes]:
    """The segments under `path` that lead to any live entry or log."""
    after: bytes | None = None
    more = True
    while more:
        await engine.lifecycle.ready()
        deltas = engine.buffer.deltas
        stored = await counted(engine, engine.store.children(path, after, PAGE, engine.clock()))
        more = len(stored) == PAGE
        changed = {
            child
            for child in _changed_children(deltas, path)
            if (after is None or child > after) and (not more or child <= stored[-1])
        }
        erased = any(delta.erases(path) for delta in deltas)
        for child in sorted(changed.union(stored)):
            if not (erased or child in changed) or await _occupied(engine, path + child):
                yield child
        after = stored[-1] if more else None


def _changed_children(deltas: tuple[Delta, ...], path: bytes) -> set[bytes]:
    return {
        paths.child_towards(path, below)
        for delta in deltas
        for below in (*delta.spaces, *delta.erased)
        if below != path and below.startswith(path) and paths.BOOKKEEPING not in below
    }


async def _occupied(engine: "Engine", path: bytes) -> bool:
    if path.endswith(paths.LOGS):
        async for name in log_names(engine, path):
            if await engine.logs.tail(path, name, 1):
                return True
        return False
    deltas, now = engine.buffer.deltas, engine.clock()
    for key in pending_keys(deltas, path):
        if isinstance(record := overlay(deltas, path, key), Record) and record.expires > now:
            return True
    async for page in pages(engine, path, "", values=False):
        if page:
            return True
    async for _ in children(engine, path):
        return True
    return False


async def log_names(engine: "Engine", path: bytes) -> AsyncIterator[str]:
    """Every log that may exist at `path`, in order. Some may be empty or expired."""
    after: str | None = None
    more = True
    while more:
        await engine.lifecycle.ready()
        queued = set(pending_logs(engine.buffer.deltas, path))
        stored = await counted(engine, engine.store.log_names(path, after, PAGE))
        more = len(stored) == PAGE
        for name in sorted(queued.union(stored)):
            if (after is None or name > after) and (not more or name <= stored[-1]):
                yield name
        after = stored[-1] if more else None
