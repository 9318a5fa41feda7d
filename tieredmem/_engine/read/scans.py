"""Listing, a page at a time, with queued writes laid over each page. The tiers are neither read nor disturbed."""

from collections.abc import AsyncIterator

from ..._codec import paths
from ..._core.cache import Cache
from ..._core.delta import Delta, affects, overlay, pending_keys, pending_logs
from ..._model import Record
from ..._stores.protocol import Store
from ..runtime import Runtime, counted
from .logs import LogReader

PAGE = 512


class Scanner:
    """Lists a namespace's keys, logs and children."""

    def __init__(self, runtime: Runtime, store: Store, cache: Cache, logs: LogReader) -> None:
        self._runtime = runtime
        self._lock = runtime.lock
        self._store = store
        self._cache = cache
        self._logs = logs

    async def pages(self, path: bytes, prefix: str, values: bool) -> AsyncIterator[list[tuple[str, Record]]]:
        """Yield pages of live entries in key order. A page may be empty."""
        after: str | None = None
        while True:
            page, after = await self.page(path, prefix, after, values)
            yield page
            if after is None:
                return

    async def page(
        self, path: bytes, prefix: str, after: str | None, values: bool, limit: int = PAGE
    ) -> tuple[list[tuple[str, Record]], str | None]:
        """Return one page of live entries in key order, and the next page's `after` if there is one."""
        await self._runtime.ready()
        with self._lock:
            deltas = self._cache.deltas(path)
        page, more = await counted(self._cache.counts, self._store.scan(path, prefix, after, limit, values))
        last = page[-1][0] if more else None
        with self._lock:
            if affects(deltas, path):
                stored = dict(page)
                queued = {
                    key
                    for key in pending_keys(deltas, path)
                    if key.startswith(prefix) and (after is None or key > after) and (last is None or key <= last)
                }
                merged = ((key, overlay(deltas, path, key, stored.get(key))) for key in sorted(queued | stored.keys()))
                page = [(key, record) for key, record in merged if record is not None]
        now = self._cache.now()
        return [(key, record) for key, record in page if record.expires > now], last

    async def tagged(self, path: bytes, tag: str) -> AsyncIterator[list[bytes]]:
        """Yield lists of the user's namespaces, at or below `path`, in which the store has an entry with the tag."""
        after: bytes | None = None
        while True:
            await self._runtime.ready()
            found, after = await counted(self._cache.counts, self._store.tagged(path, tag, after))
            yield [at for at in found if paths.RESERVED not in at[len(path) :]]
            if after is None:
                return

    async def count(self, path: bytes, prefix: str) -> int:
        await self._runtime.ready()
        with self._lock:
            is_stored = not affects(self._cache.deltas(path), path)
        if is_stored:
            return await counted(self._cache.counts, self._store.count(path, prefix, self._cache.now()))
        return sum([len(page) async for page in self.pages(path, prefix, values=False)])

    async def children(self, path: bytes) -> AsyncIterator[bytes]:
        """Yield the segments under `path` that lead to any live entry or log."""
        after: bytes | None = None
        more = True
        while more:
            await self._runtime.ready()
            with self._lock:
                deltas = self._cache.all_deltas()
            stored = await counted(self._cache.counts, self._store.children(path, after, PAGE, self._cache.now()))
            more = len(stored) == PAGE
            with self._lock:
                queued = _changed_children(deltas, path)
                erased = any(delta.erases(path) for delta in deltas)
            changed = {
                child for child in queued if (after is None or child > after) and (not more or child <= stored[-1])
            }
            for child in sorted(changed.union(stored)):
                if not (erased or child in changed) or await self._occupied(path + child):
                    yield child
            after = stored[-1] if more else None

    async def _occupied(self, path: bytes) -> bool:
        if path.endswith(paths.LOGS):
            async for name in self.log_names(path):
                if await self._logs.tail(path, name, 1):
                    return True
            return False
        with self._lock:
            deltas, now = self._cache.deltas(path), self._cache.now()
            for key in pending_keys(deltas, path):
                if isinstance(record := overlay(deltas, path, key), Record) and record.expires > now:
                    return True
        async for page in self.pages(path, "", values=False):
            if page:
                return True
        async for _ in self.children(path):
            return True
        return False

    async def log_names(self, path: bytes) -> AsyncIterator[str]:
        """Yield the name of every log that may exist at `path`, in order. Some may be empty or expired."""
        after: str | None = None
        more = True
        while more:
            await self._runtime.ready()
            with self._lock:
                queued = set(pending_logs(self._cache.deltas(path), path))
            stored = await counted(self._cache.counts, self._store.log_names(path, after, PAGE))
            more = len(stored) == PAGE
            for name in sorted(queued.union(stored)):
                if (after is None or name > after) and (not more or name <= stored[-1]):
                    yield name
            after = stored[-1] if more else None


def _changed_children(deltas: tuple[Delta, ...], path: bytes) -> set[bytes]:
    return {
        paths.child_towards(path, below)
        for delta in deltas
        for below in (*delta.spaces, *delta.erased)
        if below != path and below.startswith(path) and paths.BOOKKEEPING not in below
    }
