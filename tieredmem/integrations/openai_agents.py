"""A session for the OpenAI Agents SDK."""

from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from .._api.namespace import Namespace
from .._extras import needs_extra
from .._layers import catch_up
from ..errors import ConflictError
from ._cuts import newest, unmatched

with needs_extra("agents"):
    from agents import RunContextWrapper, SessionSettings, TResponseInputItem
    from agents.memory import coerce_session_settings

__all__ = ["TieredSession"]

_ALL = 2**30
_LOOK_BACK = 32  # items before a cut among which the reasoning of the answer that it splits is sought


class TieredSession:
    """`Runner.run(agent, text, session=TieredSession(mem.namespace("user", 42)))`. Cheap to make for every message.

    The `Runner` passes `wrapper`, which identifies its run. A run that began before an erasure stores nothing after it.
    With `durable=False`, a run's writes skip the sync, and those made outside a run are written behind.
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
        """The newest items, oldest first. Fewer than `limit` where the cut would orphan a tool's output."""
        own_limit = self.session_settings.limit if self.session_settings else None
        limit = own_limit if limit is None else limit
        await catch_up(self._home)
        if wrapper is not None and wrapper not in self._epochs:
            self._epochs[wrapper] = await self._home.epoch()
        if limit is None:
            return await self._log.tail(_ALL)
        if limit <= 0:
            return []
        if wrapper is not None and limit != own_limit:
            # The Runner compares exact tails to recover from a failed write, and mends the cut of a run's own limit.
            return await self._log.tail(limit)
        return newest(await self._log.tail(limit + _LOOK_BACK), limit)

    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: RunContextWrapper[Any] | None = None
    ) -> None:
        """Append all of the items, next to each other, or none."""
        if wrapper is not None and items and await self._is_stranded(wrapper, items):
            return
        epoch = None if wrapper is None else self._epochs.get(wrapper)
        if epoch is None:
            await self._log.append(*items, durable=self._durable)
        elif items:
            with suppress(ConflictError):
                async with self._home.batch(self._durable) as batch:
                    batch.require(epoch=epoch)
                    batch.append(self.session_id, *items)

    async def pop_item(self, *, wrapper: RunContextWrapper[Any] | None = None) -> TResponseInputItem | None:
        """Atomic across tasks and processes."""
        item: TResponseInputItem | None = await self._log.pop(durable=self._durable)
        return item

    async def clear_session(self, *, wrapper: RunContextWrapper[Any] | None = None) -> None:
        await self._log.clear(durable=self._durable)

    async def _is_stranded(self, wrapper: RunContextWrapper[Any], items: list[TResponseInputItem]) -> bool:
        """Whether this run resumes a history that is gone.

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
