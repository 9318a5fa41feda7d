"""A window for an agent: with a message that is not yet stored, and with room for recalled text."""

from math import inf

from ..._layers.copies import LONGEST_COPY
from ..._text.tags import defuse
from .._providers import _content
from .._providers._notes import Note, Record
from ._building import Draft, Shape, Window, render, spent
from ._forgeries import MEMORY_TAG, defused


class Prompt:
    """A window whose messages are chosen, and that has yet to get its recalled text."""

    def __init__(self, chosen: Draft, shape: Shape) -> None:
        self.texts = {_content.words(note.message)[:LONGEST_COPY] for note in chosen.notes}
        self.is_long = chosen.choice.cut or chosen.summary is not None
        chosen.notes = list(map(defused, chosen.notes))
        chosen.summary = chosen.summary and defuse(chosen.summary, MEMORY_TAG)
        self.tokens = spent(chosen, shape)
        self._chosen = chosen
        self._shape = shape

    def finish(self, leading: str | None, late: str | None) -> Window:
        """Put one text first and one before the new message. Neither has more than a user's say."""
        provider = self._shape.provider
        if late is not None:
            made: Record = {"serial": 0, "at": inf, "turn": None, "format": provider.name}
            self._chosen.notes.insert(-1, Note(made | {"message": provider.plain("user", late)}))
        window = render(self._chosen, self._shape)
        if leading is not None:
            first = next(at for at, each in enumerate(window) if each.get("role") not in ("system", "developer"))
            window.insert(first, provider.plain("user", leading))
        return window
