"""A selection that drops repeats."""

from collections import deque

from .._text.similarity import nearly_same, shingles
from ._formats import Message

_SHORT = 16  # characters. "yes" means something else each time, unless it is said twice running
_LOOK_AHEAD = 50
_PLAIN_FIELDS = frozenset({"role", "content", "parts", "type"})


def drop_near_duplicates(messages: list[Message]) -> list[Message]:
    """For `select=`: of plain-text messages in one role that say nearly the same, only the newest stays."""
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
