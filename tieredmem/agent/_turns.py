"""Turns as the agent's queues hold them.

An entry names its turn and copies no message, so whatever removes or edits one in its conversation does so for the
queues too.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

from .._formats.records import upgrade_queued_turn
from .._layers import PRIVATE, Origin
from .._text.dates import Calendar
from ._places import Places

Entry = dict[str, Any]  # a `Queued` as it is stored, or in the journal the end of a session: `at` alone


class Queued(NamedTuple):
    """A turn that waits for the model."""

    at: float  # when it was recorded
    turn: str  # its key
    added: float  # when it first entered its conversation
    author: str | None
    size: int  # in characters
    chat: bytes | None  # the conversation's address, unless that is the namespace's default one
    texts: list[str] | None = None  # what was said, answered and asked, for one that was queued as a copy

    @staticmethod
    def of(entry: Entry) -> "Queued":
        return Queued(**upgrade_queued_turn(entry))


def is_turn(entry: Entry) -> bool:
    return len(entry) > 1


@dataclass(frozen=True, slots=True)
class Turn:
    """An exchange, with its text."""

    queued: Queued
    origin: Origin
    id: str | None  # of the user's message
    at: float  # when it was said
    said: str = field(repr=False)
    answered: str = field(repr=False)
    asked: str = field(repr=False)  # the bot's previous message

    def transcript(self, calendar: Calendar, with_question: bool = False) -> str:
        """Write the turn as dated lines of transcript.

        The words are quoted, so that one speaker cannot forge the other.
        """
        speakers = (
            ("assistant, before", self.asked * with_question),
            ("user", self.said),
            ("assistant", self.answered),
        )
        lines = (f"{speaker}: {json.dumps(text, ensure_ascii=False)}" for speaker, text in speakers if text)
        return "\n".join((f"date: {calendar.moment(self.at)}", *lines))


def origin_of(turns: Sequence[Turn]) -> Origin:
    """Return the origin of what is made from all of some turns together."""
    joined = reduce(Origin.joined, (turn.origin for turn in turns))
    return Origin(joined.turns, joined.group, False, joined.is_partial)


def by_group(turns: Sequence[Turn]) -> list[list[Turn]]:
    """Part the turns by group, since no call of a model may see what was said before different audiences."""
    groups: dict[int, list[Turn]] = {}
    for turn in turns:
        groups.setdefault(turn.origin.group, []).append(turn)
    return list(groups.values())


async def read_turns(places: Places, entries: Sequence[Entry]) -> list[Turn]:
    """Return the queued turns that a model may still see."""
    queued = [Queued.of(entry) for entry in entries if is_turn(entry)]
    found: dict[Queued, Turn] = {}
    for address in {each.chat for each in queued if each.texts is None}:
        chat, named = places.chat_at(address), [each for each in queued if each.chat == address and each.texts is None]
        stored = await chat.turns.read([each.turn for each in named], min(each.added for each in named))
        for each in named:
            if (turn := stored.get(each.turn)) is not None:
                origin = Origin(frozenset([turn.key]), chat.group, is_repeated=True)
                found[each] = Turn(each, origin, turn.id, turn.at, turn.question, turn.answer, turn.previous_answer)
    turns = (found.get(each) if each.texts is None else _of_copy(each) for each in queued)
    return [turn for turn in turns if turn is not None and (turn.said or turn.answered)]


def _of_copy(queued: Queued) -> Turn:
    assert queued.texts is not None
    origin = Origin(frozenset(filter(None, [queued.turn])), PRIVATE, is_partial=not queued.turn)
    return Turn(queued, origin, queued.turn or None, queued.at, *queued.texts)
