"""State storage and event isolation for aiogram 3."""

import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from .._api.namespace import Namespace
from .._checks import Duration, seconds
from .._extras import needs_extra
from .._layers import catch_up
from ._owners import owned_by

with needs_extra("aiogram"):
    from aiogram.exceptions import DataNotDictLikeError
    from aiogram.fsm.state import State
    from aiogram.fsm.storage.base import BaseEventIsolation, BaseStorage, StateType, StorageKey

__all__ = ["TieredEventIsolation", "TieredStorage"]


class TieredStorage(BaseStorage):
    """`Dispatcher(storage=TieredStorage(mem))`. A user's states and data lie below `("user", user_id)`.

    A state expires `state_ttl` after it was last written, and data `data_ttl` after; reading renews neither.
    With `durable=False`, `update_data` skips the sync, and the other writes are written behind.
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
        self._ttls = {
            "state": None if state_ttl is None else seconds(state_ttl, "state_ttl"),
            "data": None if data_ttl is None else seconds(data_ttl, "data_ttl"),
        }
        self._durable = durable

    async def set_state(self, key: StorageKey, state: StateType = None) -> None:
        name = state.state if isinstance(state, State) else state
        await self._write(key, "state", str.__str__(name) if isinstance(name, str) else name)  # perhaps a StrEnum

    async def get_state(self, key: StorageKey) -> str | None:
        state: str | None = await self._read(key, "state")
        return state

    async def set_data(self, key: StorageKey, data: Mapping[str, Any]) -> None:
        await self._write(key, "data", _as_dict(data) or None)

    async def get_data(self, key: StorageKey) -> dict[str, Any]:
        return await self._read(key, "data") or {}

    async def update_data(self, key: StorageKey, data: Mapping[str, Any]) -> dict[str, Any]:
        """Atomic across tasks and processes."""
        changes = _as_dict(data)
        home, name, ttl = _home(self._namespace, key), _name(key, "data"), self._ttls["data"]
        # `update` keeps an entry's expiry. Renewing it first leaves no moment at which the new data has the old one.
        await home.touch(name, ttl, durable=False)
        updated: dict[str, Any] = await home.update(
            name, lambda stored: stored | changes, default={}, ttl=ttl, durable=self._durable
        )
        return updated

    async def close(self) -> None:
        """Leaves the memory open for its owner to close."""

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
    """Handles one update at a time for each key, across processes. `ttl` and `timeout` are those of a lock."""

    def __init__(self, namespace: Namespace, *, ttl: Duration = 30, timeout: Duration | None = None) -> None:
        self._namespace = namespace
        self._ttl = ttl
        self._timeout = timeout

    @asynccontextmanager
    async def lock(self, key: StorageKey) -> AsyncGenerator[None, None]:
        async with _home(self._namespace, key).lock(_name(key, "event"), ttl=self._ttl, timeout=self._timeout):
            yield

    async def close(self) -> None:
        """Leaves the memory open for its owner to close."""


def _home(namespace: Namespace, key: StorageKey) -> Namespace:
    return owned_by(namespace, key.user_id).namespace("aiogram")


def _name(key: StorageKey, part: str) -> str:
    # JSON, because the last two are free text, which could imitate any separator.
    return part + json.dumps([key.bot_id, key.chat_id, key.thread_id, key.business_connection_id, key.destiny])


def _as_dict(data: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        raise DataNotDictLikeError(f"data must be a mapping, not {type(data).__name__}")
    return dict(data)
