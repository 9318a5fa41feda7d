"""The layers' side of the list in `_api/members.py`."""

from collections.abc import Iterable
from typing import Any

from .._api import members
from .._api.handle import Handle, scope_of
from .._api.namespace import Namespace
from .._codec import paths
from .workspace import Workspace


class Members:
    """What is noted for one namespace, where its erasure does not reach until the agent has followed it up."""

    def __init__(self, user: Workspace) -> None:
        """If `user` is fenced, nothing is noted once that fence has fallen."""
        engine, _, readonly = scope_of(user)
        self.space = Workspace(Namespace(engine, paths.ROOT, readonly), members.LAYER).within(user.fence)
        self._below = members.prefix_of(user.owner[1])
        self._own = self._below + "="

    @classmethod
    def of(cls, erased: Handle) -> "Members":
        return cls(Workspace(Namespace(*scope_of(erased)), members.LAYER))

    async def note(self, key: str, value: Any) -> None:
        if (await self.space.peek(self._own + key))[1] is None:
            async with self.space.edit(durable=True) as edit:
                edit.set(self._own + key, value)

    async def own(self) -> dict[str, Any]:
        return {key: value async for key, value in self.space.items(self._own)}

    async def below(self) -> dict[str, Any]:
        """Also those of the namespaces below it."""
        return {key: value async for key, value in self.space.items(self._below)}

    async def drop(self, keys: Iterable[str]) -> None:
        if keys := list(keys):
            await self.space.delete(*keys, durable=True)
