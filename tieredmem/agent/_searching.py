"""One search over a user's facts, session summaries and messages."""

from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import zip_longest
from math import inf
from typing import Any, Literal, cast

from .._layers import Workspace
from ..chat._history import OMITTED, History
from ..chat._providers._notes import id_of, time_of
from ..recall import LongTermMemory
from ..recall._memory._handle import facts_of
from ..recall._search import _terms
from ..recall._search._filters import Filter
from ._judging import TURN
from ._matching import Passage, best
from ._sessions import searchable
from ._turns import is_answer, words_of

_OF_ALL_MEMBERS = 10  # times k: the facts that are read to find one member's in a group's memory


@dataclass(frozen=True, slots=True)
class SearchHit:
    """Something that `AgentMemory.search` found."""

    kind: Literal["fact", "session", "message"]
    """Whether it is a fact, a session's summary or a message."""
    text: str = field(repr=False)
    """Its text. A message's starts with `user:` or `assistant:`."""
    at: float
    """When it was true or said, or when the session ended, in seconds since 1970."""
    id: str | None = None
    """The id of the fact or the message. A session has none."""
    author: str | None = field(default=None, repr=False)
    """The author of the fact or the message, if it has one."""


@dataclass(slots=True)
class Searcher:
    """Where one agent looks."""

    space: Workspace
    history: History
    facts: LongTermMemory
    author: str | None

    async def search(self, query: str, k: int, within: Filter, own_only: bool = False) -> list[SearchHit]:
        """The kinds take turns, each with its best first, since their scores cannot be compared."""
        if not (k and query.strip()):
            return []
        facts = facts_of(self.facts)
        language, narrowed = facts.search.language, own_only and not facts.space.has_owner_of(self.space)
        start, end = -inf if within.after is None else within.after, inf if within.before is None else within.before

        memories = await facts.read(await facts.search.find(query, k * _OF_ALL_MEMBERS if narrowed else k, within))
        memories = [each for each in memories if not narrowed or each.author == self.author][:k]
        sessions = [each.passage(language) for each in await searchable(self.space, 2**62) if each.within(start, end)]
        copied = {each.text for each in memories if each.category == TURN}
        messages = await self._messages(query, start, end, own_only, language)
        kinds = (
            [SearchHit("fact", each.text, each.at, each.id, each.author) for each in memories],
            [SearchHit("session", each.text, each.ended_at) for each in best(query, sessions, k, language)],
            [hit for hit in best(query, messages, k + len(copied), language) if hit.text not in copied],
        )
        hits = [hit for rank in zip_longest(*kinds) for hit in rank if hit is not None][:k]
        await facts.read([(hit.id, 0.0) for hit in hits if hit.kind == "fact" and hit.id], use=True)
        return hits

    async def _messages(
        self, query: str, start: float, end: float, own_only: bool, language: str
    ) -> list[Passage[SearchHit]]:
        history, wanted, passages = self.history, _terms.of_query(query, language), []
        omitted = set((await history.head()).get(OMITTED, ()))
        narrowed = own_only and not history.space.has_owner_of(self.space)
        async with aclosing(cast(Any, history.live_entries(reverse=False))) as entries:
            async for _, record in entries:
                if record["serial"] in omitted or not start <= time_of(record) < end:
                    continue
                if record["message"].get("role") in ("system", "developer") or not (text := words_of([record])):
                    continue
                if not narrowed or record.get("author") == self.author:
                    said = f"{'assistant' if is_answer(record) else 'user'}: {text}"
                    hit = SearchHit("message", said, time_of(record), id_of(record), record.get("author"))
                    passages.append(Passage.of(hit, text, language, wanted))
        return passages
