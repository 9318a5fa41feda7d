"""Persistence for python-telegram-bot."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from contextvars import ContextVar
from functools import partial
from itertools import compress
from time import monotonic
from typing import Any, NamedTuple

from .._api.namespace import Namespace
from .._extras import needs_extra
from .._layers import catch_up, imply_enums
from ..errors import EncodeError, LimitError, StoreError
from ._changes import ABSENT
from ._owners import owned_by, owners
from ._replica import Replica, current_epoch, merge

with needs_extra("telegram"):
    from telegram import constants
    from telegram.ext import BasePersistence, ContextTypes, PersistenceInput

__all__ = ["TieredPersistence"]

_ConversationKey = tuple[int | str, ...]
_CallbackData = tuple[list[tuple[str, float, dict[str, Any]]], dict[str, str]]

_READ_TOGETHER = 256  # at start-up; reads that arrive together share a query


class _Refresh(NamedTuple):
    """The last that a task has made."""

    persistence: object
    step: int
    at: float


_REFRESHES = ("bot_data", "chat_data", "user_data")
_STRAIGHT_AFTER = 0.001  # seconds
_last_refresh: ContextVar[_Refresh | None] = ContextVar("tieredmem refresh", default=None)


class TieredPersistence(BasePersistence[Any, Any, Any]):
    """Keeps python-telegram-bot's data and conversation states. Pass it to `ApplicationBuilder.persistence`.

    As with `PicklePersistence`, an empty `user_data` or `chat_data` is stored too. So a restarted application lists
    everyone whose update it has handled, until you drop or erase them. The enums of `telegram.constants` need no
    registering.

    Args:
        namespace: The memory, or one of its namespaces. A user's data lies below `("user", user_id)` in it. Give each
            bot a namespace of its own.
        store_data: Which kinds of data to store. By default, all of them.
        update_interval: The seconds between the application's saves. That is what a crash can lose, and how late other
            workers see a change.
        context_types: The application's `ContextTypes`, if it has its own. Of a mapping the items are stored, and of
            any other object its `__dict__`.
        durable: Whether a save waits until it is on disk. If false, it is committed without a sync.
    """

    def __init__(
        self,
        namespace: Namespace,
        *,
        store_data: PersistenceInput | None = None,
        update_interval: float = 1,
        context_types: ContextTypes[Any, Any, Any, Any] | None = None,
        durable: bool = True,
    ) -> None:
        super().__init__(store_data, update_interval)
        imply_enums(namespace, constants)
        types = context_types or ContextTypes()
        self._factories: dict[str, Callable[[], Any]] = {
            "user_data": types.user_data,
            "chat_data": types.chat_data,
            "bot_data": types.bot_data,
            "callback_data": dict,
        }
        self._namespace = namespace
        self._durable = durable
        self._replicas: dict[tuple[str, int | None], Replica] = {}
        # A conversation's state cannot be refreshed, and may stem from any update since its owner was last saved.
        # So its write requires the epoch that the first of those updates saw.
        self._epochs: dict[int | None, int | None] = {}
        self._unsaved: set[int | None] = set()
        self._failed: dict[object, Callable[[], Awaitable[object]]] = {}

    async def get_user_data(self) -> dict[int, Any]:
        return {owner: await self._load("user_data", owner) for owner in await self._find("user_data")}

    async def get_chat_data(self) -> dict[int, Any]:
        return {owner: await self._load("chat_data", owner) for owner in await self._find("chat_data")}

    async def get_bot_data(self) -> Any:
        await catch_up(self._namespace)
        return await self._load("bot_data", None)

    async def get_callback_data(self) -> _CallbackData | None:
        await catch_up(self._namespace)
        held = await self._load("callback_data", None)
        keyboards = [(uuid, *value) for (kind, uuid), value in held.items() if kind == "keyboard"]
        queries = {query: uuid for (kind, query), uuid in held.items() if kind == "query"}
        # By the time of last use, so that a full cache drops the oldest.
        return (sorted(keyboards, key=lambda keyboard: keyboard[1]), queries) if held else None

    async def get_conversations(self, name: str) -> dict[_ConversationKey, object]:
        states: dict[_ConversationKey, object] = {}
        for owner in (*await self._find("conversations"), None):
            home = self._home(owner)
            if await home.contains("conversations"):
                self._epochs[owner] = await home.epoch()
                stored = await home.get("conversations", {})
                states |= {key: state for (handler, key), state in stored.items() if handler == name}
        return states

    async def refresh_user_data(self, user_id: int, user_data: Any) -> None:
        await self._refresh("user_data", user_id, user_data)

    async def refresh_chat_data(self, chat_id: int, chat_data: Any) -> None:
        await self._refresh("chat_data", chat_id, chat_data)

    async def refresh_bot_data(self, bot_data: Any) -> None:
        await self._refresh("bot_data", None, bot_data)

    async def update_user_data(self, user_id: int, data: Any) -> None:
        await self._save("user_data", user_id, data)

    async def update_chat_data(self, chat_id: int, data: Any) -> None:
        await self._save("chat_data", chat_id, data)

    async def update_bot_data(self, data: Any) -> None:
        await self._save("bot_data", None, data)

    async def update_callback_data(self, data: _CallbackData) -> None:
        keyboards, queries = data
        # A key for each, so that workers do not overwrite each other's keyboards.
        held: dict[tuple[str, str], Any] = {("keyboard", uuid): (used, buttons) for uuid, used, buttons in keyboards}
        held |= {("query", query): uuid for query, uuid in queries.items()}
        if not await self._save("callback_data", None, held):
            self._replica("callback_data", None).start_over(held)

    async def update_conversation(self, name: str, key: _ConversationKey, new_state: object | None) -> None:
        owner = _owner_of(key)
        home, epoch = self._home(owner), self._epochs.get(owner)
        change = {(name, key): ABSENT if new_state is None else new_state}

        async def write() -> None:
            nonlocal epoch
            if epoch is None:
                epoch = self._epochs[owner] = await current_epoch(home)
            if not await merge(home, "conversations", change, epoch, self._durable) and not self._refreshes(owner):
                self._epochs.pop(owner, None)

        await self._attempt((name, key), f"the state of conversation {name!r}", write, write)

    async def drop_user_data(self, user_id: int) -> None:
        self._unsaved.discard(user_id)
        await self._replica("user_data", user_id).drop()

    async def drop_chat_data(self, chat_id: int) -> None:
        self._unsaved.discard(chat_id)
        await self._replica("chat_data", chat_id).drop()

    async def flush(self) -> None:
        """Try again the saves that the store failed. The application calls this at shutdown, and the memory stays open.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        for subject, retry in list(self._failed.items()):
            if self._failed.get(subject) is retry:
                await self._attempt(subject, "data that had failed to be saved", retry, retry)

    def _home(self, owner: int | None) -> Namespace:
        above = self._namespace.namespace("bot") if owner is None else owned_by(self._namespace, owner)
        return above.namespace("telegram")

    def _replica(self, kind: str, owner: int | None) -> Replica:
        if (kind, owner) not in self._replicas:
            defaults = partial(_defaults, self._factories[kind])
            self._replicas[kind, owner] = Replica(
                self._home(owner), kind, defaults, self._durable, keep_empty=owner is not None
            )
        return self._replicas[kind, owner]

    def _refreshes(self, owner: int | None) -> bool:
        """Tell whether the application reads this owner before each handler, and so learns of a new epoch."""
        if owner is None:
            return self.store_data.bot_data
        return self.store_data.chat_data if owner < 0 else self.store_data.user_data

    async def _find(self, key: str) -> list[int]:
        """Return the owners that have `key`, which is then in the tiers with their epochs."""

        async def has(owner: int) -> bool:
            home = self._home(owner)
            if await home.entry(key) is None:
                return False
            await home.epoch()
            return True

        await catch_up(self._namespace)
        known = [owner async for owner in owners(self._namespace)]
        found: list[int] = []
        for start in range(0, len(known), _READ_TOGETHER):
            some = known[start : start + _READ_TOGETHER]
            found += compress(some, await asyncio.gather(*map(has, some)))
        return found

    async def _load(self, kind: str, owner: int | None) -> Any:
        self._replicas.pop((kind, owner), None)
        data = self._factories[kind]()
        replica = self._replica(kind, owner)
        await replica.refresh(_fields(data))
        self._epochs[owner] = replica.epoch
        return data

    async def _refresh(self, kind: str, owner: int | None, data: Any) -> None:
        await self._catch_up_once(_REFRESHES.index(kind))
        replica = self._replica(kind, owner)
        await replica.refresh(_fields(data))
        if owner not in self._unsaved:
            self._unsaved.add(owner)
            self._epochs[owner] = replica.epoch

    async def _catch_up_once(self, step: int) -> None:
        """Catch up with other workers' writes, once for each update.

        An update's refreshes come in one order, one straight after the other, so the first polls for them all.
        """
        last = _last_refresh.get()
        if last is None or last.persistence is not self or last.step >= step or monotonic() > last.at + _STRAIGHT_AFTER:
            await catch_up(self._namespace)
        _last_refresh.set(_Refresh(self, step, monotonic()))

    async def _save(self, kind: str, owner: int | None, data: Any) -> object:
        self._unsaved.discard(owner)
        replica = self._replica(kind, owner)
        return await self._attempt(replica, kind, partial(replica.save, _fields(data)), replica.retry)

    async def _attempt(
        self, subject: object, what: str, write: Callable[[], Awaitable[object]], retry: Callable[[], Awaitable[object]]
    ) -> object:
        self._failed.pop(subject, None)
        try:
            return await write()
        except StoreError:
            self._failed[subject] = retry  # the application offers it again only if its owner comes back
            raise
        except (EncodeError, LimitError) as error:
            raise type(error)(f"in {what}: {error}") from error


def _fields(data: Any) -> MutableMapping[Any, Any]:
    if isinstance(data, MutableMapping):
        return data
    if not hasattr(data, "__dict__"):
        raise EncodeError(f"a context type must be a mapping or have a __dict__, unlike {type(data).__name__}")
    attributes: dict[str, Any] = vars(data)
    return attributes


def _defaults(factory: Callable[[], Any]) -> MutableMapping[Any, Any]:
    return _fields(factory())


def _owner_of(key: _ConversationKey) -> int | None:
    """Return the id that owns a conversation's key: the user, if there is one, or else the chat, or None.

    A key is (chat, user, message), less what its handler does not track.
    """
    ids = [part for part in key[:2] if isinstance(part, int)]
    return next((part for part in ids if part > 0), ids[0] if ids else None)
