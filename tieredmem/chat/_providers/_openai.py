"""OpenAI's chat completions."""

from collections.abc import Iterator

from . import _content
from ._parts import (
    REPLY,
    ROLES,
    Kind,
    Message,
    Part,
    check_call,
    dicts,
    distinct,
    is_blank,
    parts_of,
    refuse_foreign,
    role_of,
    string,
    without_blank_parts,
)
from ._provider import Call, Image, Provider


class OpenAI(Provider):
    """The format that most servers of open models take too."""

    name = "openai"
    checks_foreign_ids = True

    def classify(self, message: Message) -> Part:
        role = role_of(message, "system", "developer", "user", "assistant", "tool", "function")
        if role == "function":
            return Part(Kind.RESULT, (string(message, "name", "a function's result"),))
        if (role != "assistant" or message.get("content") is not None) and (parts := parts_of(message)):
            refuse_foreign(parts)
        if role == "tool":
            return Part(Kind.RESULT, (string(message, "tool_call_id", "a tool's result"),))
        if role != "assistant":
            if message.get("tool_calls"):
                raise ValueError("only an assistant's message may have 'tool_calls'")
            return Part(Kind.EMPTY) if role != "user" and is_blank(message) else ROLES[role]
        if calls := message.get("tool_calls"):
            for call in dicts(calls, "'tool_calls'"):
                kind = call.get("type", "function")
                if kind in ("function", "custom"):
                    check_call(call.get(kind), kind, "arguments" if kind == "function" else "input")
            return Part(Kind.CALL, distinct([string(call, "id", "a tool call") for call in calls]))
        if message.get("function_call") is not None:
            return Part(Kind.CALL, (check_call(message["function_call"], "function_call", "arguments"),))
        if message.get("refusal") or message.get("audio"):
            return REPLY
        if "content" not in message:
            raise ValueError("an assistant's message needs 'content' or 'tool_calls'")
        return Part(Kind.EMPTY) if is_blank(message) else REPLY

    def sendable(self, message: Message) -> Message:
        if message["role"] in ("user", "tool") and is_blank(message):
            return message | {"content": _content.EMPTY}
        message = without_blank_parts(message)
        if len(message) <= 2 or message["role"] != "assistant":
            return message
        if message.get("tool_calls") in ([], ()):
            message = {field: value for field, value in message.items() if field != "tool_calls"}
        if is_blank(message) and message.get("refusal") and not message.get("tool_calls"):
            message = message | {"content": [{"type": "refusal", "refusal": message["refusal"]}]}
        if type(audio := message.get("audio")) is dict and "id" in audio:
            message = message | {"audio": {"id": audio["id"]}}
        return message

    def join(self, first: Message, second: Message) -> Message:
        """Make one message of two by the same side, and drop its `name`.

        A user's `name` is in the text by now, and would hold for only a part of it.
        """
        joined = super().join(first, second)
        joined.pop("name", None)
        return joined

    def parts(self, message: Message) -> list[Message]:
        """Return a message's parts with each refusal as text, since a refusal must be its message's only part."""
        parts = super().parts(message)
        return [self.text_part(str(part.get("refusal"))) if part["type"] == "refusal" else part for part in parts]

    def id_places(self, message: Message) -> list[tuple[Message, str]]:
        if message["role"] == "tool":
            return [(message, "tool_call_id")]
        return [(call, "id") for call in message.get("tool_calls") or ()]

    def calls(self, message: Message, ids: tuple[str, ...]) -> Iterator[Call]:
        for call in message.get("tool_calls") or [{"id": ids[0], "function": message["function_call"]}]:
            if (kind := call.get("type", "function")) in ("function", "custom"):
                yield Call(call["id"], call[kind]["name"], call[kind]["arguments" if kind == "function" else "input"])

    def result_places(self, message: Message) -> list[tuple[Message, str]]:
        return [(message, "content")]

    def write_round(self, text: str, calls: list[Call]) -> Iterator[Message]:
        made = [{"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.as_text()}} for c in calls]
        yield {"role": "assistant", "content": text or None, "tool_calls": made}
        yield from ({"role": "tool", "tool_call_id": call.id, "content": call.result} for call in calls)

    def image_part(self, image: Image) -> Message:
        return {"type": "image_url", "image_url": {"url": image.url}}

    def tools(self, functions: list[Message]) -> list[Message]:
        return [{"type": "function", "function": function} for function in functions]
