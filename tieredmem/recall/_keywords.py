"""BM25 over arrays: a sorted main part, and a short unsorted tail that new rows join in constant time.

Terms are kept as their 64-bit hashes, so a large vocabulary takes no Python objects.
"""

from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_K1, _B = 1.2, 0.75  # BM25's customary values
_COUNT_BITS = 8  # a posting is a row and, in its low bits, how often the term is in it
_TAIL_LEAST, _TAIL_SHARE = 2048, 16


class Keywords:
    """An inverted index that scores rows by BM25."""

    def __init__(self) -> None:
        self._terms: Array = np.empty(0, np.int64)
        self._starts: Array = np.zeros(1, np.int64)
        self._postings: Array = np.empty(0, np.uint32)
        self._tail_terms = array("q")
        self._tail_postings = array("I")

    @property
    def size(self) -> int:
        return 800 + 16 * len(self._terms) + self._postings.nbytes + 13 * len(self._tail_terms)

    @property
    def untidy(self) -> bool:
        return len(self._tail_terms) > _TAIL_LEAST + len(self._postings) // _TAIL_SHARE

    def add(self, row: int, counts: Mapping[str, int]) -> None:
        self._tail_terms.extend(map(hash, counts))
        self._tail_postings.extend([row << _COUNT_BITS | min(count, 255) for count in counts.values()])

    def tidy(self) -> None:
        terms = np.concatenate((np.repeat(self._terms, np.diff(self._starts)), np.array(self._tail_terms, np.int64)))
        order = np.argsort(terms, kind="stable")
        terms = terms[order]
        self._postings = np.concatenate((self._postings, np.array(self._tail_postings, np.uint32)))[order]
        firsts = np.flatnonzero(np.concatenate(([True], terms[1:] != terms[:-1])))
        self._terms, self._starts = terms[firsts], np.append(firsts, len(terms))
        self._tail_terms, self._tail_postings = array("q"), array("I")

    def holders(self, term: str) -> Array:
        """The rows that have it."""
        rows: Array = self._postings_of(np.array([hash(term)], np.int64))[0] >> _COUNT_BITS
        return rows

    def scores(self, query: Mapping[str, float], live: Array, lengths: Array) -> Array:
        """For each row; about 1 for one of average length that has every term once."""
        if not query:
            return np.zeros(len(live), np.float32)
        wanted = np.fromiter(map(hash, query), np.int64, len(query))
        order = np.argsort(wanted)
        by_term, total = self._postings_of(wanted[order]), int(np.count_nonzero(live))
        if total < len(live):
            by_term = [postings[live[postings >> _COUNT_BITS]] for postings in by_term]
            lengths = lengths * live
        postings, holders = np.concatenate(by_term), np.fromiter(map(len, by_term), np.intp)
        rows = (postings >> _COUNT_BITS).astype(np.intp)
        weights = np.log1p((total - holders + 0.5) / (holders + 0.5)) * np.fromiter(query.values(), float)[order]
        counts, average = postings.astype(np.uint8).astype(np.float32), max(1.0, float(lengths.sum()) / total)
        shares = np.repeat(((_K1 + 1) / weights.sum() * weights).astype(np.float32), holders)
        gains = shares * counts / (counts + _K1 * (1 - _B) + _K1 * _B / average * lengths.take(rows))
        return np.bincount(rows, gains, len(live)).astype(np.float32)

    def _postings_of(self, wanted: Array) -> list[Array]:
        """For each of some sorted hashes."""
        starts = self._starts[np.searchsorted(self._terms, wanted)]
        ends = self._starts[np.searchsorted(self._terms, wanted, "right")]
        postings = [self._postings[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        if self._tail_terms:
            tail = np.array(self._tail_terms, np.int64)
            matches = np.flatnonzero(np.isin(tail, wanted))
            newest, term = np.array(self._tail_postings, np.uint32)[matches], np.searchsorted(wanted, tail[matches])
            for at in set(term.tolist()):
                postings[at] = np.concatenate((postings[at], newest[term == at]))
        return postings
