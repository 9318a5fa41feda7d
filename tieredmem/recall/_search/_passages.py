"""Ranks the texts that have no index, such as session summaries and messages."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from heapq import nlargest
from typing import Generic, TypeVar

from . import _terms
from ._bm25 import rarity, saturated

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Passage(Generic[T]):
    """Something to rank, with the terms of its text."""

    value: T | None
    terms: Mapping[str, int]
    length: int

    @staticmethod
    def of(value: T, text: str, language: str, wanted: Collection[str] | None = None) -> "Passage[T]":
        """Make a passage from the terms of `text`.

        With `wanted` it keeps only those terms, and nothing of a text that has none of them.
        """
        terms = _terms.of_document(text, language)
        kept = terms if wanted is None else {term: terms[term] for term in wanted if term in terms}
        return Passage(value if kept else None, kept, terms.total())


def best(query: str, passages: Sequence[Passage[T]], k: int, language: str) -> list[T]:
    """Return those that share a term with the query, best first. Of equals, the later one comes first."""
    if not passages:
        return []
    average, scores = sum(each.length for each in passages) / len(passages), dict[int, float]()
    for term, weight in _terms.of_query(query, language).items():
        holders = [(at, each) for at, each in enumerate(passages) if term in each.terms]
        weight *= float(rarity(len(holders), len(passages)))
        for at, each in holders:
            scores[at] = scores.get(at, 0.0) + weight * saturated(each.terms[term], each.length, average)
    ranked = (passages[at].value for at in nlargest(k, scores, key=lambda at: (scores[at], at)))
    return [value for value in ranked if value is not None]
