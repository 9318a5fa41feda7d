"""Messages in each format."""

FORMATS = ("openai", "openai-responses", "anthropic", "gemini")


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def said(format, role, text):
    if format == "gemini":
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}
    return {"role": role, "content": text}


def exchange(number):
    return user(f"question {number}"), assistant(f"answer {number}")


def texts(messages):
    return [message.get("content") for message in messages]


def paragraphs(messages):
    """The texts that were joined to make these messages."""
    found = []
    for message in messages:
        content = message.get("parts", message.get("content")) or ()
        parts = [content] if type(content) is str else [part["text"] for part in content if "text" in part]
        found += [paragraph for part in parts for paragraph in part.split("\n\n")]
    return found


def calls(format, *ids):
    if format == "gemini":
        parts = [{"function_call": {"id": id, "name": "f", "args": {}}} for id in ids]
        return [{"role": "model", "parts": [parts[0] | {"thought_signature": "c2ln"}, *parts[1:]]}]
    if format == "openai":
        made = [{"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}} for id in ids]
        return [{"role": "assistant", "content": None, "tool_calls": made}]
    if format == "anthropic":
        return [assistant([{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in ids])]
    return [{"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in ids]


def result(format, id, text="done"):
    if format == "gemini":
        response = {**({"id": id} if id else {}), "name": "f", "response": {"output": text}}
        return {"role": "user", "parts": [{"function_response": response}]}
    if format == "openai":
        return {"role": "tool", "tool_call_id": id, "content": text}
    if format == "anthropic":
        return user([{"type": "tool_result", "tool_use_id": id, "content": text}])
    return {"type": "function_call_output", "call_id": id, "output": text}


def reasoning(format, id):
    if format == "gemini":
        return [{"role": "model", "parts": [{"text": f"hm {id}", "thought": True}]}]
    if format == "anthropic":
        return [assistant([{"type": "thinking", "thinking": "hm", "signature": id}])]
    return [{"type": "reasoning", "id": id, "summary": []}] if format == "openai-responses" else []


def assert_valid(window, format):
    from tests.chat import rules

    rules.assert_valid(window, format)
