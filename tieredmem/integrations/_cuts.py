"""Where a history of Responses API items may be cut. Items of unknown kinds are expected, and nothing is refused."""

from typing import Any


def newest(items: list[Any], limit: int) -> list[Any]:
    """The longest end of at most `limit` items that parts no output from its call, and no item from its reasoning."""
    if len(items) <= limit:
        return items
    start = 0
    calls: set[str] = set()
    reasoned = False  # the answer being read began with reasoning that is cut off
    for index, item in enumerate(items):
        fields = item if isinstance(item, dict) else {}
        kind, answered = fields.get("type"), _answers(fields)
        if answered is not None or fields.get("role", "assistant") != "assistant":
            reasoned = False
        if index < len(items) - limit or reasoned or (answered is not None and answered not in calls):
            start = index + 1
            calls.clear()
            reasoned = reasoned or kind == "reasoning"
        elif answered is None:
            calls.add(str(fields.get("call_id") or fields.get("id")))
    return items[start:]


def unmatched(items: list[Any]) -> set[str]:
    """The call ids of the tool outputs whose calls are not among the items."""
    outputs: set[str] = set()
    calls: set[str] = set()
    for item in items:
        if isinstance(item, dict) and item.get("call_id"):
            (calls if _answers(item) is None else outputs).add(str(item["call_id"]))
    return outputs - calls


def _answers(item: dict[str, Any]) -> str | None:
    """The id of the call that this is the output of."""
    kind = str(item.get("type"))
    if kind == "mcp_approval_response":
        call = item.get("approval_request_id")
    elif kind == "local_shell_call_output":
        call = item.get("call_id") or item.get("id")
    else:
        call = item.get("call_id") if kind.endswith("_output") else None
    return None if call is None else str(call)
