"""Finds which of many names a text mentions, in time that depends on the text alone."""

from ..._text.words import folded, units

NAME_BYTES = 500
_PREFIX = 3  # units by which names are filed


class Names:
    """Finds which of a set of names a text mentions."""

    def __init__(self) -> None:
        self._by_start: dict[tuple[str, ...], dict[str, list[str]]] = {}

    def add(self, name: str) -> None:
        """Names are given, and come back, folded."""
        parts = units(name)
        self._by_start.setdefault(tuple(parts[:_PREFIX]), {})[name] = parts

    def remove(self, name: str) -> None:
        start = tuple(units(name)[:_PREFIX])
        del self._by_start[start][name]
        if not self._by_start[start]:
            del self._by_start[start]

    def mentioned_in(self, text: str) -> list[str]:
        """In order of first mention, as whole words."""
        parts, plain = units(text), folded(text)
        found = {
            name: None
            for at in range(len(parts))
            for length in range(min(_PREFIX, len(parts) - at), 0, -1)
            for name, own in self._by_start.get(tuple(parts[at : at + length]), {}).items()
            if parts[at : at + len(own)] == own
        }
        return [name for name in found if name in plain]  # "C++" has the same units as "C"


def mentions(text: str, name: str) -> bool:
    names = Names()
    names.add(folded(name))
    return bool(names.mentioned_in(text))
