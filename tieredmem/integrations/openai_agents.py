"""A session for the OpenAI Agents SDK."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from .._api.namespace import Namespace
from .._extras import needs_extra
from .._layers import catch_up
from ..errors import ConflictError
from ._cuts import is_to_model, replayable, unmatched

with needs_extra("agents"):
    from agents import RunContextWrapper, SessionSettings, TResponseInputItem
    from agents.memory import coerce_session_settings

__all__ = ["TieredSession"]

T = TypeVar("T")

_ALL = 2**30
_LOOK_BACK = 32  # items before a cut among which the reasoning of the answer that it splits is sought


class TieredSession:
    """Keeps the history of the OpenAI Agents SDK. Pass it to `Runner.run` as `session`.

    Making one does no I/O, so make one for every message. Items are stored exactly as they were added, in the log
    `session_id` of the child namespace `"openai-agents"`.

    A write that has begun is finished before a cancellation reaches its caller, so a retried run stores each item once.
    A store that is slow to answer therefore delays the cancellation.

    Args:
        namespace: Whose session this is. Its `erase` and `export` cover the items.
        session_id: Tells the sessions of one namespace apart.
        session_settings: The SDK's settings, or a dict of them. Their `limit` is how many items a run is given.
        durable: Whether writes wait until they are on disk. If false, a run's writes are committed without a sync, and
            your own calls of `add_items` and `clear_session` are written behind.
    """

    def __init__(
        self,
        namespace: Namespace,
        session_id: str = "default",
        *,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        durable: bool = True,
    ) -> None:
        self.session_id = session_id
        self.session_settings: SessionSettings | None = coerce_session_settings(session_settings or {})
        self._home = namespace.namespace("openai-agents")
        self._log = self._home.log(session_id)
        self._durable = durable
        self._epochs: WeakKeyDictionary[RunContextWrapper[Any], int] = WeakKeyDictionary()
        self._stranded: WeakKeyDictionary[RunContextWrapper[Any], bool] = WeakKeyDictionary()

    async def get_items(
        self, limit: int | None = None, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> list[TResponseInputItem]:
        """Read the newest items.

        Args:
            limit: How many to read, or a negative number for all. Without it the session's own limit applies, and
                its cut is mended so that a provider accepts the items.
            wrapper: The run that is reading, which the `Runner` passes. The history that a run starts from is mended
                in the same way.

        Returns:
            The items, oldest first. A caller that gives `limit` gets fewer only if the session has no more.

        Raises:
            StoreError: The store could not be read.
        """
        own_limit = self.session_settings.limit if self.session_settings else None
        # The SDK takes a short answer to any other read for the whole history, which its compaction then replaces.
        is_prompt = limit is None
        await catch_up(self._home)
        if wrapper is not None and wrapper not in self._epochs:
            self._epochs[wrapper] = await self._home.epoch()
            if limit in (None, own_limit) and not wrapper.usage.requests:  # a new run, not one that is resumed
                is_prompt = True
                self._stranded.setdefault(wrapper, False)
        limit = own_limit if limit is None else limit
        if limit is None or not 0 <= limit < _ALL:
            return await self._log.tail(_ALL)
        items = await self._log.tail(limit)
        if not is_prompt or not items or len(items) < limit:
            return items
        # The Runner mends a cut too, but not under a `session_input_callback` or the compaction session.
        return replayable(items if is_to_model(items[0]) else await self._log.tail(limit + _LOOK_BACK), limit)

    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: RunContextWrapper[Any] | None = None
    ) -> None:
        """Append all of the items, next to each other, or none.

        Args:
            items: The items, oldest first.
            wrapper: The run that is writing. Nothing is stored if the namespace was erased since it began.

        Raises:
            EncodeError: An item holds a value that cannot be stored.
            StoreError: The store could not be written.
        """
        if items:
            await _settled(self._add(list(items), wrapper))

    async def pop_item(self, *, wrapper: RunContextWrapper[Any] | None = None) -> TResponseInputItem | None:
        """Remove the newest item, atomically across tasks and processes.

        Args:
            wrapper: The run that is calling, which makes no difference.

        Returns:
            The item, or None if the session is empty.

        Raises:
            StoreError: The store could not be written.
        """
        item: TResponseInputItem | None = await _settled(self._log.pop(durable=self._durable))
        return item

    async def clear_session(self, *, wrapper: RunContextWrapper[Any] | None = None) -> None:
        """Remove every item of this session.

        Args:
            wrapper: The run that is calling, which makes no difference.

        Raises:
            StoreError: The store could not be written.
        """
        await _settled(self._log.clear(durable=self._durable))

    async def _add(self, items: list[TResponseInputItem], wrapper: RunContextWrapper[Any] | None) -> None:
        if wrapper is not None and await self._is_stranded(wrapper, items):
            return
        epoch = None if wrapper is None else self._epochs.get(wrapper)
        if epoch is None:
            await self._log.append(*items, durable=self._durable)
        else:
            with suppress(ConflictError):
                async with self._home.batch(self._durable) as batch:
                    batch.require(epoch=epoch)
                    batch.append(self.session_id, *items)

    async def _is_stranded(self, wrapper: RunContextWrapper[Any], items: list[TResponseInputItem]) -> bool:
        """Tell whether this run resumes a history that is gone.

        A resumed run has a new wrapper, and so no epoch from before its pause. But its first write answers calls that
        were stored then. Without them, providers would refuse every later run in the session.
        """
        if wrapper not in self._stranded:
            missing = unmatched(items)
            if missing:
                await catch_up(self._home)
            for reach in (_LOOK_BACK, _ALL):
                if missing:
                    missing &= unmatched([*await self._log.tail(reach), *items])
            self._stranded[wrapper] = bool(missing)
        return self._stranded[wrapper]


async def _settled(write: Coroutine[Any, Any, T]) -> T:
    """Await `write`, and hold back the caller's cancellation until it has ended, which the SDK's recovery relies on."""
    task = asyncio.create_task(write)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # the cancellation is raised in its place
        raise
