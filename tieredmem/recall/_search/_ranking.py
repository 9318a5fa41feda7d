"""Orders memories: by relevance first, tilted by their value."""

from dataclasses import dataclass
from math import log

import numpy as np

from ._bm25 import Array
from ._dialogue import Dialogue
from ._filters import Filter
from ._index import FactIndex

_TILT = 0.2  # the share of a score that depends on value, so that value settles only close calls
_PAST = 0.5  # of its relevance, for a memory that is no longer true
_BELOW_WORST = 0.05  # keeps the worst of a few cosines from counting as no match at all


def log_values(index: FactIndex, rows: Array, now: float, half_life: float) -> Array:
    """Return the logarithm of each row's value.

    That is importance, times use (from a half towards 1), times decay since it was last used or written.
    """
    age = np.maximum(0.0, now - np.maximum(index["updated"][rows], index["used"][rows]))
    use = 1 - 0.5 / (1 + np.log1p(index["uses"][rows]))
    values: Array = np.log(np.maximum(index["importance"][rows] * use, 1e-30)) - age * (log(2) / half_life)
    return values


@dataclass(slots=True)
class Candidates:
    """One query against an index as it stood. Its arrays have an item for each row."""

    index: FactIndex
    live: Array
    eligible: Array
    embedded: Array
    dialogue: Dialogue | None
    keywords: Array
    all_embedded: bool  # gone ones too
    cosines: Array | None = None
    kept: Array | None = None  # the rows that the arrays are about, if not all

    def keep(self, rows: Array) -> None:
        """Rank only these, in a time that does not grow with the index. It must have no dialogue or cosines yet."""
        self.kept, self.live, self.eligible = rows, self.live[rows], self.eligible[rows]
        self.embedded, self.keywords = self.embedded[rows], self.keywords[rows]

    def relevance(self) -> Array:
        """Return each row's relevance, mixed from its keyword and vector scores.

        Each kind of score is stretched to 0..1 to be mixed, and the mix is scaled to the best raw match.
        """
        best = float(self.keywords.max())
        mix, confidence = self.keywords / (best or 1.0), min(1.0, best)
        if self.cosines is not None:
            cosines = self.cosines if self.all_embedded else self.cosines[self.embedded]
            if len(cosines) and (high := float(cosines.max())) > 0:
                low = max(0.0, float(cosines.min()) - _BELOW_WORST)
                both = np.maximum(self.cosines, low)
                both -= low
                both *= 1 / (high - low)
                both += mix
                mix = both if self.all_embedded else np.where(self.embedded, both, 2 * mix)
                confidence = max(confidence, min(1.0, high))
        if self.dialogue is not None:
            mix = self.dialogue.weigh(mix)
        mix *= confidence / (float(mix.max()) or 1.0)
        relevance: Array = mix if self.eligible.all() else mix * self.eligible
        return relevance

    def best(self, relevance: Array, count: int, now: float, half_life: float) -> list[tuple[str, float]]:
        """Return the ids and scores of the best `count` memories, best first. Of equals, the newest comes first."""
        index = self.index
        is_past = index["until"][slice(len(relevance)) if self.kept is None else self.kept] <= now
        if is_past.any():
            relevance = np.where(is_past, _PAST * relevance, relevance)
        many = len(relevance) > count
        # Only those that the tilt could lift above the last of the best need their value computed.
        # The best of each of `count` stretches give a bound for that which is cheaper than a partition.
        least = relevance[: len(relevance) // count * count].reshape(count, -1).max(axis=1).min() if many else 0.0
        rows = np.flatnonzero(relevance > least * (1 - _TILT) * 0.999)
        if len(rows) > count:
            near = relevance[rows]
            rows = rows[near > np.partition(near, -count)[-count] * (1 - _TILT) * 0.999]
        scores, rows = relevance[rows], rows if self.kept is None else self.kept[rows]
        scores = scores * (1 - _TILT + _TILT * np.exp(log_values(index, rows, now, half_life)))
        if len(rows) > 4 * count:
            close = scores >= np.partition(scores, -count)[-count]
            rows, scores = rows[close], scores[close]
        order = np.lexsort((index["serial"][rows], index["updated"][rows], scores))[::-1][:count]
        ranked = zip(rows[order].tolist(), scores[order].tolist(), strict=True)
        return [(index.ids[row], min(1.0, score)) for row, score in ranked]


def gather(index: FactIndex, terms: dict[str, float], filter: Filter, now: float) -> Candidates | None:
    live = index.alive(now)
    eligible = filter.narrow(index, live)
    if not eligible.any():
        return None
    dialogue = Dialogue(index, live, terms) if index.linked else None
    keywords = index.keywords.scores(terms, live, index["length"]) if dialogue is None else dialogue.keywords
    embedded = index["embedded"] & live
    return Candidates(index, live, eligible, embedded, dialogue, keywords, bool(embedded.all()))
