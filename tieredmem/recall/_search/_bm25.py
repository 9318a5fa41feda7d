"""BM25 over arrays: a sorted main part, and a short unsorted tail that new rows join in constant time.

Terms are kept as their 64-bit hashes, so a large vocabulary takes no Python objects.
"""

from array import array
from collections.abc import Callable, Iterable, Mapping
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_K1, _B = 1.2, 0.75  # BM25's customary values
_COUNT_BITS = 8  # a posting is a row and, in its low bits, how often the term is in it
_TAIL_LEAST, _TAIL_SHARE = 2048, 16


def term_hash(term: str) -> int:
    """Return a term's hash, which is the same in every process, as a snapshot needs, and never negative."""
    return int.from_bytes(blake2b(term.encode("utf-8", "surrogatepass"), digest_size=8).digest()) >> 1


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
        self._tail_terms.extend(map(term_hash, counts))
        self._tail_postings.extend([row << _COUNT_BITS | min(count, 255) for count in counts.values()])

    def add_occurrences(self, terms: Array, rows: Array) -> None:
        """Add the terms of many rows at once, given the hash of a term and its row for each time that it occurs."""
        if not len(terms):
            return
        distinct, numbers = np.unique(terms, return_inverse=True)
        pairs, counts = np.unique(numbers.astype(np.int64) << 32 | rows, return_counts=True)
        self._tail_terms.frombytes(distinct[pairs >> 32].tobytes())
        postings = pairs.astype(np.uint32) << _COUNT_BITS | np.minimum(counts, 255).astype(np.uint32)
        self._tail_postings.frombytes(postings.tobytes())

    def tidy(self) -> None:
        terms = np.concatenate((np.repeat(self._terms, np.diff(self._starts)), np.array(self._tail_terms, np.int64)))
        order = np.argsort(terms, kind="stable")
        terms = terms[order]
        self._postings = np.concatenate((self._postings, np.array(self._tail_postings, np.uint32)))[order]
        firsts = np.flatnonzero(np.concatenate(([True], terms[1:] != terms[:-1])))
        self._terms, self._starts = terms[firsts], np.append(firsts, len(terms))
        self._tail_terms, self._tail_postings = array("q"), array("I")

    def to_arrays(self, name: str) -> dict[str, Array]:
        if self._tail_terms:
            self.tidy()
        return {f"{name} terms": self._terms, f"{name} starts": self._starts, f"{name} postings": self._postings}

    def from_arrays(self, name: str, arrays: Mapping[str, Array]) -> None:
        self._terms, self._starts = arrays[f"{name} terms"], arrays[f"{name} starts"]
        self._postings = arrays[f"{name} postings"]

    def holders(self, terms: Iterable[str]) -> Array:
        """Return the rows that have any of the terms, each once for every term that it has."""
        wanted = np.sort(np.fromiter(map(term_hash, terms), np.int64))
        rows: Array = np.concatenate([self._postings[:0], *self._postings_of(wanted)]) >> _COUNT_BITS
        return rows

    def scores(self, query: Mapping[str, float], live: Array, lengths: Array) -> Array:
        """Return each row's BM25 score for a query: about 1 for a row of average length that has every term once."""
        if not query:
            return np.zeros(len(live), np.float32)
        by_term, weights = self._matches(query, live)
        postings, holders = np.concatenate(by_term), np.fromiter(map(len, by_term), np.intp)
        rows, counts = (postings >> _COUNT_BITS).astype(np.intp), postings.astype(np.uint8).astype(np.float32)
        shares = np.repeat(((_K1 + 1) / weights.sum() * weights).astype(np.float32), holders)
        gains = shares * saturated(counts, lengths.take(rows), _average(lengths, live))
        return np.bincount(rows, gains, len(live)).astype(np.float32)

    def passage_scores(
        self, query: Mapping[str, float], live: Array, lengths: Array, passages_with: Callable[[Array], Array]
    ) -> Array:
        """Return for each row the score of the passage around it, in no particular unit.

        `lengths` are the passages'.
        """
        scores, average = np.zeros(len(live), np.float32), _average(lengths, live)
        for postings, weight in zip(*self._matches(query, live), strict=True):
            if len(postings):
                passages = passages_with(postings >> _COUNT_BITS)
                repeats = np.tile(postings.astype(np.uint8), len(passages))
                counts = np.bincount(passages.ravel(), repeats, len(live))[: len(live)].astype(np.float32)
                scores += np.float32(weight) * saturated(counts, lengths, average)
        return scores

    def _matches(self, query: Mapping[str, float], live: Array) -> tuple[list[Array], Array]:
        """Return each query term's live postings and its weight, which is higher the rarer it is."""
        wanted = np.fromiter(map(term_hash, query), np.int64, len(query))
        order = np.argsort(wanted)
        by_term, total = self._postings_of(wanted[order]), int(np.count_nonzero(live))
        if total < len(live):
            by_term = [postings[live[postings >> _COUNT_BITS]] for postings in by_term]
        holders = np.fromiter(map(len, by_term), np.intp)
        return by_term, rarity(holders, total) * np.fromiter(query.values(), float)[order]

    def _postings_of(self, wanted: Array) -> list[Array]:
        """Return the postings of each of the term hashes in `wanted`, which must be sorted."""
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


def _average(lengths: Array, live: Array) -> float:
    total = int(np.count_nonzero(live))
    return max(1.0, float((lengths if total == len(live) else lengths * live).sum()) / total)


def rarity(holders: Any, total: int) -> Any:
    """Weigh a term by how few of the texts have it. It takes a number or an array."""
    return np.log1p((total - holders + 0.5) / (holders + 0.5))


def saturated(counts: Any, lengths: Any, average: float) -> Any:
    """Score a term's occurrences in texts of some lengths. It takes numbers or arrays."""
    return counts / (counts + _K1 * (1 - _B) + _K1 * _B / average * lengths)
