"""The providers' message formats: what each refuses, and what part a message plays. Errors never quote content."""

import enum
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from ..._codec.kinds import SCALARS
from ..._codec.limits import MAX_DEPTH
from ...errors import LimitError

Message = dict[str, Any]
Format = Literal["openai", "openai-responses", "anthropic", "gemini"]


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


_USER, _REPLY, _SYSTEM = Part(Kind.USER), Part(Kind.REPLY), Part(Kind.SYSTEM)
_ROLES = {"user": _USER, "assistant": _REPLY, "system": _SYSTEM, "developer": _SYSTEM}


def dump(message: Any) -> Message:
    """SDK objects, at any depth, become the dicts that the SDK would send."""
    if type(message) is dict and SCALARS.issuperset(map(type, message.values())):
        return message
    dumped = _dump(message, 0)
    if type(dumped) is not dict:
        raise TypeError(f"a message must be a dict or an SDK object, not {type(message).__name__}")
    return dumped


def _dump(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise LimitError(f"the message is nested more than {MAX_DEPTH} levels deep, or contains itself")
    if isinstance(value, dict):
        return {key: _dump(item, depth + 1) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(_dump(item, depth + 1) for item in value)
    if hasattr(value, "model_dump") and not isinstance(value, type):
        if type(value).__module__.startswith("google.genai."):  # its UserContent and ModelContent leave `role` unset
            return value.model_dump(mode="json", exclude_none=True, warnings=False)
        # The SDKs name in `__api_exclude__` what their parsing helpers add and the API does not take.
        exclude = getattr(value, "__api_exclude__", None)
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=exclude, warnings=False)
    return value


def _string(holder: Message, field: str, what: str) -> str:
    value = holder.get(field)
    if type(value) is not str or not value:
        raise ValueError(f"{what} needs {field!r}, a non-empty str")
    return value


def _dicts(value: Any, what: str) -> list[Message]:
    if type(value) not in (list, tuple) or any(type(item) is not dict for item in value):
        raise ValueError(f"{what} must be a list of dicts")
    return list(value)


def _content(message: Message) -> list[Message]:
    """Its parts, of which a plain string has none."""
    content = message.get("content")
    if type(content) is str:
        return []
    if type(content) not in (list, tuple):
        raise ValueError("'content' must be a str or a list of parts")
    parts = _dicts(content, "'content'")
    for part in parts:
        kind = _string(part, "type", "each part of 'content'")
        if kind in ("text", "input_text", "output_text") and type(part.get("text")) is not str:
            raise ValueError("a text part needs 'text', a str")
    if not parts and message.get("role") != "assistant":
        raise ValueError("'content' must not be an empty list")
    return parts


def _role(message: Message, *roles: str) -> str:
    role = message.get("role")
    if type(role) is not str or role not in roles:
        raise ValueError(f"'role' must be one of: {', '.join(roles)}")
    return role


def _distinct(ids: list[str]) -> tuple[str, ...]:
    if len(set(ids)) != len(ids):
        raise ValueError("a tool call's id appears twice in it")
    return tuple(ids)


def _refuse_foreign(parts: list[Message]) -> None:
    if any(part["type"] in ("tool_use", "tool_result") for part in parts):
        raise ValueError("it holds Anthropic's tool blocks, which need format='anthropic'")


def _openai(message: Message) -> Part:
    role = _role(message, "system", "developer", "user", "assistant", "tool", "function")
    if role == "function":
        return Part(Kind.RESULT, (_string(message, "name", "a function's result"),))
    if (role != "assistant" or message.get("content") is not None) and (parts := _content(message)):
        _refuse_foreign(parts)
    if role == "tool":
        return Part(Kind.RESULT, (_string(message, "tool_call_id", "a tool's result"),))
    if role != "assistant":
        if message.get("tool_calls"):
            raise ValueError("only an assistant's message may have 'tool_calls'")
        return _ROLES[role]
    if calls := message.get("tool_calls"):
        for call in _dicts(calls, "'tool_calls'"):
            kind = call.get("type", "function")
            if kind in ("function", "custom"):
                _check_call(call.get(kind), kind, "arguments" if kind == "function" else "input")
        return Part(Kind.CALL, _distinct([_string(call, "id", "a tool call") for call in calls]))
    if message.get("function_call") is not None:
        return Part(Kind.CALL, (_check_call(message["function_call"], "function_call", "arguments"),))
    if message.get("content") is None and not (message.get("refusal") or message.get("audio")):
        if "content" not in message:
            raise ValueError("an assistant's message needs 'content' or 'tool_calls'")
        return Part(Kind.EMPTY)
    return Part(Kind.EMPTY) if message.get("content") in ([], ()) else _REPLY


def _check_call(call: Any, field: str, arguments: str) -> str:
    if type(call) is not dict:
        raise ValueError(f"a tool call needs {field!r}, a dict")
    if type(call.get(arguments)) is not str:
        raise ValueError(f"a tool call needs {arguments!r}, a str")
    return _string(call, "name", "a tool call")


def _responses(item: Message) -> Part:
    kind = item.get("type") or ("item_reference" if item.keys() == {"id"} else "message")
    if type(kind) is not str:
        raise ValueError("'type' must be a str")
    if kind == "message":
        role = _role(item, "system", "developer", "user", "assistant")
        if item.get("tool_calls"):
            raise ValueError("it has 'tool_calls', which need format='openai'")
        _refuse_foreign(_content(item))
        return _ROLES[role]
    if kind == "reasoning":
        return Part(Kind.REASONING)
    if kind == "mcp_approval_request":
        return Part(Kind.CALL, (_string(item, "id", "an approval request"),))
    if kind == "mcp_approval_response":
        return Part(Kind.RESULT, (_string(item, "approval_request_id", "an approval"),))
    if kind == "function_call":
        _check_call(item, kind, "arguments")
    if kind == "function_call_output" and type(item.get("output")) not in (str, list, tuple):
        raise ValueError("a function's result needs 'output', a str or a list of parts")
    if kind == "local_shell_call_output" and "call_id" not in item:
        return Part(Kind.RESULT, (_string(item, "id", "a tool's result"),))
    if item.get("call_id") is None and not kind.startswith(("function_call", "custom_tool_call")):
        return _REPLY  # a hosted tool's item holds its own result
    # Every kind of item that has a `call_id` is a call or, by its name, the output of one.
    ids = (_string(item, "call_id", "a tool call or its result"),)
    if kind.endswith("_output"):
        return Part(Kind.RESULT, ids)
    caller = item["caller"].get("caller_id") if type(item.get("caller")) is dict else None
    return Part(Kind.CALL, ids, caller if type(caller) is str else None)


def _anthropic(message: Message) -> Part:
    role = _role(message, "system", "user", "assistant")
    if message.get("tool_calls"):
        raise ValueError("it has 'tool_calls', which need format='openai'")
    blocks = _content(message)
    said = [block for block in blocks if not is_blank(block)]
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
        return Part(Kind.RESULT, _distinct([_string(block, "tool_use_id", "a tool_result") for block in results]))
    for block in calls:
        _string(block, "name", "a tool_use")
        if type(block.get("input")) is not dict:
            raise ValueError("a tool_use needs 'input', a dict")
    hosted = {str(block.get("id")) for block in said if block["type"].endswith("_tool_use")}
    answered = {str(block.get("tool_use_id")) for block in said if block["type"].endswith("_tool_result")}
    if calls or (hosted != answered and role == "assistant"):
        ids = _distinct([_string(block, "id", "a tool_use") for block in calls])
        return Part(Kind.CALL, ids, None, not calls and bool(hosted - answered), bool(answered - hosted))
    thinking = said and all(block["type"] in ("thinking", "redacted_thinking") for block in said)
    return Part(Kind.REASONING) if thinking and role == "assistant" else _ROLES[role]


def gemini_field(holder: Message, name: str) -> Any:
    """Gemini's SDK takes a field of two words in snake case or in camel case."""
    first, _, second = name.partition("_")
    return holder.get(name) or holder.get(first + second.title())


def _gemini(message: Message) -> Part:
    role = "user" if message.get("role") is None else _role(message, "system", "user", "model", "tool", "function")
    if "content" in message or (role != "model" and message.get("parts") is None):
        raise ValueError("it needs 'parts', a list of dicts, and no 'content'")
    parts = _dicts(message.get("parts") or [], "'parts'")
    if any(part.get("text") is not None and type(part["text"]) is not str for part in parts):
        raise ValueError("a text part needs 'text', a str")
    calls, results = (
        _dicts([found for part in parts if (found := gemini_field(part, name))], f"the {name!r} of parts")
        for name in ("function_call", "function_response")
    )
    if (calls and role != "model") or (results and role in ("model", "system")):
        raise ValueError("a function_call belongs in the model's content, and a function_response in a user's")
    if calls or results:
        names: list[str] = []
        ids = []
        for each in calls or results:
            if type(each.get("args" if calls else "response") or {}) is not dict:
                raise ValueError("a function's 'args' and 'response' must be dicts")
            name = _string(each, "name", "a function_call or function_response")
            ids.append(_string(each, "id", "a function's part") if each.get("id") else f"{name}#{names.count(name)}")
            names.append("" if results and each.get("id") else name)
        return Part(Kind.CALL if calls else Kind.RESULT, _distinct(ids), names=tuple(names))
    said = [part for part in parts if not _is_void(part)]
    if role == "model":
        return _REPLY if any(not part.get("thought") for part in said) else Part(Kind.REASONING if said else Kind.EMPTY)
    if not said or role not in _ROLES:
        raise ValueError("'parts' must not be empty, and a tool's must hold a function_response")
    return _ROLES[role]


def _is_void(part: Message) -> bool:
    return not any(value for name, value in part.items() if name != "thought")


def plain(role: str, text: str, format: str) -> Message:
    """A message of text alone."""
    if format == "gemini":
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}
    return {"role": role, "content": text}


def is_blank(block: Message) -> bool:
    return block["type"] == "text" and not block["text"].strip()


CLASSIFY: dict[str, Callable[[Message], Part]] = {
    "openai": _openai,
    "openai-responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
}


def _without_creator(holder: Message) -> Message:
    if "created_by" not in holder:
        return holder
    return {field: value for field, value in holder.items() if field != "created_by"}


def sendable(message: Message, format: str) -> Message:
    """A provider's own responses hold a few things that its requests may not."""
    if format == "anthropic":
        if message.get("type") == "message":
            message = {"role": message["role"], "content": message["content"]}
        content = message["content"]
        if type(content) is not str and any(map(is_blank, content)):
            message = message | {"content": [block for block in content if not is_blank(block)]}
    elif format == "gemini":
        role = message["role"] if message.get("role") in ("model", "system") else "user"
        message = {"role": role, "parts": [part for part in message.get("parts") or () if not _is_void(part)]}
    elif format == "openai-responses":
        message = _without_creator(message)
        if message.get("type") == "shell_call_output" and type(message.get("output")) in (list, tuple):
            chunks = [_without_creator(chunk) if type(chunk) is dict else chunk for chunk in message["output"]]
            message = message | {"output": chunks}
    elif format == "openai" and len(message) > 2 and message["role"] == "assistant":
        if message.get("tool_calls") in ([], ()):
            message = {field: value for field, value in message.items() if field != "tool_calls"}
        if message.get("content") is None and message.get("refusal") and not message.get("tool_calls"):
            message = message | {"content": [{"type": "refusal", "refusal": message["refusal"]}]}
        if type(audio := message.get("audio")) is dict and "id" in audio:
            message = message | {"audio": {"id": audio["id"]}}
    return message
