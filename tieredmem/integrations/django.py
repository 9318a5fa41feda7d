"""A cache backend for Django."""

import hashlib
import os
import pickle
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from .._api.memory import TieredMemory
from .._extras import needs_extra
from .._layers import blocking, catch_up, commit
from .._threads import native

with needs_extra("django"):
    from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache
    from django.core.exceptions import ImproperlyConfigured

__all__ = ["TieredCache"]

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_KEY = 250  # characters, which take at most 1,000 bytes
_MISSING: Any = object()
_FOR_OTHER_BACKENDS = ("MAX_ENTRIES", "CULL_FREQUENCY")

# Django makes a backend for each thread and each async request, and they share a memory.
_memories: list[tuple[tuple[str, dict[str, Any]], TieredMemory]] = []
_making = native.make_module_lock()


def _memory_for(location: str, options: dict[str, Any]) -> TieredMemory:
    with _making:
        for settings, memory in _memories:
            if settings == (location, options):
                return memory
        memory = TieredMemory(location, **{"name": "django", **options})
        _memories.append(((location, options), memory))
        return memory


def _blocking(
    method: Callable[Concatenate["TieredCache", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["TieredCache", P], T]:
    @wraps(method)
    def call(self: "TieredCache", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return blocking(self.memory, method, self, *args, **kwargs)

    return call


class TieredCache(BaseCache):  # type: ignore[misc]
    """Django's cache API, sync and async, on any store. Name it as a cache's `BACKEND`.

    Values are pickled, as Django's contract needs, so whoever can write to the store can run code in your workers.
    A request first hears of other workers' commits, and its own writes are committed as it ends.

    Args:
        location: The cache's `LOCATION`: a SQLite file, or a server's URL.
        params: The cache's other settings. Its `OPTIONS` are arguments of `TieredMemory`, in either case.

    Attributes:
        memory: The memory, which all of a process's backends with these settings share. The entries are in its
            namespace `"django"`.
    """

    def __init__(self, location: str | os.PathLike[str], params: Mapping[str, Any]) -> None:
        super().__init__(params)
        if not location:
            raise ImproperlyConfigured("TieredCache needs a LOCATION: a SQLite file, or a server's URL")
        given = params.get("OPTIONS", {}).items()
        options = {name.lower(): value for name, value in given if name not in _FOR_OTHER_BACKENDS}
        self.memory = _memory_for(os.fspath(location), options)
        self._entries = self.memory.namespace("django")
        self._has_caught_up = False
        self._has_written = False

    def _key(self, key: Any, version: int | None) -> str:
        text: str = self.make_and_validate_key(key, version=version)
        if 0 < len(text) <= _LONGEST_KEY:
            return text
        return text[:_LONGEST_KEY] + hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=12).hexdigest()

    def _ttl(self, timeout: Any) -> float | None:
        """Return the seconds until it expires. With 0 or less, it already has."""
        expires: float | None = self.get_backend_timeout(timeout)
        return None if expires is None else expires - time.time()

    async def _before_reading(self) -> None:
        if not self._has_caught_up:
            await catch_up(self._entries)
            self._has_caught_up = True

    async def aget(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        await self._before_reading()
        stored = await self._entries.get(self._key(key, version), _MISSING)
        return default if stored is _MISSING else _loads(stored)

    async def aget_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        await self._before_reading()
        texts = {key: self._key(key, version) for key in keys}
        found = await self._entries.get_many(texts.values())
        return {key: _loads(found[text]) for key, text in texts.items() if text in found}

    async def ahas_key(self, key: Any, version: int | None = None) -> bool:
        await self._before_reading()
        return await self._entries.contains(self._key(key, version))

    async def aset(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> None:
        text, stored, ttl = self._key(key, version), _dumps(value), self._ttl(timeout)
        self._has_written = True
        if ttl is None or ttl > 0:
            await self._entries.set(text, stored, ttl=ttl, evictable=True)
        else:
            await self._entries.delete(text)

    async def aset_many(
        self, data: Mapping[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        stored, ttl = {self._key(key, version): _dumps(value) for key, value in data.items()}, self._ttl(timeout)
        self._has_written = True
        if ttl is None or ttl > 0:
            await self._entries.set_many(stored, ttl=ttl, evictable=True)
        else:
            await self._entries.delete(*stored)
        return []

    async def aadd(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        text, stored, ttl = self._key(key, version), _dumps(value), self._ttl(timeout)
        if ttl is None or ttl > 0:
            return await self._entries.add(text, stored, ttl=ttl, durable=False)
        await catch_up(self._entries)
        return not await self._entries.contains(text)

    async def atouch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        text, ttl = self._key(key, version), self._ttl(timeout)
        await self._before_reading()
        is_there = await self._entries.contains(text)
        self._has_written = True
        await (self._entries.touch(text, ttl) if ttl is None or ttl > 0 else self._entries.delete(text))
        return is_there

    async def aincr(self, key: Any, delta: int = 1, version: int | None = None) -> Any:
        def increase(stored: Any) -> Any:
            if stored is None:
                raise ValueError(f"Key '{key}' not found")
            return _dumps(_loads(stored) + delta)

        return _loads(await self._entries.update(self._key(key, version), increase, durable=False))

    async def adelete(self, key: Any, version: int | None = None) -> bool:
        return await self._entries.pop(self._key(key, version), _MISSING, durable=False) is not _MISSING

    async def adelete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        self._has_written = True
        await self._entries.delete(*(self._key(key, version) for key in keys))

    async def aclear(self) -> None:
        await self._entries.clear()
        await commit(self._entries)

    async def aclose(self, /, **kwargs: Any) -> None:
        """Django calls this as each request ends. The memory stays open."""
        has_written, self._has_written, self._has_caught_up = self._has_written, False, False
        if has_written:
            await commit(self._entries)

    get = _blocking(aget)
    get_many = _blocking(aget_many)
    has_key = _blocking(ahas_key)
    set = _blocking(aset)
    set_many = _blocking(aset_many)
    add = _blocking(aadd)
    touch = _blocking(atouch)
    incr = _blocking(aincr)
    delete = _blocking(adelete)
    delete_many = _blocking(adelete_many)
    clear = _blocking(aclear)
    close = _blocking(aclose)


def _dumps(value: Any) -> bytes | int:
    return value if type(value) is int else pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _loads(stored: bytes | int) -> Any:
    return stored if isinstance(stored, int) else pickle.loads(stored)
