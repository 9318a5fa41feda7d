"""Turns exchanges into facts, entities and relations."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np

from .._api.log import LogEntry
from .._layers import Edit, Fence, Workspace
from .._text.asking import LLM, fill
from .._text.extracting import extract, text_in
from ..metrics._calls import metered
from ..recall import EntityMemory, KnowledgeGraph, LongTermMemory, Memory
from ..recall._memory._handle import facts_of
from ..recall._memory._store import Draft, FactStore
from ..recall._named._records import within
from ..recall._search._index import FactIndex
from ._briefing import day
from ._matching import Passage, best
from ._queues import Job, Worker
from ._turns import Chats, Turn, size_of

UNJUDGED = "unjudged"
TURN = "turn"  # the category of what was said, kept as it was
FROM_A_TURN = "conversation"  # the source of the relations that the judge finds
LONGEST_FACT = 1000

_WORTH_KEEPING = 0.3
_LONGEST_CATEGORY = 40
_TURNS_AT_ONCE, _CHARACTERS_AT_ONCE = 10, 12_000  # a small model loses track of more
_RELATED_SHOWN = 10
_OTHERS_SHOWN, _OTHERS_CHARACTERS = 50, 4000
_OTHERS_READ = 200  # some are the program's or another member's


def queue_of(facts: LongTermMemory, space: Workspace) -> str:
    """Each memory has a queue of its own, so that what was said in private is never judged into a group's."""
    address = facts_of(facts).space.address
    if address == facts_of(LongTermMemory(space.owner_namespace)).space.address:
        return UNJUDGED
    return f"{UNJUDGED} {blake2b(address, digest_size=8).hexdigest()}"


async def fence_for(facts: FactStore, space: Workspace) -> Fence | None:
    """A group's memory may be erased apart from its member."""
    if space.fence is None or facts.space.has_owner_of(space):
        return space.fence
    return space.fence._replace(also=(await facts.space.fenced()).fence)


@dataclass(slots=True)
class Judge:
    """Asks the model what is worth keeping of the queued turns, and stores that."""

    worker: Worker
    queue: str
    chats: Chats
    llm: LLM
    prompt: str
    facts: LongTermMemory
    entities: EntityMemory | None
    graph: KnowledgeGraph | None

    async def run(self) -> None:
        await self.worker.work_off(self.queue, self._oldest, self._judge, divisible=True)

    async def _oldest(self, space: Workspace) -> list[LogEntry]:
        taken, room = list[LogEntry](), _CHARACTERS_AT_ONCE
        for entry in [entry async for entry in space.log(self.queue).entries(limit=_TURNS_AT_ONCE)]:
            room -= size_of(entry.value)
            if taken and room < 0:
                break
            taken.append(entry)
        return taken

    async def _judge(self, space: Workspace, job: Job, _edit: Edit) -> None:
        facts = facts_of(self.facts)
        fence = await fence_for(facts, space)
        if not (turns := [turn for turn in await self.chats.turns(job) if turn.said]):
            return
        said = "\n".join(turn.said for turn in turns)
        known = await self._candidates(facts, turns)

        def read(item: dict[str, Any]) -> Draft | None:
            text, importance = text_in(item, "fact", LONGEST_FACT), item.get("importance", 0.5)
            if text is None or type(importance) not in (int, float) or not 0 <= importance <= 1:
                return None
            category = (text_in(item, "category", _LONGEST_CATEGORY) or "other").lower()
            turn = _origin(item.get("turn"), text, turns, facts.search.language)
            fields = {"importance": float(importance), "category": "other" if category == TURN else category}
            origin = {"judged": True, "at": turn.at, "source": turn.id, "author": turn.author}
            outdated = [each.id for each in _numbered(item.get("replaces"), known)]
            return Draft(text, fields | {k: v for k, v in origin.items() if v is not None}, replaces=outdated)

        shown = (f"{n}. {' '.join(m.text[:LONGEST_FACT].split())} ({day(m.at)})" for n, m in enumerate(known, 1))
        prompt = fill(self.prompt, known="\n".join(shown), text=_transcript(turns))
        found = await extract(space.counts, metered(self.llm, "facts", space.counts.observe_call), prompt, read)
        if kept := [draft for draft in found if draft.replaces or draft.fields["importance"] >= _WORTH_KEEPING]:
            for draft in kept:
                draft.fields["importance"] = max(draft.fields["importance"], _WORTH_KEEPING)
            await facts.embed((await facts.store(kept, fence, False))[1])
        if self.entities is not None:
            await within(self.entities, space.fence).observe(said)
        if self.graph is not None:
            await within(self.graph, space.fence).observe(said, source=FROM_A_TURN)

    async def _candidates(self, facts: FactStore, turns: Sequence[Turn]) -> list[Memory]:
        """The facts that the turns may replace: the related ones, then the most important, which need share no word."""
        query, now = "\n".join(f"{turn.asked}\n{turn.said}" for turn in turns), facts.records.now()

        def important(index: FactIndex) -> list[tuple[str, float]]:
            rows = index.live(now)
            rows = rows[(index["category"][rows] != index.categories.get(TURN, -1)) & ~index["pinned"][rows]]
            order = np.lexsort((index["updated"][rows], index["importance"][rows]))[::-1][:_OTHERS_READ]
            return [(index.ids[row], 0.0) for row in rows[order].tolist()]

        related = await facts.peek(query, _RELATED_SHOWN + len(turns) - 1, (TURN, 1))
        others = await facts.read(await facts.search.index(important))
        fixed = await facts.protected([each.id for each in (*related, *others)])
        authors = {turn.author for turn in turns}

        def is_open(memory: Memory) -> bool:
            own = self.queue == UNJUDGED or memory.author in authors
            return own and memory.id not in fixed and memory.category != TURN

        chosen, room = {each.id: each for each in filter(is_open, related)}, _OTHERS_CHARACTERS
        for each in [each for each in others if is_open(each) and each.id not in chosen][:_OTHERS_SHOWN]:
            if (room := room - len(each.text)) >= 0:
                chosen[each.id] = each
        return list(chosen.values())


def _transcript(turns: Sequence[Turn]) -> str:
    parts = []
    for at, turn in enumerate(turns):
        repeated = at > 0 and turns[at - 1].answered.endswith(turn.asked)
        parts.append(f"turn {at + 1}\n{turn.transcript(with_question=not repeated)}")
    return "\n\n".join(parts)


def _numbered(numbers: Any, known: Sequence[Memory]) -> list[Memory]:
    numbers = numbers if type(numbers) is list else [numbers]
    return [known[number - 1] for number in numbers if type(number) is int and 1 <= number <= len(known)]


def _origin(number: Any, fact: str, turns: Sequence[Turn], language: str) -> Turn:
    """The turn that the model named, or else the one that is most like the fact."""
    if type(number) is int and 1 <= number <= len(turns):
        return turns[number - 1]
    return next(iter(best(fact, [Passage.of(turn, turn.said, language) for turn in turns], 1, language)), turns[-1])
