"""What a call with a loader gets: a hit, an old value while it is refreshed, or the result of a load."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from cachetools import LRUCache

from ...._core.cache import Answer, Cache
from ...._core.delta import UNKNOWN
from ...._core.freshness import Role, Watch
from ...._core.tiers import MISS
from ...._model import NEVER, Record, Touch
from ...._threads.waiting import Waiter, drive, on_new_thread
from ....errors import DecodeError
from ...read.keys import KeyReader
from ...runtime import Runtime
from ...write.writer import Writer
from .bypass import Bypass
from .flights import Flight, Results
from .options import Lent, LoadRequest
from .runner import LoadRunner

_BACKOFF_FIRST, _BACKOFF_LONGEST = 0.1, 30.0
_MOST_BACKOFFS = 8192  # each takes about 250 bytes, outside the budgets
_NOTHING: Answer = (None, MISS)


class Loads:
    """Answers `get_or_set`, `get_or_set_many` and `@cached`, wherever a plain hit cannot."""

    def __init__(
        self, runtime: Runtime, cache: Cache, keys: KeyReader, writer: Writer, runner: LoadRunner, bypass: Bypass
    ) -> None:
        self._bypass = bypass
        self._runtime = runtime
        self._lock = runtime.lock
        self._cache = cache
        self._keys = keys
        self._writer = writer
        self._runner = runner
        self.flights = runner.flights
        # For each version that has been refreshed in vain: the last pause, and when it ends.
        self._backoffs: LRUCache[int, tuple[float, float]] = LRUCache(_MOST_BACKOFFS)

    def start(self) -> None:
        self._runner.store_is_back()

    def stop(self) -> None:
        self.flights.cancel_all()

    async def get(self, path: bytes, keys: Sequence[str], request: LoadRequest) -> dict[str, Any]:
        """Return the keys' values, and load those that are not stored. A key that the loader leaves out is absent."""
        if self._bypass.blocks and self._bypass.applies():
            return await self._runner.call(request, keys)
        began = monotonic()
        with self._lock:
            start = self._cache.freshness.add(Watch(path, keys[0], Role.START))
        try:
            answers = await self._answers(path, keys, request)
            if answers is None:
                return await self._call_without_store(keys, request)
            with self._lock:
                found, due = self._serve(path, {} if request.forced else answers, request)
                attended = self._refresh(path, due, request) if due else None
            if attended is not None:
                found |= await self._attend(attended)
            missing = [key for key in keys if key not in found]
            return found | await self._load(path, missing, request, start, began) if missing else found
        finally:
            with self._lock:
                self._cache.freshness.remove(start)

    async def _answers(self, path: bytes, keys: Sequence[str], request: LoadRequest) -> dict[str, Answer] | None:
        """Return what is stored, as far as that can be known, or None if the store cannot be opened."""
        runtime, options = self._runtime, request.options
        if not self._runner.goes_without_store(path, options):
            with self._runner.tolerating(options):
                return await self._look_up(path, keys)
        elif runtime.serving:
            return {key: self._in_ram(path, key) for key in keys}
        else:
            with self._lock:
                runtime.demand()  # it tries to open the store, and nobody waits for that
        return {} if runtime.serving else None

    async def _call_without_store(self, keys: Sequence[str], request: LoadRequest) -> dict[str, Any]:
        _count(request, hit=False)
        call, timeout = self._runner.call(request, keys), request.options.timeout
        if timeout == NEVER:
            return await call
        if request.plain:
            return await on_new_thread(partial(drive, call), timeout)
        async with asyncio.timeout(timeout):
            return await call

    def _in_ram(self, path: bytes, key: str) -> Answer:
        with suppress(DecodeError):
            return self._keys.in_ram(path, key) or _NOTHING
        return _NOTHING

    async def _look_up(self, path: bytes, keys: Sequence[str]) -> dict[str, Answer]:
        """Read the keys, and leave out those that cannot be decoded.

        A value that is damaged, or no longer fits its class, is counted and then loaded again.
        """
        answers = {}
        if len(keys) != 1:
            with suppress(DecodeError):
                return await self._keys.get_many(path, keys)
        for key in keys:
            with suppress(DecodeError):
                answers[key] = await self._keys.get(path, key)
        return answers

    def _serve(
        self, path: bytes, answers: dict[str, Answer], request: LoadRequest
    ) -> tuple[dict[str, Any], dict[str, int]]:
        """Return the values that may be served, live or stale, and the versions that are due for a refresh."""
        options, cache, now = request.options, self._cache, self._cache.now()
        found, due, stale, cut_short = {}, {}, False, self.flights.cut_short
        for key, (record, value) in answers.items():
            if record is None or not request.accepts(record):
                continue
            if value is not MISS:
                found[key] = value
                if options.margin and (lifetime := self._lifetime_if_due(path, key, record.expires, value, request)):
                    if not options.renew:
                        due[key] = record.version
                    else:
                        self._renew(path, key, record.version, now + lifetime)
            elif now < record.expires + min(record.stale, options.stale) and record.version not in cut_short:
                with suppress(DecodeError):
                    found[key] = cache.decode(record.data)
                    due[key], stale = record.version, True
                    cache.counts.stale_hits += 1
        if found and request.counts is not None:
            request.counts.stale_hits += stale
            request.counts.hits += not stale
        return found, {} if options.readonly else due

    def _renew(self, path: bytes, key: str, version: int, expires: float) -> None:
        """Queue a new expiry for a key, if RAM still has that version.

        Only a value that RAM still has is known to be the newest that we have heard of.
        """
        current = self._cache.peek(path, key)
        if isinstance(current, Record) and current.version == version:
            self._writer.renew(Touch(path, key, self._cache.now(), expires), current.tags)

    def _lifetime_if_due(self, path: bytes, key: str, expires: float, value: Any, request: LoadRequest) -> float:
        """Return an entry's lifetime if it is due for a renewal or a refresh, or else 0.

        The store keeps only an entry's expiry, so the lifetime of one from there is taken from the options.
        """
        tiers, options, now = self._cache.tiers, request.options, self._cache.now()
        if expires == NEVER or options.readonly:
            return 0.0
        entry = tiers.find(path, key)
        lifetime = 0.0 if entry is None or entry.extra is None else entry.extra.lifetime
        if not lifetime:
            lifetime = options.lifetime(value, now)
            lifetime = lifetime if 0 < lifetime < NEVER else expires - now
            tiers.note_lifetime(path, key, lifetime)
        return lifetime if expires - now < options.margin * lifetime else 0.0

    def _refresh(self, path: bytes, due: dict[str, int], request: LoadRequest) -> Flight | None:
        """Start a refresh in the background, or return one that must end before its caller returns."""
        now = self._cache.now()
        due = {
            key: version
            for key, version in due.items()
            if self.flights.find(path, key, request) is None and self._backoffs.get(version, (0.0, now))[1] <= now
        }
        if not due or self._runner.goes_without_store(path, request.options):  # its result could not be stored
            return None
        flight = Flight(path, list(due), request, due, monotonic())
        has_failed = any(version in self._backoffs for version in due.values())
        flight.attended = request.lent is Lent.YES or (request.lent is Lent.PERHAPS and has_failed)
        if flight.attended:
            return flight
        self.flights.start(flight, self._run_refresh)
        return None

    async def _attend(self, flight: Flight) -> dict[str, Any]:
        """Run a refresh and return its results. If it fails, which is logged, the old values are served."""
        flights, request, found = self.flights, flight.request, dict[str, Any]()
        work, waiters = None, []
        try:
            with self._lock:
                if any(flights.find(flight.path, key, request) for key in flight.keys):  # another thread came first
                    return found
                work = flights.start(flight, self._run_refresh)
                waiters = flights.join([flight], request)
            if work is not None:
                await work
            with suppress(Exception):
                self._take_results(
                    flight, list(flight.keys), await flights.wait(flight, waiters[0], NEVER), request, found
                )
            return found
        finally:
            if work is not None:
                work.close()
            with self._lock:
                flights.leave([flight], waiters)

    async def _run_refresh(self, flight: Flight) -> Results:
        try:
            return await self._runner.run(flight)
        finally:  # whatever kept a value from being replaced, the next try is to wait
            with self._lock:
                for key, version in flight.replaces.items():
                    pause = self._backoffs.pop(version, (0.0, 0.0))[0]
                    record = self._cache.tiers.record(flight.path, key, False)
                    if record is UNKNOWN or (record is not None and record.version == version):
                        pause = min(max(2 * pause, _BACKOFF_FIRST), _BACKOFF_LONGEST)
                        self._backoffs[version] = pause, self._cache.now() + pause

    async def _load(
        self, path: bytes, keys: Sequence[str], request: LoadRequest, start: Watch, began: float
    ) -> dict[str, Any]:
        flights, deadline = self.flights, monotonic() + request.options.timeout
        found: dict[str, Any] = {}
        answered = loaded = False
        try:
            while keys:
                if request.tap is not None and request.tap.has_begun:
                    raise RuntimeError("the run of the stream that this call shared has ended with its event loop")
                await self._runtime.ready()
                joined: dict[Flight, list[str]] = {}
                waiters: list[Waiter[Results | None]] = []
                work = None
                try:
                    with self._lock:
                        if unclaimed := self._find_flights(path, keys, request, joined):
                            own = Flight(path, unclaimed, request, None, began)
                            own.start.broken, own.start.doubtful = start.broken, start.doubtful
                            joined[own] = unclaimed
                            work = flights.start(own, self._runner.run)
                        waiters = flights.join(list(joined), request)
                    if work is not None:
                        await work
                    keys = []
                    for flight, waiter in zip(joined, waiters, strict=True):
                        results = await flights.wait(flight, waiter, deadline)
                        keys += self._take_results(flight, joined[flight], results, request, found)
                finally:
                    loaded |= any(flight.called and flight.request is request for flight in joined)
                    if work is not None:
                        work.close()
                    with self._lock:
                        flights.leave(list(joined), waiters)
            answered = True
            return found
        finally:
            if loaded or answered:
                _count(request, hit=not loaded)

    def _find_flights(
        self, path: bytes, keys: Sequence[str], request: LoadRequest, joined: dict[Flight, list[str]]
    ) -> list[str]:
        """Add the flights that will load some of the keys to `joined`, and return the other keys."""
        unclaimed = []
        for key in keys:
            flight = self.flights.find(path, key, request)
            if flight is not None and flight.background:  # it may have hung, and this caller has nothing
                self.flights.give_up(flight)
            if flight is None or flight.background:
                unclaimed.append(key)
            else:
                joined.setdefault(flight, []).append(key)
        return unclaimed

    def _take_results(
        self, flight: Flight, keys: list[str], results: Results | None, request: LoadRequest, found: dict[str, Any]
    ) -> list[str]:
        """Add a copy of each to `found`, and return the keys to ask for again."""
        is_taken = flight.request is request or (request.tap is not None and request.tap.has_begun)  # item by item
        if results is None or (flight.outdated and not is_taken):
            return keys
        for key in results.keys() & keys:
            data, value = results[key]
            found[key] = value if data is None else self._cache.decode(data)
        return [] if found or request.many else keys  # the load that it joined had nothing for it


def _count(request: LoadRequest, hit: bool) -> None:
    if request.counts is not None:
        request.counts.hits += hit
        request.counts.loads += not hit
