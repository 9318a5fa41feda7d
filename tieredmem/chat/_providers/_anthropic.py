"""Anthropic's Messages API."""

from collections.abc import Iterator

from . import _content, _thinking
from ._parts import (
    ROLES,
    Kind,
    Message,
    Part,
    distinct,
    parts_of,
    role_of,
    string,
)
from ._provider import Call, Image, Page, Provider, Result

_CACHE_MARKS = 4  # the most that Anthropic takes in a request


class Anthropic(Provider):
    """It takes the system prompt apart from the messages."""

    name = "anthropic"
    binds_thinking = True

    def classify(self, message: Message) -> Part:
        role = role_of(message, "system", "user", "assistant")
        if message.get("tool_calls"):
            raise ValueError("it has 'tool_calls', which need format='openai'")
        blocks = parts_of(message)
        said = [block for block in blocks if not _is_blank(block)]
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
        content = message["content"]
        if type(content) is not str and any(map(_is_blank, content)):
            message = message | {"content": [block for block in content if not _is_blank(block)]}
        return message

    def lay_out(self, page: Page) -> tuple[list[Message], str | None]:
        messages = [] if page.summary is None else [self.plain("user", page.summary)]
        waiting: list[Message] = []  # a system message must follow a user's, and precede an answer or end the list
        prefixes, previous = {}, None
        for note in page.with_valid_opening():
            message = note.copy(note.message)
            if note.kind is Kind.SYSTEM:
                waiting.append(message)
                continue
            if message["role"] == "assistant":
                if waiting and messages and messages[-1]["role"] == "user":
                    messages.append(_joined(waiting))
                    waiting = []
                if _thinking.has_thinking(message):
                    prefixes[id(message)] = note.prefix if page.is_final else _thinking.UNKNOWN
            if note.kind is Kind.RESULT and previous is Kind.RESULT:  # all of a call's results must lead one message
                blocks = [*messages[-1]["content"], *message["content"]]
                messages[-1]["content"] = sorted(blocks, key=lambda block: block["type"] != "tool_result")
            else:
                messages.append(message)
            previous = note.kind
        if waiting and messages and messages[-1]["role"] == "user":
            messages.append(_joined(waiting))
            waiting = []
        system = "\n\n".join([*page.prompts(), *map(_content.words, waiting)]) or None
        if prefixes:
            _thinking.drop_stale(messages, system, prefixes, page.is_intact)
        _limit_cache_marks(messages)
        return messages, system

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


def _is_blank(block: Message) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def _joined(messages: list[Message]) -> Message:
    if len(messages) == 1:
        return messages[0]
    return {"role": "system", "content": [block for message in messages for block in _thinking.blocks_of(message)]}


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
