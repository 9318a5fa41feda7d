"""Whether two texts are repeats of each other, in any script."""

import re
import unicodedata

_WORD = re.compile(r"\w+")
_NUMBER = re.compile(r"\d+")
_ALIKE = 0.85


def shingles(text: str) -> frozenset[str]:
    """Runs of three characters, whatever the case and punctuation, and the numbers in the text as a whole."""
    plain = " ".join(_WORD.findall(unicodedata.normalize("NFKC", text).casefold())) or text
    runs = {plain[start : start + 3] for start in range(max(1, len(plain) - 2))}
    return frozenset({*runs, "\0" + " ".join(_NUMBER.findall(plain))})


def nearly_same(one: frozenset[str], other: frozenset[str]) -> bool:
    """Texts that differ in a number never are."""
    shared = one & other
    return len(shared) >= _ALIKE * (len(one) + len(other) - len(shared)) and any(run[:1] == "\0" for run in shared)
