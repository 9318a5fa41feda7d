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
from ..errors import ConflictError

with needs_extra("django"):
    from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache
    from django.core.exceptions import ImproperlyConfigured
    from django.core.signals import request_started
    from django.urls import get_urlconf

__all__ = ["TieredCache"]

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_KEY = 250  # characters, which take at most 1,000 bytes
_MISSING: Any = object()
_FOR_OTHER_BACKENDS = ("MAX_ENTRIES", "CULL_FREQUENCY")

# Django makes a backend for each thread and each async request, and they share a memory.
_memories: list[tuple[tuple[str, dict[str, Any]], TieredMemory]] = []
_making = native.make_module_lock()


class _Requests:
    """Tells a backend that a request has begun since it last heard from the store."""

    latest = object()

    @classmethod
    def begin(cls, **_: Any) -> None:
        cls.latest = object()


request_started.connect(_Requests.begin)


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
    In a request, a write returns once other workers can read it, and the first read hears of their writes.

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
        self._caught_up_for: object = None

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
        if (request := _Requests.latest) is not self._caught_up_for:
            await catch_up(self._entries)
            self._caught_up_for = request

    async def _after_writing(self) -> None:
        """Commit the queued writes if a request is being served.

        A client's next request may reach another worker at once, and no hook comes before a response is sent.
        """
        if get_urlconf() is not None:  # Django sets it for the length of a request
            await commit(self._entries)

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
        if ttl is None or ttl > 0:
            await self._entries.set(text, stored, ttl=ttl, evictable=True)
        else:
            await self._entries.delete(text)
        await self._after_writing()

    async def aset_many(
        self, data: Mapping[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        stored, ttl = {self._key(key, version): _dumps(value) for key, value in data.items()}, self._ttl(timeout)
        if ttl is None or ttl > 0:
            await self._entries.set_many(stored, ttl=ttl, evictable=True)
        else:
            await self._entries.delete(*stored)
        await self._after_writing()
        return []

    async def aadd(self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        text, stored, ttl = self._key(key, version), _dumps(value), self._ttl(timeout)
        try:
            async with self._entries.batch(durable=False) as batch:
                batch.require(text, None)
                if ttl is None or ttl > 0:
                    batch.set(text, stored, ttl=ttl, evictable=True)
        except ConflictError:
            return False
        return True

    async def atouch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        text, ttl = self._key(key, version), self._ttl(timeout)
        await self._before_reading()
        is_there = await self._entries.contains(text)
        await (self._entries.touch(text, ttl) if ttl is None or ttl > 0 else self._entries.delete(text))
        await self._after_writing()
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
        await self._entries.delete(*(self._key(key, version) for key in keys))
        await self._after_writing()

    async def aclear(self) -> None:
        await self._entries.clear()
        await self._after_writing()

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


def _dumps(value: Any) -> bytes | int:
    return value if type(value) is int else pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _loads(stored: bytes | int) -> Any:
    return stored if isinstance(stored, int) else pickle.loads(stored)
