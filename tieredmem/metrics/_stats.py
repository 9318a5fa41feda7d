from dataclasses import dataclass

from ._calls import Observe


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """One instance's counts since it was made, and its state now. Exact, whether or not metrics are on."""

    l1_hits: int
    l2_hits: int
    l3_hits: int
    """Reads answered by the store or the write buffer."""
    misses: int
    commits: int
    writes: int
    """Writes accepted, before coalescing."""
    l1_entries: int
    l1_bytes: int
    l1_evictions: int
    l2_entries: int
    l2_bytes: int
    l2_evictions: int
    l3_bytes: int
    """The store's size in use, measured about once a second."""
    l3_evictions: int
    l3_excess_bytes: int
    """How far entries that may not be evicted exceed `disk_bytes`."""
    pending_writes: int
    pending_bytes: int
    oldest_pending_seconds: float
    loads: int
    load_failures: int
    stale_hits: int
    """Expired values that were served while a refresh ran."""
    jobs_done: int
    jobs_retried: int
    """Attempts at a queue's jobs that failed, and were not the last."""
    jobs_failed: int
    """Jobs that used up their attempts."""
    summaries: int
    """Answers that a model gave when asked to summarise."""
    summary_failures: int
    extractions: int
    """Answers that a model gave when asked for facts, entities or relations, and that could be used."""
    extraction_failures: int
    embedding_failures: int
    rerank_failures: int
    conflicts: int
    """Commits that were computed again because another process had got there first."""
    feed_gaps: int
    feed_lag_seconds: float
    """The time since other processes' changes were last fetched."""
    commit_errors: int
    read_errors: int
    decode_errors: int
    feed_errors: int


class _Observed:
    """Where model calls are reported. It is no field of `Counts`, since those are the fields of `Stats`."""

    __slots__ = ("observe_call",)
    observe_call: Observe | None

    def __post_init__(self) -> None:
        self.observe_call = None

    def report_calls_to(self, observe: Observe) -> None:
        self.observe_call = observe


@dataclass(slots=True)
class Counts(_Observed):
    """The part of `Stats` that nothing else keeps."""

    l1_hits: int = 0  # on views; L1 counts the others itself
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
    jobs_done: int = 0
    jobs_retried: int = 0
    jobs_failed: int = 0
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
