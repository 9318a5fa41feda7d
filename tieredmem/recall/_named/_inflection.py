"""Tells whether a text has a name in some inflected form, so that a model may give the base form.

The language is not known, and stemmers miss the changes of letters that are common in names, so this compares
spellings. It is lenient, since it only vets a name that a model has already read in the text.
"""

import re
import unicodedata

from ..._text.words import units
from ._names import mentions

_VOWEL = "[aeiouyıаеиоуыэюяіїєьαεηιουω]"
_LAST_VOWEL = re.compile(rf"{_VOWEL}?[sσ]$|[аеиоуыя]{{2}}$|{_VOWEL}$")  # Jonas, Толстой, Praha
_FLEETING_VOWEL = re.compile(r"[eoео](?=\w$)")  # Marek and Marka, Павел and Павла
_ALTERNATIONS = ("kgc", "hzs", "gz", "tdc", "pbv", "кцч", "гзж", "хсш")  # Helsinki and Helsingin, Praha and Praze
_PREFIX = re.compile("[وفبلك]{1,2}|[ובלמהשכ]{1,3}")  # Arabic and Hebrew join prepositions to the front
_LONGEST_ENDING = 4
_SHORTEST_NAME = 3
_ENGLISH = frozenset({"the", "and", "with", "this", "that", "she", "you", "from", "what", "they"})


def names_in_some_form(text: str, name: str) -> bool:
    if mentions(text, name):
        return True
    words, bases = [_bare(word) for word in units(text)], [_bare(word) for word in units(name)]
    inflects = _inflects if _ENGLISH.isdisjoint(words) or not name.isascii() else _is_plural
    runs = (words[at : at + len(bases)] for at in range(len(words) - len(bases) + 1))
    return any(
        run != bases and all(word == base or inflects(word, base) for word, base in zip(run, bases, strict=True))
        for run in runs
    )


def _bare(word: str) -> str:
    if word.isascii():
        return word
    letters = unicodedata.normalize("NFD", word.replace("ł", "l"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _is_plural(word: str, base: str) -> bool:
    return len(base) >= _SHORTEST_NAME and word in (f"{base}s", f"{base}es", f"{base.removesuffix('y')}ies")


def _inflects(word: str, base: str) -> bool:
    if len(base) < _SHORTEST_NAME or any(map(str.isdigit, base)):
        return False
    if word.endswith(base) and _PREFIX.fullmatch(word.removesuffix(base)):
        return True
    if word[:1] != base[0]:
        return False
    stem = _LAST_VOWEL.sub("", base)
    stems = {base, stem, _FLEETING_VOWEL.sub("", stem), _FLEETING_VOWEL.sub("ь", stem)}
    stems |= {stem[:-1] + other for group in _ALTERNATIONS if stem[-1:] in group for other in group}
    if stem[-2:-1] == stem[-1:]:  # Pekka and Pekan
        stems.add(stem[:-1])
    return any(
        # A stem of two letters begins too many words to be followed by just anything.
        len(word) - len(each) <= _LONGEST_ENDING if len(each) > 2 else re.fullmatch(f"..{_VOWEL}{{1,2}}", word)
        for each in stems
        if len(each) > 1 and word.startswith(each)
    )
