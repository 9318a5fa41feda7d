"""Scores a query by meaning with a vector index's help. The index proposes rows, and the store scores them."""

import numpy as np

from .._external._replica import Replica, Unavailable
from .._search._bm25 import Array
from .._search._ranking import Candidates

_LEAST, _TIMES_COUNT = 64, 3  # of each kind of candidate: ranking also weighs keywords and value, so it needs spares
_NARROWEST = 1 / 8  # a filter that passes a smaller share would discard too many of the index's hits
_MOST_UNSENT = 256  # are read from the store, so that a memory is found by meaning as soon as it is stored
_SAMPLES = 16  # show how low an unrelated memory's cosine is with this embedder


async def score(replica: Replica | None, candidates: Candidates, vector: Array, count: int) -> bool:
    """Set the candidates' cosines, unless the index is down. Returns False if it takes a full scan instead."""
    if replica is None:
        return False
    facts, embedded = candidates.index, candidates.embedded
    passing = embedded & candidates.eligible
    total, passed = int(np.count_nonzero(embedded)), int(np.count_nonzero(passing))
    if not passed or passed < _NARROWEST * total:
        replica.catch_up_later()
        return False
    length = max(_LEAST, _TIMES_COUNT * count)
    try:
        hits, held = await replica.nearest(facts, embedded, vector, min(length * total // passed, total))
    except Unavailable:
        return True
    hits, unsent = hits[embedded[hits]], np.flatnonzero(embedded & ~held)
    if passed < total and np.count_nonzero(passing[hits]) < min(count, int(np.count_nonzero(passing & held))):
        return False  # the filter rejects what is near the query
    keywords, samples = candidates.keywords, np.linspace(0, len(embedded) - 1, _SAMPLES).astype(np.intp)
    matches = _highest(keywords if candidates.eligible.all() else keywords * candidates.eligible, length)
    best = [keywords.argmax()]  # sets the scale of keyword scores, even if it is filtered out
    proposed = np.unique(np.concatenate((hits, matches, best, unsent[-_MOST_UNSENT:], samples)))
    rows = proposed[embedded[proposed]]
    if facts.vectors is not None and (whole := facts.vectors.rows).dtype == np.float32:
        vectors = whole[rows]
    else:
        rows, vectors = await replica.stored(facts, rows, len(vector))
    if not len(rows):
        return True
    cosines = vectors @ vector
    if candidates.dialogue is None:  # otherwise any row may be lifted by its neighbours
        candidates.keep(proposed)
        rows = np.searchsorted(proposed, rows)
    candidates.cosines = np.full(len(candidates.embedded), cosines.min(), np.float32)
    candidates.cosines[rows] = cosines
    return True


def _highest(scores: Array, count: int) -> Array:
    """Return the rows of the `count` highest positive scores, in no order."""
    # The best of each of `count` stretches give a bound that is cheaper than a partition of them all.
    least = scores[: len(scores) // count * count].reshape(count, -1).max(axis=1).min() if len(scores) > count else 0
    rows = np.flatnonzero(scores >= least if least > 0 else scores > 0)
    return rows if len(rows) <= count else rows[np.argpartition(scores[rows], -count)[-count:]]
