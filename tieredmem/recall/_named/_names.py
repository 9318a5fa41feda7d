"""Finds which of many names a text mentions, in time that depends on the text alone."""

import re

from ..._text.words import folded, is_unspaced, squeezed, unaccented, units

NAME_BYTES = 900
_PREFIX = 3  # units by which names are filed
_SHORTEST_WORD, _SHORTEST_RUN, _LONGEST_RUN = 3, 2, 8  # letters or characters that may stand for a longer name
# They begin or end too many names to stand for one.
_COMMON = frozenset(
    "the der die das los las les new old big great little north south east west san saint united city inc ltd".split()  # noqa: SIM905
)
_WORD = re.compile(r"\w+")
_NEIGHBOURS = re.compile(r"\b(?=(\w{2,}) (\w{2,}))")

Units = tuple[str, ...]


class Names:
    """Finds which of a set of names a text mentions."""

    def __init__(self) -> None:
        self._by_start: dict[Units, dict[str, Units]] = {}
        self._by_short_form: dict[Units, dict[str, None]] = {}

    def add(self, name: str) -> None:
        """Add a name to those that can be found in a text. Names are given, and come back, folded."""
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
            found |= self._shortened_in(parts, taken, _other_words(text))
        return list(found)

    def _shortened_in(self, parts: Units, taken: set[int], others: set[str]) -> dict[str, None]:
        found: dict[str, None] = {}
        for at, first in enumerate(parts):
            if first not in others:
                for end in range(at + 1, min(len(parts), at + (_LONGEST_RUN if is_unspaced(first) else 1)) + 1):
                    if taken.isdisjoint(range(at, end)):
                        found |= self._by_short_form.get(
                            parts[at:end] if is_unspaced(first) else (unaccented(first),), {}
                        )
        return found


def _short_forms(parts: Units) -> set[Units]:
    """Return a name's first and last word, or in an unspaced script, its starts and ends that are most of it."""
    if len(parts) < 2:
        return set()
    if all(map(is_unspaced, parts)):
        lengths = range(max(_SHORTEST_RUN, len(parts) // 2 + 1), min(len(parts), _LONGEST_RUN + 1))
        return {form for length in lengths for form in (parts[:length], parts[-length:])}
    words = (word for word in (parts[0], parts[-1]) if word not in _COMMON and not word.isdigit())
    return {(unaccented(word),) for word in words if len(word) >= _SHORTEST_WORD}


def _other_words(text: str) -> set[str]:
    """Return those that, going by its capitals, are no names or are part of a longer one."""
    if text.islower():
        return set()
    words = _WORD.findall(text)
    found = {folded(word) for word in words if word.islower()} - {folded(word) for word in words if not word.islower()}
    for pair in _NEIGHBOURS.finditer(text):
        if pair[1].istitle() and pair[2].istitle():
            starts_sentence = text[max(0, pair.start() - 2) : pair.start()].strip() in ("", ".", "?", "!")
            found.update(map(folded, pair.groups()[: 1 if starts_sentence else 2]))
    return found


def mentions(text: str, name: str) -> bool:
    names = Names()
    names.add(folded(name))
    return bool(names.mentioned_in(text, in_part=False))
