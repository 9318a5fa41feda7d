"""`get_or_set` and `@cached`."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, ParamSpec, TypeVar

from .. import _checks as checks
from .._checks import Duration, Key
from .._core.tiers import MISS
from .._engine.services.loads import LoadOptions, LoadRequest
from ..errors import DecodeError
from .cached import CachedFunction, make_cached
from .keys import Keys

P = ParamSpec("P")
T = TypeVar("T")
OnStoreError = Literal["raise", "load"]

_ORDINARY = 0.5
_NUMBERS = (int, float)


class Loading(Keys):
    """The part of a namespace that fills a key from a loader when it is absent."""

    __slots__ = ()

    async def get_or_set(
        self,
        key: Key,
        loader: Callable[[], Awaitable[T]],
        *,
        ttl: Duration | None = None,
        stale_ttl: Duration | None = None,
        cache_if: Callable[[T], object] | None = None,
        lock: bool = False,
        on_store_error: OnStoreError = "raise",
        importance: float = _ORDINARY,
        durable: bool | None = None,
        tags: Iterable[Key] = (),
    ) -> T:
        """The key's value, or if it is absent, what `loader` returns, which is then stored.

        Concurrent callers share one load; with `lock`, so do other processes. For `stale_ttl` after expiry the old
        value is served while one refresh runs. A result that `cache_if` rejects is returned but not stored.
        """
        if (  # the usual call needs no more checking than this, so a hit makes no options
            (ttl is None or (type(ttl) in _NUMBERS and ttl > 0))  # type: ignore[operator]
            and stale_ttl is None
            and cache_if is None
            and importance is _ORDINARY
            and on_store_error == "raise"
            and tags == ()
            and callable(loader)
        ):
            entry = self._entries.get(key if type(key) is str else checks.key(key))
            try:
                if entry is not None and (hit := self._tiers.hit(entry)) is not MISS:
                    return hit  # type: ignore[no-any-return]
            except DecodeError:
                pass  # the long way counts it, and loads again
        checks.function(loader, "loader")
        options = self._options(ttl, stale_ttl, cache_if, lock, on_store_error, importance, durable)
        request = LoadRequest(options, loader, () if tags == () else checks.tags(tags))
        value: T = await self._engine.loads.get(self._path, checks.key(key), request)
        if not self._entries:
            self._find_entries()
        return value

    def cached(
        self,
        *,
        ttl: Duration | None = None,
        stale_ttl: Duration | None = None,
        cache_if: Callable[[Any], object] | None = None,
        lock: bool = False,
        on_store_error: OnStoreError = "raise",
        importance: float = 0.5,
        durable: bool | None = None,
        key: Callable[..., Key] | None = None,
        tags: Iterable[Key] | Callable[..., Iterable[Key]] = (),
    ) -> Callable[[Callable[P, Awaitable[T]]], CachedFunction[P, T]]:
        """Decorate an async function or method so that its calls go through `get_or_set`.

        `key`, and `tags` if it is a function, are called with the function's arguments.
        """
        options = self._options(ttl, stale_ttl, cache_if, lock, on_store_error, importance, durable)
        if key is not None:
            checks.function(key, "key")
        checked_tags = tags if callable(tags) else checks.tags(tags)
        return lambda function: make_cached(self, function, options, key, checked_tags)

    def _options(
        self,
        ttl: Duration | None,
        stale_ttl: Duration | None,
        cache_if: Callable[[Any], object] | None,
        lock: bool,
        on_store_error: str,
        importance: float,
        durable: bool | None,
    ) -> LoadOptions:
        if on_store_error not in ("raise", "load"):
            raise ValueError("on_store_error must be 'raise' or 'load'")
        if cache_if is not None:
            checks.function(cache_if, "cache_if")
        if stale_ttl is not None and ttl is None:
            raise ValueError("stale_ttl needs a ttl")
        stale = 0.0 if stale_ttl is None else checks.seconds(stale_ttl, "stale_ttl", zero=True)
        importance = checks.importance(importance)
        if self._readonly:
            cache_if, lock = _never, False
        durable = self._is_durable(durable, importance)
        survive = on_store_error == "load"
        return LoadOptions(checks.ttl(ttl), stale, importance, durable, cache_if, lock, survive, self._readonly)


def _never(_value: object) -> bool:
    return False
