"""One load, from taking its locks to queueing its results."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from inspect import isawaitable
from time import monotonic, perf_counter
from typing import Any

from .... import _checks as checks
from ...._core.cache import Cache
from ...._core.delta import op_size
from ...._core.freshness import Role, Watch
from ...._model import ANYONE, NEVER, Put, Record
from ...._threads.waiting import Errand
from ....errors import DecodeError, EncodeError, LimitError, LockLostError, StoreError
from ....metrics._publisher import Meter
from ...feed import Feed
from ...read.keys import KeyReader
from ...runtime import Runtime
from ...write.writer import Writer
from ..locks import Locks, WouldBlockHolder
from .flights import Flight, Flights, Results
from .options import LoadOptions, LoadRequest

_LEASE = 30.0


class LoadRunner:
    """Calls loaders, and stores what they return unless the key has changed meanwhile."""

    def __init__(
        self, runtime: Runtime, cache: Cache, keys: KeyReader, writer: Writer, feed: Feed, locks: Locks, meter: Meter
    ) -> None:
        self._runtime = runtime
        self._lock = runtime.lock
        self._cache = cache
        self._keys = keys
        self._writer = writer
        self._feed = feed
        self._locks = locks
        self._meter = meter
        self.flights = Flights(runtime, cache.freshness, cache.counts)
        self._failed_at = -NEVER  # when a load last went on without the store

    def goes_without_store(self, path: bytes, options: LoadOptions) -> bool:
        """Tell whether a load is to go on without the store, as `survive` allows.

        That lasts from a failure until the feed, which is polled in the background, is next heard.
        """
        if not options.survive:
            return False
        if self._runtime.serving:
            return self._feed.fails_for(path) or self._failed_at > self._feed.heard
        return self._failed_at > -NEVER

    def store_is_back(self) -> None:
        self._failed_at = -NEVER

    @contextmanager
    def tolerating(self, options: LoadOptions) -> Iterator[None]:
        try:
            yield
        except StoreError:
            if not options.survive:
                raise
            self._failed_at = monotonic()

    async def run(self, flight: Flight) -> Results:
        options, freshness = flight.request.options, self._cache.freshness
        results: Results = {}
        storable = False
        try:
            if not self.goes_without_store(flight.path, options):
                with self.tolerating(options):
                    await self._catch_up(flight)
            with self._lock:
                for key in flight.keys:
                    tags = flight.request.watched_tags(key)
                    flight.watches[key] = freshness.add(Watch(flight.path, key, Role.LOAD, tags))
            if not self.goes_without_store(flight.path, options):
                with self.tolerating(options):
                    results = {} if flight.request.forced else await self._stored(flight)
                    storable = True  # not before: what could not be read may be worth more than a loader's result
            if missing := [key for key in flight.keys if key not in results]:
                flight.called = True
                values = await self.call(flight.request, missing)
                flight.given_up |= monotonic() >= flight.deadline and flight.background
                flight.deadline = NEVER
                records = {}
                for key, value in values.items():
                    results[key], records[key] = self._encode(flight.request, value)
                flight.outdated = _is_outdated(flight.request)
                if storable and not (flight.outdated or flight.start.broken):
                    with self.tolerating(options):
                        await self._store(flight, records, values)
            return results
        finally:
            with self._lock:
                for watch in flight.watches.values():
                    if watch.role is Role.LOAD:
                        freshness.remove(watch)
                for hold in flight.holds:
                    hold.release()

    async def _catch_up(self, flight: Flight) -> None:
        """Take the load's locks if it asks for any, or else poll a shared store's feed.

        This keeps an older commit of another process from being taken for a newer one.
        """
        if flight.request.options.lock:
            with suppress(LockLostError):  # it was passed over, and goes on without
                return await self._take_locks(flight)
        if self._feed.shared:
            await self._feed.poll(flight.path)

    async def _take_locks(self, flight: Flight) -> None:
        kind = "refresh" if flight.background else "load"  # so that no caller waits for a refresh that hangs
        for key in sorted(flight.keys):
            hold = self._locks.hold(flight.path, f"{kind} {flight.request.maker.hex()} {key}", _LEASE)
            with self._lock:
                if flight.passed_over:
                    raise LockLostError
                flight.holds.append(hold)
            try:
                await hold.acquire(flight.deadline - monotonic() + 1 if flight.request.plain else NEVER)
            except WouldBlockHolder:
                raise LockLostError from None

    async def _stored(self, flight: Flight) -> Results:
        """Return what somebody has stored since the callers looked."""
        found: Results = {}
        for key, record in (await self._keys.peek_many(flight.path, flight.keys)).items():
            if record is None or record.expires <= self._cache.now() or not flight.request.accepts(record):
                continue
            if record.version != flight.replaces.get(key):
                with suppress(DecodeError):
                    self._cache.codec.decode(record.data)
                    found[key] = record.data, None
        return found

    async def call(self, request: LoadRequest, keys: Sequence[str]) -> dict[str, Any]:
        with self._counted():
            loader = partial(request.loader, keys) if request.many else request.loader
            result = Errand(loader) if request.plain else loader()
            if not isawaitable(result):
                raise TypeError(f"the loader must be async, but it returned {type(result).__name__}")
            result = await result
            if not request.many:
                return {keys[0]: result}
            if not isinstance(result, Mapping):
                raise TypeError(f"the loader must return a mapping of keys to values, not {type(result).__name__}")
            values = {checks.key(key): value for key, value in result.items()}
            return {key: values[key] for key in keys if key in values}

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._cache.counts.loads += 1
        started = perf_counter()
        try:
            yield
        except Exception:
            self._cache.counts.load_failures += 1
            raise
        finally:
            self._meter.load(perf_counter() - started)

    def _encode(self, request: LoadRequest, value: Any) -> tuple[tuple[bytes | None, Any], Record | None]:
        """Encode a loader's value, and return the result for the waiters, and the record if it is to be stored."""
        options, cache = request.options, self._cache
        wanted = not options.readonly and (options.cache_if is None or options.cache_if(value))
        lifetime = options.lifetime(value, cache.now()) if wanted else 0.0
        try:
            data = cache.codec.encode(value, implying=request.maker != ANYONE)
        except (EncodeError, LimitError):
            if lifetime > 0:
                raise
            return (None, value), None
        result = (None, value) if cache.codec.is_immutable_object(value) else (data, None)
        if lifetime <= 0:
            return result, None
        lifetime = checks.jittered(lifetime, options.jitter)
        record = cache.make_record(data, lifetime, options.importance, request.tags, True, options.stale, request.maker)
        return result, record

    async def _store(self, flight: Flight, records: dict[str, Record | None], values: dict[str, Any]) -> None:
        options, queued = flight.request.options, False
        for key, record in records.items():
            if record is not None:
                queued |= await self._queue(flight, Put(flight.path, key, record, issued=flight.began), values[key])
        durable = options.durable or self._writer.must_wait()
        if queued and (durable or flight.start.doubtful):  # only the store knows whether that erasure beats it
            await self._writer.commit(durable, flight.path)

    async def _queue(self, flight: Flight, put: Put, value: Any) -> bool:
        """Wait for room, and return whether the result was queued."""
        options, size, writer = flight.request.options, op_size(put), self._writer
        while True:
            with self._lock:
                if flight.given_up:
                    return False
                if writer.has_room(size) or (options.survive and writer.is_failing(put.path)):
                    if queued := self._offer(put, flight.watches[put.key], value, options):
                        self.flights.unlist(flight, (put.key,))  # now its record answers, and later writes replace it
                    return queued
            await writer.room_for(size)

    def _offer(self, put: Put, watch: Watch, value: Any, options: LoadOptions) -> bool:
        if not self._writer.offer(put, watch, value):
            return False
        if options.margin and put.record is not None:
            self._cache.tiers.note_lifetime(put.path, put.key, put.record.expires - self._cache.now())
        return True


def _is_outdated(request: LoadRequest) -> bool:
    return request.is_unchanged is not None and not request.is_unchanged()
