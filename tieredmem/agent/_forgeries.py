"""Keeps what users and tools wrote from passing as recalled text or a summary. The history keeps it as it was."""

from typing import Any

from .._text.tags import defuse
from ..chat._formats import Kind
from ..chat._notes import Note
from ..chat._window import SUMMARY_HEADING
from ._briefing import TAG

_HEADING = SUMMARY_HEADING.partition(" (")[0].lower()


def defused(note: Note) -> Note:
    """The model's own messages stay as they are: they cannot pass as a user's, and may be signed."""
    if note.kind not in (Kind.USER, Kind.RESULT) or (message := _defused(note.message)) == note.message:
        return note
    return Note(note.record_of(message))


def _defused(value: Any) -> Any:
    if type(value) is str:
        # HTML and C# have summary tags too, and those stay as they are.
        return defuse(value, TAG, "summary") if _HEADING in value.lower() else defuse(value, TAG)
    if type(value) is dict:
        return {_defused(key): _defused(item) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_defused, value))
    return value
