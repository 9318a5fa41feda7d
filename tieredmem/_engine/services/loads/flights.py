"""The loads that are under way, and the callers who wait for them.

A loader is the user's code, so it runs where its first caller is: in a task on that loop, or on that thread. If that
loop ends or is blocked, or Ctrl-C stops that thread, the other callers ask again, and one of them runs its own loader.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextvars import ContextVar, copy_context
from time import monotonic
from traceback import walk_tb
from typing import Any

from cachetools import LRUCache

from ...._core.freshness import Freshness, Role, Watch
from ...._model import NEVER
from ...._threads import native
from ...._threads.visits import Visit
from ...._threads.waiting import Waiter, call_on, drive, fail, release, task_loop, wake
from ....errors import ClosedError
from ....metrics._stats import Counts
from ...runtime import Runtime
from ..locks import Hold
from .options import LoadRequest

logger = logging.getLogger("tieredmem")

Results = dict[str, tuple[bytes | None, Any]]  # bytes from which each waiter decodes a copy, or else a value to share
Run = Callable[["Flight"], Coroutine[Any, Any, Results]]

_LOOK_EVERY = 0.05  # seconds, at whether a flight on another thread can still end
_MOST_CUT_SHORT = 8192
_TO_START = 1.0  # seconds in which a thread is sure to have begun its flight


class Flight:
    """One run of a loader, for some keys of one namespace."""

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
        self.attended = not self.background  # its first caller waits for it
        self.listed_at = monotonic()
        self.deadline = self.listed_at + request.options.timeout
        self.home: Visit | None = None  # with the task, for an async loader
        self.task: asyncio.Task[None] | None = None
        self.work: Any = None  # the coroutine, for a plain one
        self.waiters: dict[Waiter[Results | None], LoadRequest | None] = {}  # None as a result says to ask again
        self.awaiting: list[Flight] = []  # flights that its loader is waiting for
        self.watches: dict[str, Watch] = {}
        self.holds: list[Hold] = []
        self.called = False  # its loader has been called
        self.given_up = False  # whatever it still returns is not to be stored
        self.passed_over = False  # it was stalled, so it has lost its place and its locks
        self.outdated = False  # its arguments changed while it ran, so its result is for its first caller alone

    @property
    def is_stalled(self) -> bool:
        """Tell whether the current caller might wait for it for ever."""
        return self.is_dead if self.home is None else self.home.is_stalled

    @property
    def is_dead(self) -> bool:
        """Tell whether it can never end by itself."""
        if self.home is not None:
            return self.home.loop.is_closed()
        return (
            not (self.work and (self.work.cr_running or self.work.cr_suspended))
            and monotonic() > self.listed_at + _TO_START
        )

    def depends_on(self) -> Iterator["Flight"]:
        seen, frontier = {self}, [self]
        while frontier:
            yield (flight := frontier.pop())
            frontier += set(flight.awaiting) - seen
            seen.update(flight.awaiting)


_running: ContextVar[Flight | None] = ContextVar("tieredmem load", default=None)


class Flights:
    """Lists flights by key. Only the same code joins one, and a read-only handle's, which stores nothing, is apart.

    Its plain methods need the lock.
    """

    def __init__(self, runtime: Runtime, freshness: Freshness, counts: Counts) -> None:
        self._freshness = freshness
        self._runtime = runtime
        self._lock = runtime.lock
        self._counts = counts
        self._joinable: dict[tuple[bytes, str, bool, bytes], Flight] = {}
        self._all: set[Flight] = set()
        # The versions whose refresh has ended with its loop. The next loop may well end as soon, so they are loaded.
        self.cut_short: LRUCache[int, bool] = LRUCache(_MOST_CUT_SHORT)

    def find(self, path: bytes, key: str, request: LoadRequest) -> Flight | None:
        """Return one that will end, and whose result for the key would still be current."""
        flight = self._joinable.get(_slot(path, key, request))
        if flight is None or flight.start.broken or request.forced:
            return None
        if not (flight.background or request.may_follow(flight.request)):
            return None
        if monotonic() >= flight.deadline:
            self._expire(flight)
            return None
        if flight.is_stalled:
            self._pass_over(flight)
            return None
        return None if key in flight.watches and flight.watches[key].broken else flight

    def start(self, flight: Flight, run: Run) -> Coroutine[Any, Any, None] | None:
        """List a flight and start it, or return it for a blocking caller to run."""
        self._freshness.add(flight.start)
        self._all.add(flight)
        for key in flight.keys:
            self._joinable[_slot(flight.path, key, flight.request)] = flight
        if not flight.request.plain:
            home = flight.home = self._runtime.visit()
            assert home is not None
            flight.task = home.spawn(self._fly(flight, run), copy_context())  # so that tracing carries over
            flight.task.add_done_callback(lambda task: self._end_early(flight) if task.cancelled() else None)
            if flight.background and flight.deadline != NEVER:
                home.spawn(self._watch_deadline(flight))
            return None
        work = flight.work = self._fly(flight, run)
        if flight.attended and flight.deadline == NEVER:
            return work
        context = copy_context()  # the thread is a daemon, so a loader that hangs holds up neither a pool nor the exit
        native.start_thread("tieredmem-loader", lambda: context.run(drive, work))
        return None

    async def _fly(self, flight: Flight, run: Run) -> None:
        outer = _running.get()
        try:
            _running.set(flight)
            results = await run(flight)
        except Exception as error:
            self._end(flight, None, error)
        except BaseException as error:
            self._end_early(flight, error)
            if isinstance(error, KeyboardInterrupt | SystemExit | GeneratorExit):
                raise
        else:
            self._end(flight, results, None)
        finally:
            if _running.get() is flight:  # the collector may close this from anywhere
                _running.set(outer)

    def join(self, flights: Sequence[Flight], request: LoadRequest) -> list[Waiter[Results | None]]:
        """Add a caller to each. `leave` must follow, even if this raises."""
        if (asker := _running.get()) is not None:
            if any(asker in flight.depends_on() for flight in flights):
                raise RuntimeError("a loader asked for a key whose load is waiting for it")
            asker.awaiting += flights
        waiters: list[Waiter[Results | None]] = [Waiter() for _ in flights]
        for flight, waiter in zip(flights, waiters, strict=True):
            flight.waiters[waiter] = request
            if request.tap is not None and flight.request.tap is not None and not flight.background:
                request.tap.follow(flight.request)
        return waiters

    def leave(self, flights: Sequence[Flight], waiters: Sequence[Waiter[Results | None]]) -> None:
        asker = _running.get()
        for flight, waiter in zip(flights, waiters, strict=False):
            del flight.waiters[waiter]
            if asker is not None and flight in asker.awaiting:
                asker.awaiting.remove(flight)
        for flight in flights:
            if not flight.waiters and flight in self._all:  # or a hung loader would trap the key
                self.give_up(flight)

    async def wait(self, flight: Flight, waiter: Waiter[Results | None], deadline: float) -> Results | None:
        """Return its results, or None if the caller must ask again. `deadline` is the caller's own."""
        is_near = flight.home is not None and flight.home.loop is task_loop()
        is_own = flight.waiters[waiter] is flight.request
        while not waiter.done():
            until = min(flight.deadline, NEVER if is_own else deadline)
            if await waiter.wait(min(until - monotonic(), NEVER if is_near else _LOOK_EVERY)):
                break
            with self._lock:
                if monotonic() >= flight.deadline:
                    self._expire(flight)
                elif monotonic() >= deadline and not is_own:
                    raise _timed_out(flight.waiters[waiter])
                elif not is_near and flight.is_stalled and not _must_stay(flight, flight.waiters[waiter]):
                    self._pass_over(flight)
                    waiter.give(None)
        return waiter.result()

    async def _watch_deadline(self, flight: Flight) -> None:
        """Time a load out if it has not ended by its deadline, since a refresh has no caller to do so."""
        assert flight.task is not None
        await asyncio.wait([flight.task], timeout=flight.deadline - monotonic())
        with self._lock:
            if not flight.task.done() and flight.deadline != NEVER:
                self._expire(flight)

    def give_up(self, flight: Flight) -> None:
        flight.given_up = True
        self.unlist(flight)
        if flight.home is not None and flight.task is not None:
            call_on(flight.home.loop, flight.task.cancel)

    def _pass_over(self, flight: Flight) -> None:
        """Keep new callers from joining a load, and release its locks.

        It goes on for those who still wait for it, if it can.
        """
        flight.passed_over = True
        self.unlist(flight)
        for hold in flight.holds:
            hold.release()

    def unlist(self, flight: Flight, keys: Sequence[str] | None = None) -> None:
        for key in flight.keys if keys is None else keys:
            slot = _slot(flight.path, key, flight.request)
            if self._joinable.get(slot) is flight:
                del self._joinable[slot]

    async def drain(self) -> None:
        """Wait for the refreshes that are under way, and for those that this loop starts meanwhile."""
        began, here = monotonic(), self._runtime.visit()
        while True:
            with self._lock:
                others = (each for each in self._all if each.background and each is not _running.get())
                waited_for = (each for each in others if each.listed_at <= began or (here and each.home is here))
                flight = next((each for each in waited_for if not (each.given_up or each.is_stalled)), None)
                if flight is None:
                    return
                flight.waiters[ended := Waiter[Results | None]()] = None
            while not (await ended.wait(_LOOK_EVERY) or flight.is_stalled):
                with self._lock:
                    if monotonic() >= flight.deadline:
                        self._expire(flight)

    def reap(self) -> None:
        for flight in [each for each in self._all if each.is_dead]:
            self._pass_over(flight)
            self._end_early(flight)

    def cancel_all(self) -> None:
        for flight in list(self._all):
            fail(flight.waiters, ClosedError("the memory was closed"))
            self._pass_over(flight)
            self.give_up(flight)
            self._forget(flight)

    def _expire(self, flight: Flight) -> None:
        """Fail a load that has timed out, and give it up.

        The waiters do not wait for the loader to notice, since it may ignore its cancellation.
        """
        flight.deadline = NEVER
        self._counts.load_failures += flight.called
        self._failed(flight, _timed_out(flight.request))
        self.give_up(flight)

    def _end(self, flight: Flight, results: Results | None, error: Exception | None) -> None:
        with self._lock:
            self._forget(flight)
            if error is None:
                release(flight.waiters, results)
            else:
                self._failed(flight, error)

    def _end_early(self, flight: Flight, cause: BaseException | None = None) -> None:
        """End a load that was cut short, and give its own caller the error.

        The others get it too if the loader itself has raised a cancellation. Otherwise they ask again.
        """
        is_cancelled = cause is None or isinstance(cause, asyncio.CancelledError | GeneratorExit)
        error = RuntimeError("the loader was cancelled") if is_cancelled else cause
        by_itself = isinstance(cause, asyncio.CancelledError) and not (flight.task and flight.task.cancelling())
        with self._lock:
            if not (flight.given_up or by_itself) and is_cancelled:
                self.cut_short.update(dict.fromkeys(flight.replaces.values(), True))
            self._forget(flight)
            for waiter, request in flight.waiters.items():
                waiter.give(None, error if by_itself or request is flight.request else None)
            wake(flight.waiters)

    def _forget(self, flight: Flight) -> None:
        self.unlist(flight)
        flight.work = None
        if flight in self._all:
            self._all.remove(flight)
            self._freshness.remove(flight.start)

    def _failed(self, flight: Flight, error: BaseException) -> None:
        if flight.background and not flight.given_up:
            label, kind = flight.request.label, type(error).__name__
            logger.warning("a refresh of %s raised %s%s; the old value stays", label, kind, _where(error, label))
        is_deserted = not any(request is flight.request for request in flight.waiters.values())
        for waiter, request in flight.waiters.items():  # what its first caller lent it may have been closed
            tries_its_own = is_deserted and request is not None and not request.has_objects_of(flight.request)
            waiter.give(None, None if tries_its_own else error)
        wake(flight.waiters)


def _must_stay(flight: Flight, request: LoadRequest | None) -> bool:
    """Tell whether a caller has had some of its items, and so waits for as long as its loop runs at all."""
    has_begun = request is not None and request.tap is not None and request.tap.has_begun
    return has_begun and flight.home is not None and not flight.home.is_away


def _where(error: BaseException, label: str) -> str:
    """Name the line of the function that an error came through, or else the first that is not the library's."""
    frames = [(frame.f_code, frame.f_globals.get("__name__"), line) for frame, line in walk_tb(error.__traceback__)]
    foreign = [each for each in frames if str(each[1]).partition(".")[0] != "tieredmem"]
    own = [(code, module, line) for code, module, line in foreign if f"{module}.{code.co_qualname}" == label]
    return next((f" at {code.co_filename}:{line}" for code, _, line in own or foreign), "")


def _slot(path: bytes, key: str, request: LoadRequest) -> tuple[bytes, str, bool, bytes]:
    return path, key, request.options.readonly, request.maker


def _timed_out(request: LoadRequest | None) -> TimeoutError:
    assert request is not None
    return TimeoutError(f"the load took more than {request.options.timeout:g} s")
