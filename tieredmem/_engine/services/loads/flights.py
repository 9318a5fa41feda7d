"""The loads that are under way, and the callers who wait for them."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextvars import ContextVar, copy_context
from typing import Any

from ...._core.freshness import Freshness, Role, Watch
from ...._model import NEVER
from ....errors import ClosedError
from ....metrics._stats import Counts
from ...runtime import Runtime, State
from ...waiting import fail, release
from ..locks import Hold
from .options import LoadRequest

logger = logging.getLogger("tieredmem")

Results = dict[str, tuple[bytes | None, Any]]  # bytes from which each waiter decodes a copy, or else a value to share


class Flight:
    """One run of a loader, for some keys of one namespace."""

    task: asyncio.Task[Results]

    def __init__(
        self, path: bytes, keys: Sequence[str], request: LoadRequest, replaces: dict[str, int] | None, began: float
    ) -> None:
        self.path = path
        self.began = began  # by `time.monotonic`, when its first caller asked
        self.start = Watch(path, keys[0], Role.START)  # broken by an erasure since then
        self.keys = keys
        self.request = request
        self.replaces = replaces or {}  # the versions that a refresh is to replace
        self.background = replaces is not None
        self.waiters: dict[asyncio.Future[Results], None] = {}
        self.awaiting: list[Flight] = []  # flights that its loader is waiting for
        self.watches: dict[str, Watch] = {}
        self.holds: list[Hold] = []
        self.timer: asyncio.TimerHandle | None = None
        self.called = False  # its loader has been called
        self.given_up = False  # whatever it still returns is not to be stored
        self.outdated = False  # its arguments changed while it ran, so its result is for its first caller alone

    def depends_on(self) -> Iterator["Flight"]:
        seen, frontier = {self}, [self]
        while frontier:
            yield (flight := frontier.pop())
            frontier += set(flight.awaiting) - seen
            seen.update(flight.awaiting)

    def stop_timer(self) -> None:
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None


_running: ContextVar[Flight | None] = ContextVar("tieredmem load", default=None)


class Flights:
    """Lists flights by key. Only the same code joins one, and a read-only handle's, which stores nothing, is apart."""

    def __init__(self, runtime: Runtime, freshness: Freshness, counts: Counts) -> None:
        self._freshness = freshness
        self._runtime = runtime
        self._counts = counts
        self._joinable: dict[tuple[bytes, str, bool, bytes], Flight] = {}
        self._all: set[Flight] = set()

    def forget_all(self) -> None:
        self._joinable, self._all = {}, set()

    def find(self, path: bytes, key: str, request: LoadRequest) -> Flight | None:
        """One whose result for the key would still be current."""
        flight = self._joinable.get(_slot(path, key, request))
        if flight is None or flight.task.done() or flight.start.broken:
            return None
        return None if key in flight.watches and flight.watches[key].broken else flight

    def start(self, flight: Flight, run: Callable[[Flight], Coroutine[Any, Any, Results]]) -> Flight:
        options = flight.request.options
        for key in flight.keys:
            self._joinable[_slot(flight.path, key, flight.request)] = flight
        self._freshness.add(flight.start)
        flight.task = self._runtime.spawn(self._fly(flight, run), copy_context())  # so that tracing carries over
        flight.task.add_done_callback(lambda _: self._finished(flight))
        if options.timeout != NEVER:
            flight.timer = self._runtime.loop.call_later(options.timeout, self._expire, flight)
        self._all.add(flight)
        return flight

    async def _fly(self, flight: Flight, run: Callable[[Flight], Coroutine[Any, Any, Results]]) -> Results:
        _running.set(flight)
        try:
            return await run(flight)
        finally:
            _running.set(None)  # or the task and its result would be in a cycle, and wait for the collector

    async def wait(self, flights: Sequence[Flight], request: LoadRequest) -> list[Results]:
        """Raises the first error among them."""
        asker = _running.get()
        waiters = [self._runtime.loop.create_future() for _ in flights]
        for flight, waiter in zip(flights, waiters, strict=True):
            flight.waiters[waiter] = None
        timer, timeout = None, request.options.timeout
        if timeout != NEVER:  # another caller's flight may have a longer timeout, or none
            joined = [each for each, flight in zip(waiters, flights, strict=True) if flight.request is not request]
            timer = self._runtime.loop.call_later(timeout, fail, joined, _timed_out(timeout))
        awaited: Sequence[Flight] = ()
        try:
            if asker is not None:
                if any(asker in flight.depends_on() for flight in flights):
                    raise RuntimeError("a loader asked for a key whose load is waiting for it")
                asker.awaiting += (awaited := flights)
            return [await waiter for waiter in waiters]
        finally:
            if timer is not None:
                timer.cancel()
            for flight in awaited:
                assert asker is not None
                asker.awaiting.remove(flight)
            for flight, waiter in zip(flights, waiters, strict=True):
                if not (waiter.cancel() or waiter.cancelled()):
                    waiter.exception()  # or asyncio would log it
                del flight.waiters[waiter]
                if not flight.waiters:  # or a hung loader would trap the key
                    self.give_up(flight)

    def give_up(self, flight: Flight) -> None:
        flight.given_up = True
        flight.task.cancel()
        self.unlist(flight)

    def unlist(self, flight: Flight, keys: Sequence[str] | None = None) -> None:
        for key in flight.keys if keys is None else keys:
            slot = _slot(flight.path, key, flight.request)
            if self._joinable.get(slot) is flight:
                del self._joinable[slot]

    async def drain(self) -> None:
        while tasks := [each.task for each in self._all if each.background and each is not _running.get()]:
            await asyncio.wait(tasks)

    def cancel_all(self) -> None:
        for flight in self._all:
            flight.task.cancel()
            for hold in flight.holds:
                hold.release()

    def _expire(self, flight: Flight) -> None:
        """The waiters do not wait for the loader to notice, since it may ignore its cancellation."""
        self._counts.load_failures += flight.called
        self._failed(flight, _timed_out(flight.request.options.timeout))
        self.give_up(flight)

    def _finished(self, flight: Flight) -> None:
        flight.stop_timer()
        self.unlist(flight)
        self._all.discard(flight)
        self._freshness.remove(flight.start)
        if flight.task.cancelled():
            closed = self._runtime.state is not State.SERVING or self._runtime.leaving
            error = ClosedError("the memory was closed") if closed else RuntimeError("the loader was cancelled")
            fail(flight.waiters, error)
        elif (raised := flight.task.exception()) is None:
            release(flight.waiters, flight.task.result())
        else:
            self._failed(flight, raised)

    def _failed(self, flight: Flight, error: BaseException) -> None:
        if flight.background:
            logger.warning("a background refresh raised %s; the old value stays", type(error).__name__)
        for waiter in flight.waiters:
            if not waiter.done():
                waiter.set_exception(error)


def _slot(path: bytes, key: str, request: LoadRequest) -> tuple[bytes, str, bool, bytes]:
    return path, key, request.options.readonly, request.maker


def _timed_out(seconds: float) -> TimeoutError:
    return TimeoutError(f"the load took more than {seconds:g} s")
