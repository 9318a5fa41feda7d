"""Servers that speak OpenAI's format, with rules of their own that no one window could meet together.

Their messages are stored as OpenAI's, so a conversation can go from any of them to any other.
"""

import re

from ._openai import OpenAI
from ._parts import Message
from ._provider import Prefixes

_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_MISTRAL_FIELDS = {
    "assistant": ("role", "content", "tool_calls", "prefix"),
    "tool": ("role", "content", "tool_call_id", "name"),
}


class Mistral(OpenAI):
    """It refuses a field that it does not know, such as `reasoning_content`, and most other providers' ids."""

    knows_developer = False

    def takes_id(self, id: str) -> bool:
        return bool(_MISTRAL_ID.fullmatch(id))

    def finish(self, messages: list[Message], system: str | None, prefixes: Prefixes, is_intact: bool) -> None:
        for at, message in enumerate(messages):
            known = _MISTRAL_FIELDS.get(message["role"], ("role", "content"))
            messages[at] = kept = {field: value for field, value in message.items() if field in known}
            for call in kept.get("tool_calls") or ():
                call.pop("extra_content", None)


class DeepSeek(OpenAI):
    """While it thinks, it refuses an answer without `reasoning_content` in a request with tools."""

    knows_developer = False

    def finish(self, messages: list[Message], system: str | None, prefixes: Prefixes, is_intact: bool) -> None:
        for message in messages:
            if message["role"] == "assistant" and message.get("reasoning_content") is None:
                message["reasoning_content"] = ""
