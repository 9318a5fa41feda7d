"""The memory tools: their definitions, and the checks of a model's arguments."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from .._text.dates import Calendar
from ..chat.turns import SEARCH_HEADING, defused_text
from ._briefing import sendable
from ._judging import LONGEST_FACT
from ._recalling import SearchHit

_MOST_IDS, _LONGEST_ID = 50, 200
_LONGEST_HIT = 1000  # characters

_TOOLS: dict[str, tuple[str, dict[str, Any]]] = {
    "search_memory": (
        "Search what is remembered of this user: facts, summaries of sessions and earlier messages.",
        {
            "query": {"type": "string", "description": "Words that the memory is likely to contain."},
            "after": {"type": "string", "description": "Only from this date on, as YYYY-MM-DD."},
            "before": {"type": "string", "description": "Only before this date, as YYYY-MM-DD."},
        },
    ),
    "remember": (
        "Store a lasting fact about this user, or a standing request as what they prefer.",
        {"text": {"type": "string", "description": "A short fact that stands on its own, with any date in full."}},
    ),
    "forget": (
        "Forget facts when the user asks for that. Find their ids with search_memory first.",
        {"ids": {"type": "array", "items": {"type": "string"}, "description": "The ids of the facts."}},
    ),
}
NAMES = tuple(_TOOLS)


class BadCall(Exception):
    """A mistake of the model's. Its message is for the model."""


def functions(names: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": deepcopy(properties), "required": list(properties)[:1]},
        }
        for name, (description, properties) in _TOOLS.items()
        if name in names
    ]


def arguments_of(name: Any, given: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if not isinstance(name, str) or name not in names:
        raise BadCall(f"there is no such tool. The memory tools are: {', '.join(names) or 'none'}")
    if isinstance(given, str | bytes):
        try:
            given = json.loads(given)
        except (ValueError, RecursionError):
            raise BadCall("the arguments are not valid JSON") from None
    if not isinstance(given, Mapping):
        raise BadCall("the arguments must be a JSON object")
    if given.keys() - _TOOLS[name][1].keys():
        raise BadCall(f"{name} takes only: {', '.join(_TOOLS[name][1])}")
    return given


def text(arguments: Mapping[str, Any], name: str) -> str:
    value = arguments.get(name)
    if not isinstance(value, str) or not value.strip() or len(value) > LONGEST_FACT:
        raise BadCall(f"{name} must be a string of 1 to {LONGEST_FACT} characters")
    return " ".join(value.split())


def moment(arguments: Mapping[str, Any], name: str, calendar: Calendar) -> float | None:
    if (value := arguments.get(name)) in (None, ""):
        return None
    try:
        return calendar.parse(str(value))
    except ValueError:
        raise BadCall(f"{name} must be a date, as YYYY-MM-DD") from None


def ids(arguments: Mapping[str, Any]) -> list[str]:
    value = arguments.get("ids")
    value = [value] if isinstance(value, str) else value
    if not isinstance(value, list | tuple) or not 1 <= len(value) <= _MOST_IDS:
        raise BadCall(f"ids must be a list of 1 to {_MOST_IDS} ids from search_memory")
    if not all(isinstance(id, str) and id.isprintable() and 0 < len(id) <= _LONGEST_ID for id in value):
        raise BadCall("each of ids must be a string from search_memory")
    return list(dict.fromkeys(value))


def forgetting(count: int, asked: int) -> str:
    rest = " The others do not exist, or only the application may remove them." * (count < asked)
    return f"Forgot {count} of {asked}.{rest}"


def has_forgotten(result: str) -> bool:
    return result.startswith("Forgot ") and not result.startswith("Forgot 0 ")


def listing(hits: Sequence[SearchHit], user: str | None, calendar: Calendar) -> str:
    """Write search hits as text for the model, one line of JSON for each.

    Only a fact shows its id, since nothing else can be forgotten. An author marks a user's claim.
    """
    if not hits:
        return "Nothing was found."
    lines = [SEARCH_HEADING]
    for hit in hits:
        shown = {"kind": hit.kind, "date": calendar.day(hit.at), "text": defused_text(hit.text[:_LONGEST_HIT])}
        if hit.until is not None:
            shown["until"] = calendar.day(hit.until)
        if hit.author is not None:
            shown["from"] = "the user" if hit.author == user else defused_text(hit.author)
        lines.append(json.dumps(({"id": hit.id} if hit.kind == "fact" else {}) | shown, ensure_ascii=False))
    return sendable("\n".join(lines))
