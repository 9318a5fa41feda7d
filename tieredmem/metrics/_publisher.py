"""Carries the engine's plain integers over to Prometheus.

One `Counter.inc` costs more than a whole hit, so the engine counts for itself and a thread publishes the differences.
It is a thread so that the figures keep moving when the event loop is stuck, which is when they matter most.
"""

import os
import threading
import time
from collections.abc import Callable
from typing import get_args

from prometheus_client import CollectorRegistry, Counter

from ._calls import EMBEDDER_PURPOSES, Purpose
from ._functions import Functions
from ._instruments import instruments
from ._stats import Stats

_INTERVAL = 0.4

_lock = threading.RLock()
_meters: list["Meter"] = []
_thread: threading.Thread | None = None


class Meter:
    """One instance's link to its registry, if any. It touches that only once started, so after any fork."""

    def __init__(
        self, registry: CollectorRegistry | None, name: str, stats: Callable[[], Stats], budgets: dict[str, int],
        hit_curve: Callable[[], dict[float, float]],
    ) -> None:  # fmt: skip
        self._registry = registry
        self._name = name
        self.series = id(registry), name  # instances that share a name share its series
        self._stats = stats
        self._budgets = budgets
        self._hit_curve = hit_curve
        self._started = False
        self.functions = Functions()
        self._published: dict[object, int] = {}
        self._timers: dict[tuple[str, str], Callable[[float], None]] = {}

    def start(self) -> None:
        global _thread
        if self._registry is None:
            return
        with _lock:
            self._instruments = instruments(self._registry)
            self._commit_seconds = self._instruments.commit_seconds.labels(self._name)
            self._commit_size = self._instruments.commit_size.labels(self._name)
            self._load_seconds = self._instruments.load_seconds.labels(self._name)
            self._job_lateness = self._instruments.job_lateness.labels(self._name)
            # All are made now, since a rate misses the first call of a series that does not start at 0.
            self._model_counters = {purpose: self._counters_for(purpose) for purpose in get_args(Purpose)}
            self._started = True
            _meters.append(self)
            self.publish()
            if _thread is None:
                _thread = threading.Thread(target=_publish_while_needed, name="tieredmem-metrics", daemon=True)
                _thread.start()

    def stop(self) -> None:
        with _lock:
            if self in _meters:
                self.read()
                _meters.remove(self)
                self.publish()

    def time(self, operation: str, tier: str, seconds: float) -> None:
        if self._registry is None:
            return
        observe = self._timers.get((operation, tier))
        if observe is None:
            with _lock:  # which a fork waits for
                observe = self._instruments.latency.labels(self._name, operation, tier).observe
            self._timers[operation, tier] = observe
        observe(seconds)

    def commit(self, size: int, seconds: float) -> None:
        if self._registry is not None:
            self._commit_size.observe(size)
            self._commit_seconds.observe(seconds)

    def load(self, seconds: float) -> None:
        if self._started:  # a loader also runs while the store cannot be opened
            self._load_seconds.observe(seconds)

    def job_began(self, lateness: float) -> None:
        if self._started:
            self._job_lateness.observe(lateness)

    def model_call(self, purpose: Purpose, sent: int, received: int, seconds: float) -> None:
        if self._started:
            calls, inputs, outputs = self._model_counters[purpose]
            calls.inc()
            inputs.inc(sent)
            if outputs is not None:
                outputs.inc(received)
            self._instruments.model_seconds.labels(*self._model_labels(purpose)).observe(seconds)

    def _model_labels(self, purpose: Purpose) -> tuple[str, str, str]:
        return self._name, "embedder" if purpose in EMBEDDER_PURPOSES else "llm", purpose

    def _counters_for(self, purpose: Purpose) -> tuple[Counter, Counter, Counter | None]:
        families, labels = self._instruments, self._model_labels(purpose)
        outputs = None if purpose in EMBEDDER_PURPOSES else families.model_output.labels(*labels)
        return families.model_calls.labels(*labels), families.model_input.labels(*labels), outputs

    def read(self) -> tuple[Stats, dict[str, int]]:
        """Move the counters on, and return the instance's state and budgets."""
        stats = self._stats()
        for field, (family, labels) in self._instruments.counters.items():
            self._raise_to(family, labels, getattr(stats, field))
        for labels, calls in self.functions.totals().items():
            self._raise_to(self._instruments.function_calls, labels, calls)
        for scale, ratio in self._hit_curve().items():
            self._instruments.hit_curve.labels(self._name, f"{scale:g}").set(ratio)
        return stats, self._budgets

    def _raise_to(self, family: Counter, labels: tuple[str, ...], value: int) -> None:
        if value > self._published.get((family, labels), -1):
            family.labels(self._name, *labels).inc(value - self._published.get((family, labels), 0))
            self._published[family, labels] = value

    def publish(self) -> None:
        """Set the gauges from the readings of all the instances that share this meter's series."""
        families, name = self._instruments, self._name
        readings = [meter.read() for meter in _meters if meter.series == self.series]
        for field, (gauge, labels) in families.totals.items():
            gauge.labels(name, *labels).set(sum(getattr(stats, field) for stats, _ in readings))
        for field, gauge in families.highest.items():
            gauge.labels(name).set(max((getattr(stats, field) for stats, _ in readings), default=0))
        for tier in self._budgets:
            families.budgets.labels(name, tier).set(sum(budgets[tier] for _, budgets in readings))


def publish_all() -> None:
    with _lock:
        for meter in {meter.series: meter for meter in _meters}.values():
            meter.publish()


def _publish_while_needed() -> None:
    global _thread
    while True:
        time.sleep(_INTERVAL)
        with _lock:
            if not _meters:
                _thread = None
                return
            publish_all()


def _start_afresh() -> None:
    global _lock, _thread
    _lock, _thread = threading.RLock(), None
    _meters.clear()


if hasattr(os, "register_at_fork"):
    # A child must not inherit a metric's lock in the middle of an update.
    os.register_at_fork(
        before=lambda: _lock.acquire(), after_in_parent=lambda: _lock.release(), after_in_child=_start_afresh
    )
