"""Anthropic's Messages API."""

from collections.abc import Iterator

from . import _thinking
from ._parts import (
    ROLES,
    Kind,
    Message,
    Part,
    distinct,
    is_blank_text,
    parts_of,
    role_of,
    string,
    without_blank_parts,
)
from ._provider import Call, Image, Prefixes, Provider, Result

_CACHE_MARKS = 4  # the most that Anthropic takes in a request
_ID_KEYS = {"tool_use": "id", "tool_result": "tool_use_id"}


class Anthropic(Provider):
    """It takes the system prompt apart from the messages."""

    name = "anthropic"
    takes_system_apart = True
    joins_results = True
    binds_thinking = True

    def classify(self, message: Message) -> Part:
        role = role_of(message, "system", "user", "assistant")
        if message.get("tool_calls"):
            raise ValueError("it has 'tool_calls', which need format='openai'")
        blocks = parts_of(message)
        said = [block for block in blocks if not is_blank_text(block)]
        if not (said or (type(message["content"]) is str and message["content"].strip())):
            if role != "assistant":
                raise ValueError("'content' must not be blank")
            return Part(Kind.EMPTY)
        calls = [block for block in said if block["type"] == "tool_use"]
        results = [block for block in said if block["type"] == "tool_result"]
        if (calls and role != "assistant") or (results and role != "user"):
            raise ValueError("tool_use blocks belong in an assistant's message, and tool_result blocks in a user's")
        if results:
            if results != said[: len(results)]:
                raise ValueError("tool_result blocks must come before any other")
            return Part(Kind.RESULT, distinct([string(block, "tool_use_id", "a tool_result") for block in results]))
        for block in calls:
            string(block, "name", "a tool_use")
            if type(block.get("input")) is not dict:
                raise ValueError("a tool_use needs 'input', a dict")
        hosted = {str(block.get("id")) for block in said if block["type"].endswith("_tool_use")}
        answered = {str(block.get("tool_use_id")) for block in said if block["type"].endswith("_tool_result")}
        if calls or (hosted != answered and role == "assistant"):
            ids = distinct([string(block, "id", "a tool_use") for block in calls])
            return Part(Kind.CALL, ids, None, not calls and bool(hosted - answered), bool(answered - hosted))
        thinking = said and all(block["type"] in ("thinking", "redacted_thinking") for block in said)
        return Part(Kind.REASONING) if thinking and role == "assistant" else ROLES[role]

    def sendable(self, message: Message) -> Message:
        if message.get("type") == "message":
            message = {"role": message["role"], "content": message["content"]}
        return without_blank_parts(message)

    def join(self, first: Message, second: Message) -> Message:
        """Make one message of two by the same side.

        Blocks stay apart, since Anthropic caches and binds thinking block by block. Results must come first.
        """
        blocks = [*self.parts(first), *self.parts(second)]
        return {"role": first["role"], "content": sorted(blocks, key=lambda block: block["type"] != "tool_result")}

    def finish(self, messages: list[Message], system: str | None, prefixes: Prefixes, is_intact: bool) -> None:
        if any(map(_thinking.has_thinking, messages)):
            _thinking.drop_stale(messages, system, prefixes, is_intact)
        _limit_cache_marks(messages)

    def id_places(self, message: Message) -> list[tuple[Message, str]]:
        return [(block, _ID_KEYS[block["type"]]) for block in message["content"] if block["type"] in _ID_KEYS]

    def calls(self, message: Message, ids: tuple[str, ...]) -> Iterator[Call]:
        return (Call(b["id"], b["name"], b["input"]) for b in message["content"] if b["type"] == "tool_use")

    def result_places(self, message: Message) -> list[tuple[Message, str]]:
        return [(block, "content") for block in message["content"] if block["type"] == "tool_result"]

    def results(self, message: Message, ids: tuple[str, ...]) -> Iterator[Result]:
        for block, key in self.result_places(message):
            yield Result(block["tool_use_id"], None, self.result_text(block.get(key)), bool(block.get("is_error")))

    def write_round(self, text: str, calls: list[Call]) -> Iterator[Message]:
        made = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.as_dict()} for call in calls]
        yield {"role": "assistant", "content": [{"type": "text", "text": text}, *made] if text else made}
        results = [
            {
                "type": "tool_result",
                "tool_use_id": c.id,
                "content": c.result,
                **({"is_error": True} if c.failed else {}),
            }
            for c in calls
        ]
        yield {"role": "user", "content": results}

    def image_part(self, image: Image) -> Message:
        if image.data is None:
            return {"type": "image", "source": {"type": "url", "url": image.url}}
        return {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.data}}

    def tools(self, functions: list[Message]) -> list[Message]:
        return [
            {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in functions
        ]


def _limit_cache_marks(messages: list[Message]) -> None:
    marked = [block for message in messages if type(message["content"]) is not str for block in _marked(message)]
    kept, hour_follows = 0, False
    for block in reversed(marked):
        hour = type(mark := block["cache_control"]) is dict and mark.get("ttl") == "1h"
        # Anthropic refuses a mark of five minutes before one of an hour.
        if kept == _CACHE_MARKS or (hour_follows and not hour):
            del block["cache_control"]
        else:
            kept, hour_follows = kept + 1, hour


def _marked(holder: Message) -> list[Message]:
    found = []
    for inner in (holder, holder.get("source")):
        if type(inner) is dict and type(inner.get("content")) in (list, tuple):
            found += [each for block in inner["content"] if type(block) is dict for each in _marked(block)]
    return [*found, holder] if holder.get("cache_control") else found
