"""`get_or_set`, `get_or_set_many` and `@cached`."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from .. import _checks as checks
from .._checks import Duration, Key
from .._core.tiers import MISS
from .._engine.services.loads import Loader, LoadOptions, LoadRequest
from ..errors import DecodeError
from .caching.cached import make_cached
from .caching.naming import KeyOption, NamespaceOption, NamingOptions, TagsOption
from .caching.typed import CachedFunction, CachedPlainFunction, Decorator
from .handle import scope_of
from .keys import Keys
from .load_options import LoadExpiry, OnStoreError, Options, load_options

K = TypeVar("K", bound=Key)
P = ParamSpec("P")
T = TypeVar("T")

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
        if entry is not None and (
            options is None or not options.margin or options.is_young(entry, self._tiers.clock())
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
    def cached(self, function: Callable[P, Coroutine[Any, Any, T]], /) -> CachedFunction[P, T]: ...  # type: ignore[overload-overlap]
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
        **options: Unpack[Options],
    ) -> Any:
        """Decorate a function or a method, async or plain, so that its calls go through `get_or_set`.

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
            **options: Those of `get_or_set`.

        Returns:
            A function with the same signature, and with `invalidate(*args, **kwargs)` and `stats()`. Given options, it
            returns a decorator that makes one.

        Raises:
            EncodeError: The function closes over something that cannot be part of a key. A call raises it for such an
                argument.
            TypeError: The function is a generator.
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
        named = NamingOptions(
            key, tags, namespace, ignored, None if version is None else checks.key(version, "version")
        )

        def decorate(function: Callable[..., Any]) -> Any:
            if not (callable(function) or isinstance(function, classmethod)):
                raise TypeError(f"@cached takes a function, not {type(function).__name__}; give options by name")
            return make_cached(self, function, checked, named)

        return decorate if function is None else decorate(function)


def checked_options(space: Keys, call: str, options: Options) -> LoadOptions:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{call}() got an unexpected keyword argument {name!r}")
    return load_options(space, **options)


async def load_many(
    space: Keys, keys: Iterable[K], loader: Loader, plain: bool, tags: Iterable[Key], options: Options
) -> dict[K, Any]:
    """The loaders and the answer have the keys as they were given."""
    checks.function(loader, "loader")
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        checks.keys(keys)
    texts = {key: checks.key(key) for key in keys}
    given = {text: key for key, text in reversed(texts.items())}

    def by_text(missing: Sequence[str]) -> Any:
        return loader([given[text] for text in missing])

    checked, (engine, path, _) = checked_options(space, "get_or_set_many", options), scope_of(space)
    request = LoadRequest(checked, by_text, checks.tags(tags), many=True, plain=plain)
    found = await engine.loads.get(path, list(dict.fromkeys(texts.values())), request) if texts else {}
    return {key: found[text] for key, text in texts.items() if text in found}
