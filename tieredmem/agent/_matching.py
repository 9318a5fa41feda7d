"""Ranks by BM25 the texts that have no index: session summaries and messages."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from heapq import nlargest
from math import log
from typing import Generic, TypeVar

from ..recall._search import _terms

T = TypeVar("T")

_K1, _B = 1.2, 0.75  # the usual values


@dataclass(frozen=True, slots=True)
class Passage(Generic[T]):
    """Something to rank, with the terms of its text."""

    value: T | None
    terms: Mapping[str, int]
    length: int

    @staticmethod
    def of(value: T, text: str, language: str, wanted: Collection[str] | None = None) -> "Passage[T]":
        """With `wanted` it keeps only those terms, and nothing of a text that has none of them."""
        terms = _terms.of_document(text, language)
        kept = terms if wanted is None else {term: terms[term] for term in wanted if term in terms}
        return Passage(value if kept else None, kept, terms.total())


def best(query: str, passages: Sequence[Passage[T]], k: int, language: str) -> list[T]:
    """Those that share a term with the query, best first. Of equals, the later one comes first."""
    if not passages:
        return []
    mean, scores = sum(each.length for each in passages) / len(passages), dict[int, float]()
    for term, weight in _terms.of_query(query, language).items():
        holders = [(at, each) for at, each in enumerate(passages) if term in each.terms]
        rarity = weight * log(1 + (len(passages) - len(holders) + 0.5) / (len(holders) + 0.5))
        for at, each in holders:
            count = each.terms[term]
            scores[at] = scores.get(at, 0.0) + rarity * count / (count + _K1 * (1 - _B + _B * each.length / mean))
    ranked = (passages[at].value for at in nlargest(k, scores, key=lambda at: (scores[at], at)))
    return [value for value in ranked if value is not None]
