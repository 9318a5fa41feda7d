"""What a message says, in any format: for counting its tokens, and for people and models to read."""

import json
from collections.abc import Iterator
from typing import Any

from ..._text.showing import one_line, printable
from ..._text.tokens import Counter
from . import _attachments
from ._parts import Message, gemini_field

MESSAGE_TOKENS = 4  # the role and delimiters that a provider adds
EMPTY = "[empty]"  # stands for a user's message or a result that says nothing, which some providers refuse

_UNSEEN = frozenset(
    {
        "thought_signature",
        "thoughtSignature",
        "role",
        "type",
        "status",
        "signature",
        "cache_control",
        "audio",
        "usage",
        "logprobs",
    }
)
_OPAQUE = frozenset({"encrypted_content", "data"})


def as_json(value: Any) -> str:
    return value if type(value) is str else json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)


def tokens(message: Message, count: Counter) -> int:
    """Count a message's tokens, with one call of `count` on all the text that the model will see."""
    texts: list[str] = []
    other = _gather(message, texts)
    return MESSAGE_TOKENS + other + count("\n".join(texts))


def _gather(value: Any, texts: list[str]) -> int:
    """Add a value's text to `texts`, and return the tokens of what is not text."""
    if type(value) is str:
        texts.append(value)
    elif type(value) is list or type(value) is tuple:
        return sum(_gather(item, texts) for item in value)
    elif type(value) is dict:
        if _attachments.kind_of(value):
            measured = _attachments.measure(value)
            return measured if isinstance(measured, int) else _gather(measured, texts)
        other = 0
        for field, item in value.items():
            if field in ("input", "args", "response"):
                texts.append(as_json(item))
            elif field in _OPAQUE and type(item) is str and value.get("type") != "text":
                other += len(item) // 4
            elif field not in _UNSEEN:
                other += _gather(item, texts)
        return other
    return 0


def words(message: Message) -> str:
    """Return only what a message says: no calls, results, reasoning or attachments."""
    if "content" not in message and message.get("parts"):
        return "\n".join(part["text"] for part in message["parts"] if part.get("text") and not part.get("thought"))
    content = message.get("content")
    if message.get("role") in (None, "tool", "function") or content is None:
        return ""
    if type(content) is str:
        return content
    return "\n".join(part["text"] for part in content if type(part.get("text")) is str)


def attached(message: Message) -> str:
    """Name a message's attachments, as in "[image]"."""
    parts: Any = message.get("parts", message.get("content"))
    kinds = map(_attachments.kind_of, parts) if type(parts) in (list, tuple) else ()
    return " ".join(f"[{kind}]" for kind in kinds if kind)


def response_text(response: Any) -> str:
    """Return the text of what a function gave to Gemini."""
    return as_json(response["output"] if response.keys() == {"output"} else response) if response else ""


def has_attachment(result: Any) -> bool:
    return type(result) in (list, tuple) and any(type(part) is dict and _attachments.kind_of(part) for part in result)


def describe(message: Message, author: str | None = None) -> str:
    """Write a message as one paragraph of a transcript, or as nothing if it is reasoning.

    Indenting keeps a message from forging another.
    """
    text = "\n".join(lines(message))
    if not text:
        return ""
    speaker = message.get("role") or ("tool" if str(message.get("type")).endswith("_output") else "assistant")
    if "parts" in message:
        speaker = "assistant" if message.get("role") == "model" else message.get("role") or "user"
    label = one_line(f"{speaker} ({author})" if author else str(speaker))
    return f"{label}: " + printable(text.replace("\r\n", "\n")).replace("\n", "\n  ")


def lines(value: Any) -> Iterator[str]:
    if type(value) is str and value:
        yield value
    elif type(value) is list or type(value) is tuple:
        for item in value:
            yield from lines(item)
    elif type(value) is dict and value.get("type") not in ("reasoning", "thinking", "redacted_thinking"):
        if value.get("thought"):
            return
        if attachment := _attachments.kind_of(value):
            yield f"[{attachment}]"
        elif type(call := gemini_field(value, "function_call")) is dict and "arguments" not in call:
            yield f"[calls {call.get('name')} with {as_json(call.get('args') or {})}]"
        elif type(result := gemini_field(value, "function_response")) is dict:
            yield f"[tool result] {response_text(result.get('response'))}"
        elif "name" in value and ("arguments" in value or "input" in value):
            yield f"[calls {value['name']} with {as_json(value.get('arguments', value.get('input')))}]"
            yield from lines(value.get("output"))
        elif value.get("type") == "tool_result":
            yield f"[tool result] {' '.join(lines(value.get('content')))}"
        else:
            for field in ("text", "content", "refusal", "output", "tool_calls", "function", "custom", "function_call"):
                yield from lines(value.get(field))
            yield from lines(value.get("parts"))
