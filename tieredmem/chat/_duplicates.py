"""A selection that drops repeats."""

from collections import deque

from .._text.similarity import nearly_same, shingles
from ._providers._parts import Message

_SHORT = 16  # characters. "yes" means something else each time, unless it is said twice running
_LOOK_AHEAD = 50
_PLAIN_FIELDS = frozenset({"role", "content", "parts", "type"})


def drop_near_duplicates(messages: list[Message]) -> list[Message]:
    """Keep only the newest of messages that say nearly the same. Pass it to `Conversation` as `select`.

    It compares plain-text messages of one role, each with the next 50 that stay. A text of under 16 characters, such as
    "yes", is dropped only if the very next message is the same.

    Args:
        messages: The messages, oldest first.

    Returns:
        Those that stay, in the same order.
    """
    kept: list[Message] = []
    later: deque[tuple[str, frozenset[str]]] = deque(maxlen=_LOOK_AHEAD)
    for message in reversed(messages):
        role, text = message.get("role"), message.get("content")
        if len(parts := message.get("parts") or []) == 1 and parts[0].keys() == {"text"}:
            text = parts[0]["text"]
        if role in ("user", "assistant", "model") and type(text) is str and message.keys() <= _PLAIN_FIELDS:
            pieces = shingles(text)
            if len(text) < _SHORT:
                if kept and kept[-1] == message:
                    continue
            elif any(role == other and nearly_same(pieces, others) for other, others in later):
                continue
            else:
                later.append((role, pieces))
        kept.append(message)
    kept.reverse()
    return kept
