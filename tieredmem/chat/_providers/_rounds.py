"""Puts messages in an order that providers accept, and finds where that order may be cut.

A *round* is one answer of the model with the results of its calls, and is never split. A *turn* is a user's message
and the rounds up to the next.
"""

from collections.abc import Collection
from operator import attrgetter

from ._notes import Note
from ._parts import Kind

Turn = list[Note]

_kind = attrgetter("kind")
_USER = Kind.USER


class _Round:
    """A model's tool calls, and the results that have come for them."""

    __slots__ = ("notes", "unanswered")

    def __init__(self) -> None:
        self.notes: list[Note] = []
        self.unanswered: set[str] = set()

    def takes(self, note: Note) -> bool:
        if note.provider is not self.notes[0].provider:
            return False
        if note.provider.splits_answers:
            return self.notes[0].kind is not Kind.REPLY
        return self.notes[-1].kind is Kind.REASONING

    def valid_part(self, last: bool) -> list[Note]:
        notes = self.notes
        if self.unanswered:
            first = notes[0]
            if first.provider.splits_answers and not any(n.kind is Kind.REASONING or n.caller for n in notes):
                return [note for note in notes if self.unanswered.isdisjoint(note.ids)]
            notes = notes[: list(map(_kind, notes)).index(Kind.CALL)]
        for at in range(len(notes) - 2, 0, -1):  # the item that such reasoning led to is gone
            if notes[at].kind is Kind.REASONING and notes[at + 1].kind is Kind.RESULT:
                del notes[at]
        # A paused answer is sent back for the provider to go on with, but nothing else may follow it.
        while notes and (notes[-1].kind is Kind.REASONING or (notes[-1].pauses and not last)):
            notes.pop()
        return notes


def arrange(notes: list[Note]) -> tuple[list[Note], Collection[Note]]:
    """Put the notes in an order that providers accept, and return them with the set of those that continue a round.

    Results move up to their calls; a call or a result without the other is left out, and so is its reasoning.
    """
    if max(map(_kind, notes), default=_USER) <= Kind.SYSTEM:
        return notes, ()
    rounds: list[_Round] = []
    awaited: dict[str, _Round] = {}
    current: _Round | None = None
    for note in notes:
        if note.kind is Kind.RESULT:
            ids = _answered_by_name(note, awaited) if any(note.names) else note.ids
            owner, current = awaited.get(ids[0]), None
            if owner is not None and all(awaited.get(call) is owner for call in ids):
                owner.notes.append(note)
                for call in ids:
                    owner.unanswered.remove(call)
                    del awaited[call]
        elif note.kind is not Kind.EMPTY:
            alone = note.kind is _USER or note.kind is Kind.SYSTEM
            if note.caller is not None:
                current = awaited.get(note.caller)
                if current is None:
                    continue
            elif note.resumes:
                if not rounds or not any(earlier.kind is Kind.CALL for earlier in rounds[-1].notes):
                    continue
                current = rounds[-1]
            elif alone or current is None or not current.takes(note) or not current.unanswered.isdisjoint(note.ids):
                rounds.append(current := _Round())
            current.notes.append(note)
            current.unanswered.update(note.ids)
            awaited.update(dict.fromkeys(note.ids, current))
            if alone:
                current = None
    valid = [each.valid_part(each is rounds[-1]) for each in rounds]
    return [note for part in valid for note in part], {note for part in valid for note in part[1:]}


def _answered_by_name(result: Note, awaited: dict[str, _Round]) -> tuple[str, ...]:
    """Return the ids of the calls that a message of results answers.

    A Gemini result without an id answers the first open call of its name, in the newest round that has one.
    """
    calls = [note for each in dict.fromkeys(awaited.values()) for note in each.notes if note.kind is Kind.CALL]
    waiting = [
        (name, id)
        for call in sorted(calls, key=attrgetter("at"))[::-1]
        for name, id in zip(call.names, call.ids, strict=False)
        if id in awaited and call in awaited[id].notes
    ]
    ids = [id for id, name in zip(result.ids, result.names, strict=True) if not name]
    for name in filter(None, result.names):
        ids.append(next((id for called, id in waiting if called == name and id not in ids), ""))
    return tuple(ids)


def split(ordered: list[Note]) -> tuple[list[Note], list[Turn]]:
    """Split the notes into what comes before the first user's message, and the turns."""
    turn: Turn = []
    turns = [turn]
    for note in ordered:
        if note.kind is _USER:
            turns.append(turn := [note])
        else:
            turn.append(note)
    return turns[0], turns[1:]
