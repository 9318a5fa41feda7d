"""The root namespace, and what concerns a memory as a whole."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar, overload

from prometheus_client import REGISTRY, CollectorRegistry

from .. import _checks as checks
from .._admin import erasing
from .._admin.backups import back_up
from .._admin.rekeying import rekey
from .._checks import Duration
from .._codec import paths
from .._codec.cipher import Cipher
from .._codec.kinds import BUILT_IN
from .._engine.engine import Engine, Settings
from .._model import NEVER
from .._stores import NoStore, make_store
from .._threads import native
from ..metrics._stats import Stats
from .blocking import SyncNamespace, blocking
from .namespace import Namespace

C = TypeVar("C", bound=type)
Location = str | os.PathLike[str]
MiB = 2**20

_NO_STORE: Any = object()  # not None, which is what a setting that was never made gives
_switching = native.make_module_lock()


class TieredMemory(Namespace):
    """Two tiers in RAM over a store. It is also the root `Namespace`.

    Making one does no I/O and needs no event loop. It opens on first use, and any threads and loops may share it.
    `async with` opens and closes it, and does not nest.

    Args:
        store: A file's path, ":memory:" or a server's URL. Without one, give it to `open`.
        name: The `cache` label of its metrics, and the name of its list for `warm_start`.
        l1_bytes: The budget of L1, counting Python's overhead of about 500 bytes an entry. A larger value bypasses the
            tier.
        l2_bytes: The budget of L2. With 0, only its weak references are left.
        l1_entries: A further limit on L1, by count.
        l2_entries: A further limit on L2, by count.
        flush_interval: How long a plain write may wait for others to share its commit.
        max_pending_bytes: The budget of the write buffer. When it is full, writers wait, and after 11 s raise
            `StoreError`. A larger write commits alone.
        durable_at: The importance from which a write waits until it is on disk.
        max_staleness: How long hits are served while other processes' changes cannot be fetched.
        disk_bytes: A target for the store's size. It is met by evicting loaders' results and `evictable` entries, those
            of lowest value first, and nothing else. Without it, those together stay within 1 GiB.
        encryption_key: A key of 32 bytes that encrypts values, or a list of keys of which the first encrypts.
        warm_start: Whether what was in RAM is read back in the background after a restart.
        clock: A function that gives the time in seconds, for every expiry and decay. On a server the default is the
            server's clock, and one that is ahead of that sweeps nothing, and ends no other's lease or limit, early.
        registry: The Prometheus registry, or None for no metrics.

    Raises:
        ValueError: A setting is out of range, or `store` is neither a file's path nor a usable URL.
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
        self._engine.use_clock(clock)

    async def open(self, store: Location = _NO_STORE) -> None:
        """Open now, so that a bad store fails at start-up rather than on first use; or open again after `close`.

        Args:
            store: For a new or closed memory, the store that it is to use from now on.

        Raises:
            StoreError: The store is out of reach, damaged, another program's or of a newer format. It is left
                untouched.
            EncryptionKeyError: The key is wrong or missing.
            RuntimeError: `store` is given, and the memory is open on another.
        """
        engine = self._engine
        if store is not _NO_STORE:
            backend = make_store(store, engine.settings.disk_bytes)
            with _switching:
                if os.fspath(store) != self._location and not engine.switch_to(backend):
                    raise RuntimeError("the memory is open on another store; close it first")
                self._location = os.fspath(store)
        await engine.lifecycle.open()

    async def close(self) -> None:
        """Put every write on disk and let go of the store. Later calls raise `ClosedError`.

        Raises:
            StoreError: The writes could not be committed. The memory stays open and keeps trying.
        """
        await self._engine.lifecycle.close()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def flush(self) -> None:
        """Wait until every write issued so far is on disk.

        Raises:
            StoreError: The store failed. The writes stay queued.
        """
        await self._write("flush", (), durable=True)

    async def catch_up(self) -> None:
        """Wait until every commit that other processes made before this call is visible here.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        await self._engine.feed.catch_up()

    async def drain(self) -> None:
        """Wait for background work: a warm start, refreshes, summaries, and the sweeping that is due.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        await self._engine.runtime.ready()
        await self._engine.warmer.drain()
        await self._engine.loads.flights.drain()
        await self._engine.jobs.drain()
        await self._engine.sweeper.sweep()

    async def scrub(self) -> None:
        """Remove from the store's files everything that was deleted, or has expired, before this call.

        It rewrites the whole store. Reads go on meanwhile, and every process's commits wait. Concurrent calls share the
        work. On a server it does nothing.

        Raises:
            StoreError: There is no room for a copy of the store, or another program's lock is in the way.
        """
        await erasing.scrub(self._engine)

    async def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy a SQLite store as it is at one moment, with every write issued so far, while others go on writing.

        Args:
            path: The file to write. One that is there already is replaced.

        Raises:
            StoreError: The store is a server, or the copy failed.
            OSError: The file cannot be made.
        """
        await back_up(self._engine, path)

    async def rekey(self) -> int:
        """Encrypt every value with the first key, after which the other keys are not needed.

        Returns:
            How many values changed.

        Raises:
            ValueError: The memory has no `encryption_key`.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        if self._engine.cipher is None:
            raise ValueError("rekey needs a memory made with encryption_key=")
        await self.flush()
        return await rekey(self._engine, self._engine.cipher)

    def bypass(self) -> AbstractContextManager[None]:
        """Switch caching off for a `with` block, as for a test or a request that asks for no cache.

        Inside it, cached functions and `get_or_set` call straight through, and neither read nor store anything. That
        holds for the tasks that it starts too, until it ends. Other tasks and threads go on caching, and calls such as
        `get` and `set` work as ever.

        Returns:
            The context manager.
        """
        return self._engine.bypass.block()

    def stats(self) -> Stats:
        """Read this instance's counts and sizes. It works with or without metrics, and from any thread.

        Returns:
            The figures.
        """
        return self._engine.readings.stats()

    def hit_curve(self) -> dict[float, float]:
        """Estimate the share of reads that RAM would answer at other budgets.

        Returns:
            The share at 0.25, 0.5, 1, 2, 4 and 8 times the budgets, or an empty dict if too little has been seen.
        """
        with self._engine.runtime.lock:
            self._tiers.count_reads()
        return self._engine.readings.hit_curve()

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
        """Allow instances of a class as values. It is also a decorator, with or without arguments.

        Enums, dataclasses, named tuples and pydantic models need nothing more, and the classes of those kinds that
        their annotations name are registered too. Their fields are restored as they were, without running
        `__post_init__` or validators again.

        Args:
            cls: The class.
            name: What the store calls it, by default its module and qualified name. When you rename a class, give its
                old `__name__`.
            version: Raise it when stored instances no longer fit.
            migrate: A function of a state and its stored version, which returns the state for this version. Without
                `encode`, a state is a dict of the fields.
            immutable: Your promise never to change an instance. Readers then share one object, and while the program
                holds it, L2 returns it without decoding.
            encode: A function from an instance to anything that can be stored.
            decode: The function back.

        Returns:
            The class, or without `cls` a decorator.

        Raises:
            TypeError: The class needs `encode` and `decode`, or is stored natively.
            ValueError: Another class has the name.
        """

        def register(cls: type) -> type:
            if not isinstance(cls, type) or cls in BUILT_IN:
                raise TypeError("register takes a class that is not already stored natively")
            if self._engine.codec.classes.register(cls, name, version, migrate, immutable, encode, decode):
                with self._engine.runtime.lock:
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
    backup = blocking(TieredMemory.backup)

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
