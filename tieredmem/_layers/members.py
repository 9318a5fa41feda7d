"""The layers' side of the list in `_api/members.py`."""

from hashlib import blake2b
from typing import Any, NamedTuple

from .._api import members
from .._api.handle import scope_of
from .._api.namespace import Namespace
from .._codec import paths
from .workspace import Workspace


class Link(NamedTuple):
    """A user, and a place elsewhere that holds their words. It is filed under the namespaces of both."""

    user: bytes  # the addresses of two workspaces
    place: bytes
    details: list[Any]


class Members:
    """The links of one namespace, where its erasure does not reach until the agent has followed them up."""

    def __init__(self, space: Workspace) -> None:
        """Open the list of members for the owner of `space`.

        If `space` is fenced, nothing is noted once that fence has fallen.
        """
        engine, _, readonly = scope_of(space)
        self._list = Workspace(Namespace(engine, paths.ROOT, readonly), members.LAYER).within(space.fence)
        self._prefix = members.prefix_of(space.owner[1])

    def _keys(self, link: Link) -> list[str]:
        name = blake2b(repr(tuple(link)).encode(), digest_size=8).hexdigest()
        user, place = (members.prefix_of(self._list.at(address).owner[1]) for address in link[:2])
        return [f"{place}<{name}", f"{user}={name}"]

    async def note(self, link: Link) -> None:
        keys = self._keys(link)
        if (await self._list.peek(keys[-1]))[1] is None:
            async with self._list.edit(durable=True) as edit:
                for key in keys:
                    edit.set(key, list(link))

    async def own(self) -> list[Link]:
        """Return the links in which the namespace is the user."""
        return [Link(*value) async for _, value in self._list.items(self._prefix + "=")]

    async def below(self) -> list[Link]:
        """Return all the links that have an end in the namespace, or below it."""
        return [Link(*value) async for _, value in self._list.items(self._prefix)]

    async def drop(self, link: Link) -> None:
        await self._list.delete(*self._keys(link), durable=True)
