"""Google's Gemini API."""

from base64 import b64encode
from collections.abc import Iterator
from typing import Any

from . import _content
from ._parts import (
    REPLY,
    ROLES,
    Kind,
    Message,
    Part,
    dicts,
    distinct,
    gemini_field,
    role_of,
    string,
)
from ._provider import Call, Image, Provider, Result

# Gemini 3 refuses a call without a signature, and documents this one for calls that another model made.
_FOREIGN_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()


class Gemini(Provider):
    """Its system instruction is the only place for system text."""

    name = "gemini"
    takes_system_apart = True
    joins_results = True

    def accept(self, message: Message) -> Message:
        is_plain = message.keys() == {"role", "content"} and type(message["content"]) is str
        return self.plain(message["role"], message["content"]) if is_plain else message

    def classify(self, message: Message) -> Part:
        role = (
            "user" if message.get("role") is None else role_of(message, "system", "user", "model", "tool", "function")
        )
        if "content" in message or (role != "model" and message.get("parts") is None):
            raise ValueError("it needs 'parts', a list of dicts, and no 'content'")
        parts = dicts(message.get("parts") or [], "'parts'")
        if any(part.get("text") is not None and type(part["text"]) is not str for part in parts):
            raise ValueError("a text part needs 'text', a str")
        calls, results = (
            dicts([found for part in parts if (found := gemini_field(part, name))], f"the {name!r} of parts")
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
                name = string(each, "name", "a function_call or function_response")
                ids.append(string(each, "id", "a function's part") if each.get("id") else f"{name}#{names.count(name)}")
                names.append("" if results and each.get("id") else name)
            return Part(Kind.CALL if calls else Kind.RESULT, distinct(ids), names=tuple(names))
        said = [part for part in parts if not _is_void(part)]
        if role == "model":
            return (
                REPLY if any(not part.get("thought") for part in said) else Part(Kind.REASONING if said else Kind.EMPTY)
            )
        if not said or role not in ROLES:
            raise ValueError("'parts' must not be empty, and a tool's must hold a function_response")
        return ROLES[role]

    def sendable(self, message: Message) -> Message:
        role = message["role"] if message.get("role") in ("model", "system") else "user"
        return {"role": role, "parts": [part for part in message.get("parts") or () if not _is_void(part)]}

    def plain(self, role: str, text: str) -> Message:
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}

    def join(self, first: Message, second: Message) -> Message:
        parts = sorted([*first["parts"], *second["parts"]], key=lambda p: not gemini_field(p, "function_response"))
        return {"role": first["role"], "parts": parts}

    def is_joinable_answer(self, message: Message) -> bool:
        return bool(message["role"] == "model")

    def id_places(self, message: Message) -> list[tuple[Message, str]]:
        found = (gemini_field(p, "function_call") or gemini_field(p, "function_response") for p in message["parts"])
        return [(each, "id") for each in found if each and each.get("id")]

    def calls(self, message: Message, ids: tuple[str, ...]) -> Iterator[Call]:
        for part in message["parts"]:
            if call := gemini_field(part, "function_call"):
                yield Call(call.get("id") or "", call["name"], call.get("args") or {})

    def result_places(self, message: Message) -> list[tuple[Message, str]]:
        return [(found, "response") for part in message["parts"] if (found := gemini_field(part, "function_response"))]

    def result_text(self, result: Any) -> str:
        return _content.response_text(result)

    def result_of(self, text: str) -> Any:
        return {"output": text}

    def results(self, message: Message, ids: tuple[str, ...]) -> Iterator[Result]:
        for holder, key in self.result_places(message):
            response = holder.get(key)
            yield Result(holder.get("id"), holder["name"], self.result_text(response), "error" in (response or ()))

    def write_round(self, text: str, calls: list[Call]) -> Iterator[Message]:
        made: list[Message] = [{"function_call": {"id": c.id, "name": c.name, "args": c.as_dict()}} for c in calls]
        made[0]["thought_signature"] = _FOREIGN_SIGNATURE
        yield {"role": "model", "parts": [{"text": text}, *made] if text else made}
        results = [
            {"id": c.id, "name": c.name, "response": {"error" if c.failed else "output": c.result}} for c in calls
        ]
        yield {"role": "user", "parts": [{"function_response": result} for result in results]}

    def text_part(self, text: str) -> Message:
        return {"text": text}

    def image_part(self, image: Image) -> Message | None:
        return None if image.data is None else {"inline_data": {"mime_type": image.media_type, "data": image.data}}

    def user_message(self, parts: list[Message]) -> Message:
        return {"role": "user", "parts": parts}

    def tools(self, functions: list[Message]) -> list[Message]:
        return [{"function_declarations": functions}] if functions else []


def _is_void(part: Message) -> bool:
    return not any(value for name, value in part.items() if name != "thought")
