"""What the agent may use of long-term memory: a `Source` for each kind. These names are not for programs."""

from collections.abc import Collection, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from .._formats.records import has_no_origin
from .._layers import PRIVATE, Fence, Hit, Origin, Query, Withholding, Workspace
from .._layers.copies import HISTORY, MEMORY
from ._checks import name as checked_name
from ._checks import text as checked_text
from ._memory._handle import LongTermMemory
from ._memory._store import FactStore, Memory
from ._memory._withholding import sift
from ._memory._writing import Draft, Fields, gist_of, history_in, origin_of, protected
from ._models import Embed
from ._named import _entities, _graph
from ._named._entities import EntityMemory
from ._named._graph import KnowledgeGraph
from ._search._filters import Filter
from ._search._index import FactIndex
from ._search._passages import Passage, best
from ._search._terms import of_query as terms_of_query

# ruff: noqa: SLF001  this module is the public handles' other face

__all__ = [
    "ENTITIES_PROMPT",
    "GRAPH_PROMPT",
    "TURN",
    "Embed",
    "Entities",
    "Facts",
    "Lesson",
    "Passage",
    "Relations",
    "best",
    "checked_name",
    "checked_text",
    "terms_of_query",
]

ENTITIES_PROMPT, GRAPH_PROMPT = _entities.PROMPT, _graph.PROMPT
TURN = "turn"  # the category of what was said, kept as it was
FROM_A_TURN = "conversation"  # the source of the relations that an agent finds

_OTHERS_SHOWN, _OTHERS_CHARACTERS = 50, 4000
_OTHERS_READ = 200  # some are the program's or another member's
_JUDGED_WITHIN = 86_400.0  # seconds from a turn to its fact, where that is all that is known of the turn


@dataclass(slots=True)
class Lesson:
    """A fact from a conversation, or a message that is kept as it was."""

    text: str
    origin: Origin
    importance: float
    category: str
    at: float
    source: str | None
    author: str | None
    until: float | None = None
    replaces: Sequence[str] = ()
    id: str | None = None
    ttl: float = inf


class Facts:
    """A long-term memory, as one user's agent sees it."""

    def __init__(self, memory: LongTermMemory, is_personal: bool, author: str | None, is_foreign: bool = False) -> None:
        """Wrap a long-term memory as a source of facts for one user.

        One that is not personal is for every audience, and the user has a say only over their own facts in it.

        A foreign one is a group's, seen from outside that group. It shows only the user's own facts.
        """
        self.is_foreign = is_foreign
        self.memory = memory
        self.is_personal = is_personal
        self.author = author
        self._store: FactStore = memory._facts
        self.space: Workspace = self._store.space
        self.language = self._store.search.language

    @staticmethod
    def space_of(memory: LongTermMemory) -> Workspace:
        return memory._facts.space

    def _filter(self, audience: int | None) -> Filter:
        return Filter(group=audience if self.is_personal else None)

    async def search(self, query: Query, turns: int | None = None) -> list[Hit]:
        """Return the facts that match a query, best first.

        With `turns`, that many of the messages that were kept as they were come beside the facts.
        """
        pinned = None if query.with_pinned else False
        wanted = replace(self._filter(query.audience), after=query.start, before=query.end, pinned=pinned)
        beside = None if turns is None else (TURN, turns)
        if not self.is_foreign:
            return self._hits(
                await self._store.read(await self._store.search.find(query.text, query.count, wanted, beside))
            )
        found = await self._store.search.find(query.text, max(query.count, _OTHERS_READ), wanted)
        return self._hits(await self._store.read(found))[: query.count]

    def _hits(self, memories: Iterable[Memory]) -> list[Hit]:
        return [_hit(each) for each in memories if not self.is_foreign or self._is_own(each.author)]

    async def pinned(self, audience: int | None) -> list[Hit]:
        return self._hits(await self._store.pinned(self._filter(audience)))

    async def important(self, audience: int | None, count: int) -> list[Hit]:
        """Return the most important of the facts that are not pinned and still hold."""
        wanted = replace(self._filter(audience), pinned=False, true_at=self._store.records.now())
        ranked = await self._most_important(wanted, max(count, _OTHERS_READ) if self.is_foreign else count)
        return self._hits(await self._store.read_often([id for id, _ in ranked]))[:count]

    async def _most_important(self, wanted: Filter, count: int) -> list[tuple[str, float]]:
        now = self._store.records.now()

        def find(index: FactIndex) -> list[tuple[str, float]]:
            rows = np.flatnonzero(wanted.narrow(index, index.alive(now) & ~index.alive(now, TURN)))
            if len(rows) > count:
                importance = index["importance"][rows]
                least = np.partition(importance, -count)[-count]
                rows = np.concatenate((rows[importance > least], rows[importance == least][-count:]))
            order = np.lexsort((index["serial"][rows], index["updated"][rows], index["importance"][rows]))
            return [(index.ids[row], 0.0) for row in rows[order[::-1][:count]].tolist()]

        return await self._store.search.index(find)

    async def count_uses(self, ids: Sequence[str]) -> None:
        if ids:
            await self._store.read([(id, 0.0) for id in ids], use=True)

    async def fence_for(self, user: Workspace) -> Fence | None:
        """Return what must stand for a write on a user's behalf. A group may be erased apart from its member."""
        if user.fence is None or self.space.has_owner_of(user):
            return user.fence
        return user.fence._replace(also=(await self.space.fenced()).fence)

    async def learn(self, lessons: Sequence[Lesson], fence: Fence | None, durable: bool = False) -> list[str]:
        """Store what a model may revise later, and return the ids. Messages are embedded in the background."""
        ids, unembedded = await self._store.store(list(map(self._draft, lessons)), fence, durable)
        if all(lesson.category == TURN for lesson in lessons):
            self._store.search.embed_later()
        else:
            await self._store.embed(unembedded)
        return ids

    def _draft(self, lesson: Lesson) -> Draft:
        origin = lesson.origin if self.is_personal else replace(lesson.origin, group=PRIVATE)
        given = {name: getattr(lesson, name) for name in ("importance", "category", "at", "source", "author", "until")}
        fields = {name: value for name, value in given.items() if value is not None}
        fields |= {"judged": True, "origin": origin.pack()}
        return Draft(lesson.text, fields, lesson.id, lesson.ttl, lesson.category == TURN, lesson.replaces)

    async def revisable(self, query: Query) -> list[Memory]:
        """Return the facts that a model may replace: the related ones, and then the most important."""
        store, wanted = self._store, replace(self._filter(query.audience), pinned=False)

        def is_open(memory: Memory) -> bool:
            return self._is_own(memory.author) and not memory.protected and memory.category != TURN

        related = await store.read(await store.search.find(query.text, query.count, wanted, (TURN, 1)))
        others = await store.read(await self._most_important(wanted, _OTHERS_READ))
        chosen, room = {each.id: each for each in filter(is_open, related)}, _OTHERS_CHARACTERS
        for each in [each for each in others if is_open(each) and each.id not in chosen][:_OTHERS_SHOWN]:
            if (room := room - len(each.text)) >= 0:
                chosen[each.id] = each
        return list(chosen.values())

    def _is_own(self, author: str | None) -> bool:
        return self.is_personal or author == self.author

    async def sources_of(
        self, ids: Collection[str], by_model: bool, audience: int | None
    ) -> tuple[dict[str, str], Withholding]:
        """Return the texts of the facts that may be forgotten, and the turns that they and their histories rest on."""
        await self.space.catch_up()
        found = await self._store.records.fetch([kind + id for id in ids for kind in (MEMORY, HISTORY)])

        def is_open(memory: Fields) -> bool:
            is_visible = not self.is_personal or origin_of(memory).is_for(audience)
            return is_visible and self._is_own(memory.get("author")) and not protected(memory)

        doomed = [id for id in ids if MEMORY + id in found and (not by_model or is_open(found[MEMORY + id].value))]
        versions = [found[MEMORY + id].value for id in doomed]
        versions += [memory for id in doomed for _, memory, _ in history_in(found, id, -inf)]
        unnoted = (each.get("at", each["created"]) - _JUDGED_WITHIN for each in versions if has_no_origin(each))
        turns = frozenset(turn for each in versions for turn in origin_of(each).turns)
        texts = {id: found[MEMORY + id].value["text"] for id in doomed}
        return texts, Withholding(turns, min(unnoted, default=inf))

    async def fingerprints(self, texts: Iterable[str], fence: Fence | None) -> list[str]:
        """Return a salted digest of each, which its repeats share."""
        digest = await self.space.within(fence).digester()
        return [digest(gist_of(text)) for text in texts]

    async def remove(self, ids: Sequence[str]) -> None:
        await self._store.forget(ids)

    async def withhold(self, withholding: Withholding) -> None:
        """Remove or revise the facts that rest on the withheld turns.

        What the program has made its own stays, and so does what another member has said.
        """

        def judge(memory: Fields) -> Origin | None:
            if protected(memory) or not self._is_own(memory.get("author")):
                return origin_of(memory)
            return withholding.left_of(origin_of(memory), memory["created"])

        await sift(self._store, judge)

    async def clear(self) -> None:
        if self.is_personal:
            await self.memory.clear()
        else:
            await sift(self._store, lambda memory: None if memory.get("author") == self.author else origin_of(memory))


def _hit(memory: Memory) -> Hit:
    kind = TURN if memory.category == TURN else "fact"
    return Hit(
        kind, memory.text, memory.at, memory.id, memory.author, memory.until, False, memory.importance, memory.category
    )


class Entities:
    """A user's `EntityMemory`."""

    def __init__(self, memory: EntityMemory) -> None:
        self._memory = memory

    async def learn(self, text: str, origin: Origin, fence: Fence | None) -> None:
        fenced = copy(self._memory)
        fenced._records = fenced._records.within(fence)
        await fenced._observe(text, origin)

    async def search(self, query: Query) -> list[Hit]:
        def find(entities: _entities.Entities) -> list[Hit]:
            found = entities.mentioned_in(query.text)
            shown = [each for each in found if entities.origin_of(each.name).is_for(query.audience)]
            return [Hit("entity", f"{each.name}: {each.description}", each.updated_at) for each in shown[: query.count]]

        return await self._memory._look(find)

    async def withhold(self, withholding: Withholding) -> None:
        await self._memory._withhold(withholding)

    async def clear(self) -> None:
        await self._memory.clear()


class Relations:
    """A user's `KnowledgeGraph`."""

    def __init__(self, graph: KnowledgeGraph) -> None:
        self._graph = graph

    async def learn(self, text: str, origin: Origin, fence: Fence | None) -> None:
        fenced = copy(self._graph)
        fenced._records = fenced._records.within(fence)
        await fenced._observe(text, FROM_A_TURN, origin)

    async def search(self, query: Query) -> list[Hit]:
        def find(triples: _graph.Triples) -> list[Hit]:
            found = triples.around(triples.names.mentioned_in(query.text), 2, query.count, query.audience)
            return [
                Hit("relation", f"{t.subject} | {t.predicate} | {t.object}", t.at, is_claim=t.source == FROM_A_TURN)
                for t in found
            ]

        return await self._graph._look(find)

    async def withhold(self, withholding: Withholding) -> None:
        await self._graph._withhold(withholding)

    async def clear(self) -> None:
        await self._graph.clear()
