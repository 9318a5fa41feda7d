"""Turns an SDK's objects into plain messages."""

from typing import Any

from ..._codec.kinds import SCALARS
from ..._codec.limits import MAX_DEPTH
from ...errors import LimitError
from ._parts import Message


def dump(message: Any) -> Message:
    """Return a message as a dict. SDK objects, at any depth, become the dicts that the SDK would send."""
    if type(message) is dict and SCALARS.issuperset(map(type, message.values())):
        return message
    dumped = _dump(message, 0)
    if type(dumped) is not dict:
        raise TypeError(f"a message must be a dict or an SDK object, not {type(message).__name__}")
    return dumped


def _dump(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise LimitError(f"the message is nested more than {MAX_DEPTH} levels deep, or contains itself")
    if isinstance(value, dict):
        return {key: _dump(item, depth + 1) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(_dump(item, depth + 1) for item in value)
    if hasattr(value, "model_dump") and not isinstance(value, type):
        if type(value).__module__.startswith("google.genai."):  # its UserContent and ModelContent leave `role` unset
            return value.model_dump(mode="json", exclude_none=True, warnings=False)
        # The SDKs name in `__api_exclude__` what their parsing helpers add and the API does not take.
        exclude = getattr(value, "__api_exclude__", None)
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=exclude, warnings=False)
    return value
