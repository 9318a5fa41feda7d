"""Keeps a message from passing as recalled text or a summary. The history keeps it as it was."""

from typing import Any

from ..._text.tags import defuse
from .._providers._notes import Note
from .._providers._parts import Kind
from ._building import SUMMARY_HEADING

MEMORY_TAG = "memory"

_HEADING = SUMMARY_HEADING.partition(" (")[0].lower()
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
_SIGNATURES = ("thought_signature", "thoughtSignature")


def defused(note: Note) -> Note:
    """The model's own messages too, since a user can have it repeat a tag."""
    if note.kind in (Kind.SYSTEM, Kind.REASONING):
        return note
    message = _defused(note.message) if note.kind in (Kind.USER, Kind.RESULT) else _answer(note.message)
    return note if message == note.message else Note(note.record_of(message))


def _answer(message: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value if key in _REASONING_FIELDS else list(map(_part, value)) if type(value) is list else _defused(value)
        for key, value in message.items()
    }


def _part(part: Any) -> Any:
    """Providers want reasoning and signed calls back as they were. Gemini's text may come without its signature."""
    if type(part) is not dict:
        return _defused(part)
    if part.get("thought") or (changed := _defused(part)) == part:
        return part
    if any(map(part.get, _SIGNATURES)):
        return {key: value for key, value in changed.items() if key not in _SIGNATURES} if part.get("text") else part
    return changed


def _defused(value: Any) -> Any:
    if type(value) is str:
        # HTML and C# have summary tags too, and those stay as they are.
        return defuse(value, MEMORY_TAG, "summary") if _HEADING in value.lower() else defuse(value, MEMORY_TAG)
    if type(value) is dict:
        return {_defused(key): _defused(item) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_defused, value))
    return value
