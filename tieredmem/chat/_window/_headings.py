"""Says who wrote a user's message and when, in a line before it. The history has neither in its messages."""

from ..._text.dates import LONG_SILENCE, Calendar, span
from ..._text.showing import one_line
from .._providers._notes import Note
from .._providers._parts import Kind
from ._forgeries import NOW_TAG, SENT_TAG, SPEAKER_TAG, without_speaker_tags
from ._shape import Shape

_LONGEST_NAME = 100


def with_headings(notes: list[Note], shape: Shape, ends_now: bool) -> list[Note]:
    """Return the notes with the headings that they need in this order. With `ends_now`, the last is being said."""
    if shape.now is None and not (shape.names_speakers and any(note.speaker for note in notes)):
        return notes
    headed, previous, is_dated = [], None, False
    for note in notes:
        if note.kind is Kind.USER:
            heading = ""
            if shape.now is not None and ends_now and note is notes[-1]:
                heading = time_heading(NOW_TAG, shape.calendar, shape.now, previous)
            elif shape.now is not None and note.serial and not (is_dated and _is_soon(note.said_at, previous)):
                heading, is_dated = time_heading(SENT_TAG, shape.calendar, note.said_at, previous), True
            if shape.names_speakers and note.speaker:
                name = one_line(note.speaker[:_LONGEST_NAME]).replace("<", "[").replace(">", "]")
                heading += f"<{SPEAKER_TAG}>{name}</{SPEAKER_TAG}>"
                note = without_speaker_tags(note)
            note = note.under(heading, shape.counter)
        if note.serial:  # what `select` makes up has no time
            previous = note.said_at
        headed.append(note)
    return headed


def time_heading(tag: str, calendar: Calendar, at: float, previous: float | None = None) -> str:
    silence = "" if previous is None or _is_soon(at, previous) else f", {span(at - previous)} later"
    return f"<{tag}>{calendar.moment(at)}{silence}</{tag}>"


def _is_soon(at: float, previous: float | None) -> bool:
    return previous is not None and at - previous < LONG_SILENCE
