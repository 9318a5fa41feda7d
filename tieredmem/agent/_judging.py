"""Turns exchanges into facts, entities and relations."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any

from .._api.log import LogEntry
from .._layers import Edit, Erased, Fence, Query, Withholding, Workspace
from .._text.asking import LLM, fill
from .._text.dates import Calendar
from .._text.extracting import extract, text_in
from ..metrics._calls import metered
from ..recall import Memory
from ..recall.sources import TURN, Entities, Facts, Lesson, Relations
from ._places import Places
from ._queues import Job, Worker, note_withholding
from ._turns import Queued, Turn, by_group, origin_of, read_turns

UNJUDGED = "unjudged"
LONGEST_FACT = 1000
PREFERENCE = "preference"  # the category of how a user wants to be served

_FORGOTTEN = " forgotten"  # after a queue's name, the log of the facts that were forgotten while turns waited in it
_WORTH_KEEPING = 0.3
_LONGEST_CATEGORY = 40
_TURNS_AT_ONCE, _CHARACTERS_AT_ONCE = 10, 12_000  # a small model loses track of more
_RELATED_SHOWN = 10


def queue_of(places: Places, facts: Facts | None = None) -> str:
    """Return the name of the queue of turns to be judged into `facts`, by default the current memory.

    Each memory has a queue of its own, so that what was said in private is never judged into a group's.
    """
    address = (facts or places.facts).space.address
    if address == places.own_facts.space.address:
        return UNJUDGED
    return f"{UNJUDGED} {blake2b(address, digest_size=8).hexdigest()}"


async def note_forgotten(space: Workspace, facts: Facts, queue: str, texts: Iterable[str]) -> None:
    """Note the fingerprints of forgotten facts beside the turns that are now in `queue`.

    Turns that are still queued may have said the same, which only the model can tell.
    """
    if waiting := [Queued.of(entry.value).turn async for entry in space.log(queue).entries()]:
        marks = await facts.fingerprints(texts, await facts.fence_for(space))
        async with space.edit(durable=False) as edit:
            edit.append(queue + _FORGOTTEN, {"marks": marks, "turns": waiting})


@dataclass(slots=True)
class Judge:
    """Asks the model what is worth keeping of the queued turns, and stores that."""

    worker: Worker
    places: Places
    llm: LLM
    prompt: str
    learners: Sequence[Entities | Relations]
    calendar: Calendar

    async def run(self) -> None:
        await self.worker.work_off(queue_of(self.places), self._oldest, self._judge, divisible=True)

    async def _oldest(self, space: Workspace) -> list[LogEntry]:
        taken, room = list[LogEntry](), _CHARACTERS_AT_ONCE
        for entry in [entry async for entry in space.log(queue_of(self.places)).entries(limit=_TURNS_AT_ONCE)]:
            room -= Queued.of(entry.value).size
            if taken and room < 0:
                break
            taken.append(entry)
        return taken

    async def _judge(self, space: Workspace, job: Job, edit: Edit) -> None:
        fence, queue = await self.places.facts.fence_for(space), queue_of(self.places)
        forgotten = [entry async for entry in space.log(queue + _FORGOTTEN).entries()]
        for turns in by_group([turn for turn in await read_turns(self.places, job) if turn.said]):
            lessons = await self._find_facts(space, turns)
            if forgotten:
                await self._withhold_repeats(space, turns, lessons, [entry.value for entry in forgotten], fence)
            if lessons:
                await self.places.facts.learn(lessons, fence)
            for learner in self.learners:
                await learner.learn("\n".join(turn.said for turn in turns), origin_of(turns), space.fence)
        if forgotten and await space.log(queue).size() == len(job):
            edit.trim(queue + _FORGOTTEN, through=forgotten[-1].position)

    async def _withhold_repeats(
        self, space: Workspace, turns: Sequence[Turn], lessons: Sequence[Lesson], forgotten: Job, fence: Fence | None
    ) -> None:
        """Give up the job if some of its turns gave a fact that has been forgotten since they were said."""
        marks = await self.places.facts.fingerprints((lesson.text for lesson in lessons), fence)
        repeats: frozenset[str] = frozenset()
        for note in forgotten:
            waited = {key for turn in turns if turn.queued.turn in note["turns"] for key in turn.origin.turns}
            for lesson, mark in zip(lessons, marks, strict=True):
                if mark in note["marks"]:
                    repeats |= lesson.origin.turns & waited
        if repeats:
            await note_withholding(space, Withholding(repeats), "withheld")
            raise Erased

    async def _find_facts(self, space: Workspace, turns: Sequence[Turn]) -> list[Lesson]:
        facts, text = self.places.facts, "\n".join(f"{turn.asked}\n{turn.said}" for turn in turns)
        known = await facts.revisable(Query(text, _RELATED_SHOWN + len(turns) - 1, turns[0].origin.group or None))
        day = self.calendar.day
        shown = (f"{n}. {' '.join(m.text[:LONGEST_FACT].split())} ({day(m.at)})" for n, m in enumerate(known, 1))
        prompt = fill(self.prompt, known="\n".join(shown), text=_transcript(turns, self.calendar))
        llm = metered(self.llm, "facts", space.counts.observe_call)
        found = await extract(space.counts, llm, prompt, lambda item: _lesson(item, turns, known, self.calendar))
        kept = (lesson for lesson in found if lesson.replaces or lesson.importance >= _WORTH_KEEPING)
        return [replace(lesson, importance=max(lesson.importance, _WORTH_KEEPING)) for lesson in kept]


def _lesson(item: dict[str, Any], turns: Sequence[Turn], known: Sequence[Memory], calendar: Calendar) -> Lesson | None:
    """Make a lesson of one item of the model's answer, or return None if the item is not valid.

    A fact rests on the turn that the model names, or failing that, on all that it was shown.
    """
    text, importance = text_in(item, "fact", LONGEST_FACT), _number(item.get("importance", 0.5))
    if text is None or type(importance) not in (int, float) or not 0 <= importance <= 1:
        return None
    category = (text_in(item, "category", _LONGEST_CATEGORY) or "other").lower()
    sources = _numbered(item.get("turn"), turns) or turns
    last = sources[-1]
    return Lesson(
        text,
        last.origin if len(sources) == 1 else origin_of(sources),
        float(importance),
        "other" if category == TURN else category,
        last.at,
        last.id if len(sources) == 1 else None,
        last.queued.author,
        _end_of_day(item.get("until"), calendar),
        [each.id for each in _numbered(item.get("replaces"), known)],
    )


def _number(value: Any) -> Any:
    """Convert a string that spells a number, and leave any other value as it is. Small models put numbers in quotes."""
    if type(value) is str:
        with suppress(ValueError):
            return int(value) if value.isdecimal() else float(value)
    return value


def _end_of_day(text: Any, calendar: Calendar) -> float | None:
    with suppress(ValueError):
        return calendar.end_of_day(str(text))
    return None


def _transcript(turns: Sequence[Turn], calendar: Calendar) -> str:
    parts = []
    for at, turn in enumerate(turns):
        repeated = at > 0 and turns[at - 1].answered.endswith(turn.asked)
        parts.append(f"turn {at + 1}\n{turn.transcript(calendar, with_question=not repeated)}")
    return "\n\n".join(parts)


def _numbered(numbers: Any, shown: Sequence[Any]) -> list[Any]:
    numbers = map(_number, numbers if type(numbers) is list else [numbers])
    return [shown[number - 1] for number in numbers if type(number) is int and 1 <= number <= len(shown)]
