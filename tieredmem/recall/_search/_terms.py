"""The terms that keyword search matches: stems of words, and characters and their pairs in unspaced scripts."""

import threading
from collections import Counter
from itertools import pairwise

import Stemmer

from ..._text.words import pieces, unaccented

LANGUAGES = frozenset(Stemmer.algorithms())

# Left out of queries only. They would be common in any large collection, but one user's is small.
_STOP_WORDS = frozenset(
    """a about am an and any are as at be been being but by can could d did do does for from had has have he her hers
    him his how i if in into is it its ll m me my of on or our re s shall she should so t than that the their them then
    there these they this those to us ve was we were what when where which who whom whose why will with would you your
    """.split()  # noqa: SIM905
)
_STOP_CHARACTERS = frozenset("的了吗呢吧啊呀么是在和我你他她它们这那")
_LONE_CHARACTER = 0.5  # within a longer run it is half of a pair, and says less
_BARE = 0.25  # the stem of a query's word without its accents, which only a text typed without them needs


class _Stemmers(threading.local):
    """Stemmers by language, for each thread."""

    def __init__(self) -> None:
        self.by_language: dict[str, Stemmer.Stemmer] = {}


_stemmers = _Stemmers()


def _stemmer(language: str) -> Stemmer.Stemmer:
    known = _stemmers.by_language
    return known.get(language) or known.setdefault(language, Stemmer.Stemmer(language, 0))  # 0: caches no words


def _stems(words: list[str], language: str) -> list[str]:
    return list(map(unaccented, _stemmer(language).stemWords(words)))  # only now, since accents tell endings apart


def _bare_stems(words: list[str], language: str) -> list[str]:
    """Return the other stems that these words have when they are typed without accents."""
    if not (accented := [word for word in words if not word.isascii() and unaccented(word) != word]):
        return []
    pairs = zip(_stems(list(map(unaccented, accented)), language), _stems(accented, language), strict=True)
    return [bare for bare, stem in pairs if bare != stem]


def of_word(word: str, language: str) -> str:
    return unaccented(_stemmer(language).stemWord(word))


def of_document(text: str, language: str) -> Counter[str]:
    words, runs = pieces(text)
    terms = Counter(_stems(words, language))
    if not text.isascii():
        terms.update(_bare_stems(words, language))
    for run in runs:
        terms.update(run)
        terms.update(map("".join, pairwise(run)))
    return terms


def of_name(name: str, language: str) -> dict[str, int]:
    """Return the terms that tell a name from other words, which one character of several does not."""
    words, runs = pieces(name)
    pairs = [pair for run in runs for pair in (map("".join, pairwise(run)) if len(run) > 1 else run)]
    return dict.fromkeys([*_stems(words, language), *pairs], 1)


def of_query(text: str, language: str) -> dict[str, float]:
    """Return a query's terms with their weights."""
    words, runs = pieces(text)
    telling = [word for word in words if word not in _STOP_WORDS or language != "english"]
    terms = dict.fromkeys(_bare_stems(telling, language), _BARE) | dict.fromkeys(_stems(telling, language), 1.0)
    for run in runs:
        for character in run:
            if len(run) == 1:
                terms[character] = 1.0
            elif character not in _STOP_CHARACTERS:
                terms.setdefault(character, _LONE_CHARACTER)
        terms.update(dict.fromkeys(map("".join, pairwise(run)), 1.0))
    return terms or dict.fromkeys(_stems(words, language), 1.0)
