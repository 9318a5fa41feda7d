"""The conversations and memories that hold a user's words, in their own namespace or in a group's.

Those that the namespace cannot list itself are noted before they are first written to, so that forgetting, clearing
and erasing can find them.
"""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, Literal, NamedTuple, cast

from .._layers import PRIVATE, Hit, Members, Query, Withholding, Workspace, group_number
from ..chat import Conversation
from ..chat.turns import Turns
from ..recall import LongTermMemory
from ..recall.sources import Facts, Passage, best, terms_of_query


class Place(NamedTuple):
    """A conversation or a memory, as it is noted."""

    kind: Literal["chat", "facts"]
    address: bytes
    is_personal: bool
    author: str | None

    @property
    def key(self) -> str:
        return blake2b(repr(tuple(self)).encode(), digest_size=8).hexdigest()

    def chat(self, space: Workspace) -> "Chat":
        found = space.at(self.address)
        return Chat(Turns(Conversation(found.owner_namespace, found.name)), self.is_personal, self.author)

    def facts(self, space: Workspace) -> Facts:
        found = space.at(self.address)
        return Facts(LongTermMemory(found.owner_namespace, found.name), self.is_personal, self.author)


@dataclass(frozen=True, slots=True)
class Chat:
    """A conversation that a user speaks in: their own, or a group's."""

    turns: Turns
    is_personal: bool
    author: str | None

    @property
    def group(self) -> int:
        return PRIVATE if self.is_personal else group_number(self.turns.space.address)

    @property
    def speaker(self) -> str | None:
        """The author whose messages in it are the user's, or None if all are."""
        return None if self.is_personal else self.author

    async def clear(self) -> None:
        await self.turns.clear(self.speaker)


@dataclass(slots=True)
class Places:
    """All of one user's. As a `Source`, it is their messages."""

    space: Workspace
    default: Chat
    current: Chat
    own_facts: Facts
    facts: Facts

    async def note(self, fenced: Workspace) -> None:
        """See to it that the current conversation and memory can be found again."""
        chat, facts, places = self.current, self.facts, []
        if not chat.turns.space.has_owner_of(self.space):
            places.append(Place("chat", chat.turns.space.address, chat.is_personal, chat.author))
        if facts.space.address != self.own_facts.space.address:
            places.append(Place("facts", facts.space.address, facts.is_personal, facts.author))
        for place in places:
            await Members(fenced).note(place.key, list(place))

    async def _noted(self, kind: str) -> list[Place]:
        return [place for each in (await Members(self.space).own()).values() if (place := Place(*each)).kind == kind]

    def chat_at(self, address: bytes | None) -> Chat:
        for chat in (self.current, self.default):
            if chat.turns.space.address == (address or self.default.turns.space.address):
                return chat
        assert address is not None
        return Place("chat", address, self.space.covers(self.space.at(address)), self.current.author).chat(self.space)

    async def chats(self) -> list[Chat]:
        namespace = self.space.owner_namespace
        found = [self.current, self.default]
        found += [
            Chat(Turns(Conversation(namespace, name)), True, None) for name in await Conversation.names(namespace)
        ]
        found += [place.chat(self.space) for place in await self._noted("chat")]
        return list({(each.turns.space.address, each.speaker): each for each in reversed(found)}.values())

    async def memories(self) -> list[Facts]:
        found = [self.facts, self.own_facts, *(place.facts(self.space) for place in await self._noted("facts"))]
        distinct = {(each.space.address, each.is_personal or each.author): each for each in reversed(found)}
        return [each for each in distinct.values() if not each.space.readonly]

    async def search(self, query: Query) -> list[Hit]:
        """In a group that is its conversation. In private it is all of the user's own."""
        chats: Sequence[Chat] = [self.current]
        if query.audience is None:
            chats = [each for each in await self.chats() if each.is_personal or each is self.current]
        language, passages = self.own_facts.language, []
        wanted = terms_of_query(query.text, language)
        for chat in chats:
            async with aclosing(cast(Any, chat.turns.messages(query.start, query.end))) as hits:
                passages += [Passage.of(hit, hit.text.partition(": ")[2], language, wanted) async for hit in hits]
        return best(query.text, passages, query.count, language)

    async def withhold(self, withholding: Withholding) -> None:
        for chat in await self.chats() if withholding.turns else ():
            if not chat.turns.space.readonly:
                await chat.turns.withhold(withholding.turns)

    async def clear(self) -> None:
        noted = await Members(self.space).own()
        for chat in await self.chats():
            await chat.clear()
        for memory in await self.memories():
            await memory.clear()
        await Members(self.space).drop(noted)


async def withdraw(erased: Any) -> None:
    """Remove from their groups what the users of an erased namespace have said. `Namespace.erase` calls this."""
    members = Members.of(erased)
    for key, noted in (await members.below()).items():
        place = Place(*noted)
        if not place.is_personal:
            await (place.chat if place.kind == "chat" else place.facts)(members.space).clear()
        await members.drop([key])
