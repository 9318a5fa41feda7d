"""The root namespace, and what concerns a memory as a whole."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, overload

from prometheus_client import REGISTRY, CollectorRegistry

from .. import _checks as checks
from .._admin import erasing
from .._admin.backups import back_up
from .._admin.rekeying import rekey
from .._checks import Duration
from .._codec import paths
from .._codec.cipher import Cipher
from .._codec.values import BUILT_IN
from .._engine.engine import Engine, Settings
from .._model import NEVER
from .._stores import NoStore, make_store
from ..metrics._stats import Stats
from .blocking import SyncNamespace, blocking
from .namespace import Namespace

C = TypeVar("C", bound=type)
Location = str | os.PathLike[str]
MiB = 2**20

_NO_STORE: Any = object()  # not None, which is what a setting that was never made gives


class TieredMemory(Namespace):
    """Two tiers in RAM over a store on disk.

    Making one does no I/O and needs no event loop. It opens on first use, and belongs to that loop until it is closed.
    """

    __slots__ = ("__weakref__", "_location")

    def __init__(
        self,
        store: Location = _NO_STORE,
        *,
        name: str = "default",
        l1_bytes: int = 64 * MiB,
        l2_bytes: int = 64 * MiB,
        l1_entries: int | None = None,
        l2_entries: int | None = None,
        flush_interval: Duration = 0.05,
        max_pending_bytes: int = 8 * MiB,
        durable_at: float = 0.8,
        max_staleness: Duration = 30,
        disk_bytes: int | None = None,
        encryption_key: bytes | Sequence[bytes] | None = None,
        warm_start: bool = False,
        clock: Callable[[], float] = time.time,
        registry: CollectorRegistry | None = REGISTRY,
    ) -> None:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise ValueError("name must be a non-empty, printable str")
        if registry is not None and not isinstance(registry, CollectorRegistry):
            raise TypeError("registry must be a prometheus_client.CollectorRegistry, or None for no metrics")
        checks.clock(clock)
        settings = Settings(
            name=name,
            l1_bytes=checks.count(l1_bytes, "l1_bytes"),
            l2_bytes=checks.count(l2_bytes, "l2_bytes"),
            l1_entries=None if l1_entries is None else checks.count(l1_entries, "l1_entries"),
            l2_entries=None if l2_entries is None else checks.count(l2_entries, "l2_entries"),
            flush_interval=checks.seconds(flush_interval, "flush_interval", zero=True),
            max_pending_bytes=checks.count(max_pending_bytes, "max_pending_bytes", least=1),
            durable_at=checks.importance(durable_at, "durable_at"),
            max_staleness=min(checks.seconds(max_staleness, "max_staleness"), 1e9),
            disk_bytes=None if disk_bytes is None else checks.count(disk_bytes, "disk_bytes", least=1),
            warm_start=bool(warm_start),
        )
        if settings.flush_interval == NEVER:
            raise ValueError("flush_interval must be finite")
        cipher = None if encryption_key is None else Cipher(encryption_key)
        backend = NoStore() if store is _NO_STORE else make_store(store, settings.disk_bytes)
        super().__init__(Engine(backend, cipher, settings, clock, registry), paths.ROOT, False)
        self._location = None if store is _NO_STORE else os.fspath(store)

    @property
    def sync(self) -> "SyncMemory":
        """The blocking form of this memory, for threads and for programs with no event loop."""
        return SyncMemory(self)

    @property
    def clock(self) -> Callable[[], float]:
        """Gives the time, in seconds, for every expiry and decay."""
        return self._engine.tiers.clock

    @clock.setter
    def clock(self, clock: Callable[[], float]) -> None:
        checks.clock(clock)
        self._engine.tiers.clock = clock

    async def open(self, store: Location = _NO_STORE) -> None:
        """Open now rather than on first use, or again after `close`. A new or closed memory can be given a `store`."""
        engine = self._engine
        if store is not _NO_STORE:
            backend = make_store(store, engine.settings.disk_bytes)
            with engine.runtime.claim():
                left_over = engine.runtime.owner is None and engine.cache.buffer.unfinished
            if left_over:
                await self.close()  # an earlier loop has left writes for the old store
            with engine.runtime.claim():
                if engine.runtime.owner is None:
                    engine.connect(backend)
                    self._location = os.fspath(store)
                elif os.fspath(store) != self._location:
                    raise RuntimeError("the memory is open on another store; close it first")
        await engine.lifecycle.open()

    async def close(self) -> None:
        """Put every write on disk and let go of the store. If that fails, the memory stays open and keeps trying."""
        await self._engine.lifecycle.close()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def flush(self) -> None:
        """Return once every write issued so far is on disk."""
        await self._write("flush", (), durable=True)

    async def catch_up(self) -> None:
        """Return once every commit that other processes made before this call is visible."""
        await self._engine.feed.catch_up()

    async def drain(self) -> None:
        """Wait for background work: refreshes, summaries, and the sweeping and evicting that is due."""
        await self._engine.runtime.ready()
        await self._engine.warmer.drain()
        await self._engine.loads.flights.drain()
        await self._engine.jobs.drain()
        await self._engine.sweeper.sweep()

    async def scrub(self) -> None:
        """Remove from the store's files everything that was deleted, or has expired, before this call.

        It rewrites the whole store, and needs room for a copy. Reads go on meanwhile, and every process's commits wait.
        Concurrent calls share the work. On a server it does nothing.
        """
        await erasing.scrub(self._engine)

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the store as it is at one moment, with every write issued so far, while others go on writing."""
        await back_up(self._engine, path)

    async def rekey(self) -> int:
        """Encrypt every value with the first key, after which the others are not needed. Returns how many changed."""
        if self._engine.cipher is None:
            raise ValueError("rekey needs a memory made with encryption_key=")
        await self.flush()
        return await rekey(self._engine, self._engine.cipher)

    def stats(self) -> Stats:
        return self._engine.stats()

    def hit_curve(self) -> dict[float, float]:
        """The share of reads that RAM would answer at 0.25 to 8 times the budgets. Empty until enough was seen."""
        if self._engine.runtime.serves_this_thread():
            self._tiers.count_reads()
        return self._engine.hit_curve()

    @overload
    def register(
        self,
        cls: C,
        *,
        name: str | None = ...,
        version: int = ...,
        migrate: Callable[[Any, int], Any] | None = ...,
        immutable: bool = ...,
        encode: Callable[[Any], Any] | None = ...,
        decode: Callable[[Any], Any] | None = ...,
    ) -> C: ...

    @overload
    def register(
        self,
        *,
        name: str | None = ...,
        version: int = ...,
        migrate: Callable[[Any, int], Any] | None = ...,
        immutable: bool = ...,
        encode: Callable[[Any], Any] | None = ...,
        decode: Callable[[Any], Any] | None = ...,
    ) -> Callable[[C], C]: ...

    def register(
        self,
        cls: type | None = None,
        *,
        name: str | None = None,
        version: int = 1,
        migrate: Callable[[Any, int], Any] | None = None,
        immutable: bool = False,
        encode: Callable[[Any], Any] | None = None,
        decode: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Allow instances of a class as values. Also a decorator, with or without arguments.

        Enums, dataclasses, named tuples and pydantic models need nothing more; any other class needs `encode` and
        `decode`. `migrate(state, stored_version)` brings state that an older `version` stored up to date.
        `immutable` promises never to change an instance, so that all readers can share one.
        """

        def register(cls: type) -> type:
            if not isinstance(cls, type) or cls in BUILT_IN:
                raise TypeError("register takes a class that is not already stored natively")
            if self._engine.codec.classes.register(cls, name, version, migrate, immutable, encode, decode):
                self._engine.cache.drop_entries()  # they may hold objects that the earlier registration built
            return cls

        return register if cls is None else register(cls)


class SyncMemory(SyncNamespace):
    """The blocking form of a `TieredMemory`. `with mem.sync:` opens and closes it."""

    __slots__ = ()

    open = blocking(TieredMemory.open)
    close = blocking(TieredMemory.close)
    flush = blocking(TieredMemory.flush)
    catch_up = blocking(TieredMemory.catch_up)
    drain = blocking(TieredMemory.drain)
    scrub = blocking(TieredMemory.scrub)

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
