"""What a turn's place in a dialogue says of its relevance: the turns around it, who spoke it, and its length.

Any text of a sequence lifts the two beside it. The rest holds only where people talk, so only turns with a speaker get
it: in a sequence of notes, the subject changes with every one.
"""

from collections.abc import Mapping

import numpy as np

from ._bm25 import Array
from ._index import FactIndex

_FROM_PREVIOUS, _FROM_NEXT = 0.5, 0.25  # a turn is often the answer to the one before it, which holds the words asked
_FROM_SECOND = 0.2  # two turns away, the same speaker is usually on the same subject
_REACH, _FROM_PASSAGE = 4, 1.0  # a question's words are often spread over the turns on either side
_NAMED = 1.7  # people mostly tell of themselves
_NAME_AS_WORD = 0.1  # a speaker's name is mostly in the turns of those who address them
_LENGTH_POWER = 0.25  # short turns are mostly greetings and assent, which BM25 favours


class Dialogue:
    """The links between live turns, as one query sees them."""

    def __init__(self, index: FactIndex, live: Array, terms: Mapping[str, float]) -> None:
        size, previous = len(live), index["previous"]
        later = np.flatnonzero((previous >= 0) & live & live[previous])
        earlier = previous[later].astype(np.intp)
        self._later, self._earlier, self._live, self._lengths = later, earlier, live, index["length"]
        if np.bincount(earlier, minlength=1).max() > 1:  # dialogues that open alike share turns; follow the newest
            order = np.argsort(index["serial"][later])
            later, earlier = later[order], earlier[order]
        self._before, self._after = np.full((2, size + 1), size)  # one more row stands for none, and leads to itself
        self._before[later], self._after[earlier] = earlier, later
        self._spoken = (np.minimum(self._before, self._after)[:size] < size) & (index["speaker"] > 0)
        self.keywords = index.keywords.scores(terms, live, self._lengths)
        self._passages: Array | None = None
        if self._spoken.any():
            named = index.speakers.named_in(terms)
            self._named = named[index["speaker"]]
            if names := index.speakers.terms_of(named):
                terms = {term: weight * (_NAME_AS_WORD if term in names else 1) for term, weight in terms.items()}
                np.copyto(self.keywords, index.keywords.scores(terms, live, self._lengths), where=self._spoken)
            self._passages = index.keywords.passage_scores(terms, live, self._passage_lengths(), self._around)

    def _around(self, rows: Array) -> Array:
        """Return a column for each row, which holds the row itself and the turns within reach."""
        back = forth = rows
        around = [rows]
        for _ in range(_REACH):
            back, forth = self._before[back], self._after[forth]
            around += back, forth
        return np.array(around)

    def _passage_lengths(self) -> Array:
        total = self._lengths.copy()
        for step in (self._before, self._after):
            lengths: Array = np.append(self._lengths, np.float32(0))
            for _ in range(_REACH):
                lengths = lengths.take(step)
                total += lengths[:-1]
        return total

    def weigh(self, own: Array) -> Array:
        """Return each row's relevance in its context, given what it has alone."""
        mix = own.copy()
        mix[self._later] += _FROM_PREVIOUS * own[self._earlier]
        mix += _FROM_NEXT * np.bincount(self._earlier, own[self._later], len(mix))
        if self._passages is not None:
            padded, spoken = np.append(own, np.float32(0)), self._spoken
            second = sum(padded.take(step.take(step[:-1])) for step in (self._before, self._after))
            passages = self._passages * (float(own[spoken].max()) / (float(self._passages[spoken].max()) or 1.0))
            lengths = np.maximum(self._lengths, 1)
            prior = (lengths / lengths[spoken].mean()) ** _LENGTH_POWER * np.where(self._named, _NAMED, 1)
            turns = (mix + _FROM_SECOND * second + _FROM_PASSAGE * passages) * prior
            # Any other memory is its own passage, or the turns would crowd it out.
            mix = np.where(spoken, turns, mix * (1 + _FROM_PASSAGE)).astype(np.float32)
        mix *= self._live
        return mix
