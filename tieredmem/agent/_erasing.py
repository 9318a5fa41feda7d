"""Follows up an erasure outside its namespace. `Namespace.erase` calls this if an agent has noted a link to it."""

from contextlib import suppress

from .._api.handle import Handle, scope_of
from .._api.namespace import Namespace
from .._layers import Erased, Members, Workspace
from ._agent import AgentMemory
from ._places import Place


async def withdraw(handle: Handle) -> None:
    erased = Workspace(Namespace(*scope_of(handle)), b"agent")
    members = Members(erased)
    for link in (links := await members.below()):
        user, place = erased.at(link.user), Place.of(link)
        if not erased.covers(user):
            with suppress(Erased):
                await AgentMemory(user.owner_namespace)._forgetter.leave(place)  # noqa: SLF001
        elif not erased.covers(erased.at(place.address)):
            await (place.chat if place.kind == "chat" else place.facts)(erased).clear()
    for link in links:
        await members.drop(link)
