"""OpenAI's Responses API."""

from collections.abc import Iterator

from . import _content
from ._parts import (
    REPLY,
    ROLES,
    Kind,
    Message,
    Part,
    check_call,
    is_blank,
    parts_of,
    refuse_foreign,
    role_of,
    string,
    without_blank_parts,
)
from ._provider import Call, Image, Provider


class Responses(Provider):
    """A history is a list of items, of which messages are one kind."""

    name = "openai-responses"
    splits_answers = True

    def classify(self, message: Message) -> Part:
        kind = message.get("type") or ("item_reference" if message.keys() == {"id"} else "message")
        if type(kind) is not str:
            raise ValueError("'type' must be a str")
        if kind == "message":
            role = role_of(message, "system", "developer", "user", "assistant")
            if message.get("tool_calls"):
                raise ValueError("it has 'tool_calls', which need format='openai'")
            refuse_foreign(parts_of(message))
            if role == "user" or not is_blank(message):
                return ROLES[role]
            # OpenAI may want its own blank item back, between some reasoning and the call that it led to.
            return Part(Kind.REASONING if role == "assistant" and message.get("id") else Kind.EMPTY)
        if kind == "reasoning":
            return Part(Kind.REASONING)
        if kind == "mcp_approval_request":
            return Part(Kind.CALL, (string(message, "id", "an approval request"),))
        if kind == "mcp_approval_response":
            return Part(Kind.RESULT, (string(message, "approval_request_id", "an approval"),))
        if kind == "function_call":
            check_call(message, kind, "arguments")
        if kind == "function_call_output" and type(message.get("output")) not in (str, list, tuple):
            raise ValueError("a function's result needs 'output', a str or a list of parts")
        if kind == "local_shell_call_output" and "call_id" not in message:
            return Part(Kind.RESULT, (string(message, "id", "a tool's result"),))
        if message.get("call_id") is None and not kind.startswith(("function_call", "custom_tool_call")):
            return REPLY  # a hosted tool's item holds its own result
        # Every kind of item that has a `call_id` is a call or, by its name, the output of one.
        ids = (string(message, "call_id", "a tool call or its result"),)
        if kind.endswith("_output"):
            return Part(Kind.RESULT, ids)
        caller = message["caller"].get("caller_id") if type(message.get("caller")) is dict else None
        return Part(Kind.CALL, ids, caller if type(caller) is str else None)

    def sendable(self, message: Message) -> Message:
        message = _without_creator(message)
        if message.get("role") == "user":
            return message | {"content": _content.EMPTY} if is_blank(message) else without_blank_parts(message)
        if message.get("type") == "shell_call_output" and type(message.get("output")) in (list, tuple):
            chunks = [_without_creator(chunk) if type(chunk) is dict else chunk for chunk in message["output"]]
            message = message | {"output": chunks}
        return message

    def parts(self, message: Message) -> list[Message]:
        if message["role"] == "assistant" and type(message["content"]) is str:
            return [{"type": "output_text", "text": message["content"], "annotations": []}]
        return super().parts(message)

    def is_joinable_answer(self, message: Message) -> bool:
        """Tell whether a message is an answer that may be joined to another.

        An item with an id is OpenAI's own, which it wants back as it was.
        """
        return message.get("role") == "assistant" and not message.get("id")

    def id_places(self, message: Message) -> list[tuple[Message, str]]:
        return [(message, "call_id")] if message.get("call_id") else []

    def calls(self, message: Message, ids: tuple[str, ...]) -> Iterator[Call]:
        if message["type"] in ("function_call", "custom_tool_call") and message.get("name"):
            yield Call(ids[0], message["name"], message.get("arguments") or message.get("input") or "")

    def result_places(self, message: Message) -> list[tuple[Message, str]]:
        return [(message, "output")] if message["type"] in ("function_call_output", "custom_tool_call_output") else []

    def write_round(self, text: str, calls: list[Call]) -> Iterator[Message]:
        if text:
            yield {"role": "assistant", "content": text}
        yield from ({"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.as_text()} for c in calls)
        yield from ({"type": "function_call_output", "call_id": call.id, "output": call.result} for call in calls)

    def text_part(self, text: str) -> Message:
        return {"type": "input_text", "text": text}

    def image_part(self, image: Image) -> Message:
        return {"type": "input_image", "image_url": image.url, "detail": "auto"}

    def tools(self, functions: list[Message]) -> list[Message]:
        """Define functions as tools that are not strict.

        They are strict by default, which allows no optional argument.
        """
        return [{"type": "function", **function, "strict": False} for function in functions]


def _without_creator(holder: Message) -> Message:
    if "created_by" not in holder:
        return holder
    return {field: value for field, value in holder.items() if field != "created_by"}
