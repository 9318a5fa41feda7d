"""Hands a queue's due jobs to this process's waiting workers.

While any wait, one task on the memory's own loop looks for them all, so they share its reads and commits. Between looks
it sleeps until the next job is due, or until the feed or a commit of our own reports a change.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from ..._core.atomics import Atomic, Snapshot
from ..._core.cache import Cache
from ..._core.freshness import Wakeup
from ..._core.ordered import WAITING, name_in
from ..._core.queued import Claim, Jobs, Policy, Round
from ..._model import NEVER, Op
from ..._threads.waiting import Waiter, closed_meanwhile, fail, release
from ...errors import ClosedError
from ..feed import Feed
from ..read.scans import PAGE, Scanner
from ..runtime import Alarm, Runtime
from ..write.writer import Writer

_SPARE = 4  # more jobs than are wanted, in case another process claims some first
_CLOCK_EVERY = 0.25  # seconds between looks at the clock, which may jump

Workers = dict[Waiter[Claim], float]  # and until when each will wait, by `monotonic`


class Dispatcher:
    """Finds jobs for those who wait, in the order in which they came."""

    def __init__(self, runtime: Runtime, cache: Cache, writer: Writer, feed: Feed, scans: Scanner) -> None:
        self._runtime = runtime
        self._lock = runtime.lock
        self._cache = cache
        self._writer = writer
        self._feed = feed
        self._scans = scans
        self._waiting: dict[tuple[bytes, Policy], tuple[Workers, Wakeup]] = {}

    def start(self) -> None:
        """Do nothing, since its tasks start on demand."""

    def stop(self) -> None:
        for key in list(self._waiting):
            self._dismiss(key, closed_meanwhile())

    async def claim(self, jobs: Jobs, deadline: float) -> Claim:
        """Wait for a job, or raise `TimeoutError` after a look that began past the deadline or had none for us."""
        await self._runtime.ready()
        self._runtime.visit()
        key, worker = (jobs.rows.path, jobs.policy), Waiter[Claim]()
        with self._lock:
            if not self._runtime.serving:
                raise closed_meanwhile()
            if key not in self._waiting:
                alarm = Alarm(self._runtime)
                self._waiting[key] = {}, Wakeup(jobs.rows.places, alarm.ring)
                self._cache.freshness.add(self._waiting[key][1])
                self._feed.listen(True)
                self._runtime.spawn(partial(self._serve, jobs, alarm, *self._waiting[key]))
            workers, wakeup = self._waiting[key]
            workers[worker] = deadline
            wakeup.ring()
        try:
            return await worker
        except BaseException:
            worker.cancel()
            if worker.succeeded():
                self.give_back(jobs, worker.result())
            raise

    def give_back(self, jobs: Jobs, claim: Claim) -> None:
        """Make a job due again, without waiting. If the memory has closed, it comes back after its lease."""
        with suppress(ClosedError):
            self.queue_step(jobs, claim.name, lambda state: jobs.give_back(state, claim))

    def queue_step(self, jobs: Jobs, name: str, compute: Callable[[Snapshot], tuple[Sequence[Op], Any]]) -> Waiter[Any]:
        """Queue an atomic on one job, which happens even if its caller is cancelled or the memory is closing."""
        atomic = Atomic(jobs.rows.path, [*jobs.rows.reads([name]), jobs.lease_of(name)], compute, Waiter())
        self._writer.add_atomic(atomic)
        waiter: Waiter[Any] = atomic.waiter
        return waiter

    def _dismiss(self, key: tuple[bytes, Policy], error: Exception) -> None:
        workers, wakeup = self._waiting.pop(key)
        self._cache.freshness.remove(wakeup)
        self._feed.listen(False)
        fail(workers, error)

    async def _serve(self, jobs: Jobs, alarm: Alarm, workers: Workers, wakeup: Wakeup) -> None:
        key, next_due = (jobs.rows.path, jobs.policy), NEVER
        while True:
            with self._lock:
                if self._waiting.get(key, (None,))[0] is not workers:
                    return
                for gone in [worker for worker in workers if worker.done()]:
                    del workers[gone]
                if not workers:
                    return self._dismiss(key, closed_meanwhile())
                present = dict(workers)
                wait = 0.0 if wakeup.rung else min(next_due - jobs.now(), min(present.values()) - monotonic())
                wakeup.rung = False
                if wait > 0:
                    alarm.ring_in(min(wait, _CLOCK_EVERY))
            if wait > 0:
                await alarm.wait()
                continue
            try:
                next_due = await self._look(jobs, present)
            except Exception as error:
                fail(present, error)

    async def _look(self, jobs: Jobs, workers: Workers) -> float:
        """Claim jobs for these workers, or turn away those whose time is up. Returns when to look again."""
        limit = min(len(workers) + _SPARE, PAGE)
        page, _ = await self._scans.page(jobs.rows.places, WAITING, None, True, limit)
        times = {name_in(place): self._cache.decode(record.data)["next"] for place, record in page}
        now = jobs.now()
        if not (due := [name for name, time in times.items() if time <= now]):
            late = [worker for worker, deadline in workers.items() if deadline <= monotonic()]
            fail(late, TimeoutError("no job fell due in time"))
            return min(times.values(), default=NEVER)
        reads = [*jobs.rows.reads(due), *map(jobs.lease_of, due)]
        atomic = Atomic(jobs.rows.path, reads, lambda state: jobs.claim(state, due, len(workers)), Waiter())
        found: Round = await self._writer.atomically(atomic, durable=False)
        with self._lock:
            self._cache.counts.jobs_retried += found.retried
            self._cache.counts.jobs_failed += found.failed
        for worker, claim in zip(workers, found.claims, strict=False):
            release([worker], claim)
            if not worker.succeeded():
                self.give_back(jobs, claim)
        return now
