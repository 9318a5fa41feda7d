"""Where derived memory came from, and the one interface of all that holds any.

A turn has a *key*, which an edit keeps. Whatever is derived from turns notes their keys, and the group that they were
said in. Forgetting, editing and privacy all follow from that, and never from words.
"""

from dataclasses import dataclass, replace
from hashlib import blake2b
from math import inf
from typing import Any, NamedTuple, Protocol

PRIVATE = 0  # in place of a group's number


def group_number(address: bytes) -> int:
    """Name a group by its conversation, in a way that does not give its namespace away."""
    return int.from_bytes(blake2b(address, digest_size=8).digest()) >> 1 or 1


@dataclass(frozen=True, slots=True)
class Origin:
    """What something rests on. That of what the program has stored is empty, and so private."""

    turns: frozenset[str] = frozenset()
    group: int = PRIVATE  # where all of it was said
    is_repeated: bool = False  # each of the turns said all of it
    is_partial: bool = False  # it also rests on turns that nobody noted

    def pack(self) -> list[Any]:
        return [] if self == NO_ORIGIN else [sorted(self.turns), self.group, self.is_repeated, self.is_partial]

    @staticmethod
    def unpack(stored: list[Any]) -> "Origin":
        return Origin(frozenset(stored[0]), *stored[1:]) if stored else NO_ORIGIN

    def joined(self, other: "Origin") -> "Origin":
        return Origin(
            self.turns | other.turns,
            self.group if self.group == other.group else PRIVATE,
            self.is_repeated and other.is_repeated,
            self.is_partial or other.is_partial,
        )

    def is_for(self, audience: int | None) -> bool:
        """Tell whether this may be shown to an audience, which is a group's number, or None for the user alone."""
        return audience is None or self.group == audience


NO_ORIGIN = Origin()


@dataclass(frozen=True, slots=True)
class Withholding:
    """Turns from which nothing may stay derived."""

    turns: frozenset[str]
    since: float = inf  # what has a partial origin may rest on them if it is from this time on
    group: int | None = None  # all that was said there goes too

    def left_of(self, origin: Origin, at: float) -> Origin | None:
        """Return what something of that time still rests on, or None if it must go."""
        if origin.group == self.group or (origin.is_partial and at >= self.since):
            return None
        if self.turns.isdisjoint(origin.turns):
            return origin
        left = origin.turns - self.turns
        return replace(origin, turns=left) if left and origin.is_repeated else None


@dataclass(frozen=True, slots=True)
class Query:
    """What to look for, and for whom."""

    text: str
    count: int
    audience: int | None
    start: float = -inf
    end: float = inf
    with_pinned: bool = False


class Hit(NamedTuple):
    """Something that a source has found."""

    kind: str
    text: str
    at: float
    id: str | None = None
    author: str | None = None
    until: float | None = None  # when it stops being true
    is_claim: bool = False  # a model has found it in a conversation
    importance: float = 0.0
    category: str | None = None


class Source(Protocol):
    """One kind of memory."""

    async def search(self, query: Query) -> list[Hit]:
        """Return what bears on a query, best first."""

    async def withhold(self, withholding: Withholding) -> None:
        """Durably give up what rests on some turns. It is safe to repeat."""

    async def clear(self) -> None:
        """Durably remove all that it has of the user."""
