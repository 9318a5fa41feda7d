"""What part a message plays, whatever its format, and the checks that formats share. Errors never quote content."""

import enum
from typing import Any, NamedTuple

Message = dict[str, Any]


class Kind(enum.IntEnum):
    """The part that a message plays in a turn, whatever its format."""

    USER = 0  # starts a turn
    REPLY = 1
    SYSTEM = 2
    CALL = 3
    RESULT = 4
    REASONING = 5  # valid only before the item that it led to
    EMPTY = 6  # a model may answer with nothing, but no provider takes that back


class Part(NamedTuple):
    """A message's kind, and the tool calls that it makes or answers."""

    kind: Kind
    ids: tuple[str, ...] = ()  # of the calls that it makes or answers
    caller: str | None = None  # the call of the program that made this one
    pauses: bool = False  # it calls one of the provider's own tools, whose result is in the next answer
    resumes: bool = False  # it holds such a result
    names: tuple[str, ...] = ()  # for Gemini, of each call, and of each result that gives no id


REPLY = Part(Kind.REPLY)
ROLES = {"user": Part(Kind.USER), "assistant": REPLY, "system": Part(Kind.SYSTEM), "developer": Part(Kind.SYSTEM)}


def string(holder: Message, field: str, what: str) -> str:
    value = holder.get(field)
    if type(value) is not str or not value:
        raise ValueError(f"{what} needs {field!r}, a non-empty str")
    return value


def dicts(value: Any, what: str) -> list[Message]:
    if type(value) not in (list, tuple) or any(type(item) is not dict for item in value):
        raise ValueError(f"{what} must be a list of dicts")
    return list(value)


def parts_of(message: Message) -> list[Message]:
    """Check a message's content and return its parts, of which a plain string has none."""
    content = message.get("content")
    if type(content) is str:
        return []
    if type(content) not in (list, tuple):
        raise ValueError("'content' must be a str or a list of parts")
    parts = dicts(content, "'content'")
    for part in parts:
        kind = string(part, "type", "each part of 'content'")
        if kind in ("text", "input_text", "output_text") and type(part.get("text")) is not str:
            raise ValueError("a text part needs 'text', a str")
    if not parts and message.get("role") != "assistant":
        raise ValueError("'content' must not be an empty list")
    return parts


def is_blank_text(part: Message) -> bool:
    return part["type"] in ("text", "input_text", "output_text") and not part["text"].strip()


def is_blank(message: Message) -> bool:
    content = message.get("content")
    return not content.strip() if type(content) is str else all(map(is_blank_text, content or ()))


def without_blank_parts(message: Message) -> Message:
    content = message.get("content")
    if content is None or type(content) is str or not any(map(is_blank_text, content)):
        return message
    return message | {"content": [part for part in content if not is_blank_text(part)] or None}


def role_of(message: Message, *roles: str) -> str:
    role = message.get("role")
    if type(role) is not str or role not in roles:
        raise ValueError(f"'role' must be one of: {', '.join(roles)}")
    return role


def distinct(ids: list[str]) -> tuple[str, ...]:
    if len(set(ids)) != len(ids):
        raise ValueError("a tool call's id appears twice in it")
    return tuple(ids)


def refuse_foreign(parts: list[Message]) -> None:
    if any(part["type"] in ("tool_use", "tool_result") for part in parts):
        raise ValueError("it holds Anthropic's tool blocks, which need format='anthropic'")


def check_call(call: Any, field: str, arguments: str) -> str:
    if type(call) is not dict:
        raise ValueError(f"a tool call needs {field!r}, a dict")
    if type(call.get(arguments)) is not str:
        raise ValueError(f"a tool call needs {arguments!r}, a str")
    return string(call, "name", "a tool call")


def gemini_field(holder: Message, name: str) -> Any:
    """Return a field of two words by its name in snake case or in camel case, since Gemini's SDK takes either."""
    first, _, second = name.partition("_")
    return holder.get(name) or holder.get(first + second.title())
