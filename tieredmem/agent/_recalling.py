"""Gathers what the long-term layers have to say about a message."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .._layers import Workspace
from .._text.tokens import Counter
from ..recall import EntityMemory, KnowledgeGraph, LongTermMemory, Memory, Triple
from ..recall._memory._handle import facts_of
from ..recall._search._filters import Filter
from . import _sessions
from ._briefing import Item, brief, cost, day, framed, quoted
from ._judging import FROM_A_TURN, TURN
from ._matching import best
from ._sessions import Session, SessionSummary

_FACTS, _TURNS, _ENTITIES, _RELATIONS = 8, 6, 5, 10
_LAST_SESSIONS, _RELATED_SESSIONS = 3, 3
_MOST_TURNS = 200
_UNPINNED = Filter(pinned=False)


@dataclass(slots=True)
class Background:
    """What is recalled whatever the new message says."""

    leading: str | None = None
    """The text that leads the window."""
    pinned: Sequence[Item] = ()
    leads: bool = False
    """Whether the pinned facts are in `leading`."""
    unplaced: Sequence[Sequence[Item]] = ()
    """Items that go with those recalled for the message, if there is room."""
    sessions: Sequence[Session] = ()
    """Those that are not shown unless they bear on the message."""
    tokens: int = 0
    """Of the leading text and the pinned facts."""


@dataclass(slots=True)
class Sources:
    """The memories that a turn's context draws on."""

    space: Workspace
    memories: Sequence[LongTermMemory]
    """The user's own comes first."""
    entities: EntityMemory | None
    graph: KnowledgeGraph | None
    author: str | None

    async def background(self, counter: Counter, room: int, may_lead: bool) -> Background:
        """Only what seldom changes may lead, which counts of actions do not, nor anything of a group's member.

        `room` is for the profile and the last sessions. Pinned facts take what they need.
        """
        pinned = [self._item("pinned", m, hit) for m in self.memories for hit in await facts_of(m).pinned()]
        written = await _sessions.written_profile(self.space)
        text = written or await _sessions.habits(self.space)
        sessions = await _sessions.searchable(self.space, _sessions.SESSIONS_HELD)
        profile = [Item("profile", text)] if text else []
        last = [_of_session(each.summary) for each in sessions[::-1][:_LAST_SESSIONS]]
        if may_lead:
            leading, items = brief([profile if written else [], last], counter, room, pinned)
            if leading is not None:
                shown = {item.text for item in items}
                unplaced = [] if any(item.kind == "profile" for item in items) else [profile]
                others = [each for each in sessions if each.summary.text not in shown]
                return Background(leading, pinned, True, unplaced, others, cost(leading, counter))
        return Background(None, pinned, False, [profile, last], sessions, cost(framed(pinned), counter))

    def _item(self, kind: str, memory: LongTermMemory, hit: Memory) -> Item:
        """Its author tells a user's claim from what the program knows."""
        note = day(hit.at)
        if hit.author is not None and hit.author != self.author:
            note += f", from {quoted(hit.author)}"
        elif hit.author is not None and hit.category != TURN:
            note += ", from the user"
        return Item(kind, hit.text, (memory, hit.id), f" ({note})")

    async def about(self, text: str, in_window: Collection[str], sessions: Sequence[Session]) -> list[list[Item]]:
        memories = self.memories
        turns = TURN, min(_MOST_TURNS, _TURNS + len(in_window))  # the best matches may all be in the window

        async def find(memory: LongTermMemory) -> list[Memory]:
            facts = facts_of(memory)
            return await facts.read(await facts.search.find(text, _FACTS, _UNPINNED, turns)) if text.strip() else []

        found = await asyncio.gather(*map(find, memories), return_exceptions=True)
        items = []
        for memory, hits in zip(memories, found, strict=True):
            if isinstance(hits, BaseException):
                raise hits
            kind = "fact" if memory is memories[0] else "shared"
            earlier = [hit for hit in hits if hit.category == TURN and hit.text.partition(": ")[2] not in in_window]
            items.append([self._item(kind, memory, hit) for hit in hits if hit.category != TURN])
            items.append([self._item("earlier", memory, hit) for hit in earlier[:_TURNS]])
        language = facts_of(memories[0]).search.language
        related = best(text, [each.passage(language) for each in sessions], _RELATED_SESSIONS, language)
        items.append(list(map(_of_session, related)))
        if self.entities is not None:
            entities = (await self.entities.mentioned_in(text))[:_ENTITIES]
            items.append([Item("entity", f"{each.name}: {each.description}") for each in entities])
        if self.graph is not None:
            triples = await self.graph.mentioned_in(text, hops=2, limit=_RELATIONS)
            items.append(list(map(_of_triple, triples)))
        return items

    async def used(self, items: Sequence[Item]) -> None:
        for memory in self.memories:
            origins = (item.origin for item in items if item.origin)
            if ids := [(id, 0.0) for owner, id in origins if owner is memory]:
                await facts_of(memory).read(ids, use=True)


def _of_triple(triple: Triple) -> Item:
    note = " (from the conversation)" if triple.source == FROM_A_TURN else ""
    return Item("relation", f"{triple.subject} | {triple.predicate} | {triple.object}", note=note)


def _of_session(session: SessionSummary) -> Item:
    return Item(f"session of {day(session.ended_at)}", session.text)
