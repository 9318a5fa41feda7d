"""Each provider's rules for a request, written apart from the library's. An assertion's message names its rule."""

import hashlib
import json
import re
from itertools import pairwise

from tests import light

# `make test` applies the rules alone. `make test-all` also holds each message to the SDK's own type.
if not light.active:
    from anthropic.types import MessageParam
    from google.genai.types import Content
    from pydantic import TypeAdapter

    _ANTHROPIC = TypeAdapter(list[MessageParam])

_THINKING = ("thinking", "redacted_thinking")


def assert_valid(window, format, system=None):
    RULES[format](list(window), getattr(window, "system", system))


def assert_fits_any_template(window):
    """The strictest rules of the open models' chat templates and of their hosts, in any format."""
    sides = [side for message in window if (side := _side(message))]
    assert "system" not in sides[1:], "Qwen 3.5: System message must be at the beginning"
    sides = [side for side in sides if side != "system"]
    assert sides[:1] in ([], ["user"]), "Gemma 3: Conversation roles must alternate user/assistant/user/assistant"
    for before, after in pairwise(sides):
        assert (before, after) != ("user", "user"), "Gemma 3, Ministral 3: roles must alternate"
        assert (before, after) != ("tool", "user"), "mistral-common: Unexpected role 'user' after role 'tool'"
        assert (before, after) != ("assistant", "assistant"), "Gemma 3, Ministral 3: roles must alternate"
    for message in window:
        content = message.get("content")
        is_blank = type(content) is str and not content.strip() and not message.get("tool_calls")
        assert not is_blank, "Kimi: the message must not be empty"
    ids = [id for message in window for id in _call_ids(message)]
    assert len(set(ids)) == len(ids), "mistral-common: Duplicate tool call id"


def _side(message):
    """Servers make one message of the Responses API's items for one answer."""
    text = json.dumps(message, default=str)
    if message.get("role") == "tool" or re.search('"(tool_result|function_response|function_call_output)"', text):
        return "tool"
    if "role" not in message or message.get("id"):
        return "items"
    return {"developer": "system", "model": "assistant"}.get(message["role"], message["role"])


def _call_ids(message):
    if message.get("type") == "function_call":
        return [message["call_id"]]
    made = [*message.get("tool_calls", ()), *(part for part in _parts(message) if part["type"] == "tool_use")]
    made += [part["function_call"] for part in message.get("parts", ()) if "function_call" in part]
    return [call["id"] for call in made if "id" in call]


def _mistral(messages, system):
    _openai(messages, system)
    for message in messages:
        known = {"role", "content", "tool_calls", "tool_call_id", "name", "prefix"}
        assert message.keys() <= known and message["role"] != "developer", "Extra inputs are not permitted"
        for id in _call_ids(message):
            assert re.fullmatch("[a-zA-Z0-9]{9}", id), "Tool call id must be a-z, A-Z, 0-9, with a length of 9"


def _deepseek(messages, system):
    _openai(messages, system)
    for message in messages:
        if message["role"] == "assistant":
            assert "reasoning_content" in message, "The `reasoning_content` in the thinking mode must be passed back"


def _openai(messages, _system):
    owed = set()
    for message in messages:
        assert message["role"] in ("system", "developer", "user", "assistant", "tool")
        assert message.get("content") is not None or message.get("tool_calls"), "content is required without calls"
        assert {part["type"] for part in _parts(message)} <= {"text", "image_url", "refusal"}, "unknown part"
        if message["role"] == "tool":
            assert message["tool_call_id"] in owed, "a tool message must answer a preceding message's tool_calls"
            owed.remove(message["tool_call_id"])
        else:
            assert not owed, "tool_calls must be followed by a tool message for each id"
            owed = {call["id"] for call in message.get("tool_calls", ())}
            assert all(len(id) <= 40 for id in owed), "a call's id has at most 40 characters"
    assert not owed, "tool_calls must be followed by a tool message for each id"


def _responses(items, _system):
    owed = set()
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type", "message")
        if kind == "reasoning":
            led_to = following.get("role") == "assistant" or following.get("type") in ("reasoning", "function_call")
            assert led_to, "a reasoning item needs its following item"
        elif kind == "function_call":
            assert item["call_id"] not in owed and type(item["arguments"]) is str
            owed.add(item["call_id"])
        elif kind == "function_call_output":
            assert item["call_id"] in owed, "an output needs its call"
            owed.remove(item["call_id"])
        else:
            assert item["role"] in ("system", "developer", "user", "assistant") and "content" in item
            assert "tool_calls" not in item
            assert {part["type"] for part in _parts(item)} <= {"input_text", "input_image", "output_text"}
            assert item["role"] == "assistant" or not owed, "a call needs its output"
    assert not owed, "a call needs its output"


def _parts(message):
    return [] if type(message.get("content") or "") is str else message["content"]


def _blocks(message):
    return _parts(message) or [{"type": "text", "text": message["content"]}]


def signature(system, messages):
    """What a mock of Anthropic signs its thinking with: all that came before it, but for cache marks."""
    said = [(m["role"], {**block, "cache_control": None}) for m in messages for block in _blocks(m)]
    return "bound:" + hashlib.sha256(json.dumps([system, said], sort_keys=True).encode()).hexdigest()[:8]


def _anthropic(messages, system):
    if not light.active:
        for message in _ANTHROPIC.validate_python(messages):
            list(message["content"])  # the SDK's types check blocks only as they are read
    assert json.dumps(messages).count('"cache_control"') <= 4, "at most 4 blocks may have cache_control"
    owed, used, roles = set(), set(), [None, *(message["role"] for message in messages), None]
    for at, message in enumerate(messages):
        blocks = _blocks(message)
        assert all(b["text"].strip() for b in blocks if b["type"] == "text"), "text blocks must not be blank"
        assert message["role"] != "system", "most Claude models take no system message among the others"
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        assert set(results) == owed, "each tool_use needs a tool_result in the next message, and the reverse"
        assert all(block["type"] == "tool_result" for block in blocks[: len(results)]), "results must come first"
        owed = {block["id"] for block in blocks if block["type"] == "tool_use"}
        assert all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) for id in owed), "a tool_use id must match ^[a-zA-Z0-9_-]+$"
        assert used.isdisjoint(owed), "tool_use ids must be unique"
        used |= owed
        assert blocks[-1]["type"] not in _THINKING or roles[at + 2] == "assistant", "thinking cannot end an answer"
        for block in blocks:
            if block.get("signature", "").startswith("bound:"):
                assert block["signature"] == signature(system, messages[:at]), "what precedes thinking must not change"
    assert not owed, "each tool_use needs a tool_result in the next message"


def _gemini(messages, _system):
    contents = messages
    if not light.active:  # this also respells the names that the SDK's client sends in camel case
        contents = [Content.model_validate(message).model_dump(exclude_none=True) for message in messages]
    owed, previous = [], None
    for content in contents:
        role, parts = content.get("role"), content.get("parts")
        assert role in ("user", "model"), "the role must be user or model"
        assert parts and all(part.get("text") != "" or part.get("thought_signature") for part in parts)
        results = [part["function_response"].get("name") for part in parts if "function_response" in part]
        assert sorted(results) == sorted(owed), "a turn must have as many function responses as the last had calls"
        calls = [part for part in parts if "function_call" in part]
        if calls:
            assert previous == "user", "a function call turn must come right after a user's turn"
            assert calls[0].get("thought_signature"), "the first function call of a step needs a thought signature"
        owed, previous = [part["function_call"].get("name") for part in calls], role
    assert not owed, "a function call needs its response"
    assert [content["role"] for content in contents] != ["model"], "a model's turn cannot be the only one"


RULES = {"openai": _openai, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
RULES |= {"mistral": _mistral, "deepseek": _deepseek}
