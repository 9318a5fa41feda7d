"""Chooses the messages of a window. Synchronous, and sees only the newest part of the history.

Room goes to the newest turn, then the summary, then important messages, then earlier turns from the newest back.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import ceil, inf

from ..._text.tokens import Counter
from .._providers._content import MESSAGE_TOKENS
from .._providers._notes import Note
from .._providers._parts import Kind
from .._providers._rounds import Turn, arrange, split
from ._clipping import clipped
from ._layout import FILLER, is_unanswered


@dataclass(slots=True)
class Room:
    """What is left of a window's limits."""

    messages: float
    tokens: float
    counter: Counter

    def cost(self, notes: Sequence[Note]) -> int:
        return 0 if self.tokens == inf else sum([note.count(self.counter) for note in notes])

    def take(self, notes: Sequence[Note], instead_of: Sequence[Note] = (), fillers: int = 0) -> bool:
        """Tell whether they fit, with that many fillers. If so, their room is spent."""
        messages, tokens = len(notes) + fillers - len(instead_of), 0
        if self.tokens != inf:
            tokens = self.cost(notes) - self.cost(instead_of)
            tokens += fillers and fillers * (MESSAGE_TOKENS + self.counter(FILLER))
        if messages > self.messages or tokens > self.tokens:
            return False
        self.messages -= messages
        self.tokens -= tokens
        return True

    def share(self, fraction: float) -> "Room":
        messages = inf if self.messages == inf else ceil(self.messages * fraction)
        return Room(messages, self.tokens * fraction, self.counter)


@dataclass(slots=True)
class Choice:
    """The messages that were chosen for a window, and what was left out."""

    recent: list[Turn] = field(default_factory=list)  # consecutive, and oldest first
    retained: list[Turn] = field(default_factory=list)  # older than those, and kept for their importance
    summarised: bool = False  # the summary has room
    overflowed: bool = False  # the newest turn does not fit
    cut: bool = False  # there are earlier turns that neither fit nor are summarised


def choose(
    notes: list[Note],
    whole: bool,
    room: Room,
    covered: Collection[int] = (),
    summary_tokens: int | None = None,
    important: Sequence[Note] = (),
) -> Choice | None:
    """Choose the turns that fit in `room`, or return None if that depends on messages before `notes`.

    `covered` are the serials of those that the summary covers.
    """
    ordered, continuing = arrange(notes)
    lead, turns = split(ordered)
    if covered:
        fresh = len(turns)
        while fresh and not all(note.serial in covered for note in turns[fresh - 1]):
            fresh -= 1
        whole = whole or fresh > 0 or all(note.serial in covered for note in lead)
        del turns[:fresh]
    choice = Choice()
    opening = [note for note in lead if note.kind is not Kind.SYSTEM] if whole and not covered else []
    if not room.messages:
        choice.cut, turns, whole = bool(turns or opening or not whole), [], True
    if turns:
        newest = turns.pop()
        if not room.take(newest):
            newest, choice.overflowed = _newest_rounds(newest, continuing, room), True
        choice.recent.append(newest)
    elif not whole:
        return None
    if summary_tokens is not None and summary_tokens <= room.tokens:
        choice.summarised = True
        room.tokens -= summary_tokens
    retained = _retain(important, choice.recent, room) if important else {}
    while turns and not choice.overflowed:
        excerpt = retained.get(turns[-1][0].serial, ())
        if not room.take(turns[-1], excerpt, is_unanswered(turns[-1]) - is_unanswered(excerpt)):
            break
        choice.recent.append(turns.pop())
        retained.pop(choice.recent[-1][0].serial, None)
    if not (turns or whole or choice.overflowed) and len(lead) < room.messages and room.cost(lead) < room.tokens:
        return None
    if opening and not turns:  # the model spoke first
        if not choice.overflowed and room.take(opening, fillers=1 + (bool(choice.recent) and is_unanswered(opening))):
            choice.recent.append(opening)
        else:
            choice.cut = True
    choice.cut |= bool(turns) or not whole
    choice.recent.reverse()
    if retained:  # an excerpt whose user's message was deleted runs on from the one before, which may be much older
        recent = {note.serial for turn in choice.recent for note in turn}
        choice.retained = [[note for note in turn if note.serial not in recent] for turn in retained.values()]
    return choice


def _newest_rounds(turn: Turn, continuing: Collection[Note], room: Room) -> Turn:
    """Cut a turn down to its user's message, whatever that costs, and as many of its last rounds as fit.

    The newest round that has results is cut to fit, if it can be.
    """
    room.messages -= 1
    room.tokens -= room.cost(turn[:1])
    kept = len(turn)
    for start in range(len(turn) - 1, 0, -1):
        if turn[start] not in continuing:
            if not room.take(turn[start:kept]):
                if kept - start <= room.messages and all(note.kind is not Kind.RESULT for note in turn[kept:]):
                    cut = clipped(turn[start:kept], room.tokens, room.counter)
                    if cut is not None and room.take(cut):
                        return turn[:1] + cut + turn[kept:]
                break
            kept = start
    return turn[:1] + turn[kept:]


def _retain(important: Sequence[Note], taken: list[Turn], room: Room) -> dict[int, Turn]:
    """Return the most important excerpts that fit, by their first serial and oldest first.

    They may have half of the room left.
    """
    distinct = {note.serial: note for note in important}
    excerpts = [
        turn
        for turn in split(arrange(list(distinct.values()))[0])[1]
        if not taken or turn[0].serial != taken[0][0].serial
    ]
    half, kept = room.share(0.5), set()
    newest_first = excerpts[::-1]
    for turn in sorted(newest_first, key=lambda turn: -max(note.importance for note in turn)):
        if half.take(turn) and room.take(turn, fillers=is_unanswered(turn)):
            kept.add(turn[0].serial)
    return {turn[0].serial: turn for turn in excerpts if turn[0].serial in kept}


def steady_start(turns: list[Turn], indices: dict[int, int], step: float, room: Room) -> int:
    """Return how many more of the oldest turns to drop, at most `step` of the window, so that its start seldom moves.

    Of the turns that it could start with, it takes the one whose places in the history span the roundest
    binary number. That needs no state, is the same in every process, and changes only when the turn must go or a
    rounder one comes into reach.
    """
    sizes = [room.cost(turn) if room.messages == inf else len(turn) for turn in turns]
    allowance, best, best_rank = step * sum(sizes), 0, -1
    for number, turn in enumerate(turns[:-1]):
        start, following = indices[turn[0].serial], indices[turns[number + 1][0].serial]
        if (rank := (start ^ following).bit_length()) > best_rank:
            best, best_rank = number, rank
        allowance -= sizes[number]
        if allowance < 0:
            break
    return best
