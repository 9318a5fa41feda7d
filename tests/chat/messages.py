"""Messages in each format, and the providers' rules, written apart from the library's."""

FORMATS = ("openai", "openai-responses", "anthropic")


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def exchange(number):
    return user(f"question {number}"), assistant(f"answer {number}")


def texts(messages):
    return [message.get("content") for message in messages]


def calls(format, *ids):
    if format == "openai":
        made = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in ids]
        return [{"role": "assistant", "content": None, "tool_calls": made}]
    if format == "anthropic":
        return [assistant([{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in ids])]
    return [{"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in ids]


def result(format, id, text="done"):
    if format == "openai":
        return {"role": "tool", "tool_call_id": id, "content": text}
    if format == "anthropic":
        return user([{"type": "tool_result", "tool_use_id": id, "content": text}])
    return {"type": "function_call_output", "call_id": id, "output": text}


def reasoning(format, id):
    if format == "anthropic":
        return [assistant([{"type": "thinking", "thinking": "hm", "signature": id}])]
    return [{"type": "reasoning", "id": id, "summary": []}] if format == "openai-responses" else []


def _blocks(message, kind):
    content = message.get("content")
    return [block for block in content if block["type"] == kind] if isinstance(content, list) else []


def assert_valid(window, format):
    if format == "anthropic":
        assert all(message["role"] != "system" for message in window)
    start = next((at for at, message in enumerate(window) if message.get("role") != "system"), len(window))
    if window[start:]:
        assert window[start].get("role") == "user" and not _blocks(window[start], "tool_result")
    owed = set()
    for message, following in zip(window, [*window[1:], {}], strict=False):
        kind = message.get("type")
        if kind == "reasoning" or (_blocks(message, "thinking") and not _blocks(message, "tool_use")):
            assert following.get("role") == "assistant" or following.get("type") in ("reasoning", "function_call")
        if message.get("role") == "tool" or kind == "function_call_output":
            owed.remove(message.get("tool_call_id") or message["call_id"])
        elif kind == "function_call":
            assert message["call_id"] not in owed
            owed.add(message["call_id"])
        elif format == "anthropic":
            assert {block["tool_use_id"] for block in _blocks(message, "tool_result")} == owed
            owed = {block["id"] for block in _blocks(message, "tool_use")}
        elif format == "openai" or message.get("role") in ("user", "system"):
            assert not owed
            owed = {call["id"] for call in message.get("tool_calls", ())}
    assert not owed
