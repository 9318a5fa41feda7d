"""Finds the terms of many texts at once, which is most of the work of building an index."""

from collections.abc import Sequence

import numpy as np

from . import _terms
from ._bm25 import Array, term_hash

_END = b"."  # of a text; no word has one
_WORDS = bytes(ord(chr(byte).lower()) if byte < 128 and chr(byte).isalnum() else 32 for byte in range(256))
_MOST_WORDS = 200_000  # about 20 MB, for as long as the build takes


class Vocabulary(dict[bytes, int]):
    """The hash of each ASCII word's term, so that a word is stemmed once however often it occurs."""

    def __init__(self, language: str) -> None:
        self._language = language

    def __missing__(self, word: bytes) -> int:
        term = self[word] = term_hash(_terms.of_word(word.decode(), self._language))
        return term

    def occurrences(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """Return for each word of these ASCII texts, in order, its term's hash and the position of its text."""
        if len(self) > _MOST_WORDS:
            self.clear()
        self[_END] = -1  # which is never a hash
        words = b" . ".join([text.encode().translate(_WORDS) for text in texts]).split()
        terms = np.fromiter(map(self.__getitem__, words), np.int64, len(words))
        ends = terms == -1
        return terms[~ends], np.cumsum(ends)[~ends]
