"""The settings of a conversation's windows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..._text.dates import Calendar
from ..._text.tokens import Counter
from .._providers._parts import Message
from .._providers._provider import Provider

Select = Callable[[list[Message]], Iterable[Any]]


@dataclass(slots=True)
class Shape:
    """The format and the limits of a conversation's windows."""

    provider: Provider
    system: str | None
    max_messages: float
    max_tokens: float
    counter: Counter
    select: Select | None
    cut_step: float
    summary_role: str
    calendar: Calendar
    names_speakers: bool = True
    now: float | None = None  # for a window that says when its messages were sent
