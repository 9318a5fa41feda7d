"""Tells, by its words, whether a text gives away a forgotten fact. In doubt it says so, since a trace is worse."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..recall._search import _terms

# Most facts about a user have one of these, so they tell none from another.
_GENERAL = "user assistant like love enjoy prefer want need live work name named called use own go get not no very now"
_SENTENCE = re.compile(r".+?(?:[.!?;](?:\s+|\Z)|[。！？；]\s*|\n\s*|\Z)", re.S)
_WORD = re.compile(r"\w+")
_SHARE = 3  # a text bears a long fact if it has one in this many of its terms


@dataclass(frozen=True, slots=True)
class _Mark:
    """What identifies one fact."""

    terms: frozenset[str]
    own: frozenset[str]  # those that no fact that stays has
    names: frozenset[str]  # its own names and numbers, of which one is enough


class Traces:
    """Recognises some facts in other texts."""

    def __init__(self, forgotten: Iterable[str], staying: Iterable[str], language: str) -> None:
        self._language = language
        general = set(_terms.of_document(_GENERAL, language))
        common = {term for text in staying for term in _terms.of_document(text, language)}
        self._marks = []
        for text in forgotten:
            every = frozenset(term for term, weight in _terms.of_query(text, language).items() if weight == 1)
            if terms := every - general or every:
                names = (word for word in _WORD.findall(text)[1:] if word[0].isupper() or word[0].isdigit())
                own = terms - common
                self._marks.append(_Mark(terms, own, own.intersection(_terms.of_document(" ".join(names), language))))

    def hinted_in(self, text: str) -> bool:
        """For what a model wrote, which may have put it differently."""
        found = set(_terms.of_document(text, self._language))
        for mark in self._marks:
            needed = 1 if len(mark.terms) <= 2 else max(2, len(mark.terms) // _SHARE)
            if mark.terms <= found or mark.names & found or (mark.own & found and len(mark.terms & found) >= needed):
                return True
        return False

    def stated_in(self, text: str) -> bool:
        """For messages, of which many are alike."""
        found = set(_terms.of_document(text, self._language))
        return any(mark.terms <= found or (mark.names and mark.names <= found) for mark in self._marks)

    def removed_from(self, text: str, derived: bool = False, about: str = "") -> str:
        """Without the sentences that hint at a fact.

        If the text was `derived` from the fact's turn and no sentence shows it, any might hold it, and nothing is left.
        """
        sentences: Sequence[str] = _SENTENCE.findall(text)
        kept = [each for each in sentences if not self.hinted_in(f"{about} {each}")]
        if len(kept) < len(sentences):
            return "".join(kept).strip()
        return "" if derived else text
