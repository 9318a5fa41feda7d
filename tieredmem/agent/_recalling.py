"""Gathers what the long-term layers have to say about a message."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from ..recall import EntityMemory, KnowledgeGraph, LongTermMemory
from ..recall._facts import facts_of
from ._briefing import Item
from ._sessions import SessionSummary

TURN = "turn"  # the category of what was said, kept as it was

_FACTS, _TURNS, _ENTITIES, _RELATIONS = 8, 6, 5, 10
_MOST_TURNS = 200


@dataclass(slots=True)
class Sources:
    """The memories that a turn's context draws on."""

    facts: LongTermMemory
    shared: Sequence[LongTermMemory]
    entities: EntityMemory | None
    graph: KnowledgeGraph | None

    async def about(self, text: str, in_window: Collection[str]) -> list[list[Item]]:
        memories = (self.facts, *self.shared)
        turns = TURN, min(_MOST_TURNS, _TURNS + len(in_window))  # the best matches may all be in the window
        found = await asyncio.gather(
            *(facts_of(each).peek(text, _FACTS, turns) for each in memories), return_exceptions=True
        )
        items = []
        for memory, hits in zip(memories, found, strict=True):
            if isinstance(hits, BaseException):
                raise hits
            kind = "fact" if memory is self.facts else "shared"
            earlier = [hit for hit in hits if hit.category == TURN and hit.text.partition(": ")[2] not in in_window]
            items.append([Item(kind, hit.text, (memory, hit.id)) for hit in hits if hit.category != TURN])
            items.append([Item("earlier", hit.text, (memory, hit.id)) for hit in earlier[:_TURNS]])
        if self.entities is not None:
            entities = (await self.entities.mentioned_in(text))[:_ENTITIES]
            items.append([Item("entity", f"{each.name}: {each.description}") for each in entities])
        if self.graph is not None:
            triples = await self.graph.mentioned_in(text, hops=2, limit=_RELATIONS)
            items.append([Item("relation", f"{each.subject} | {each.predicate} | {each.object}") for each in triples])
        return items

    async def used(self, items: Sequence[Item]) -> None:
        for memory in (self.facts, *self.shared):
            origins = (item.origin for item in items if item.origin)
            if ids := [(id, 0.0) for owner, id in origins if owner is memory]:
                await facts_of(memory).read(ids, use=True)


def of_sessions(sessions: Sequence[SessionSummary]) -> list[Item]:
    return [
        Item(f"session of {datetime.fromtimestamp(each.ended_at, UTC):%Y-%m-%d}", each.text) for each in sessions[::-1]
    ]
