"""Plain reads and writes of a namespace's keys."""

from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypeVar, overload

from .. import _checks as checks
from .._checks import Expiry, Key
from .._codec import paths
from .._codec.annotations import expect
from .._core import entry as cached
from .._core.tiers import MISS
from .._engine.engine import Engine
from .._model import NEVER, Invalidate, Put, Touch
from .handle import Handle

T = TypeVar("T")
D = TypeVar("D")

_WRITES_PER_SAMPLE = 61
_type = type


@dataclass(frozen=True, slots=True)
class Entry:
    """A value with what is stored beside it."""

    value: Any = field(repr=False)
    """The value, as `get` gives it."""
    version: int
    """Opaque, and different after every write of the value. For `Batch.require`."""
    expires_at: float | None
    """A time of the memory's clock, or None for never."""
    importance: float
    """As it was written."""
    tags: tuple[str, ...]
    """As they were written."""


class Keys(Handle):
    """The part of a namespace that reads and writes single keys."""

    __slots__ = ("_entries", "_tiers")

    def __init__(self, engine: Engine, path: bytes, readonly: bool) -> None:
        self._engine = engine
        self._path = path
        self._readonly = readonly
        self._tiers = tiers = engine.tiers
        # If the tiers ever drop this namespace the dict stays empty, and `_find_entries` looks for its successor.
        self._entries: dict[Any, cached.Entry] = tiers.spaces.by_path.get(path, cached.NO_SPACE).entries

    def _find_entries(self) -> None:
        self._entries = self._tiers.spaces.by_path.get(self._path, cached.NO_SPACE).entries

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
                Of a `TypedDict`, only the required keys are checked.

        Returns:
            The value, or `default` if the key is absent or has expired.

        Raises:
            DecodeError: The value is not of `type`, is damaged, or no registered class can read it.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        try:
            entry = self._entries[key if _type(key) is not int else f"{key}"]
        except (KeyError, TypeError, ValueError):
            pass
        else:  # `Tiers.hit`, inlined for speed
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
        checked = None if type is None else expect(type)
        value = (await self._engine.keys.get(self._path, checks.key(key)))[1]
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
        return Entry(value, record.version, expires_at, record.importance, record.tags)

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
        # The notice keeps loads that are under way from being stored, and its commit puts our own entries in the store.
        notice = Invalidate(self._path + paths.BELOW, tag)
        committed = self._writable().writer.write_all((Invalidate(self._path, tag), notice), False, commit=True)
        await self._finish("invalidate", committed, False)
        async for found in self._engine.scans.tagged(self._path, tag):
            await self._write("invalidate", [Invalidate(path, tag) for path in found], False)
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
