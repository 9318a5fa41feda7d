"""Warm starts: the store keeps a list of the keys that were in RAM, and the next run reads them back.

The list names users' keys outside their namespaces, so an erasure or a scrub, by any process, must delete it. They do
so if they find the *mark*, which a memory commits before it first saves. Each page of the list is a guarded write, like
a loader's result, so one that was made before such a deletion cannot land after it.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from ..._codec import paths
from ..._core.cache import Cache
from ..._core.freshness import Role, Watch
from ..._core.spaces import keys_in
from ..._core.tiers import Tiers
from ..._model import NEVER, Clear, Put, Record
from ..._stores.protocol import Store
from ..._threads.waiting import make_way
from ...errors import ClosedError, DecodeError, StoreError
from ..feed import Feed
from ..read.fetcher import ROUND
from ..read.keys import KeyReader
from ..read.logs import LogReader
from ..read.scans import Scanner
from ..runtime import Runtime
from ..write.writer import Writer

_MARK = (paths.WARM + paths.BOOKKEEPING + b"mark\0", "mark")
_SAVE_EVERY = 600.0  # seconds, so that a process that is killed leaves a recent list
_KEPT_FOR = 30 * 86400.0
_PAGE, _MOST_PAGES = 1000, 250  # keys; a page takes a millisecond or two to make
_IMPORTANCE = 0.01

Row = list[Any]  # a path, a key, and the entry's uses or the length of a log's tail


class Warmer:
    """Saves the list, and reads it back."""

    def __init__(
        self, runtime: Runtime, store: Store, cache: Cache, writer: Writer, feed: Feed,
        readers: tuple[KeyReader, LogReader, Scanner], name: str | None,
    ) -> None:  # fmt: skip
        """Prepare to save and restore the list of what RAM holds.

        `name` tells this memory's list from others'. With None it has no list.
        """
        self._runtime = runtime
        self._store = store
        self._cache = cache
        self._writer = writer
        self._feed = feed
        self._keys, self._logs, self._scans = readers
        self._prefix = None if name is None else paths.digest(paths.to_bytes(name)).hex()
        self._restoring: asyncio.Event | None = None  # is set when that has ended
        self._restored = False  # until then, the stored list is better than what RAM has
        self._marked: Watch | None = None

    def start(self) -> None:
        self._restored = False
        if self._prefix is not None:
            self._restoring = asyncio.Event()
            self._runtime.spawn(self._run)

    def stop(self) -> None:
        self._restoring = None
        self._unmark()

    async def drain(self) -> None:
        if self._restoring is not None:
            await self._runtime.call(self._restoring.wait)

    async def forget(self) -> None:
        """Delete every memory's list, durably."""
        try:
            marked = await self._store.read([_MARK])
        except StoreError:
            if self._prefix is not None or self._store.shards == 1:
                raise
            return  # a shard that is down must not stop erasures on the others for a list that nobody is likely to keep
        if marked and (committed := self._writer.write_all([Clear(paths.WARM)], True)):
            await committed

    async def save(self) -> None:
        """Queue the list, also while the memory is closing."""
        cache, marked = self._cache, self._marked
        if not self._restored or marked is None:
            return
        rows = self._rows()
        for number in range(_MOST_PAGES):
            with self._runtime.lock:
                cache.tiers.count_reads()
                page, key = list(islice(rows, _PAGE)), f"{self._prefix}{number:03}"
                if marked.broken or not page:
                    return
                data = cache.codec.encode([row for row in page if row is not None])
                record = cache.make_record(data, _KEPT_FOR, _IMPORTANCE, (), False)
                watch = cache.freshness.add(Watch(paths.WARM, key, Role.LOAD, ()))
                self._writer.accept_guarded(Put(paths.WARM, key, record), watch)
            await make_way()

    def _rows(self) -> Iterator[Row | None]:
        tiers = self._cache.tiers
        root = tiers.spaces.by_path.get(paths.ROOT)
        for path, key in () if root is None else keys_in(root, True, None):
            if paths.BOOKKEEPING in path:
                yield None
            elif path.endswith(paths.LOGS):
                yield None if (view := tiers.view(path, key)) is None else [path, key, view.depth]
            elif isinstance(tiers.record(path, key, False), Record):
                yield [path, key, 0 if (entry := tiers.find(path, key)) is None else entry.uses]
            else:
                yield None

    async def _run(self) -> None:
        restoring = self._restoring
        assert restoring is not None and self._prefix is not None
        await self._restore(self._prefix)
        restoring.set()
        while True:
            await asyncio.sleep(_SAVE_EVERY)
            with suppress(StoreError, ClosedError):  # it has been counted, and the next round tries again
                await self._mark()
                await self.save()

    async def _mark(self) -> None:
        if self._marked is None or self._marked.broken:  # the root was erased, or anything may have happened
            self._unmark()
            await self._feed.catch_up(paths.WARM)
            with self._runtime.lock:
                watch = self._cache.freshness.add(Watch(*_MARK, Role.GUARD))
            try:
                if not await self._store.read([_MARK]):
                    record = self._cache.make_record(self._cache.codec.encode(None), NEVER, _IMPORTANCE, (), False)
                    if (committed := self._writer.write_all([Put(*_MARK, record)], False, commit=True)) is not None:
                        await committed
            except BaseException:
                with self._runtime.lock:
                    self._cache.freshness.remove(watch)
                raise
            watch.role, self._marked = Role.LOAD, watch

    def _unmark(self) -> None:
        with self._runtime.lock:
            if self._marked is not None:
                self._cache.freshness.remove(self._marked)
                self._marked = None

    async def _restore(self, prefix: str) -> None:
        with suppress(StoreError, ClosedError, DecodeError):  # a cold start is no harm
            await self._read_back(prefix)
        self._restored = True
        with suppress(StoreError, ClosedError):
            await self._mark()

    async def _read_back(self, prefix: str) -> None:
        tiers, after = self._cache.tiers, None
        evictions = _given_up(tiers)
        while True:
            pages, after = await self._scans.page(paths.WARM, prefix, after, True)
            for _, record in pages:
                rows = self._cache.codec.decode(record.data)
                for start in range(0, len(rows), ROUND):
                    await self._read_rows(rows[start : start + ROUND])
                    if _given_up(tiers) > evictions + _PAGE:  # RAM is full, and this would push out what is in use
                        return
            if after is None:
                return

    async def _read_rows(self, rows: list[Row]) -> None:
        await self._runtime.ready()
        uses = {(path, key): count for path, key, count in rows if not path.endswith(paths.LOGS)}
        restore = self._cache.tiers.restore
        await self._keys.prefetch(list(uses), lambda path, key, record: restore(path, key, record, uses[path, key]))
        for path, key, depth in rows:
            if path.endswith(paths.LOGS):
                await self._logs.prefetch(path, key, depth)
        await make_way()


def _given_up(tiers: Tiers) -> int:
    """Return how many entries have left RAM for lack of room."""
    return tiers.l2.evictions if tiers.l2.max_bytes and tiers.l2.max_entries else tiers.l1.evictions
