"""Decides which of Anthropic's thinking blocks may be sent back.

Anthropic refuses a block unless the system prompt and the messages before it are as they were when it was made. So an
answer with thinking is stored with a checksum of the window that it answered, and a later window keeps the thinking
only if it starts with the same. Cache marks may move, and are no part of the checksum.
"""

import json
from typing import Any
from zlib import crc32

from ._parts import Message

UNKNOWN = -1  # equal to no checksum
_KINDS = ("thinking", "redacted_thinking")


def has_thinking(message: Message) -> bool:
    return type(message["content"]) is not str and any(block["type"] in _KINDS for block in message["content"])


def _blocks_of(message: Message) -> list[Message]:
    content = message["content"]
    return [{"type": "text", "text": content}] if type(content) is str else list(content)


def checksum(system: str | None, messages: list[Message]) -> int:
    value = crc32(ascii(system).encode())
    for message in messages:
        value = extended(value, message)
    return value


def extended(value: int, message: Message) -> int:
    """Return the checksum `value` extended by a message.

    It goes block by block, because the API joins consecutive messages of one role.
    """
    for block in _blocks_of(message):
        value = crc32(json.dumps([message["role"], _unmarked(block)], default=str, skipkeys=True).encode(), value)
    return value


def _unmarked(block: Any) -> Any:
    if type(block) is not dict:
        return block
    if type(block.get("content")) in (list, tuple):
        block = block | {"content": [_unmarked(inner) for inner in block["content"]]}
    return {key: block[key] for key in sorted(block, key=str) if key != "cache_control"}


def drop_stale(messages: list[Message], system: str | None, prefixes: dict[int, int | None], intact: bool) -> None:
    """Remove from `messages` the thinking whose checksum no longer matches what comes before it.

    `prefixes` has the stored checksum of each message whose thinking might stay, by the message's `id()`.

    Thinking that has no checksum stays only if the window is `intact`, which is to say the history from its start.
    """
    value, kept = checksum(system, []), []
    for message in messages:
        if has_thinking(message):
            prefix = prefixes.get(id(message), UNKNOWN)
            if prefix != value and not (prefix is None and intact):
                message["content"] = [block for block in message["content"] if block["type"] not in _KINDS]
                intact = False
        if message["content"]:
            kept.append(message)
            value = extended(value, message)
    messages[:] = kept
