"""Read-modify-write operations on one key, atomic across tasks and processes."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from inspect import isawaitable, iscoroutine
from typing import Any

from .. import _checks as checks
from .._checks import Expiry, Key
from .._core.atomics import Snapshot
from .._model import Op, Put, Record, versions
from .handle import Handle


class Atomics(Handle):
    """The part of a namespace that changes a key according to its value.

    Each call returns after a synced commit; `durable=False` skips the sync. `ttl`, `importance` and `tags` apply only
    when the call creates the entry.
    """

    __slots__ = ()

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
        put, now = self._make_put(key, value, ttl, jitter, importance, tags, False), self._engine.cache.now()
        address = ((put.path, put.key),)
        assert put.record is not None

        def compute(state: Snapshot) -> tuple[Sequence[Op], bool]:
            return ((put,), True) if state.get(put.path, put.key, now) is None else ((), False)

        added: bool = await self._atomically("add", compute, durable, address, address, size=len(put.record.data))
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
        put, now = self._make_put(key, default, ttl, jitter, importance, tags, False), engine.cache.now()
        path, text, initial = put.path, put.key, put.record
        assert initial is not None

        def compute(state: Snapshot) -> tuple[Sequence[Op], Any]:
            record = state.get(path, text, now) or initial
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
        engine, path, text, now = self._engine, self._path, checks.key(key), self._engine.cache.now()

        def compute(state: Snapshot) -> tuple[Sequence[Op], Any]:
            record = state.get(path, text, now)
            # Even an absent key is deleted: it may have a stale value, or a loader may be running for it.
            return (Put(path, text, None),), default if record is None else engine.cache.decode(record.data)

        return await self._atomically("pop", compute, durable, ((path, text),), ((path, text),))
