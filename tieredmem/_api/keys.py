"""Plain reads and writes of a namespace's keys."""

from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, field
from threading import get_ident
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
    version: int
    """Opaque, and different after every write of the value. For `Batch.require`."""
    expires_at: float | None
    importance: float
    tags: tuple[str, ...]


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
        """The key's value, or `default` if it is absent or has expired."""
        try:
            entry = self._entries[key if _type(key) is not int else f"{key}"]
        except (KeyError, TypeError, ValueError):
            pass
        else:  # `Tiers.hit`, inlined for speed
            tiers = self._tiers
            if get_ident() == tiers.open_to and (entry.deadline is None or entry.deadline > tiers.clock()):
                tiers.reads.append(entry)
                if entry.decode is type:  # both are None
                    return entry.payload
                decode = entry.decode
                if type is None:
                    return decode(entry.payload)  # type: ignore[misc]
                return expect(type)(entry.payload if decode is None else decode(entry.payload))
        checked = None if type is None else expect(type)
        value = (await self._engine.keys.get(self._path, checks.key(key)))[1]
        if not self._entries:
            self._find_entries()
        if value is MISS:
            return default
        return value if checked is None else checked(value)

    async def get_many(self, keys: Iterable[Key]) -> dict[Any, Any]:
        """The hits among `keys`, in their order and under the keys as given."""
        if isinstance(keys, str | bytes):
            checks.keys(keys)
        entries, hit = self._entries, self._tiers.hit
        found, rest = {}, {}
        for key in keys:
            entry = entries.get(key if type(key) is str else checks.key(key))
            if key not in found:
                found[key] = value = MISS if entry is None else hit(entry)
                if value is MISS:
                    rest[key] = checks.key(key)
        if not rest and found:
            return found
        answers = await self._engine.keys.get_many(self._path, list(dict.fromkeys(rest.values())))
        self._find_entries()
        found |= {key: answers[text][1] for key, text in rest.items()}
        return {key: value for key, value in found.items() if value is not MISS}

    async def contains(self, key: Key) -> bool:
        """Whether the key is present. Its value is not decoded."""
        record = await self._engine.keys.peek(self._path, checks.key(key))
        return record is not None and record.expires > self._engine.cache.now()

    async def entry(self, key: Key) -> Entry | None:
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
        """Store a snapshot of `value`, replacing the key's entry with its expiry and tags.

        Returns at once, unless `importance` reaches `durable_at` or `durable` is true: then, once it is on disk.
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
        """`set` for every item of `mapping`: all of them, or if one is refused, none."""
        if not isinstance(mapping, Mapping):
            raise TypeError(f"set_many takes a mapping of keys to values, not {type(mapping).__name__}")
        importance, tags = checks.importance(importance), checks.tags(tags)
        puts = [self._make_put(key, value, ttl, jitter, importance, tags, evictable) for key, value in mapping.items()]
        await self._write("set_many", puts, self._is_durable(durable, importance))

    async def delete(self, *keys: Key, durable: bool | None = None) -> None:
        """Remove the keys, whether or not they are present."""
        await self._write(
            "delete", [Put(self._path, key, None) for key in checks.keys(keys)], self._is_durable(durable)
        )

    async def touch(self, key: Key, ttl: Expiry | None, *, jitter: float = 0, durable: bool | None = None) -> None:
        """Make a live entry expire `ttl` from now, or with None, never."""
        now = self._engine.cache.now()
        touch = Touch(self._path, checks.key(key), now, now + checks.lifetime(ttl, lambda: now, jitter))
        await self._write("touch", (touch,), self._is_durable(durable))

    async def invalidate(self, tag: Key, *, recursive: bool = False, durable: bool | None = None) -> None:
        """Delete this namespace's entries that carry `tag`; with `recursive`, also in every namespace below."""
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
        """This namespace's own keys, in code point order."""
        async for page in self._engine.scans.pages(self._path, checks.prefix(prefix), values=False):
            for key, _ in page:
                yield key

    async def items(self, prefix: Key = "") -> AsyncIterator[tuple[str, Any]]:
        """Like `keys`, with the values."""
        async for page in self._engine.scans.pages(self._path, checks.prefix(prefix), values=True):
            for key, record in page:
                yield key, self._engine.cache.decode(record.data)

    async def count(self, prefix: Key = "") -> int:
        """How many keys `keys` would give."""
        return await self._engine.scans.count(self._path, checks.prefix(prefix))
