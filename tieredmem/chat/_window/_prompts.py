"""A window for an agent: with a message that is not yet stored, and with room for recalled text."""

from dataclasses import replace
from math import inf

from ..._layers.copies import LONGEST_COPY
from .._providers import _content
from .._providers._notes import Note, Record
from ._building import Draft, Window, render, spent
from ._forgeries import defused, defused_text
from ._headings import with_headings
from ._shape import Shape


class Prompt:
    """A window whose messages are chosen, and that has yet to get its recalled text."""

    def __init__(self, chosen: Draft, shape: Shape) -> None:
        self.texts = {_content.words(note.message)[:LONGEST_COPY] for note in chosen.notes}
        self.is_long = chosen.choice.cut or chosen.summary is not None
        chosen.notes = list(map(defused, chosen.notes))
        chosen.summary = chosen.summary and defused_text(chosen.summary)
        dated = replace(chosen, notes=with_headings(chosen.notes, shape, True))  # the first has no time yet
        self._chosen, self.tokens = dated, spent(dated, shape)
        if self.tokens > shape.max_tokens and (undated := spent(chosen, shape)) < self.tokens:
            self._chosen, self.tokens = chosen, undated
        self._shape = shape

    def finish(self, leading: str | None, late: str | None) -> Window:
        """Join one text to the user's first message and one to the new one. Neither has more than a user's say."""
        provider = self._shape.provider
        if late is not None:
            made: Record = {"serial": 0, "at": inf, "turn": None, "format": provider.name}
            self._chosen.notes.insert(-1, Note(made | {"message": provider.plain("user", late)}))
        return render(self._chosen, self._shape, leading=leading)
