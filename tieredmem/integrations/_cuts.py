"""Where a history of Responses API items may be cut. Items of unknown kinds are expected, and nothing is refused."""

from typing import Any

_WHOLE_WITHOUT_ID = (None, "message", "function_call", "custom_tool_call")


def replayable(items: list[Any], limit: int) -> list[Any]:
    """Return the last `limit` items, mended in the two ways that the API would refuse.

    An output whose call is cut off is left out. An answer whose reasoning is cut off loses the ids that tie it to that.
    """
    kept: list[Any] = []
    calls: set[str] = set()
    reasoned = False  # the answer being read began with reasoning that is cut off
    for index, item in enumerate(items, limit - len(items)):
        fields = item if isinstance(item, dict) else {}
        kind, answered = fields.get("type"), _answers(fields)
        if answered is not None or is_to_model(item):
            reasoned = False
        if kind == "reasoning":
            reasoned = index < 0
        if index < 0 or (answered is not None and answered not in calls):
            continue
        if not reasoned:
            kept.append(item)
        elif kind in _WHOLE_WITHOUT_ID:
            kept.append({name: value for name, value in fields.items() if name != "id"} if fields else item)
        else:
            continue
        if kind is not None and answered is None:
            calls.add(str(fields.get("call_id") or fields.get("id")))
    return kept


def is_to_model(item: Any) -> bool:
    """Tell whether an item is a message to the model, and so no part of an answer."""
    return isinstance(item, dict) and item.get("role", "assistant") != "assistant"


def unmatched(items: list[Any]) -> set[str]:
    """Return the call ids of the tool outputs whose calls are not among the items."""
    outputs: set[str] = set()
    calls: set[str] = set()
    for item in items:
        if isinstance(item, dict) and item.get("call_id"):
            (calls if _answers(item) is None else outputs).add(str(item["call_id"]))
    return outputs - calls


def _answers(item: dict[str, Any]) -> str | None:
    """Return the id of the call that an item is the output of, or None if it is no output."""
    if "role" in item:
        return None
    kind = str(item.get("type"))
    if kind == "mcp_approval_response":
        call = item.get("approval_request_id")
    elif kind == "local_shell_call_output":
        call = item.get("call_id") or item.get("id")
    else:
        call = item.get("call_id") if kind.endswith("_output") else None
    return None if call is None else str(call)
