"""Converts messages between formats, a round at a time, through a form that is no provider's.

Text, a user's images, and function calls with their results convert. Reasoning and a provider's own tools do not.
"""

import re
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from . import _content
from ._ids import new_id
from ._notes import Note
from ._parts import Kind, Message, gemini_field
from ._provider import Call, Image, Provider
from ._rounds import arrange

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # Anthropic limits the characters, and OpenAI the length
_DATA_URL = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,(.*)", re.S)
_URL_SAFE = str.maketrans("-_", "+/")


@dataclass(slots=True)
class _Step:
    """One answer of the model, and whatever the user said beside the results of its calls."""

    serial: int
    texts: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def converted(notes: list[Note], provider: Provider) -> list[Note]:
    """Convert the notes to a provider's format. Rounds that are wholly in that format stay as they are."""
    if all(note.provider.name == provider.name for note in notes):
        return notes
    ordered, continuing = arrange(notes)
    rounds: list[list[Note]] = []
    for note in ordered:
        if note not in continuing:
            rounds.append([])
        rounds[-1].append(note)
    result = []
    for each in rounds:
        if all(note.provider.name == provider.name for note in each):
            result += each
        else:
            result += [each[0].changed(message, provider) for message in _messages(each, provider)]
    return result


def _messages(notes: list[Note], provider: Provider) -> Iterator[Message]:
    if notes[0].kind is Kind.USER:
        yield _user(notes[0].message, provider)
    elif notes[0].kind is Kind.SYSTEM:
        if (text := _content.words(notes[0].message)).strip():
            yield provider.plain("system", text)
    else:
        for step in _steps(notes):
            step.calls = [call for call in step.calls if call.result is not None]
            for number, call in enumerate(step.calls):
                is_repeat = any(call.id == earlier.id for earlier in step.calls[:number])
                if provider.checks_foreign_ids or is_repeat or not _PORTABLE_ID.fullmatch(call.id):
                    call.id = new_id(step.serial, number)
            text = "\n".join(step.texts)
            if step.calls:
                yield from provider.write_round(text, step.calls)
            elif text:
                yield provider.plain("assistant", text)
            yield from (provider.plain("user", remark) for remark in step.remarks)


def _steps(notes: list[Note]) -> list[_Step]:
    steps = [step := _Step(notes[0].serial)]
    for note in notes:
        text = _content.words(note.message)
        if note.kind is Kind.RESULT:
            for id, name, result, failed in note.provider.results(note.message, note.ids):
                for call in step.calls:
                    if call.result is None and (call.id == id if id else call.name == name):
                        call.result, call.failed = result, failed
                        break
            step.remarks += [text] if text.strip() else []
            continue
        if step.calls and all(call.result is not None for call in step.calls):
            steps.append(step := _Step(note.serial))
        text = text or "\n".join(
            _content.lines(note.message) if note.kind is Kind.REPLY and note.message.get("role") else ()
        )
        step.texts += [text] if text.strip() else []
        if note.kind is Kind.CALL:
            step.calls += note.provider.calls(note.message, note.ids)
    return steps


def _user(message: Message, provider: Provider) -> Message:
    content: Any = message.get("parts", message.get("content"))
    parts: list[Message] = []
    texts: list[str] = []
    for part in [{"text": content}] if type(content) is str else content:
        if (image := _image(_image_url(part))) and (written := provider.image_part(image)):
            parts.append(written)
        elif (text := "\n".join(_content.lines(part))).strip():
            parts.append(provider.text_part(text))
            texts.append(text)
    if len(parts) > len(texts):
        return provider.user_message(parts)
    return provider.plain("user", "\n".join(texts) or _content.EMPTY)


def _image_url(part: Message) -> str:
    url: Any = part.get("image_url")
    if type(url) is dict:
        url = url.get("url")
    elif part.get("type") == "image" and type(source := part.get("source")) is dict:
        url = source.get("url") or ("data" in source and f"data:{source.get('media_type')};base64,{source['data']}")
    elif type(blob := gemini_field(part, "inline_data")) is dict and type(data := blob.get("data")) in (str, bytes):
        encoded = b64encode(data).decode() if type(data) is bytes else str(data).translate(_URL_SAFE)
        url = f"data:{gemini_field(blob, 'mime_type')};base64,{encoded}"
    return url if type(url) is str else ""


def _image(url: str) -> Image | None:
    if inline := _DATA_URL.fullmatch(url):
        return Image(url, *inline.groups())
    return Image(url) if url.startswith(("https://", "http://")) else None
