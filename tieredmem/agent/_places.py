"""The conversations and memories that hold a user's words, in their own namespace or in a group's.

Those that the namespace cannot list itself are noted before they are first written to, so that forgetting, clearing
and erasing can find them.
"""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

from .._layers import PRIVATE, Hit, Link, Members, Query, Withholding, Workspace, group_number
from ..chat import Conversation
from ..chat.turns import Turns
from ..recall import LongTermMemory
from ..recall.sources import Facts, Passage, best, terms_of_query

_IN_GROUPS = "memories"  # a log of the groups' memories, which `context` can read from the tiers
_MOST_GROUPS = 20


class Place(NamedTuple):
    """A conversation or a memory, as it is noted."""

    kind: Literal["chat", "facts"]
    address: bytes
    is_personal: bool
    author: str | None

    @staticmethod
    def of(link: Link) -> "Place":
        return Place(link.details[0], link.place, *link.details[1:])

    def link(self, user: Workspace) -> Link:
        return Link(user.address, self.address, [self.kind, self.is_personal, self.author])

    def chat(self, space: Workspace) -> "Chat":
        found = space.at(self.address)
        return Chat(Turns(Conversation(found.owner_namespace, found.name)), self.is_personal, self.author)

    def facts(self, space: Workspace, language: str = "english") -> Facts:
        found = space.at(self.address)
        memory = LongTermMemory(found.owner_namespace, found.name, language=language)
        return Facts(memory, self.is_personal, self.author, is_foreign=not self.is_personal)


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

    def key_for(self, id: str) -> str:
        return self.turns.key_for(id, self.speaker)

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
            await Members(fenced).note(place.link(self.space))
            if place.kind == "facts" and not place.is_personal and place not in await self._in_groups():
                async with fenced.edit(durable=False) as edit:
                    edit.append(_IN_GROUPS, list(place))

    async def _in_groups(self) -> list[Place]:
        return [Place(*each) for each in await self.space.log(_IN_GROUPS).tail(_MOST_GROUPS)]

    async def other_memories(self) -> list[Facts]:
        """Return those of the latest groups that the user has facts in."""
        return [place.facts(self.space, self.own_facts.language) for place in await self._in_groups()]

    async def strike(self, fenced: Workspace, place: Place) -> None:
        if gone := [at async for at, each in fenced.log(_IN_GROUPS).entries() if Place(*each) == place]:
            async with fenced.edit(durable=True) as edit:
                edit.remove(_IN_GROUPS, gone)

    async def _noted(self, kind: str) -> list[Place]:
        return [place for place in map(Place.of, await Members(self.space).own()) if place.kind == kind]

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
        """Return the messages that best match a query.

        In a group it searches the group's conversation. In private it searches all of the user's own.
        """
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
        for link in noted:
            await Members(self.space).drop(link)
