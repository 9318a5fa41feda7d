"""Who speaks in a dialogue."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._text.words import pieces
from . import _terms
from ._bm25 import Array, Keywords
from ._packing import pack_list, unpack_list

# Up to four words and a colon, but not the colon of a time or a URL.
_LEADING_NAME = re.compile(
    r'\s*(\w[^\s:：,，。!！?？"“]{0,31}(?: [^\s:：,!?"“]{1,32}){0,3}) ?(?::\s|：|:(?=[^\x00-\x7f]))'
)
_MOST_NAMED = 16  # if a query names more, it does so by a word that they share
_LONGEST_UNSPACED = 8  # characters of a name in a script without spaces; more are a clause


class Speakers:
    """Numbers those who speak, from 1, and finds the ones that a query names."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._numbers: dict[str, int] = {}
        self._names = [""]  # by number
        self.names = Keywords()

    @property
    def size(self) -> int:
        return self.names.size + 170 * len(self._numbers)

    def to_array(self) -> Array:
        return pack_list(self._names[1:])

    def from_array(self, packed: Array) -> None:
        for name in unpack_list(packed):
            self._numbers[name] = len(self._names)
            self._names.append(name)

    def of(self, memory: dict[str, Any]) -> int:
        """Return the number of a memory's author, or else of its leading `Name:`, or 0.

        A new name gets the next number.
        """
        name = memory.get("author") or _leading_name(memory["text"])
        if not name:
            return 0
        if name not in self._numbers:
            self._numbers[name] = len(self._names)
            self._names.append(name)
            self.names.add(self._numbers[name], _terms.of_name(name, self._language))
        return self._numbers[name]

    def named_in(self, terms: Mapping[str, float]) -> Array:
        """Tell for each speaker's number whether a query's terms name them.

        Part of a name will do, unless the query has more of another's.
        """
        matches = np.bincount(self.names.holders(terms), minlength=len(self._numbers) + 1)
        named: Array = matches >= max(1, matches.max())
        return named

    def terms_of(self, named: Array) -> set[str]:
        names = [self._names[number] for number in np.flatnonzero(named)[:_MOST_NAMED].tolist()]
        return set(_terms.of_document(" ".join(names), self._language))


def _leading_name(text: str) -> str | None:
    if (":" not in text and "：" not in text) or (found := _LEADING_NAME.match(text)) is None:
        return None
    name = found[1]
    return name if name.isascii() or sum(map(len, pieces(name)[1])) <= _LONGEST_UNSPACED else None
