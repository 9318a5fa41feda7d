"""What is behind a `Conversation`, and what the agent builds on."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Any

from .._text import tokens
from . import _content
from ._formats import CLASSIFY, Part, dump, sendable
from ._history import History
from ._notes import Record
from ._summaries import Summariser
from ._window import Shape


@dataclass(slots=True)
class Chat:
    """A history, the shape of its windows, and who summarises what falls out of them."""

    history: History
    shape: Shape
    summariser: Summariser | None

    def records(self, messages: Iterable[Any], labels: Record) -> tuple[list[Record], list[Part]]:
        shape, space = self.shape, self.history.space
        classify, now = CLASSIFY[shape.format], space.now()
        records, parts = [], []
        for number, given in enumerate(messages, 1):
            message = dump(given)
            try:
                parts.append(classify(message))
            except ValueError as error:
                raise ValueError(f"message {number} is not valid in the format {shape.format!r}: {error}") from None
            record = {"serial": space.serial(), "at": now, "format": shape.format, **labels, "message": message}
            if shape.counter is not tokens.ESTIMATE:
                record["tokens"] = [shape.counter.id, _content.tokens(sendable(message, shape.format), shape.counter)]
            records.append(record)
        return records, parts

    def summarise_later(self) -> None:
        if self.summariser is not None and min(self.shape.max_messages, self.shape.max_tokens) != inf:
            self.history.space.later("summary", self.summariser.keep_up)
