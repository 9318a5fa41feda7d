"""Wires one memory's parts together. Each is given what it uses, and news for a part above goes by a callback.

No part holds the engine, so a memory that the program drops is closed, and its thread ends.
"""

import weakref
from collections.abc import Callable
from dataclasses import asdict, dataclass
from time import monotonic
from typing import Any

from prometheus_client import CollectorRegistry

from .._codec.cipher import Cipher
from .._codec.values import Codec
from .._core.cache import Cache
from .._core.tiers import Tiers
from .._core.timekeeping import Timekeeper
from .._identity.functions import Identities
from .._stores.encrypted import EncryptedStore
from .._stores.protocol import Backend, Store
from ..metrics._publisher import Meter
from ..metrics._stats import Counts, Stats
from . import exits, forks
from .feed import REACHABLE, Feed
from .lifecycle import Lifecycle
from .read.gate import Gate
from .read.indexes import IndexReader
from .read.keys import KeyReader
from .read.logs import LogReader
from .read.scans import Scanner
from .runtime import Runtime, State
from .services.dispatch import Dispatcher
from .services.jobs import BackgroundJobs
from .services.loads import Bypass, LoadRunner, Loads
from .services.locks import Locks
from .services.scrubber import Scrubber
from .services.sweeper import Sweeper
from .services.warmer import Warmer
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


class Readings:
    """A memory's figures. It only reads numbers, so it takes no lock."""

    cache: Cache
    feed: Feed

    def hit_curve(self) -> dict[float, float]:
        return self.cache.tiers.curve.estimate(self.cache.reads())

    def stats(self) -> Stats:
        tiers, buffers = self.cache.tiers, self.cache.buffers
        since = min(filter(None, (buffer.since for buffer in buffers)), default=None)
        counts = asdict(self.cache.counts)
        counts["l1_hits"] += tiers.l1_hits
        counts["l2_hits"] += tiers.l2_hits
        return Stats(
            **counts,
            l1_entries=tiers.l1.count,
            l1_bytes=tiers.l1.bytes,
            l1_evictions=tiers.l1.evictions,
            l2_entries=tiers.l2.count,
            l2_bytes=tiers.l2.bytes,
            l2_evictions=tiers.l2.evictions,
            pending_writes=sum(buffer.count for buffer in buffers),
            pending_bytes=sum(buffer.size for buffer in buffers),
            oldest_pending_seconds=0.0 if since is None else monotonic() - since,
            feed_lag_seconds=self.feed.longest_lag,
        )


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
        self._clock = clock
        self.codec, self.counts = Codec(), Counts()
        self.bypass = Bypass()
        self.identities = Identities(self.codec.classes)
        l1, l2 = (settings.l1_bytes, settings.l1_entries), (settings.l2_bytes, settings.l2_entries)
        self.tiers = Tiers(self.codec, clock, l1, l2)
        self.readings = readings = Readings()
        budgets = {"l1": settings.l1_bytes, "l2": settings.l2_bytes, "buffer": settings.max_pending_bytes}
        self.meter = Meter(registry, settings.name, readings.stats, budgets, readings.hit_curve)
        self.counts.report_calls_to(self.meter.model_call)
        self._connect(backend)
        forks.register(self)
        exits.watch_signals()  # now too, since the first use may be on another thread

    def use_clock(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.cache.keep_time(Timekeeper(clock, self.backend.clock))

    def switch_to(self, backend: Backend) -> bool:
        """Use another store from now on, unless this one is open."""
        with self.runtime.lock:
            if self.runtime.state is not State.NEW and self.runtime.state is not State.CLOSED:
                return False
            self.runtime.move(State.CLOSED)
            self._when_dropped.detach()
            self._connect(backend)
            return True

    def start_afresh(self) -> None:
        """Leave the parent's parts behind, in a forked child."""
        inherited = self.runtime
        was_closed = inherited.state in (State.CLOSING, State.CLOSED)
        inherited.disown()
        self._when_dropped.detach()
        self._connect(self.backend.for_child())
        self.runtime.move(State.CLOSED if was_closed else State.NEW)

    def _connect(self, backend: Backend) -> None:
        """Make the parts that use a store."""
        settings, meter = self.settings, self.meter
        store: Store = backend if self.cipher is None else EncryptedStore(backend, self.cipher)
        runtime = Runtime()
        time = Timekeeper(self._clock, backend.clock)
        cache = Cache(
            self.codec, self.tiers, self.counts, store.shard_of, store.selective, lambda: gate.purge_soon(), time
        )
        writer: Writer = Writer(
            runtime, store, cache, meter, settings.flush_interval, settings.max_pending_bytes,
            catch_up=lambda: feed.poll(REACHABLE),
        )  # fmt: skip
        feed: Feed = Feed(runtime, store, cache, writer, settings.max_staleness)
        gate: Gate = Gate(runtime, cache, writer, feed)
        keys = KeyReader(runtime, store, cache, gate, meter)
        logs = LogReader(runtime, store, cache, gate, writer)
        scans = Scanner(runtime, store, cache, logs)
        indexes = IndexReader(runtime, cache, gate, keys, scans)
        locks = Locks(runtime, cache, writer, feed)
        dispatcher = Dispatcher(runtime, cache, writer, feed, scans)
        runner = LoadRunner(runtime, cache, keys, writer, feed, locks, meter)
        loads = Loads(runtime, cache, keys, writer, runner, self.bypass)
        list_name = settings.name if settings.warm_start else None
        warmer = Warmer(runtime, store, cache, writer, feed, (keys, logs, scans), list_name)
        jobs = BackgroundJobs(runtime, cache.now, locks.release_for)
        sweeper = Sweeper(
            runtime, store, cache, writer, feed, settings.disk_bytes, (jobs.start_due, loads.flights.reap)
        )
        scrubber = Scrubber(runtime, backend, cache.now)

        def cancel_work() -> None:
            loads.flights.cancel_all()
            locks.release_for(jobs.cancel_under(b""))

        async def last_writes() -> None:
            await warmer.save()
            await locks.finish_releasing()

        parts = writer, feed, gate, indexes, locks, dispatcher, loads, jobs, scrubber, sweeper, warmer
        lifecycle = Lifecycle(runtime, store, cache, meter, writer, parts, cancel_work, last_writes)
        runtime.start, runtime.moved = lifecycle.start, gate.shut
        runtime.before_loop_ends, runtime.on_tick = writer.commit_quietly, jobs.start_due_on

        self.backend, self.store, self.runtime, self.lifecycle = backend, store, runtime, lifecycle
        self.cache, self.writer, self.feed, self.gate = cache, writer, feed, gate
        self.keys, self.logs, self.scans, self.indexes = keys, logs, scans, indexes
        self.locks, self.dispatcher, self.loads, self.jobs = locks, dispatcher, loads, jobs
        self.layers: dict[str, dict[Any, Any]] = {}  # what they keep in RAM; see `Workspace.kept`
        self.warmer, self.sweeper, self.scrubber = warmer, sweeper, scrubber
        self.readings.cache, self.readings.feed = cache, feed
        self.identities.store.cell_contents = backend.name
        self._when_dropped = weakref.finalize(self, lifecycle.close_unwatched)
        self._when_dropped.atexit = False
