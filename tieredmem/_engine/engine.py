"""Wires one memory's parts together. Each is given what it uses, and news for a part above goes by a callback."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from time import monotonic

from prometheus_client import CollectorRegistry

from .._codec.cipher import Cipher
from .._codec.values import Codec
from .._core.cache import Cache
from .._core.tiers import Tiers
from .._identity.functions import Identities
from .._stores.encrypted import EncryptedStore
from .._stores.protocol import Backend, Store
from ..metrics._publisher import Meter
from ..metrics._stats import Counts, Stats
from .feed import REACHABLE, Feed
from .lifecycle import Lifecycle
from .portal import Portal
from .read.fetcher import Fetcher
from .read.gate import Gate
from .read.indexes import IndexReader
from .read.keys import KeyReader
from .read.logs import LogReader
from .read.scans import Scanner
from .runtime import Runtime
from .services.jobs import BackgroundJobs
from .services.loads import LoadRunner, Loads
from .services.locks import Locks
from .services.scrubber import Scrubber
from .services.sweeper import Sweeper
from .services.warmer import Warmer
from .write.flusher import Flusher
from .write.writer import Writer


@dataclass(frozen=True, slots=True)
class Settings:
    """The arguments of `TieredMemory`, checked."""

    name: str
    l1_bytes: int
    l2_bytes: int
    l1_entries: int | None
    l2_entries: int | None
    flush_interval: float
    max_pending_bytes: int
    durable_at: float
    max_staleness: float
    disk_bytes: int | None
    warm_start: bool


class Engine:
    """The parts of one memory, for the layers above to call."""

    def __init__(
        self,
        backend: Backend,
        cipher: Cipher | None,
        settings: Settings,
        clock: Callable[[], float],
        registry: CollectorRegistry | None,
    ) -> None:
        self.settings = settings
        self.cipher = cipher
        self.codec, self.counts = Codec(), Counts()
        self.identities = Identities(self.codec.classes)
        l1, l2 = (settings.l1_bytes, settings.l1_entries), (settings.l2_bytes, settings.l2_entries)
        self.tiers = Tiers(self.codec, clock, l1, l2)
        self.cache = Cache(self.codec, self.tiers, self.counts, lambda: self.gate.purge_soon())
        budgets = {"l1": settings.l1_bytes, "l2": settings.l2_bytes, "buffer": settings.max_pending_bytes}
        self.meter = Meter(registry, settings.name, self.stats, budgets, self.hit_curve)
        self.counts.report_calls_to(self.meter.model_call)
        self.runtime = Runtime(
            lambda: self.lifecycle.start(), lambda: self.lifecycle.abandon(), lambda: self.gate.shut()
        )
        self.portal = Portal(self.runtime)
        self.connect(backend)

    def connect(self, backend: Backend) -> None:
        """Make the parts that use a store."""
        settings, runtime, cache, meter = self.settings, self.runtime, self.cache, self.meter
        store: Store = backend if self.cipher is None else EncryptedStore(backend, self.cipher)
        self.backend, self.store = backend, store
        self.identities.store.cell_contents = backend.name
        cache.follow_partitions(store.selective)
        self.flusher: Flusher = Flusher(
            runtime, store, cache, meter, settings.flush_interval, settings.max_pending_bytes,
            catch_up=lambda: self.feed.poll(REACHABLE), flushed=lambda: self.writer.advance(),
        )  # fmt: skip
        self.writer: Writer = Writer(runtime, store, cache, self.flusher, settings.max_pending_bytes)
        self.feed: Feed = Feed(runtime, store, cache, self.flusher, settings.max_staleness)
        self.gate: Gate = Gate(runtime, cache.tiers, self.flusher, self.feed)
        self.keys = KeyReader(runtime, cache, self.gate, Fetcher(runtime, store, cache.counts), meter)
        self.logs = LogReader(runtime, store, cache, self.gate, self.writer)
        self.scans = Scanner(runtime, store, cache, self.logs)
        self.indexes = IndexReader(runtime, cache, self.gate, self.keys, self.scans)
        self.locks = Locks(runtime, cache, self.writer, self.feed)
        runner = LoadRunner(runtime, cache, self.keys, self.writer, self.feed, self.locks, meter)
        self.loads = Loads(runtime, cache, self.keys, self.writer, runner)
        readers, list_name = (self.keys, self.logs, self.scans), settings.name if settings.warm_start else None
        self.warmer = Warmer(runtime, store, cache, self.writer, self.feed, readers, list_name)
        self.jobs = BackgroundJobs(runtime, cache.now)
        self.sweeper = Sweeper(runtime, store, cache, self.flusher, self.feed, settings.disk_bytes, self.jobs.start_due)
        self.scrubber = Scrubber(runtime, backend, cache.now)
        services = self.locks, self.loads, self.jobs, self.sweeper, self.warmer
        parts = meter, self.flusher, self.feed, self.gate, self.indexes, *services
        self.lifecycle: Lifecycle = Lifecycle(
            runtime, store, cache, self.flusher, self.writer, parts, self._cancel_work, self.warmer.save
        )

    def _cancel_work(self) -> None:
        self.loads.flights.cancel_all()
        self.jobs.cancel_under(b"")
        self.locks.release_for(self.jobs.tasks)

    def hit_curve(self) -> dict[float, float]:
        return self.tiers.curve.estimate(self.cache.reads())

    def stats(self) -> Stats:
        """Also called from the metrics thread, so it only reads numbers."""
        l1, l2, buffer = self.tiers.l1, self.tiers.l2, self.cache.buffer
        since = buffer.since
        counts = asdict(self.counts)
        counts["l1_hits"] += self.tiers.l1_hits
        return Stats(
            **counts,
            l1_entries=l1.count,
            l1_bytes=l1.bytes,
            l1_evictions=l1.evictions,
            l2_entries=l2.count,
            l2_bytes=l2.bytes,
            l2_evictions=l2.evictions,
            pending_writes=buffer.count,
            pending_bytes=buffer.size,
            oldest_pending_seconds=0.0 if since is None else monotonic() - since,
            feed_lag_seconds=self.feed.longest_lag,
        )
