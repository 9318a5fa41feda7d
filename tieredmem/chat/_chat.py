"""What is behind a `Conversation`, and what the agent builds on."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Any

from .._text import tokens
from ._history import History
from ._providers import _content, _thinking
from ._providers._dumping import dump
from ._providers._notes import Record
from ._providers._parts import Part
from ._summaries import Summariser
from ._window._building import Draft, render
from ._window._shape import Shape


@dataclass(slots=True)
class Chat:
    """A history, the shape of its windows, and who summarises what falls out of them."""

    history: History
    shape: Shape
    summariser: Summariser | None
    shown: Draft | None = None  # for Anthropic, the window that was given out since the last add
    shown_several: bool = False

    def records(self, messages: Iterable[Any], labels: Record) -> tuple[list[Record], list[Part]]:
        shape, space = self.shape, self.history.space
        provider, now = shape.provider, space.now()
        records, parts = [], []
        for number, given in enumerate(messages, 1):
            message = provider.accept(dump(given))
            try:
                parts.append(provider.classify(message))
            except ValueError as error:
                raise ValueError(f"message {number} is not valid in the format {provider.name!r}: {error}") from None
            record = {"serial": space.serial(), "at": now, "turn": None, "format": provider.name, **labels}
            record["message"] = message
            if self.history.retention != inf:
                record["expires"] = now + self.history.retention
            if shape.counter is not tokens.ESTIMATE:
                record["tokens"] = [shape.counter.id, _content.tokens(provider.sendable(message), shape.counter)]
            if provider.binds_thinking and _thinking.has_thinking(message):
                record["prefix"] = _thinking.UNKNOWN
            records.append(record)
        return records, parts

    def show(self, chosen: Draft) -> None:
        """Note the window that the next answer will be an answer to."""
        if (last := self.shown) is not None:
            same = last.summary == chosen.summary and [n.serial for n in last.notes] == [n.serial for n in chosen.notes]
            self.shown_several |= not same
        self.shown = chosen

    def bind_thinking(self, records: list[Record]) -> None:
        """Give each record that has thinking the checksum of what came before it, where that is known."""
        shown, several, self.shown, self.shown_several = self.shown, self.shown_several, None, False
        if several or not any("prefix" in record for record in records):
            return
        if shown is None:
            for record in records:
                record.pop("prefix", None)
            return
        window = render(shown, self.shape, thinking=True)
        value = _thinking.checksum(window.system, window)
        for record in records:
            if "prefix" in record:
                record["prefix"] = value
            value = _thinking.extended(value, self.shape.provider.sendable(record["message"]))

    def summarise_later(self) -> None:
        if self.summariser is not None and min(self.shape.max_messages, self.shape.max_tokens) != inf:
            self.history.space.later("summary", self.summariser.keep_up)
