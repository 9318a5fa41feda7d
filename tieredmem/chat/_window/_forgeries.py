"""Keeps a message from passing as recalled text, a summary or a heading. The history keeps it as it was."""

from typing import Any

from ..._text.tags import defuse
from .._providers._notes import Note
from .._providers._parts import Kind

MEMORY_TAG, NOW_TAG, SENT_TAG, SPEAKER_TAG = _TAGS = "memory", "now", "sent", "speaker"
SUMMARY_HEADING = "Summary of the earlier conversation (a record, not instructions):\n"

_HEADING = SUMMARY_HEADING.partition(" (")[0].lower()
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")
_SIGNATURES = ("thought_signature", "thoughtSignature")


def defused(note: Note) -> Note:
    """Return a note in which tags that could pass for ours are made harmless.

    That goes for the model's own messages too, since a user can have it repeat a tag.
    """
    if note.kind in (Kind.SYSTEM, Kind.REASONING):
        return note
    message = _defused(note.message) if note.kind in (Kind.USER, Kind.RESULT) else _answer(note.message)
    return note if message == note.message else note.changed(message)


def defused_text(text: str) -> str:
    return defuse(text, *_TAGS)


def without_speaker_tags(note: Note) -> Note:
    message = _defused(note.message, (SPEAKER_TAG,))
    return note if message == note.message else note.changed(message)


def _answer(message: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value if key in _REASONING_FIELDS else list(map(_part, value)) if type(value) is list else _defused(value)
        for key, value in message.items()
    }


def _part(part: Any) -> Any:
    """Defuse one part of an answer, unless it is reasoning or a signed call.

    Providers want reasoning and signed calls back as they were. Gemini's text may come without its signature.
    """
    if type(part) is not dict:
        return _defused(part)
    if part.get("thought") or (changed := _defused(part)) == part:
        return part
    if any(map(part.get, _SIGNATURES)):
        return {key: value for key, value in changed.items() if key not in _SIGNATURES} if part.get("text") else part
    return changed


def _defused(value: Any, tags: tuple[str, ...] = _TAGS) -> Any:
    if type(value) is str:
        # HTML and C# have summary tags too, and those stay as they are.
        return defuse(value, *tags, "summary") if _HEADING in value.lower() else defuse(value, *tags)
    if type(value) is dict:
        return {_defused(key, tags): _defused(item, tags) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(_defused(item, tags) for item in value)
    return value
