"""Converts messages between formats, a round at a time, through a form that is no provider's.

Text, a user's images, and function calls with their results convert. Reasoning and a provider's own tools do not.
"""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from . import _content
from ._formats import Kind, Message, gemini_field, plain
from ._notes import Note
from ._rounds import arrange

# Gemini 3 refuses a call without a signature, and documents this one for calls that another model made.
_FOREIGN_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # Anthropic limits the characters, and OpenAI the length
_DATA_URL = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,(.*)", re.S)
_URL_SAFE = str.maketrans("-_", "+/")


@dataclass(slots=True)
class _Call:
    """A function call, and its result once that is found."""

    id: str
    name: str
    arguments: str | Message
    result: str | None = None
    failed: bool = False

    def as_text(self) -> str:
        return _content.as_json(self.arguments)

    def as_dict(self) -> Message:
        """A model may write arguments that are no JSON object, which Anthropic and Gemini cannot take as they are."""
        try:
            parsed = json.loads(self.as_text() or "{}", parse_constant=str)
        except (ValueError, RecursionError):
            parsed = None
        return parsed if type(parsed) is dict else {"input": self.arguments}


@dataclass(slots=True)
class _Step:
    """One answer of the model, and whatever the user said beside the results of its calls."""

    serial: int
    texts: list[str] = field(default_factory=list)
    calls: list[_Call] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def converted(notes: list[Note], format: str) -> list[Note]:
    """Rounds that are wholly in that format stay as they are."""
    if all(note.format == format for note in notes):
        return notes
    ordered, continuing = arrange(notes)
    rounds: list[list[Note]] = []
    for note in ordered:
        if note not in continuing:
            rounds.append([])
        rounds[-1].append(note)
    taken = {id for note in ordered if note.format == format and note.kind is Kind.CALL for id in note.ids}
    result = []
    for each in rounds:
        if all(note.format == format for note in each):
            result += each
        else:
            origin = {"serial": each[0].serial, "at": each[0].at, "format": format}
            result += [Note(origin | {"message": message}) for message in _messages(each, format, taken)]
    return result


def _messages(notes: list[Note], format: str, taken: set[str]) -> Iterator[Message]:
    if notes[0].kind is Kind.USER:
        yield _user(notes[0].message, format)
    elif notes[0].kind is Kind.SYSTEM:
        if (text := _content.words(notes[0].message)).strip():
            yield plain("system", text, format)
    else:
        for step in _steps(notes):
            step.calls = [call for call in step.calls if call.result is not None]
            for number, call in enumerate(step.calls):
                if call.id in taken or not _PORTABLE_ID.fullmatch(call.id):
                    call.id = f"call_{step.serial:x}_{number}"
                taken.add(call.id)
            text = "\n".join(step.texts)
            if step.calls:
                yield from _WRITERS[format](text, step.calls)
            elif text:
                yield plain("assistant", text, format)
            yield from (plain("user", remark, format) for remark in step.remarks)


def _steps(notes: list[Note]) -> list[_Step]:
    steps = [step := _Step(notes[0].serial)]
    for note in notes:
        text = _content.words(note.message)
        if note.kind is Kind.RESULT:
            for id, name, result, failed in _results(note):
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
        step.calls += _calls(note)
    return steps


def _calls(note: Note) -> Iterator[_Call]:
    message = note.message
    if note.kind is not Kind.CALL:
        return
    if note.format == "gemini":
        for part in message["parts"]:
            if call := gemini_field(part, "function_call"):
                yield _Call(call.get("id") or "", call["name"], call.get("args") or {})
    elif note.format == "anthropic":
        yield from (_Call(b["id"], b["name"], b["input"]) for b in message["content"] if b["type"] == "tool_use")
    elif note.format == "openai":
        for call in message.get("tool_calls") or [{"id": note.ids[0], "function": message["function_call"]}]:
            if (kind := call.get("type", "function")) in ("function", "custom"):
                yield _Call(call["id"], call[kind]["name"], call[kind]["arguments" if kind == "function" else "input"])
    elif message["type"] in ("function_call", "custom_tool_call") and message.get("name"):
        yield _Call(note.ids[0], message["name"], message.get("arguments") or message.get("input") or "")


def _results(note: Note) -> Iterator[tuple[str | None, str | None, str, bool]]:
    """The id of each one's call, or else its name; its text; and whether the tool failed."""
    for holder, key in _content.results(note.message, note.format):
        text = _content.result_text(holder.get(key), note.format)
        if note.format == "gemini":
            yield holder.get("id"), holder["name"], text, "error" in (holder.get(key) or ())
        else:
            yield holder.get("tool_use_id", note.ids[0]), None, text, bool(holder.get("is_error"))


def _user(message: Message, format: str) -> Message:
    content: Any = message.get("parts", message.get("content"))
    parts: list[Message] = []
    images = False
    for part in [{"text": content}] if type(content) is str else content:
        if image := _image(_image_url(part), format):
            parts.append(image)
            images = True
        elif (text := "\n".join(_content.lines(part))).strip():
            kind = {"gemini": {}, "openai-responses": {"type": "input_text"}}.get(format, {"type": "text"})
            parts.append({**kind, "text": text})
    if images:
        return {"role": "user", "parts" if format == "gemini" else "content": parts}
    return plain("user", "\n".join(part["text"] for part in parts) or "[empty]", format)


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


def _image(url: str, format: str) -> Message | None:
    inline = _DATA_URL.fullmatch(url)
    if not (inline or url.startswith(("https://", "http://"))):
        return None
    if format == "openai":
        return {"type": "image_url", "image_url": {"url": url}}
    if format == "openai-responses":
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if format == "anthropic":
        source = (
            {"type": "base64", "media_type": inline[1], "data": inline[2]} if inline else {"type": "url", "url": url}
        )
        return {"type": "image", "source": source}
    return {"inline_data": {"mime_type": inline[1], "data": inline[2]}} if inline else None


def _openai(text: str, calls: list[_Call]) -> Iterator[Message]:
    made = [{"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.as_text()}} for c in calls]
    yield {"role": "assistant", "content": text or None, "tool_calls": made}
    yield from ({"role": "tool", "tool_call_id": call.id, "content": call.result} for call in calls)


def _responses(text: str, calls: list[_Call]) -> Iterator[Message]:
    if text:
        yield {"role": "assistant", "content": text}
    yield from ({"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.as_text()} for c in calls)
    yield from ({"type": "function_call_output", "call_id": call.id, "output": call.result} for call in calls)


def _anthropic(text: str, calls: list[_Call]) -> Iterator[Message]:
    made = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.as_dict()} for call in calls]
    yield {"role": "assistant", "content": [{"type": "text", "text": text}, *made] if text else made}
    results = [
        {"type": "tool_result", "tool_use_id": c.id, "content": c.result, **({"is_error": True} if c.failed else {})}
        for c in calls
    ]
    yield {"role": "user", "content": results}


def _gemini(text: str, calls: list[_Call]) -> Iterator[Message]:
    made: list[Message] = [{"function_call": {"id": c.id, "name": c.name, "args": c.as_dict()}} for c in calls]
    made[0]["thought_signature"] = _FOREIGN_SIGNATURE
    yield {"role": "model", "parts": [{"text": text}, *made] if text else made}
    results = [{"id": c.id, "name": c.name, "response": {"error" if c.failed else "output": c.result}} for c in calls]
    yield {"role": "user", "parts": [{"function_response": result} for result in results]}


_WRITERS: dict[str, Callable[[str, list[_Call]], Iterator[Message]]] = {
    "openai": _openai,
    "openai-responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
}
