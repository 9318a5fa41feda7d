"""The parts of one memory, wired together. What is bound to an event loop lives in its `Session`."""

import os
import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import count
from time import monotonic
from typing import cast

from prometheus_client import CollectorRegistry

from .._codec.cipher import Cipher
from .._codec.values import Codec
from .._stores.encrypted import EncryptedStore
from .._stores.protocol import NEVER, Record, Store
from .._tiers.score import disk_rank
from .._tiers.tiers import Tiers
from ..metrics._publisher import Meter
from ..metrics._stats import Stats
from .buffer import Buffer
from .coherence import Coherence
from .lifecycle import Lifecycle
from .logs import Logs
from .mirrors import Mirrors
from .reads import Reads
from .session import Session
from .writer import Writer


@dataclass(frozen=True, slots=True)
class Settings:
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


@dataclass(slots=True)
class Counts:
    """The part of `Stats` that nothing else keeps."""

    l1_hits: int = 0  # on derived state; L1 counts the others itself
    l2_hits: int = 0
    l3_hits: int = 0
    misses: int = 0
    commits: int = 0
    writes: int = 0
    l3_bytes: int = 0
    l3_evictions: int = 0
    l3_excess_bytes: int = 0
    loads: int = 0
    load_failures: int = 0
    stale_hits: int = 0
    summaries: int = 0
    summary_failures: int = 0
    extractions: int = 0
    extraction_failures: int = 0
    embedding_failures: int = 0
    rerank_failures: int = 0
    conflicts: int = 0
    feed_gaps: int = 0
    commit_errors: int = 0
    read_errors: int = 0
    decode_errors: int = 0
    feed_errors: int = 0


class Versions:
    """Counts up from a random 62-bit number, so a write has its version before any store has seen it."""

    def __init__(self) -> None:
        self.reseed()

    def reseed(self) -> None:
        self.next = count(secrets.randbits(62) + 1).__next__


versions = Versions()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=versions.reseed)


class Engine:
    def __init__(
        self,
        store: Store,
        cipher: Cipher | None,
        settings: Settings,
        clock: Callable[[], float],
        registry: CollectorRegistry | None,
    ) -> None:
        self.cipher = cipher
        self.bare_store = store
        self.store = store if cipher is None else cast(Store, EncryptedStore(store, cipher))
        self.sweeps = True  # whether expired entries are swept without being asked for
        self.settings = settings
        self.clock = clock
        self.counts = Counts()
        self.codec = Codec()
        self.tiers = Tiers(self.codec, settings.l1_bytes, settings.l2_bytes, settings.l1_entries, settings.l2_entries)
        self.coherence = Coherence(self.tiers)
        self.buffer = Buffer()
        budgets = {"l1": settings.l1_bytes, "l2": settings.l2_bytes, "buffer": settings.max_pending_bytes}
        self.meter = None if registry is None else Meter(registry, settings.name, self.stats, budgets)
        self.session: Session | None = None
        self.lifecycle = Lifecycle(self)
        self.writer = Writer(self)
        self.reads = Reads(self)
        self.logs = Logs(self)
        self.mirrors = Mirrors(self)

    async def catch_up(self) -> None:
        await (await self.lifecycle.ready()).feed.poll()

    def record(
        self, data: bytes, ttl: float, importance: float, tags: tuple[str, ...], evictable: bool, stale: float = 0.0
    ) -> Record:
        expires = NEVER if ttl == NEVER else self.clock() + ttl
        rank = disk_rank(self.clock(), importance, len(data)) if evictable else None
        return tuple.__new__(Record, (data, versions.next(), expires, importance, stale, tags, rank))  # twice as fast

    def stats(self) -> Stats:
        """Also called from the metrics thread, so it only reads numbers."""
        l1, l2, buffer, session = self.tiers.l1, self.tiers.l2, self.buffer, self.session
        since = buffer.since
        counts = asdict(self.counts)
        counts["l1_hits"] += l1.hits
        return Stats(
            **counts,
            l1_entries=l1.count,
            l1_bytes=l1.bytes,
            l1_evictions=l1.evictions,
            l2_entries=l2.count,
            l2_bytes=l2.bytes,
            l2_evictions=l2.evictions,
            pending_writes=buffer.count,
            pending_bytes=buffer.bytes,
            oldest_pending_seconds=0.0 if since is None else monotonic() - since,
            feed_lag_seconds=0.0 if session is None else session.feed.lag,
        )
