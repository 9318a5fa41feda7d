"""Cuts tool results that are too large for a window. Without its result, a model would call the tool again."""

from collections.abc import Sequence

from ..._text.tokens import Counter
from .._providers import _content
from .._providers._notes import Note
from .._providers._parts import Kind

MARK = "\n[The rest of this result was cut, because it is too long.]"
_CHARACTERS_A_TOKEN = 8  # more than in any ordinary text, so that the first guess errs long


def clipped(notes: Sequence[Note], tokens: float, counter: Counter) -> list[Note] | None:
    """Fit the notes within `tokens` by cutting their longest results to one length.

    Returns None if no length is short enough.
    """
    length = max(0, int(tokens * _CHARACTERS_A_TOKEN))
    while True:
        cut = [_cut(note, length) if note.kind is Kind.RESULT else note for note in notes]
        cost = sum(note.count(counter) for note in cut)
        if cost <= tokens:
            return cut
        if not length:
            return None
        length = max(0, int(length * min(0.9, tokens / cost)))


def without_giants(notes: list[Note], budget: float, counter: Counter) -> list[Note]:
    """Return the notes with each result that exceeds the whole budget cut to half of it.

    Such a result then reads the same for as long as it is in windows.
    """
    return [
        (clipped([note], budget / 2, counter) or [_cut(note, 0)])[0]
        if note.kind is Kind.RESULT and note.count(counter) > budget
        else note
        for note in notes
    ]


def _cut(note: Note, length: int) -> Note:
    message = note.copy(note.message)
    for holder, key in note.provider.result_places(message):
        text = note.provider.result_text(holder.get(key))
        attached = holder.pop("parts", None) or _content.has_attachment(holder.get(key))
        if attached or len(text) > length + len(MARK):
            text = text.removesuffix(MARK)[:length] + MARK
            holder[key] = note.provider.result_of(text)
    if message == note.message:
        return note
    cut = note.changed(message)
    cut.clipped = True
    return cut
