"""Turns exchanges into facts, entities and relations."""

import json
from dataclasses import dataclass
from typing import Any

from .._api.log import LogEntry
from .._layers import Edit, Workspace
from .._text.asking import LLM, fill
from .._text.extracting import extract, text_in
from ..metrics._calls import metered
from ..recall import EntityMemory, KnowledgeGraph, LongTermMemory
from ..recall._catalogue import within
from ..recall._fact_store import Draft
from ..recall._facts import facts_of
from ._queues import Job, work_off

UNJUDGED = "unjudged"

_WORTH_KEEPING = 0.3
_KNOWN_SHOWN = 10
_LONGEST_FACT, _LONGEST_CATEGORY = 1000, 40


def transcript(turn: dict[str, Any]) -> str:
    """Quoted, so that one speaker cannot forge the other."""
    speakers = (("user", turn["said"]), ("assistant", turn["answered"]))
    return "\n".join(f"{speaker}: {json.dumps(text, ensure_ascii=False)}" for speaker, text in speakers if text)


@dataclass(slots=True)
class Judge:
    """Asks the model what is worth keeping of each queued turn, and stores that."""

    space: Workspace
    llm: LLM
    prompt: str
    facts: LongTermMemory
    entities: EntityMemory | None
    graph: KnowledgeGraph | None

    async def run(self) -> None:
        await work_off(self.space, UNJUDGED, _oldest, self._judge, self.llm)

    async def _judge(self, space: Workspace, job: Job, _edit: Edit) -> None:
        (turn,) = job
        facts = facts_of(self.facts)
        known = await facts.peek(turn["said"], _KNOWN_SHOWN)

        def read(item: dict[str, Any]) -> tuple[Draft, str | None] | None:
            text, importance = text_in(item, "fact", _LONGEST_FACT), item.get("importance", 0.5)
            if text is None or type(importance) not in (int, float) or not 0 <= importance <= 1:
                return None
            category = (text_in(item, "category", _LONGEST_CATEGORY) or "other").lower()
            replaces = item.get("replaces")
            outdated = known[replaces - 1].id if type(replaces) is int and 1 <= replaces <= len(known) else None
            return Draft(text, {"importance": float(importance), "category": category}), outdated

        shown = "\n".join(f"{n}. {' '.join(each.text[:_LONGEST_FACT].split())}" for n, each in enumerate(known, 1))
        found = await extract(
            space.counts,
            metered(self.llm, "facts", space.counts.observe_call),
            fill(self.prompt, known=shown, text=transcript(turn)),
            read,
        )
        kept = [(draft, old) for draft, old in found if old or draft.fields["importance"] >= _WORTH_KEEPING]
        if kept:
            for draft, _ in kept:
                draft.fields["importance"] = max(draft.fields["importance"], _WORTH_KEEPING)
            drafts, outdated = [draft for draft, _ in kept], [old for _, old in kept if old]
            await facts.embed((await facts.store(drafts, space.fence, False, outdated))[1])
        if self.entities is not None:
            await within(self.entities, space.fence).observe(turn["said"])
        if self.graph is not None:
            await within(self.graph, space.fence).observe(turn["said"], source="conversation")


async def _oldest(space: Workspace) -> list[LogEntry]:
    return [entry async for entry in space.log(UNJUDGED).entries(limit=1)]
