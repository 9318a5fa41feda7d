"""Locks across processes. A lease is an entry with an expiry, taken, renewed and released by atomics.

Leases lie outside every namespace, so erasing one does not let a second holder in.

Tasks of one process line up in RAM, and only the first asks the store. A process that finds the lock taken books the
next turn, so that a process with a line of its own cannot keep the lock to itself.
"""

import asyncio
import random
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..._codec import paths
from ..._core.atomics import Atomic, Snapshot
from ..._core.cache import Cache
from ..._model import NEVER, Address, Op, Put
from ...errors import ClosedError, DecodeError, LockTimeoutError, StoreError
from ..feed import Feed
from ..portal import current_caller
from ..runtime import Runtime
from ..write.writer import Writer

_ASK_FIRST, _ASK_LONGEST = 0.002, 0.04  # seconds between looks at a lock that another process holds
_BOOKING = 0.5  # a booking lapses after this much real time unless renewed, in case its process has died
ONE_ANSWER = 1.0  # seconds past the timeout, so that even timeout=0 gets an answer from the store
_LEASE_IMPORTANCE = 0.1


@dataclass(slots=True)
class _Line:
    """The tasks of this process that want one lock. Unlike an `asyncio.Lock`, it can outlive its event loop."""

    taken: bool = False
    waiting: OrderedDict[asyncio.Future[None], None] = field(default_factory=OrderedDict)
    holder: object = None  # a task, or a thread
    hold: "Hold | None" = None


class Lines:
    """Gives this process's tasks their turns at an address, in order."""

    def __init__(self) -> None:
        self.by_address: dict[Address, _Line] = {}

    async def join(self, address: Address, deadline: float | None) -> _Line:
        line = self.by_address.get(address) or self.by_address.setdefault(address, _Line())
        caller = current_caller()
        if line.holder is caller:
            raise RuntimeError("this task or thread already holds the lock, and would wait for itself")
        if line.taken:
            line.waiting[turn := asyncio.get_running_loop().create_future()] = None
            try:
                async with asyncio.timeout_at(deadline):
                    await turn
            except BaseException:
                line.waiting.pop(turn, None)
                if turn.done() and not turn.cancelled():
                    self.leave(address, line)
                raise
        line.taken, line.holder = True, caller
        return line

    def leave(self, address: Address, line: _Line) -> None:
        line.holder = line.hold = None
        while line.waiting:
            turn = line.waiting.popitem(last=False)[0]
            if not (turn.done() or turn.get_loop().is_closed()):
                turn.set_result(None)
                return
        if self.by_address.get(address) is line:
            del self.by_address[address]


class Hold:
    """One attempt at one lock, from asking to release."""

    def __init__(
        self, runtime: Runtime, lines: Lines, cache: Cache, writer: Writer, feed: Feed, address: Address, ttl: float
    ) -> None:
        self.path, name = address  # of the namespace
        self._lines = lines
        self._cache = cache
        self._writer = writer
        self._feed = feed
        self._runtime = runtime
        self._loop = runtime.loop
        self._ttl = ttl
        self.address = paths.lease_address(self.path, "=" + name)
        self._booking = paths.lease_address(self.path, ">" + name)
        self._record = cache.make_record(b"\xc0", ttl, _LEASE_IMPORTANCE, (), False)
        self._expires = 0.0
        self._line: _Line | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._released: asyncio.Future[bool] | None = None

    @property
    def lost(self) -> bool:
        if self._expires and self._writer.held_up:  # a scrub gives every lease back the time that it takes
            return False
        return self._cache.now() >= self._expires

    def holds(self, state: Snapshot) -> bool:
        stored = state.get(*self.address, self._cache.now())
        return stored is not None and stored.version == self._record.version

    async def acquire(self, timeout: float | None) -> None:
        loop = self._loop
        deadline = None if timeout is None else loop.time() + timeout
        try:
            self._line = await self._lines.join(self.address, deadline)
            self._line.hold = self
            async with asyncio.timeout_at(deadline and deadline + ONE_ANSWER):
                pause = _ASK_FIRST
                while (expires := await self._submit(self._take)) <= self._cache.now():  # or it ran out on its way
                    if deadline is not None and loop.time() >= deadline:
                        raise TimeoutError
                    await asyncio.sleep(pause * random.uniform(0.5, 1))
                    pause = min(2 * pause, _ASK_LONGEST)
                self._expires = expires
                self._renew_later()
                await self._feed.poll(self.path)
        except BaseException as error:
            self.release()
            if type(error) is TimeoutError:
                raise LockTimeoutError(f"the lock was not free within {timeout:g} s") from None
            raise

    def resume(self) -> None:
        """The memory has a new loop, and the thread that holds this lock has outlived the old one."""
        if self._timer is not None:
            self._timer.cancel()
        self._loop = self._runtime.loop
        self._timer = self._loop.call_later(0, self._renew)

    def release(self) -> asyncio.Future[bool]:
        """Queue the release behind the holder's writes. It needs no awaiting; its result is whether it held."""
        if self._released is None:
            self._expires = 0.0
            if self._timer is not None:
                self._timer.cancel()
            self._released = self._loop.create_future()
            self._released.add_done_callback(_ignore_failure)
            line, self._line = self._line, None
            if line is not None:
                try:
                    self._submit(self._give_back, self._released)
                except ClosedError as error:
                    self._released.set_exception(error)
                self._lines.leave(self.address, line)
        return self._released

    def _submit(
        self, compute: Callable[[Snapshot], tuple[Sequence[Op], Any]], future: asyncio.Future[Any] | None = None
    ) -> asyncio.Future[Any]:
        future = future or self._loop.create_future()
        both = (self.address, self._booking)
        self._writer.atomically(Atomic(both, compute, future), durable=False)
        return future

    def _lease(self) -> tuple[Put, float]:
        expires = self._cache.now() + self._ttl
        return Put(*self.address, self._record._replace(expires=expires)), expires

    def _booked(self, state: Snapshot) -> tuple[bool, float]:
        """Whether the next turn is ours, and for how much longer it is anybody's."""
        booking = state.get(*self._booking, self._cache.now())
        if booking is not None:
            with suppress(DecodeError):
                left = self._cache.codec.decode(booking.data) - time.time()
                return booking.version == self._record.version, left if left <= _BOOKING else 0.0
        return False, 0.0

    def _take(self, state: Snapshot) -> tuple[Sequence[Op], float]:
        """Its result is when our lease ends, which is long past if we have none."""
        ours, left = self._booked(state)
        if self.holds(state):
            lease, expires = self._lease()
            return (lease,), expires
        if not ours and left > 0:
            return (), -NEVER
        if state.get(*self.address, self._cache.now()) is None:
            lease, expires = self._lease()
            return (lease, Put(*self._booking, None)) if ours else (lease,), expires
        if left > _BOOKING / 2:
            return (), -NEVER
        until = self._cache.codec.encode(time.time() + _BOOKING)
        return (Put(*self._booking, self._record._replace(data=until, expires=self._cache.now() + 60)),), -NEVER

    def _give_back(self, state: Snapshot) -> tuple[Sequence[Op], bool]:
        held = self.holds(state)
        if held:
            return (Put(*self.address, None),), True
        return (Put(*self._booking, None),) if self._booked(state)[0] else (), False

    def _renew_later(self) -> None:
        self._timer = self._loop.call_later(max(self._expires - self._cache.now(), self._ttl / 10) / 3, self._renew)

    def _renew(self) -> None:
        def extend(state: Snapshot) -> tuple[Sequence[Op], float]:
            lease, expires = self._lease()
            return ((lease,), expires) if self.holds(state) else ((), 0.0)

        if self._runtime.serves():
            self._submit(extend).add_done_callback(self._renewed)
        elif not self.lost:  # it may be serving again in time
            self._renew_later()

    def _renewed(self, renewal: asyncio.Future[float]) -> None:
        with suppress(StoreError, ClosedError):  # there is time for two more tries
            expires = renewal.result()
            self._expires = expires if self._released is None else 0.0
        if self._released is None and not self.lost:
            self._renew_later()


def _ignore_failure(future: asyncio.Future[Any]) -> None:
    if not future.cancelled():
        future.exception()


class Locks:
    """Makes holds, and knows which task has which."""

    def __init__(self, runtime: Runtime, cache: Cache, writer: Writer, feed: Feed) -> None:
        self.lines = Lines()
        self._parts = runtime, self.lines, cache, writer, feed

    def start(self) -> None:
        for line in self.lines.by_address.values():
            if line.hold is not None:
                line.hold.resume()

    def stop(self) -> None:
        """A thread keeps its locks, since it does not end with the loop."""
        lines, self.lines.by_address = self.lines.by_address, {}
        for address, line in lines.items():
            if isinstance(line.holder, threading.Thread) and line.hold is not None and not line.hold.lost:
                self.lines.by_address[address] = line

    def hold(self, path: bytes, name: str, ttl: float) -> Hold:
        return Hold(*self._parts, (path, name), ttl)

    def release_for(self, tasks: Collection[asyncio.Task[Any]]) -> None:
        """Cancelled tasks would release their locks themselves, but only once the buffer has been closed to them."""
        for line in list(self.lines.by_address.values()):
            if line.hold is not None and line.holder in tasks:
                line.hold.release()
