"""Jobs that fall due, and that each go to one worker at a time until they are done."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from datetime import datetime
from time import monotonic
from typing import Any
from uuid import uuid4

from .. import _checks as checks
from .._checks import Duration, Key
from .._core.atomics import Snapshot
from .._core.ordered import FAILED, WAITING, Row, name_in
from .._core.queued import Claim, Due, Jobs, Policy, lock_name
from .._engine.engine import Engine
from .._engine.services.locks import Hold
from .._model import NEVER, Op, Put, versions
from .._threads.waiting import shielded
from ..errors import LockLostError, LockTimeoutError, TieredMemError
from .rows import Rows, checked_name

_UNREAD: Any = object()


class Job:
    """What `Queue.take` gives, and `Queue.failed` lists."""

    __slots__ = ("_again", "_data", "_engine", "_is_running", "_value", "attempts", "error", "id")

    def __init__(self, engine: Engine, row: Row, data: bytes, is_running: bool = False) -> None:
        self._engine, self._data, self._value = engine, data, _UNREAD
        self._is_running = is_running
        self._again: Due | None = None
        self.id: Any = row["id"]
        """As `put` returned it."""
        self.attempts: int = row["attempts"]
        """How often it has been taken. The first time, that is 1."""
        self.error: str | None = row["error"]
        """Why its last attempt failed: the name of the exception's class, or that its worker died."""

    @property
    def value(self) -> Any:
        """What was put. If that cannot be decoded, this raises `DecodeError`, and the job holds up no other."""
        if self._value is _UNREAD:
            self._value = self._engine.cache.decode(self._data)
        return self._value

    def repeat(self, *, delay: Duration | None = None, at: datetime | None = None) -> None:
        """Have the job fall due again, with all its attempts, if its block ends without an exception.

        A job that has been cancelled, replaced or erased meanwhile stays so.

        Args:
            delay: Seconds or a `timedelta`, from the end of the block.
            at: When it is due, with a time zone.

        Raises:
            ValueError: `delay` is negative or not finite, `at` has no time zone, or both are given.
            RuntimeError: The job's block is not running.
        """
        if not self._is_running:
            raise RuntimeError("repeat() is for a job whose block is running")
        self._again = _checked_due(delay, at)

    def __repr__(self) -> str:
        return f"Job(id={self.id!r}, attempts={self.attempts}, error={self.error!r})"


def _end(job: Job) -> Due | None:
    """Note that a job's block has ended, and return when it has asked to be repeated."""
    job._is_running = False  # noqa: SLF001  a public name here would be for good
    return job._again  # noqa: SLF001


def _checked_due(delay: Duration | None, at: datetime | None) -> Due:
    if delay is not None and at is not None:
        raise ValueError("give delay or at, not both")
    if at is not None:
        moment = checks.timestamp(at, "at")
        return lambda _now: moment
    wait = 0.0 if delay is None else _finite(delay, "delay", zero=True)
    return lambda now: now + wait


def checked_policy(max_attempts: int, backoff: Duration, lease: Duration) -> Policy:
    attempts = checks.count(max_attempts, "max_attempts", least=1)
    return Policy(attempts, _finite(backoff, "backoff", zero=True), _finite(lease, "lease", zero=False))


def _finite(duration: Duration, what: str, zero: bool) -> float:
    if (seconds := checks.seconds(duration, what, zero)) == NEVER:
        raise ValueError(f"{what} must be finite")
    return seconds


class Queue(Rows):
    """Jobs for workers in any task, thread or process. Made by `Namespace.queue`.

    Every call raises `StoreError` if the store fails, and those that write or take raise `ReadOnlyError` on a read-only
    handle.
    """

    __slots__ = ("_policy",)

    def __init__(self, engine: Engine, path: bytes, readonly: bool, policy: Policy) -> None:
        super().__init__(engine, path, readonly)
        self._policy = policy

    @property
    def _jobs(self) -> Jobs:
        return Jobs(self._engine.cache, self._path, self._policy)

    async def put(
        self,
        value: Any,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        id: Key | None = None,
        durable: bool | None = None,
    ) -> Any:
        """Add a job, which is due at once unless you say when.

        Args:
            value: Any built-in value, or an instance of a registered class.
            delay: Seconds or a `timedelta` until it is due.
            at: When it is due, with a time zone. It may be in the past.
            id: Text, an int or a UUID, of up to 512 bytes. The job replaces any other of that id, also a failed one. If
                that one is running, this one waits for it.
            durable: With False the call waits for its commit, but not for the sync.

        Returns:
            The job's id, which by default is random text.

        Raises:
            ValueError: `delay` is negative or not finite, `at` has no time zone, or both are given.
            EncodeError: The value cannot be stored.
            LimitError: The value or the id is too large.
        """
        engine, jobs = self._writable(), self._jobs
        due = _checked_due(delay, at)
        id, name = checked_name(uuid4().hex if id is None else id, "job id")
        record = engine.cache.make_record(engine.codec.encode(value), NEVER, 0.5, (), False)
        called, serial, corrected = jobs.now(), versions.next(), engine.cache.time.correction()

        def compute(state: Snapshot) -> tuple[Sequence[Op], Any]:
            now = corrected(called)
            return jobs.put(state, id, name, record, due(now), [now, serial]), id

        return await self._atomically("queue.put", compute, durable, jobs.rows.reads([name]), size=len(record.data))

    def take(self, timeout: Duration | None = None) -> AbstractAsyncContextManager[Job]:
        """Wait for the job that fell due first, and keep it from other workers in an `async with` block.

        The job is done when the block ends. If the block raises or is cancelled, the error passes on, and the job comes
        back after a pause. So it does if its worker dies.

        Args:
            timeout: How long to wait. With 0 it looks once, and with None it waits for good.

        Returns:
            A context manager, which gives a `Job`.

        Raises:
            TimeoutError: On entering: no job fell due within `timeout`.
            LockLostError: On leaving: this process stalled for longer than the lease, so others may have run the job.
        """
        patience = NEVER if timeout is None else checks.seconds(timeout, "timeout", zero=True)
        return Taken(self._writable(), self._jobs, patience)

    async def cancel(self, id: Key, *, durable: bool | None = None) -> bool:
        """Remove a job, whether it is waiting or has failed. One that is running goes on, and does not come back.

        Args:
            id: What `put` returned.
            durable: With False the call waits for its commit, but not for the sync.

        Returns:
            True if there was such a job.
        """
        jobs, name = self._jobs, checked_name(id, "job id")[1]

        def compute(state: Snapshot) -> tuple[Sequence[Op], bool]:
            row = jobs.rows.get(state, name)
            return ((), False) if row is None else (jobs.remove(state, name, row), True)

        cancelled: bool = await self._atomically("queue.cancel", compute, durable, jobs.rows.reads([name]))
        return cancelled

    async def clear(self) -> None:
        """Cancel all jobs, durably."""
        await self._write("queue.clear", self._jobs.clear(), True)

    async def size(self) -> int:
        """Count the jobs that are neither done nor failed.

        Returns:
            How many there are, due or not, with those that are running.
        """
        return await self._size(WAITING)

    async def failed(self, limit: int | None = None) -> list[Job]:
        """List the jobs that have used all their attempts. They stay until they are cancelled or put again.

        Args:
            limit: How many at most. By default, all.

        Returns:
            The jobs, in the order in which they failed.
        """
        engine, most = self._engine, 2**62 if limit is None else checks.count(limit, "limit")
        found: list[Job] = []
        after = None
        while len(found) < most:
            page, after = await self._page(FAILED, after, most - len(found))
            values = await engine.keys.peek_many(self._jobs.values, [name_in(place) for place, _ in page])
            for place, record in page:
                if (value := values[name_in(place)]) is not None:
                    found.append(Job(engine, engine.cache.decode(record.data), value.data))
            if after is None:
                break
        return found[:most]


class Taken:
    """One use of `Queue.take`."""

    def __init__(self, engine: Engine, jobs: Jobs, timeout: float) -> None:
        self._engine = engine
        self._jobs = jobs
        self._timeout = timeout
        self._running: tuple[Claim, Hold, Job] | None = None

    async def __aenter__(self) -> Job:
        return await self.enter(None)

    async def enter(self, owner: object) -> Job:
        if self._running is not None:
            raise RuntimeError("what take() returns is for one use; call it again")
        engine, jobs, deadline = self._engine, self._jobs, monotonic() + self._timeout
        while True:
            claim, job = await engine.dispatcher.claim(jobs, deadline), None
            hold = engine.locks.hold(jobs.rows.path, lock_name(claim.name), jobs.policy.lease, owner)
            try:
                job = await self._begin(claim, hold)
            finally:
                if job is None:
                    hold.release()
                    engine.dispatcher.give_back(jobs, claim)
            if job is not None:
                self._running = claim, hold, job
                engine.meter.job_began(max(0.0, jobs.now() - max(claim.row["due"], claim.row["put"][0])))
                return job

    async def _begin(self, claim: Claim, hold: Hold) -> Job | None:
        """Take the job's lock, and read the job unless it has been cancelled, replaced or claimed again meanwhile."""
        engine, jobs = self._engine, self._jobs
        try:
            await hold.acquire(0)
        except LockTimeoutError:
            return None
        value = await engine.keys.peek(jobs.values, claim.name)
        row = await engine.keys.peek(jobs.rows.path, claim.name)
        if row is None or engine.cache.decode(row.data)["claim"] != claim.row["claim"]:
            return None
        if value is None:  # it was done while an export was running, and its row alone was imported
            await engine.dispatcher.queue_step(jobs, claim.name, lambda state: jobs.finish(state, claim, None))
            return None
        return Job(engine, claim.row, value.data, is_running=True)

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._running is not None
        engine, jobs, (claim, hold, job) = self._engine, self._jobs, self._running
        again = _end(job)
        if kind is GeneratorExit and hold.has_lost_its_loop:  # the collector is closing its task
            hold.release()
            return

        def finish(state: Snapshot) -> tuple[Sequence[Op], tuple[bool, bool]]:
            ops, stood = jobs.finish(state, claim, again) if kind is None else jobs.fail(state, claim, kind.__name__)
            held = hold.holds(state)
            # The lease ends in the same commit, so that no worker finds the job due and locked.
            return ([*ops, Put(*hold.address, None)] if held else ops), (stood, held)

        with suppress(TieredMemError) if kind else nullcontext(), shielded():  # the block's error says more
            try:
                for committed in engine.writer.commit_other_shards(jobs.rows.path):  # the block's writes come first
                    await committed.wait()
                finished = engine.dispatcher.queue_step(jobs, claim.name, finish)
            finally:
                hold.release()
            await finished.wait()
            stood, held = finished.result()
            if not (stood or held):
                raise LockLostError(f"the job's lease of {jobs.policy.lease:g} s ran out while it was running")
            self._count(kind is None, stood, claim.row["attempts"])

    def _count(self, is_done: bool, stood: bool, attempts: int) -> None:
        counts, is_last = self._engine.counts, attempts >= self._jobs.policy.max_attempts
        with self._engine.runtime.lock:
            counts.jobs_done += is_done
            counts.jobs_retried += stood and not is_done and not is_last
            counts.jobs_failed += stood and not is_done and is_last
