"""State storage and event isolation for aiogram 3."""

import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from .._api.namespace import Namespace
from .._checks import Duration, seconds
from .._extras import needs_extra
from .._layers import catch_up, imply_enums
from ._owners import owned_by

with needs_extra("aiogram"):
    from aiogram import enums
    from aiogram.exceptions import DataNotDictLikeError
    from aiogram.fsm import scene, strategy
    from aiogram.fsm.state import State
    from aiogram.fsm.storage.base import BaseEventIsolation, BaseStorage, StateType, StorageKey

__all__ = ["TieredEventIsolation", "TieredStorage"]


class TieredStorage(BaseStorage):
    """Keeps aiogram's states and data. Pass it to `Dispatcher` as `storage`.

    Every field of a `StorageKey` is part of the key. Reading renews neither of the two expiries. aiogram's own enums
    need no registering. A write of a value that cannot be stored raises `EncodeError`.

    Args:
        namespace: The memory, or one of its namespaces. A user's states and data lie below `("user", user_id)` in it.
        state_ttl: How long a state lasts after `set_state`, in seconds or as a `timedelta`. By default it stays.
        data_ttl: How long data lasts after `set_data` or `update_data`. By default it stays.
        durable: Whether writes wait until they are on disk. If false, `update_data` skips the sync and other writes
            are written behind. Several workers then need `TieredEventIsolation`, which commits a handler's writes
            before the next handler starts.

    Raises:
        TypeError: A TTL is neither a number nor a `timedelta`.
        ValueError: A TTL is not above zero.
    """

    def __init__(
        self,
        namespace: Namespace,
        *,
        state_ttl: Duration | None = None,
        data_ttl: Duration | None = None,
        durable: bool = True,
    ) -> None:
        self._namespace = namespace
        self._enums = imply_enums(namespace, enums, scene, strategy)
        self._ttls = {
            "state": None if state_ttl is None else seconds(state_ttl, "state_ttl"),
            "data": None if data_ttl is None else seconds(data_ttl, "data_ttl"),
        }
        self._durable = durable

    async def set_state(self, key: StorageKey, state: StateType = None) -> None:
        name = state.state if isinstance(state, State) else state
        if isinstance(name, str) and not isinstance(name, self._enums):
            name = str.__str__(name)  # the program's own StrEnum need not be registered
        await self._write(key, "state", name)

    async def get_state(self, key: StorageKey) -> str | None:
        state: str | None = await self._read(key, "state")
        return state

    async def set_data(self, key: StorageKey, data: Mapping[str, Any]) -> None:
        await self._write(key, "data", _as_dict(data) or None)

    async def get_data(self, key: StorageKey) -> dict[str, Any]:
        return await self._read(key, "data") or {}

    async def update_data(self, key: StorageKey, data: Mapping[str, Any]) -> dict[str, Any]:
        """Merge new items into the stored data, atomically across tasks and processes.

        Args:
            key: Whose data to change.
            data: The items to add or replace.

        Returns:
            All of the data, after the change.

        Raises:
            DataNotDictLikeError: `data` is not a mapping.
            EncodeError: A value cannot be stored.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        changes = _as_dict(data)
        home, name, ttl = _home(self._namespace, key), _name(key, "data"), self._ttls["data"]
        # `update` keeps an entry's expiry. Renewing it first leaves no moment at which the new data has the old one.
        await home.touch(name, ttl, durable=False)
        updated: dict[str, Any] = await home.update(
            name, lambda stored: stored | changes, default={}, ttl=ttl, durable=self._durable
        )
        return updated

    async def close(self) -> None:
        """Do nothing. The memory stays open for its owner to close."""

    async def _read(self, key: StorageKey, part: str) -> Any:
        await catch_up(self._namespace)
        return await _home(self._namespace, key).get(_name(key, part))

    async def _write(self, key: StorageKey, part: str, value: Any) -> None:
        home = _home(self._namespace, key)
        if value is None:
            await home.delete(_name(key, part), durable=self._durable)
        else:
            await home.set(_name(key, part), value, ttl=self._ttls[part], durable=self._durable)


class TieredEventIsolation(BaseEventIsolation):
    """Handles one update at a time for each key, across processes. Pass it to `Dispatcher` as `events_isolation`.

    Args:
        namespace: The namespace that `TieredStorage` was given.
        ttl: How long others wait if a worker dies or stalls in a handler. The lease is renewed while a handler runs.
        timeout: How long an update waits for its turn. With 0 it tries once, and with None it waits for good.
    """

    def __init__(self, namespace: Namespace, *, ttl: Duration = 30, timeout: Duration | None = None) -> None:
        self._namespace = namespace
        self._ttl = ttl
        self._timeout = timeout

    @asynccontextmanager
    async def lock(self, key: StorageKey) -> AsyncGenerator[None, None]:
        """Hold a key's lock in an `async with` block. The dispatcher does this around each update.

        Args:
            key: Whose updates to exclude.

        Yields:
            Nothing, once the lock is held.

        Raises:
            LockTimeoutError: On entering: the lock was not free within `timeout`.
            LockLostError: On leaving: the lease ran out meanwhile.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        async with _home(self._namespace, key).lock(_name(key, "event"), ttl=self._ttl, timeout=self._timeout):
            yield

    async def close(self) -> None:
        """Do nothing. The memory stays open for its owner to close."""


def _home(namespace: Namespace, key: StorageKey) -> Namespace:
    return owned_by(namespace, key.user_id).namespace("aiogram")


def _name(key: StorageKey, part: str) -> str:
    # JSON, because the last two are free text, which could imitate any separator.
    return part + json.dumps([key.bot_id, key.chat_id, key.thread_id, key.business_connection_id, key.destiny])


def _as_dict(data: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise DataNotDictLikeError(f"data must be a mapping, not {type(data).__name__}")
    return dict(data)
