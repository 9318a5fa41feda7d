"""The metric families. Their names and labels are public; no label ever holds a key or a namespace."""

from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_FAST = tuple(float(f"{step}e{power}") for power in range(-7, 1) for step in (1, 2.5, 5))[1:]  # 250 ns to 5 s
_SLOW = (*_FAST[8:], 10.0, 30.0, 60.0)  # 100 us to a minute
_MODEL = (*_SLOW[3:], 120.0)  # 1 ms to the longest wait for an answer
_LATE = (*_SLOW[3:], 300.0, 3600.0)
_MODEL_TASKS = ("summary", "extraction", "embedding", "rerank")


class Instruments:
    """Ordinary metric objects, since multiprocess mode leaves out custom collectors."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"tieredmem_{name}_total", text, ("cache", *labels), registry=registry)

        def total(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"tieredmem_{name}", text, ("cache", *labels), registry=registry, multiprocess_mode="livesum")

        def highest(name: str, text: str) -> Gauge:
            return Gauge(f"tieredmem_{name}", text, ("cache",), registry=registry, multiprocess_mode="livemax")

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"tieredmem_{name}", text, ("cache", *labels), registry=registry, buckets=buckets)

        hits = counter("hits", "Reads answered, by tier. The write buffer counts as l3.", "tier")
        evictions = counter("evictions", "Entries evicted, by tier.", "tier")
        errors = counter("errors", "Failures, by kind.", "kind")
        model_failures = counter("model_failures", "Model calls that raised, hung or gave nothing usable.", "task")
        jobs = counter("jobs", "Attempts at the jobs of queues, by outcome.", "outcome")
        entries = total("tier_entries", "Entries in a RAM tier.", "tier")
        used = total("tier_bytes", "Bytes charged to a RAM tier.", "tier")

        # By the field of Stats that feeds them: the family, and its labels after `cache`.
        self.counters: dict[str, tuple[Counter, tuple[str, ...]]] = {
            **{f"{tier}_hits": (hits, (tier,)) for tier in ("l1", "l2", "l3")},
            **{f"{tier}_evictions": (evictions, (tier,)) for tier in ("l1", "l2", "l3")},
            **{f"{kind}_errors": (errors, (kind,)) for kind in ("commit", "read", "decode", "feed")},
            **{f"jobs_{outcome}": (jobs, (outcome,)) for outcome in ("done", "retried", "failed")},
            "misses": (counter("misses", "Reads that found no live entry."), ()),
            "writes": (counter("writes", "Writes accepted, before coalescing."), ()),
            "commits": (counter("commits", "Commits applied."), ()),
            "conflicts": (counter("conflicts", "Commits computed again after losing to another process."), ()),
            "loads": (counter("loads", "Loader calls started."), ()),
            "load_failures": (counter("load_failures", "Loader calls that raised."), ()),
            "stale_hits": (counter("stale_hits", "Expired values served while a refresh ran."), ()),
            "summaries": (counter("summaries", "Summaries that a model wrote."), ()),
            "extractions": (counter("extractions", "Usable answers about facts, entities or relations."), ()),
            **{f"{task}_failures": (model_failures, (task,)) for task in _MODEL_TASKS},
            "feed_gaps": (counter("feed_gaps", "Times the tiers were emptied after falling behind the feed."), ()),
        }
        self.totals: dict[str, tuple[Gauge, tuple[str, ...]]] = {
            **{f"{tier}_entries": (entries, (tier,)) for tier in ("l1", "l2")},
            **{f"{tier}_bytes": (used, (tier,)) for tier in ("l1", "l2")},
            "pending_writes": (total("pending_writes", "Writes not yet committed, after coalescing."), ()),
            "pending_bytes": (total("pending_bytes", "Bytes charged to the write buffer."), ()),
        }
        self.highest: dict[str, Gauge] = {
            "oldest_pending_seconds": highest("oldest_pending_seconds", "Age of the oldest uncommitted write."),
            "feed_lag_seconds": highest("feed_lag_seconds", "Time since other processes' changes were fetched."),
            "l3_bytes": highest("store_bytes", "Bytes in use in the store."),
            "l3_excess_bytes": highest("store_excess_bytes", "Bytes over disk_bytes that may not be evicted."),
        }
        self.function_calls = counter("function_calls", "Calls of a @cached function, by result.", "function", "result")
        self.hit_curve = Gauge(
            "tieredmem_estimated_hit_ratio",
            "The share of reads that RAM would answer at a multiple of the budgets.",
            ("cache", "scale"),
            registry=registry,
            multiprocess_mode="liveall",
        )
        self.budgets = total("budget_bytes", "The configured budget of l1, l2 or the write buffer.", "tier")
        self.latency = histogram(
            "operation_seconds",
            "Time of an operation; sampled unless it waits for the store.",
            _FAST,
            "operation",
            "tier",
        )
        self.commit_seconds = histogram("commit_seconds", "Time that the store took over a commit.", _SLOW)
        self.commit_size = histogram("commit_size", "Operations in a commit.", tuple(4.0**n for n in range(9)))
        self.load_seconds = histogram("load_seconds", "Time of a loader call.", _SLOW)
        self.job_lateness = histogram("job_lateness_seconds", "Time from when a job fell due until it began.", _LATE)
        self.model_calls = counter("model_calls", "Calls of an llm or an embedder.", "model", "purpose")
        self.model_input = counter("model_input_characters", "Characters sent to a model.", "model", "purpose")
        self.model_output = counter("model_output_characters", "Characters that an llm answered.", "model", "purpose")
        self.model_seconds = histogram("model_seconds", "Time of a model call.", _MODEL, "model", "purpose")


_by_registry: WeakKeyDictionary[CollectorRegistry, Instruments] = WeakKeyDictionary()


def instruments(registry: CollectorRegistry) -> Instruments:
    """Return a registry's instruments, and make them on first use.

    A registry refuses a second family of the same name, so instances share them.
    """
    if registry not in _by_registry:
        _by_registry[registry] = Instruments(registry)
    return _by_registry[registry]
