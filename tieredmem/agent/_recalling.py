"""Gathers what the sources have for one audience: for a prompt, or for a search."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Literal

from .._layers import Hit, Query, Source, Workspace
from .._text.dates import Calendar
from .._text.tokens import Counter
from ..recall.sources import TURN, Facts
from . import _sessions
from ._briefing import Item, brief, cost, framed, in_turn, quoted
from ._judging import PREFERENCE
from ._places import Places
from ._sessions import Session, Sessions

_FACTS, _TURNS, _NAMED = 8, 6, 10
_LAST_SESSIONS, _RELATED_SESSIONS = 3, 3
_MOST_TURNS = 200
_VITAL = 0.9  # the importance from which a fact comes before any that merely matches
_LINE_TOKENS = 25  # few facts take less, which bounds how many are read to fill some room
_MOST_FACTS = 200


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
    until: float | None = None
    """When the fact stops being true, if that is known."""


@dataclass(slots=True)
class Background:
    """What is recalled whatever the new message says."""

    leading: str | None = None
    """The text that leads the window."""
    pinned: Sequence[Item] = ()
    leads: bool = False
    """Whether the pinned facts are in `leading`."""
    placed: Collection[str] = ()
    """The other texts in `leading`."""
    vital: Sequence[Item] = ()
    """The most important facts that are not in `leading`. They come before those recalled for the message."""
    unplaced: Sequence[Sequence[Item]] = ()
    """Items that go with those recalled for the message, if there is room."""
    spare: Sequence[Item] = ()
    """The other facts, by importance, for any room that is left."""
    sessions: Sequence[Session] = ()
    """Those that are not shown unless they bear on the message."""
    tokens: int = 0
    """Of the leading text and the pinned facts."""


@dataclass(slots=True)
class Recaller:
    """The sources that one agent draws on, and whom it speaks to."""

    space: Workspace
    audience: int | None
    places: Places
    shared: Sequence[Facts]
    sessions: Sessions
    named: Sequence[Source]
    calendar: Calendar
    reads_groups: bool = True  # in private, the user's own facts in their groups' memories

    async def own_memories(self) -> list[Facts]:
        """Return those that the user has facts in, their namespace's own first."""
        found = [self.places.own_facts, self.places.facts]
        if self.audience is None and self.reads_groups:
            found += await self.places.other_memories()
        distinct: dict[bytes, Facts] = {}
        for each in found:
            distinct.setdefault(each.space.address, each)
        return list(distinct.values())

    async def _memories(self) -> list[Facts]:
        return [*await self.own_memories(), *self.shared]

    async def background(self, counter: Counter, room: int, lead_room: int) -> Background:
        """Gather what a prompt shows whatever the query: pinned and important facts, the profile and the last sessions.

        Only what seldom changes may lead, which counts of actions do not, nor anything of a group's member.

        `room` is for all recalled text, and `lead_room` for the vital facts, the profile and the last sessions. Pinned
        facts take what they need.
        """
        own = await self.own_memories()
        pinned = [
            self._fact("pinned", each, hit) for each in (*own, *self.shared) for hit in await each.pinned(self.audience)
        ]
        vital, spare = await self._important(own, min(_MOST_FACTS, room // _LINE_TOKENS + 1))
        written, profile = "", []
        if self.audience is None:
            written = await _sessions.written_profile(self.space)
            profile = [Item("profile", text)] if (text := written or await _sessions.habits(self.space)) else []
        sessions = await self.sessions.read(self.audience)
        last = [self._item(each.hit) for each in sessions[::-1][:_LAST_SESSIONS]]
        if self.places.current.is_personal:
            leading, items = brief(vital + in_turn([profile if written else [], last]), counter, lead_room, pinned)
            if leading is not None:
                placed = {item.text for item in items}
                unplaced = [] if any(item.kind == "profile" for item in items) else [profile]
                unplaced += [] if lead_room else [last]
                others = [each for each in sessions if each.summary.text not in placed]
                return Background(leading, pinned, True, placed, vital, unplaced, spare, others, cost(leading, counter))
        unplaced = [profile, last]
        return Background(None, pinned, False, (), vital, unplaced, spare, sessions, cost(framed(pinned), counter))

    async def _important(self, memories: Sequence[Facts], count: int) -> tuple[list[Item], list[Item]]:
        """Return the vital facts and the others, the most important first. Showing them does not count as a use."""
        found = [(memory, hit) for memory in memories for hit in await memory.important(self.audience, count)]
        vital, others = list[Item](), list[Item]()
        for memory, hit in sorted(found, key=lambda pair: -pair[1].importance)[:count]:
            item = self._fact(self._kind(memory, hit), memory, hit)._replace(origin=None)
            (vital if hit.importance >= _VITAL else others).append(item)
        return vital, others

    def _kind(self, memory: Facts, hit: Hit) -> str:
        if hit.category == PREFERENCE and memory not in self.shared:
            return PREFERENCE
        return "fact" if memory is self.places.own_facts or memory.is_foreign else "shared"

    def _item(self, hit: Hit) -> Item:
        kind = f"session of {self.calendar.day(hit.at)}" if hit.kind == "session" else hit.kind
        return Item(kind, hit.text, note=" (from the conversation)" * hit.is_claim)

    def _fact(self, kind: str, memory: Facts, hit: Hit) -> Item:
        """Make a prompt's item of a fact, with a note of its dates and author.

        Its author tells a user's claim from what the program knows.
        """
        day = self.calendar.day
        note = day(hit.at)
        if hit.until is not None:
            note += f", {'past, ended' if hit.until <= self.space.now() else 'until'} {day(hit.until)}"
        if hit.author is not None and hit.author != memory.author:
            note += f", from {quoted(hit.author)}"
        elif hit.author is not None and hit.kind != TURN:
            note += ", from the user"
        return Item(kind, hit.text, (memory, hit.id or ""), f" ({note})", hit.author or memory.author)

    async def about(self, text: str, in_window: Collection[str], sessions: Sequence[Session]) -> list[list[Item]]:
        if not text.strip():
            return []
        query, memories = Query(text, _FACTS, self.audience), await self._memories()
        turns = min(_MOST_TURNS, _TURNS + len(in_window))  # the best matches may all be in the window
        found = await asyncio.gather(*(each.search(query, turns) for each in memories), return_exceptions=True)
        items = []
        for memory, hits in zip(memories, found, strict=True):
            if isinstance(hits, BaseException):
                raise hits
            earlier = [hit for hit in hits if hit.kind == TURN and hit.text.partition(": ")[2] not in in_window]
            items.append([self._fact(self._kind(memory, hit), memory, hit) for hit in hits if hit.kind != TURN])
            items.append([self._fact("earlier", memory, hit) for hit in earlier[:_TURNS]])
        items.append(list(map(self._item, self.sessions.rank(replace(query, count=_RELATED_SESSIONS), sessions))))
        return items + [list(map(self._item, await each.search(replace(query, count=_NAMED)))) for each in self.named]

    async def used(self, items: Sequence[Item]) -> None:
        origins = [item.origin for item in items if item.origin]
        for memory in dict.fromkeys(owner for owner, _ in origins):
            await memory.count_uses([id for owner, id in origins if owner is memory])

    async def search(self, query: Query) -> list[SearchHit]:
        """Search the facts, the session summaries and the messages, and count the uses of the facts returned.

        The sources take turns, each with its best first, since their scores cannot be compared.
        """
        if not (query.count and query.text.strip()):
            return []
        memories = await self._memories()
        facts = [await memory.search(query) for memory in memories]
        copied = {hit.text for hits in facts for hit in hits if hit.kind == TURN}
        messages = await self.places.search(replace(query, count=query.count + len(copied)))
        kinds = *facts, await self.sessions.search(query), [hit for hit in messages if hit.text not in copied]
        hits = [hit for rank in zip_longest(*kinds) for hit in rank if hit is not None][: query.count]
        for memory, own in zip(memories, facts, strict=True):
            await memory.count_uses([hit.id for hit in own if hit.id and hit in hits])
        return [SearchHit("fact" if hit.kind == TURN else hit.kind, *hit[1:6]) for hit in hits]  # type: ignore[arg-type]
