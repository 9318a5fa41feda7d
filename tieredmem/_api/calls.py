"""The calls of a namespace that have a blocking form, and `cached`. Each checks its arguments and calls the engine."""

# mypy: disable-error-code="overload-overlap"

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from inspect import isawaitable, iscoroutine
from time import perf_counter
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from .. import _checks as checks
from .._admin import erasing
from .._checks import Duration, Expiry, Key
from .._codec import paths
from .._codec.annotations import expect
from .._core import entry as tier_entry
from .._core.atomics import Snapshot
from .._core.tiers import MISS
from .._engine.engine import Engine
from .._engine.services.loads import LoadRequest
from .._model import FUNCTION_TAG, NEVER, Clear, Invalidate, Op, Put, Record, Touch, versions
from ..errors import DecodeError
from . import epochs, members, rates
from .caching.decorating import make_cached
from .caching.naming import KeyOption, NamespaceOption, NamingOptions, TagsOption
from .caching.serializing import Serializer
from .caching.typed import (
    CachedFunction,
    CachedPlainFunction,
    CachedStream,
    Decorator,
)
from .entry import Entry
from .handle import Handle
from .load_options import LoadExpiry, OnStoreError, Options, load_options
from .loading import checked_options, load_many
from .rates import RateLimit
from .tags import invalidate_below

D = TypeVar("D")
K = TypeVar("K", bound=Key)
P = ParamSpec("P")
T = TypeVar("T")

_WRITES_PER_SAMPLE = 61
_ORDINARY = 0.5
_NUMBERS = (int, float)
_LARGE = 10**15  # beyond this, an int is not sure to be exact as a float
_type = type


class Calls(Handle):
    """The base of `Namespace`, which adds the calls that make other handles."""

    __slots__ = ("_entries", "_tiers")

    def __init__(self, engine: Engine, path: bytes, readonly: bool) -> None:
        self._engine = engine
        self._path = path
        self._readonly = readonly
        self._tiers = tiers = engine.tiers
        # If the tiers ever drop this namespace the dict stays empty, and `_find_entries` looks for its successor.
        self._entries: dict[Any, tier_entry.Entry] = tiers.spaces.by_path.get(path, tier_entry.NO_SPACE).entries

    def _find_entries(self) -> None:
        self._entries = self._tiers.spaces.by_path.get(self._path, tier_entry.NO_SPACE).entries

    @overload
    async def get(self, key: Key, default: Any = None) -> Any: ...
    @overload
    async def get(self, key: Key, *, type: type[T]) -> T | None: ...
    @overload
    async def get(self, key: Key, default: D, *, type: type[T]) -> T | D: ...
    @overload
    async def get(self, key: Key, default: Any = None, *, type: object) -> Any: ...

    async def get(self, key: Key, default: Any = None, type: Any = None) -> Any:  # a `*` would slow every call
        """Read a key's value.

        Each call gets a value of its own, so changing it never changes the cache. A stored None is a hit.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.
            default: What to return if there is no value.
            type: A class, or a form such as `list[str]`, that the value must have. Type checkers then know the result.
                Of a `TypedDict`, only the required keys are checked. It also registers the classes that it names.

        Returns:
            The value, or `default` if the key is absent or has expired.

        Raises:
            DecodeError: The value is not of `type`, is damaged, or no registered class can read it.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        try:
            entry = self._entries.get(key if _type(key) is not int else f"{key}")
        except (TypeError, ValueError):
            entry = None
        if entry is not None:  # `Tiers.hit`, inlined for speed
            tiers = self._tiers
            if tiers.open:
                deadline, payload, decode = entry.deadline, entry.payload, entry.decode
                if deadline is None or deadline > tiers.clock():
                    tiers.reads.append(entry)
                    if decode is type:  # both are None
                        return payload
                    if type is None:
                        return decode(payload)  # type: ignore[misc]
                    return expect(type)(payload if decode is None else decode(payload))
        checked = None
        if type is not None:
            checked = expect(type)
            self._engine.codec.classes.expect(type)
        if _type(key) is not str or not 0 < len(key) <= checks.SHORT_KEY:
            key = checks.key(key)
        value = self._engine.keys.hit_l2(self._path, key)
        if value is MISS:
            value = (await self._engine.keys.get(self._path, key))[1]
        if not self._entries:
            self._find_entries()
        if value is MISS:
            return default
        return value if checked is None else checked(value)

    async def get_many(self, keys: Iterable[Key]) -> dict[Any, Any]:
        """Read several keys, with one query of the store for each 128 that RAM lacks.

        Args:
            keys: The keys.

        Returns:
            The keys that are present, as they were given and in that order, with their values.

        Raises:
            DecodeError: A stored value is damaged, or no registered class can read it.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        if isinstance(keys, str | bytes):
            checks.keys(keys)
        given = list(keys)
        with self._engine.runtime.lock:  # so that no write comes between the hits
            found = self._tiers.hit_all(self._entries, given)
        if found:
            return found
        texts = {key: checks.key(key) for key in given}
        answers = await self._engine.keys.get_many(self._path, list(dict.fromkeys(texts.values())))
        self._find_entries()
        return {key: value for key, text in texts.items() if (value := answers[text][1]) is not MISS}

    async def contains(self, key: Key) -> bool:
        """Tell whether a key is present, without decoding its value.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.

        Returns:
            True if it is present and has not expired.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        record = await self._engine.keys.peek(self._path, checks.key(key))
        return record is not None and record.expires > self._engine.cache.now()

    async def entry(self, key: Key) -> Entry | None:
        """Read a key's value with its version, expiry, importance and tags.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.

        Returns:
            The entry, or None if the key is absent or has expired.

        Raises:
            DecodeError: A stored value is damaged, or no registered class can read it.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        record, value = await self._engine.keys.get(self._path, checks.key(key))
        if record is None or value is MISS:
            return None
        expires_at = None if record.expires == NEVER else record.expires
        tags = tuple(tag for tag in record.tags if not (record.maker and tag.startswith(FUNCTION_TAG)))
        return Entry(value, record.version, expires_at, record.importance, tags)

    async def set(
        self,
        key: Key,
        value: Any,
        *,
        ttl: Expiry | None = None,
        jitter: float = 0,
        importance: float = 0.5,
        durable: bool | None = None,
        tags: Iterable[Key] = (),
        evictable: bool = False,
    ) -> None:
        """Store a value, replacing the key's entry with its expiry and tags.

        This process sees the value at once. The call does not wait for the disk unless it is durable.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.
            value: Any built-in value, or an instance of a registered class. It is encoded at once.
            ttl: When it expires: seconds, a `timedelta`, or a future `datetime` with a time zone. With None it never
                does.
            jitter: Shortens the `ttl` by a random share of up to this, from 0 to 1.
            importance: Above 0 and at most 1. It weighs the place in L1, and from `durable_at` up the write is durable.
            durable: Whether to wait until the write is on disk. By default, `importance` decides.
            tags: Up to 256 names by which `invalidate` can delete the entry.
            evictable: Whether `disk_bytes` may drop the entry from the store.

        Raises:
            EncodeError: A value cannot be stored.
            LimitError: A key or a value is too large.
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        engine = self._engine
        started = 0.0 if engine.counts.writes % _WRITES_PER_SAMPLE else perf_counter()
        put = self._make_put(key, value, ttl, jitter, importance, tags, evictable)
        if durable is None:
            durable = importance >= engine.settings.durable_at
        waiter = engine.writer.write(put, durable, value)
        if waiter is not None:
            await self._finish("set", waiter, durable)
        if started and not durable:
            engine.meter.time("set", "buffer", perf_counter() - started)

    async def set_many(
        self,
        mapping: Mapping[Any, Any],
        *,
        ttl: Expiry | None = None,
        jitter: float = 0,
        importance: float = 0.5,
        durable: bool | None = None,
        tags: Iterable[Key] = (),
        evictable: bool = False,
    ) -> None:
        """Store several values: all of them, or if one is refused, none.

        Args:
            mapping: The keys and their values.
            ttl: When it expires: seconds, a `timedelta`, or a future `datetime` with a time zone. With None it never
                does.
            jitter: Shortens the `ttl` by a random share of up to this, from 0 to 1.
            importance: Above 0 and at most 1. It weighs the place in L1, and from `durable_at` up the write is durable.
            durable: Whether to wait until the write is on disk. By default, `importance` decides.
            tags: Up to 256 names by which `invalidate` can delete the entry.
            evictable: Whether `disk_bytes` may drop the entry from the store.

        Raises:
            EncodeError: A value cannot be stored.
            LimitError: A key or a value is too large.
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        if not isinstance(mapping, Mapping):
            raise TypeError(f"set_many takes a mapping of keys to values, not {type(mapping).__name__}")
        importance, tags = checks.importance(importance), checks.tags(tags)
        puts = [self._make_put(key, value, ttl, jitter, importance, tags, evictable) for key, value in mapping.items()]
        await self._write("set_many", puts, self._is_durable(durable, importance))

    async def delete(self, *keys: Key, durable: bool | None = None) -> None:
        """Remove keys, whether or not they are present.

        Args:
            *keys: The keys.
            durable: Whether to wait until the change is on disk. By default it is written behind.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        await self._write(
            "delete", [Put(self._path, key, None) for key in checks.keys(keys)], self._is_durable(durable)
        )

    async def touch(self, key: Key, ttl: Expiry | None, *, jitter: float = 0, durable: bool | None = None) -> None:
        """Give a live entry a new expiry, counted from now. An absent key stays absent.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.
            ttl: When it expires: seconds, a `timedelta`, or a future `datetime` with a time zone. With None it never
                does.
            jitter: Shortens the `ttl` by a random share of up to this, from 0 to 1.
            durable: Whether to wait until the change is on disk. By default it is written behind.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        now = self._engine.cache.now()
        touch = Touch(self._path, checks.key(key), now, now + checks.lifetime(ttl, lambda: now, jitter))
        await self._write("touch", (touch,), self._is_durable(durable))

    async def invalidate(self, tag: Key, *, recursive: bool = False, durable: bool | None = None) -> None:
        """Delete this namespace's entries that carry a tag.

        A load with that tag which is under way is not stored.

        Args:
            tag: The tag.
            recursive: Whether to do the same in every namespace below. That waits for a commit and is not atomic, and
                on a server it goes through all the entries below.
            durable: Whether to wait until the change is on disk. By default it is written behind.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        tag, durable = checks.key(tag, "tag"), self._is_durable(durable)
        if not recursive:
            return await self._write("invalidate", (Invalidate(self._path, tag),), durable)
        await invalidate_below(self._writable(), self._path, tag)
        await self._write("invalidate", (), durable)

    async def keys(self, prefix: Key = "") -> AsyncIterator[str]:
        """List this namespace's own keys.

        It fetches a page at a time, and includes queued writes. It is no snapshot: a key that is written meanwhile may
        or may not appear.

        Args:
            prefix: Only keys that start with this.

        Yields:
            The keys, in code point order.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        async for page in self._engine.scans.pages(self._path, checks.prefix(prefix), values=False):
            for key, _ in page:
                yield key

    async def items(self, prefix: Key = "") -> AsyncIterator[tuple[str, Any]]:
        """List this namespace's own keys with their values, as `keys` does. The RAM tiers are left alone.

        Args:
            prefix: Only keys that start with this.

        Yields:
            Pairs of a key and its value.

        Raises:
            DecodeError: A stored value is damaged, or no registered class can read it.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        async for page in self._engine.scans.pages(self._path, checks.prefix(prefix), values=True):
            for key, record in page:
                yield key, self._engine.cache.decode(record.data)

    async def count(self, prefix: Key = "") -> int:
        """Count this namespace's own keys.

        Args:
            prefix: Only keys that start with this.

        Returns:
            How many keys `keys` would give.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        return await self._engine.scans.count(self._path, checks.prefix(prefix))

    async def clear(self, *, durable: bool | None = None) -> None:
        """Delete this namespace's own keys and logs. The namespaces below it stay.

        Args:
            durable: Whether to wait until the change is on disk. By default it is written behind.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: A durable write failed, or the write buffer stayed full.
        """
        await self._write("clear", (Clear(self._path), Clear(self._path + paths.LOGS)), self._is_durable(durable))

    async def erase(self, *, scrub: bool = True) -> None:
        """Delete this namespace and all below it, durably, and keep work that is under way from writing there.

        Args:
            scrub: Whether to also remove every trace from a SQLite store's files, which rewrites the whole store. With
                False the cost depends on the erased data alone, and a later `TieredMemory.scrub` removes the traces.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed, or has no room for the scrub. After a failed scrub the data stays unreadable.
        """
        await erasing.erase(self._writable(), self._path, scrub, partial(members.withdraw, self))

    async def epoch(self) -> int:
        """Take a token by which a later batch can require that this namespace has not been erased.

        Returns:
            A number for `Batch.require(epoch=...)`. It holds until this namespace, or one above it, is erased.

        Raises:
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        return await epochs.current(self._writable(), self._path)

    # Atomic operations

    async def add(
        self,
        key: Key,
        value: Any,
        *,
        ttl: Expiry | None = None,
        jitter: float = 0,
        importance: float = 0.5,
        tags: Iterable[Key] = (),
        durable: bool | None = None,
    ) -> bool:
        """Store a value only if the key is absent, atomically across tasks and processes.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.
            value: Any built-in value, or an instance of a registered class. It is encoded at once.
            ttl: The expiry, as for `set`. This and the next three apply only if the call creates the entry.
            jitter: As for `set`.
            importance: As for `set`.
            tags: As for `set`.
            durable: With False the call waits for its commit, but not for the sync.

        Returns:
            True if it was stored.

        Raises:
            EncodeError: A value cannot be stored.
            LimitError: A key or a value is too large.
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. Only after an `OutcomeUnknownError` may the call have taken effect.
        """
        put, now = self._make_put(key, value, ttl, jitter, importance, tags, False), self._engine.cache.time.shared()
        address, record, corrected = ((put.path, put.key),), put.record, self._engine.cache.time.correction()
        assert record is not None

        def compute(state: Snapshot) -> tuple[Sequence[Op], bool]:
            if state.get(put.path, put.key, corrected(now)) is not None:
                return (), False
            return (Put(put.path, put.key, record._replace(expires=corrected(record.expires))),), True

        added: bool = await self._atomically("add", compute, durable, address, address, size=len(record.data))
        return added

    async def incr(
        self,
        key: Key,
        by: float = 1,
        *,
        ttl: Expiry | None = None,
        jitter: float = 0,
        importance: float = 0.5,
        tags: Iterable[Key] = (),
        durable: bool | None = None,
    ) -> Any:
        """Add to a number that starts at 0, atomically across tasks and processes.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.
            by: An int or a float, which may be negative.
            ttl: The expiry, as for `set`. This and the next three apply only if the call creates the entry.
            jitter: As for `set`.
            importance: As for `set`.
            tags: As for `set`.
            durable: With False the call waits for its commit, but not for the sync.

        Returns:
            The sum.

        Raises:
            TypeError: The key holds something other than a number.
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. Only after an `OutcomeUnknownError` may the call have taken effect.
        """
        if type(by) not in (int, float):
            raise TypeError(f"by must be an int or a float, not {type(by).__name__}")
        if by - by != 0:
            raise ValueError("by must be finite")

        def increase(number: Any) -> Any:
            if type(number) not in (int, float):
                raise TypeError(f"cannot increment a stored {type(number).__name__}")
            return number + by

        return await self._update("incr", key, increase, 0, ttl, jitter, importance, tags, durable)

    async def update(
        self,
        key: Key,
        fn: Callable[[Any], Any],
        *,
        default: Any = None,
        ttl: Expiry | None = None,
        jitter: float = 0,
        importance: float = 0.5,
        tags: Iterable[Key] = (),
        durable: bool | None = None,
    ) -> Any:
        """Replace a value with a function of it, atomically across tasks and processes.

        If `fn` raises, the caller gets that error and nothing changes.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.
            fn: A plain function from the value to the new value. It gets a copy that it may change, and runs again if
                another process got there first.
            default: What `fn` gets if the key is absent.
            ttl: The expiry, as for `set`. This and the next three apply only if the call creates the entry.
            jitter: As for `set`.
            importance: As for `set`.
            tags: As for `set`.
            durable: With False the call waits for its commit, but not for the sync.

        Returns:
            The new value.

        Raises:
            TypeError: `fn` is async, or returned None.
            DecodeError: A stored value is damaged, or no registered class can read it.
            EncodeError: A value cannot be stored.
            LimitError: A key or a value is too large.
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. Only after an `OutcomeUnknownError` may the call have taken effect.
        """
        checks.function(fn, "fn")
        context = copy_context()

        def call(value: Any) -> Any:
            result = context.run(fn, value)
            if result is None:
                raise TypeError("fn returned None; it must return the new value")
            if isawaitable(result):
                if iscoroutine(result):
                    result.close()
                raise TypeError("fn must be synchronous")
            return result

        return await self._update("update", key, call, default, ttl, jitter, importance, tags, durable)

    async def _update(
        self,
        operation: str,
        key: Key,
        fn: Callable[[Any], Any],
        default: Any,
        ttl: Expiry | None,
        jitter: float,
        importance: float,
        tags: Iterable[Key],
        durable: bool | None,
    ) -> Any:
        engine = self._engine
        put, now = self._make_put(key, default, ttl, jitter, importance, tags, False), engine.cache.time.shared()
        path, text, initial, corrected = put.path, put.key, put.record, engine.cache.time.correction()
        assert initial is not None

        def compute(state: Snapshot) -> tuple[Sequence[Op], Any]:
            record = state.get(path, text, corrected(now)) or initial._replace(expires=corrected(initial.expires))
            value = fn(engine.cache.decode(record.data))
            # No longer a loader's result, if it was one, so no longer evictable.
            changed = Record(
                engine.codec.encode(value), versions.next(), record.expires, record.importance, 0.0, record.tags
            )
            return (Put(path, text, changed),), value

        address = ((path, text),)
        return await self._atomically(operation, compute, durable, address, address, size=len(initial.data))

    async def pop(self, key: Key, default: Any = None, *, durable: bool | None = None) -> Any:
        """Remove a key and return its value. Of several callers, in any processes, one gets it.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.
            default: What to return if there is no value.
            durable: With False the call waits for its commit, but not for the sync.

        Returns:
            The value, or `default`.

        Raises:
            DecodeError: A stored value is damaged, or no registered class can read it.
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. Only after an `OutcomeUnknownError` may the call have taken effect.
        """
        engine, path, text, now = self._engine, self._path, checks.key(key), self._engine.cache.time.shared()
        corrected = engine.cache.time.correction()

        def compute(state: Snapshot) -> tuple[Sequence[Op], Any]:
            record = state.get(path, text, corrected(now))
            # Even an absent key is deleted: it may have a stale value, or a loader may be running for it.
            return (Put(path, text, None),), default if record is None else engine.cache.decode(record.data)

        return await self._atomically("pop", compute, durable, ((path, text),), ((path, text),))

    async def rate_limit(self, key: Key, limit: int, *, per: Duration, cost: float = 1) -> RateLimit:
        """Allow a burst of `limit`, and from then on a steady `limit` in every `per` seconds.

        The limit is exact across processes. An allowed call waits for a commit but not for a sync. A refusal uses none
        of the limit, and needs no commit.

        Args:
            key: The key of the entry that holds the state. Each `limit` and `per` on a key is a limit of its own, and
                deleting the key resets them all.
            limit: How much is allowed, at least 1.
            per: The period, in seconds or as a `timedelta`.
            cost: How much this call uses. With 0 it only looks.

        Returns:
            A verdict that is true if the call was allowed.

        Raises:
            TypeError: The key holds something other than a rate limit.
            ValueError: `cost` is more than `limit`.
            LimitError: 64 other limits are in use on the key.
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. Only after an `OutcomeUnknownError` may the call have taken effect.
        """
        engine = self._engine
        if (  # the usual arguments skip the calls that would check them, for speed
            type(limit) is not int
            or type(cost) is not int
            or type(per) is not int
            or not 0 < cost <= limit < _LARGE
            or not 0 < per < _LARGE
            or self._readonly
        ):
            self._writable()
            limit, per, cost = rates.checked(limit, per, cost)
        entry = self._entries.get(key if type(key) is str else checks.key(key))
        if entry is None or (state := self._tiers.hit(entry)) is MISS:
            state = await self.get(key, rates.UNUSED)
        if (refusal := rates.refusal(engine, state, limit, per, cost)) is not None:
            return refusal
        address = self._path, checks.key(key)
        compute = partial(rates.admit, engine, address, limit, per, cost)
        verdict: RateLimit = await self._atomically("rate_limit", compute, False, (address,), (address,))
        return verdict

    # Loads

    async def get_or_set(
        self,
        key: Key,
        loader: Callable[[], Awaitable[T]],
        *,
        ttl: LoadExpiry | None = None,
        jitter: float = 0,
        stale_ttl: Duration | None = None,
        refresh_at: float | None = None,
        renew: bool = False,
        timeout: Duration | None = None,
        cache_if: Callable[[T], object] | None = None,
        lock: bool = False,
        on_store_error: OnStoreError = "raise",
        importance: float = _ORDINARY,
        durable: bool | None = None,
        tags: Iterable[Key] = (),
    ) -> T:
        """Read a key, or if it is absent, call a loader and store what it returns.

        Concurrent callers share one load, and each gets a copy of its own. If the loader raises, they all get that
        error and nothing is stored.

        Args:
            key: Text, an int or a UUID, of up to 1,024 bytes. An int or a UUID stands for its text.
            loader: An async function that takes no arguments.
            ttl: As for `set`, or a function of the result that returns such a value. A result whose time is zero or
                past is returned but not stored.
            jitter: Shortens the `ttl` by a random share of up to this, from 0 to 1.
            stale_ttl: For this long after expiry, the old value is served while one refresh runs in the background.
            refresh_at: A hit after this share of the `ttl` starts one background refresh.
            renew: Whether a hit restarts the `ttl`, with at most one write in each tenth of it. It excludes
                `refresh_at`.
            timeout: After this long the loader is cancelled. Waiting for `lock` counts too.
            cache_if: A function of the result. If it is false, the result is returned but not stored.
            lock: Whether all processes share one load, rather than each making its own.
            on_store_error: With "load", a failure of the store calls the loader instead of raising. Until the store is
                back, misses then go straight to the loader, and their results are not stored.
            importance: Above 0 and at most 1. It weighs the place in L1, and from `durable_at` up the write is durable.
            durable: Whether to wait until the result is on disk. By default, `importance` decides.
            tags: Up to 256 names by which `invalidate` can delete the entry.

        Returns:
            The stored value, or the loader's result.

        Raises:
            TimeoutError: The load took longer than `timeout`.
            EncodeError: The result cannot be stored.
            StoreError: The store failed, and `on_store_error` is "raise".
            RuntimeError: The loader asked for its own key.
        """
        options = None
        if not (  # the usual call needs no more checking than this, so a hit makes no options
            (ttl is None or (type(ttl) in _NUMBERS and ttl > 0))  # type: ignore[operator]
            and stale_ttl is refresh_at is timeout is None
            and cache_if is None
            and jitter == 0
            and not renew
            and importance is _ORDINARY
            and on_store_error == "raise"
            and tags == ()
            and callable(loader)
        ):
            checks.function(loader, "loader")
            tags = () if tags == () else checks.tags(tags)
            options = load_options(
                self, ttl, jitter, stale_ttl, refresh_at, renew, timeout, cache_if, lock, on_store_error, importance,
                durable,
            )  # fmt: skip
        entry = self._entries.get(key if type(key) is str else checks.key(key))
        if (
            entry is not None
            and (options is None or not options.margin or options.is_young(entry, self._tiers.clock()))
            and not (self._engine.bypass.blocks and self._engine.bypass.applies())
        ):
            try:
                if (hit := self._tiers.hit(entry)) is not MISS:
                    return hit  # type: ignore[no-any-return]
            except DecodeError:
                pass  # the long way counts it, and loads again
        options = options or load_options(self, ttl, lock=lock, durable=durable)
        text, request = checks.key(key), LoadRequest(options, loader, checks.tags(tags))
        value: T = (await self._engine.loads.get(self._path, (text,), request))[text]
        if not self._entries:
            self._find_entries()
        return value

    async def get_or_set_many(
        self,
        keys: Iterable[K],
        loader: Callable[[list[K]], Awaitable[Mapping[K, T]]],
        *,
        tags: Iterable[Key] = (),
        **options: Unpack[Options],
    ) -> dict[K, T]:
        """Read several keys, and load those that are absent with one call. Overlapping calls load each key once.

        Args:
            keys: The keys.
            loader: An async function from the list of missing keys to a mapping of keys to values.
            tags: Up to 256 names by which `invalidate` can delete the entry.
            **options: Those of `get_or_set`.

        Returns:
            The keys, as they were given, with their values. A key that the loader left out is absent.

        Raises:
            TimeoutError: The load took longer than `timeout`.
            EncodeError: The result cannot be stored.
            StoreError: The store failed, and `on_store_error` is "raise".
        """
        return await load_many(self, keys, loader, False, tags, options)

    @overload
    def cached(self, function: Callable[P, AsyncIterator[T]], /) -> CachedStream[P, T]: ...
    @overload
    def cached(self, function: Callable[P, Coroutine[Any, Any, T]], /) -> CachedFunction[P, T]: ...
    @overload
    def cached(self, function: Callable[P, T], /) -> CachedPlainFunction[P, T]: ...
    @overload
    def cached(
        self,
        /,
        *,
        key: KeyOption | None = None,
        tags: TagsOption = (),
        namespace: NamespaceOption | None = None,
        ignore: Iterable[str] = (),
        version: str | int | None = None,
        serializer: Serializer | None = None,
        **options: Unpack[Options],
    ) -> Decorator: ...

    def cached(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        key: KeyOption | None = None,
        tags: TagsOption = (),
        namespace: NamespaceOption | None = None,
        ignore: Iterable[str] = (),
        version: str | int | None = None,
        serializer: Serializer | None = None,
        **options: Unpack[Options],
    ) -> Any:
        """Decorate a function, a method or an async generator, so that its calls go through `get_or_set`.

        It can stand bare, as `@mem.cached`, or take options by name.

        Args:
            function: The function, when the decorator stands bare.
            key: A function of the arguments, or a template such as "user:{user_id}". By default the key is a digest of
                the function's name, its arguments and the variables that it closes over.
            tags: A list of tags or templates, or a function of the arguments that returns tags.
            namespace: A function of the arguments that returns the segments under which the result lives, so that
                erasing that namespace covers it.
            ignore: The names of arguments and closed-over variables that the result does not depend on.
            version: Stands in for the function's code, so that results survive edits until the version changes. By
                default a result is served only to the code that made it.
            serializer: An object with `dumps` and `loads`, such as `pickle`, for this function's results alone. Its
                `loads` is given what the store holds, so with `pickle`, whoever can write to the store can run code.
            **options: Those of `get_or_set`.

        Returns:
            A function with the same signature, and with `invalidate`, `refresh`, `clear` and `stats`. Given options, it
            returns a decorator that makes one.

        Raises:
            EncodeError: The function closes over something that cannot be part of a key, or its annotations show such
                an argument, or a result that cannot be stored. A call raises it for what no annotation shows.
            TypeError: The function is a plain generator.
            ValueError: An option is wrong, or a template or `ignore` names something that the function lacks.
        """
        checked = checked_options(self, "cached", options)
        if not (key is None or isinstance(key, str)):
            checks.function(key, "key")
        if namespace is not None:
            checks.function(namespace, "namespace")
        if not callable(tags):
            tags = checks.tags([tags] if isinstance(tags, str) and "{" in tags else tags)
        ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)
        if not all(isinstance(name, str) for name in ignored):
            raise TypeError("ignore takes a list of names")
        if serializer is not None and not all(callable(getattr(serializer, name, None)) for name in ("dumps", "loads")):
            raise TypeError("serializer must have the functions dumps and loads, as the pickle module does")
        version = None if version is None else checks.key(version, "version")
        named = NamingOptions(key, tags, namespace, ignored, version, serializer)

        def decorate(function: Callable[..., Any]) -> Any:
            if not (callable(function) or isinstance(function, classmethod)):
                raise TypeError(f"@cached takes a function, not {type(function).__name__}; give options by name")
            return make_cached(self, function, checked, named)

        return decorate if function is None else decorate(function)
