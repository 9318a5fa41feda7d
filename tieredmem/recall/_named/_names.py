"""Finds which of many names a text mentions, in time that depends on the text alone."""

import re

from ..._text.words import folded, is_unspaced, squeezed, units

NAME_BYTES = 900
_PREFIX = 3  # units by which names are filed
_SHORTEST_WORD, _SHORTEST_RUN, _LONGEST_RUN = 3, 2, 8  # letters or characters that may stand for a longer name
_ARTICLES = frozenset({"the", "der", "die", "das", "los", "las", "les"})
_WORD = re.compile(r"\w+")

Units = tuple[str, ...]


class Names:
    """Finds which of a set of names a text mentions."""

    def __init__(self) -> None:
        self._by_start: dict[Units, dict[str, Units]] = {}
        self._by_short_form: dict[Units, dict[str, None]] = {}

    def add(self, name: str) -> None:
        """Names are given, and come back, folded."""
        parts = tuple(units(name))
        self._by_start.setdefault(parts[:_PREFIX], {})[name] = parts
        for form in _short_forms(parts):
            self._by_short_form.setdefault(form, {})[name] = None

    def remove(self, name: str) -> None:
        parts = tuple(units(name))
        for filed, keys in ((self._by_start, [parts[:_PREFIX]]), (self._by_short_form, _short_forms(parts))):
            for key in keys:
                del filed[key][name]
                if not filed[key]:
                    del filed[key]

    def mentioned_in(self, text: str, in_part: bool = True) -> list[str]:
        """Return those that it has whole, in order of first mention, and then those that it has a short form of."""
        parts, plain = tuple(units(text)), squeezed(text)
        found: dict[str, None] = {}
        taken: set[int] = set()
        for at in range(len(parts)):
            for length in range(min(_PREFIX, len(parts) - at), 0, -1):
                for name, own in self._by_start.get(parts[at : at + length], {}).items():
                    if parts[at : at + len(own)] == own and squeezed(name) in plain:  # "C++" has the units of "C"
                        found[name] = None
                        taken.update(range(at, at + len(own)))
        if in_part and self._by_short_form:
            found |= self._shortened_in(parts, taken, _ordinary_words(text))
        return list(found)

    def _shortened_in(self, parts: Units, taken: set[int], ordinary: set[str]) -> dict[str, None]:
        found: dict[str, None] = {}
        for at, first in enumerate(parts):
            if first not in ordinary:
                for end in range(at + 1, min(len(parts), at + (_LONGEST_RUN if is_unspaced(first) else 1)) + 1):
                    if taken.isdisjoint(range(at, end)):
                        found |= self._by_short_form.get(parts[at:end], {})
        return found


def _short_forms(parts: Units) -> set[Units]:
    """Return a name's first and last word, or in an unspaced script, its starts and ends that are most of it."""
    if len(parts) < 2:
        return set()
    if all(map(is_unspaced, parts)):
        lengths = range(max(_SHORTEST_RUN, len(parts) // 2 + 1), min(len(parts), _LONGEST_RUN + 1))
        return {form for length in lengths for form in (parts[:length], parts[-length:])}
    words = (word for word in (parts[0], parts[-1]) if word not in _ARTICLES and not word.isdigit())
    return {(word,) for word in words if len(word) >= _SHORTEST_WORD}


def _ordinary_words(text: str) -> set[str]:
    """Return those that are no names, since the text uses capitals and gives them none."""
    if text.islower():
        return set()
    words = _WORD.findall(text)
    return {folded(word) for word in words if word.islower()} - {folded(word) for word in words if not word.islower()}


def mentions(text: str, name: str) -> bool:
    names = Names()
    names.add(folded(name))
    return bool(names.mentioned_in(text, in_part=False))
