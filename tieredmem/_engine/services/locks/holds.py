"""A lease is an entry with an expiry, taken, renewed and released by atomics.

Leases lie outside every namespace, so erasing one does not let a second holder in. A process that finds the lock taken
books the next turn, so that a process with a line of its own cannot keep the lock to itself.
"""

import asyncio
import random
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from ...._codec import paths
from ...._core.atomics import Atomic, Snapshot
from ...._core.cache import Cache
from ...._model import NEVER, Op, Put
from ...._threads.waiting import Waiter, fail
from ....errors import ClosedError, DecodeError, LockLostError, LockTimeoutError, StoreError
from ...feed import Feed
from ...runtime import Runtime
from ...write.writer import Writer
from .lines import Lines, Turn

_ASK_FIRST, _ASK_LONGEST = 0.002, 0.04  # seconds between looks at a lock that another process holds
_BOOKING = 0.5  # a booking lapses after this much real time unless renewed, in case its process has died
ONE_ANSWER = 1.0  # seconds past the timeout, so that even timeout=0 gets an answer from the store
_LEASE_IMPORTANCE = 0.1

Compute = Callable[[Snapshot], tuple[Sequence[Op], Any]]


class Parts(NamedTuple):
    """What holds work with."""

    runtime: Runtime
    cache: Cache
    writer: Writer
    feed: Feed
    lines: Lines
    look_in: Callable[[float], None]  # has the keeper look at the locks within that many seconds
    releasing: set[Waiter[bool]]  # releases that are not yet queued


class Hold(Turn):
    """One attempt at one lock, from asking to release. Any thread may release it, at any stage."""

    def __init__(self, parts: Parts, path: bytes, name: str, ttl: float, owner: object = None) -> None:
        """Prepare a hold on a namespace's lock, without taking it.

        If `owner` dies while the lock is held, nobody can release it any more, and so the keeper does.
        """
        super().__init__(paths.lease_address(path, "=" + name))
        self.path = path  # of the namespace
        self.renew_at = NEVER  # by `monotonic`
        self.ttl = ttl
        self._parts = parts
        self._cache = parts.cache
        self._owner = None if owner is None else weakref.ref(owner)
        self._booking = paths.lease_address(path, ">" + name)
        self._record = parts.cache.make_record(b"\xc0", ttl, _LEASE_IMPORTANCE, (), False)
        self._expires = 0.0
        self._asked = False
        self._released: Waiter[bool] | None = None

    def _now(self) -> float:
        return self._cache.time.shared()

    @property
    def lost(self) -> bool:
        if self._expires and self._parts.writer.held_up:  # a scrub gives every lease back the time that it takes
            return False
        return self._now() >= self._expires

    @property
    def is_orphaned(self) -> bool:
        """Tell whether nobody is left to release it.

        That is also so if Ctrl-C has cut its release short, or has come just as its block began or ended.
        """
        return self._released is not None or (self._owner is not None and self._owner() is None) or super().is_orphaned

    def end(self) -> None:
        self.release()

    def holds(self, state: Snapshot) -> bool:
        stored = state.get(*self.address, self._now())
        return stored is not None and stored.version == self._record.version

    async def acquire(self, timeout: float = NEVER) -> None:
        """Wait for the lock and take it, or raise `LockTimeoutError`.

        Raises `LockLostError` if it is released meanwhile.
        """
        deadline = monotonic() + timeout
        try:
            self._parts.look_in(NEVER)
            await self._parts.lines.join(self, deadline)
            await self._parts.runtime.call(self._take_lease, deadline)
        except BaseException as error:
            self.release()
            if type(error) is TimeoutError:
                raise LockTimeoutError(f"the lock was not free within {timeout:g} s") from None
            raise

    async def _take_lease(self, deadline: float) -> None:
        async with asyncio.timeout(None if deadline == NEVER else deadline + ONE_ANSWER - monotonic()):
            pause = _ASK_FIRST
            while True:
                if (expires := await self._ask(self._take)) > self._now():
                    self._keep_until(expires)
                    await self._parts.feed.poll(self.path)
                    if not self.lost:  # the lease may have run out while either answer was on its way
                        return
                if monotonic() >= deadline:
                    raise TimeoutError
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _ASK_LONGEST)

    async def renew(self) -> None:
        def extend(state: Snapshot) -> tuple[Sequence[Op], float]:
            lease, expires = self._lease()
            return ((lease,), expires) if self.holds(state) else ((), 0.0)

        expires = self._expires
        try:
            with suppress(StoreError, ClosedError, LockLostError):  # there is time for two more tries
                expires = await self._ask(extend)
        finally:
            self._keep_until(expires)

    def _keep_until(self, expires: float) -> None:
        with self._parts.runtime.lock:
            if self._released is None:
                self._expires = expires
                if not self.lost:
                    delay = max(expires - self._now(), self.ttl / 10) / 3
                    self.renew_at = monotonic() + delay
                    self._parts.look_in(delay)

    def release(self) -> Waiter[bool]:
        """Queue the release behind the holder's writes. It needs no awaiting; its result is whether it held."""
        parts = self._parts
        with parts.runtime.lock:
            if self._released is None:
                released = self._released = Waiter()
                self._expires, self.renew_at = 0.0, NEVER
                if parts.lines.first(self.address) is not self:
                    fail([self.granted], LockLostError("the lock was given up"))
                if not self._asked:
                    released.give(False)
                elif earlier := parts.writer.commit_other_shards(self.address[0]):
                    parts.releasing.add(released)
                    parts.runtime.spawn(lambda: self._give_back_after(earlier, released))
                else:
                    self._give_back(released)
            parts.lines.leave(self)
            return self._released

    async def _give_back_after(self, earlier: list[Waiter[None]], released: Waiter[bool]) -> None:
        """Give the lease back once the earlier commits have ended.

        The next holder must see this one's writes on other shards too.
        """
        try:
            for committed in earlier:
                await committed.wait()
        finally:
            with self._parts.runtime.lock:
                self._parts.releasing.discard(released)
                self._give_back(released)

    def _give_back(self, released: Waiter[bool]) -> None:
        def compute(state: Snapshot) -> tuple[Sequence[Op], bool]:
            if self.holds(state):
                return (Put(*self.address, None),), True
            return (Put(*self._booking, None),) if self._booked(state)[0] else (), False

        try:
            self._queue(compute, released)
        except ClosedError as error:
            fail([released], error)

    def _ask(self, compute: Compute) -> Waiter[float]:
        with self._parts.runtime.lock:
            if self._released is not None:
                raise LockLostError("the lock was given up")
            self._asked = True
            answer: Waiter[float] = Waiter()
            self._queue(compute, answer)
            return answer

    def _queue(self, compute: Compute, waiter: Waiter[Any]) -> None:
        self._parts.writer.add_atomic(Atomic(self.address[0], (self.address, self._booking), compute, waiter))

    def _lease(self) -> tuple[Put, float]:
        expires = self._now() + self.ttl
        return Put(*self.address, self._record._replace(expires=expires)), expires

    def _booked(self, state: Snapshot) -> tuple[bool, float]:
        """Return whether the next turn is ours, and for how much longer it is anybody's."""
        booking = state.get(*self._booking, self._now())
        if booking is not None:
            with suppress(DecodeError):
                left = self._cache.codec.decode(booking.data) - self._cache.time.real()
                return booking.version == self._record.version, left if left <= _BOOKING else 0.0
        return False, 0.0

    def _take(self, state: Snapshot) -> tuple[Sequence[Op], float]:
        """Plan the writes that take or renew the lease, or else book the next turn, as an atomic's function.

        Its result is when our lease ends, which is long past if we have none.
        """
        ours, left = self._booked(state)
        if self.holds(state):
            lease, expires = self._lease()
            return (lease,), expires
        if not ours and left > 0:
            return (), -NEVER
        if state.get(*self.address, self._now()) is None:
            lease, expires = self._lease()
            return (lease, Put(*self._booking, None)) if ours else (lease,), expires
        if left > _BOOKING / 2:
            return (), -NEVER
        until = self._cache.codec.encode(self._cache.time.real() + _BOOKING)
        return (Put(*self._booking, self._record._replace(data=until, expires=self._now() + 60)),), -NEVER
