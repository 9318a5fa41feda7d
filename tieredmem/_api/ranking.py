"""Members in the order of their scores."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

from .. import _checks as checks
from .._checks import Key
from .._core.atomics import Snapshot
from .._core.ordered import LARGEST_INT, RANKED, name_in, place_of_member
from .._model import Op
from .rows import Rows, checked_name

_FIRST_PAGE = 16  # so that a high rank is quick to find


def _checked_score(number: Any, what: str) -> float:
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise TypeError(f"{what} must be an int or a float, not {type(number).__name__}")
    if isinstance(number, int):
        if abs(number) > LARGEST_INT:
            raise ValueError(f"{what} must be from -2**63 to 2**63 if it is an int")
        return int(number)
    if not isfinite(number):
        raise ValueError(f"{what} must be a finite number, not {number}")
    return float(number)


class Ranking(Rows):
    """A leaderboard: members with scores, the highest first. Made by `Namespace.ranking`.

    A member is text, an int or a UUID, of up to 512 bytes. As with keys, an int or a UUID stands for its text, and it
    comes back with the type that it was last written with. Members with equal scores are in the code point order of
    that text. Each change is atomic across tasks and processes.

    Every call raises `StoreError` if the store fails, and those that write raise `ReadOnlyError` on a read-only handle.
    """

    __slots__ = ()

    async def incr(self, member: Key, by: float = 1, *, durable: bool | None = None) -> Any:
        """Add to a member's score, which starts at 0.

        Args:
            member: The member.
            by: An int or a float, which may be negative.
            durable: With False the call waits for its commit, but not for the sync.

        Returns:
            The new score.

        Raises:
            ValueError: `by` or the sum is not finite, or is an int beyond 2**63.
        """
        return await self._score("ranking.incr", member, _checked_score(by, "by"), True, durable)

    async def set(self, member: Key, score: float, *, durable: bool | None = None) -> None:
        """Give a member a score.

        Args:
            member: The member.
            score: An int or a float.
            durable: With False the call waits for its commit, but not for the sync.

        Raises:
            ValueError: `score` is not finite, or is an int beyond 2**63.
        """
        await self._score("ranking.set", member, _checked_score(score, "score"), False, durable)

    async def _score(self, operation: str, member: Key, number: float, adds: bool, durable: bool | None) -> Any:
        rows, (member, name) = self._rows, checked_name(member, "member")

        def compute(state: Snapshot) -> tuple[Sequence[Op], float]:
            old = rows.get(state, name)
            score = old["score"] + number if adds and old is not None else number
            return rows.change(state, [(name, old, {"member": member, "score": score})]), score

        return await self._atomically(operation, compute, durable, rows.reads([name]))

    async def remove(self, member: Key, *, durable: bool | None = None) -> bool:
        """Take a member out.

        Args:
            member: The member.
            durable: With False the call waits for its commit, but not for the sync.

        Returns:
            True if it was there.
        """
        rows, name = self._rows, checked_name(member, "member")[1]

        def compute(state: Snapshot) -> tuple[Sequence[Op], bool]:
            old = rows.get(state, name)
            return ((), False) if old is None else (rows.change(state, [(name, old, None)]), True)

        removed: bool = await self._atomically("ranking.remove", compute, durable, rows.reads([name]))
        return removed

    async def clear(self) -> None:
        """Take all members out, durably."""
        await self._write("ranking.clear", self._rows.clear(), True)

    async def score(self, member: Key) -> Any:
        """Read a member's score.

        Args:
            member: The member.

        Returns:
            The score, or None if the member is absent.
        """
        row = await self._read(self._path, checked_name(member, "member")[1])
        return None if row is None else row["score"]

    async def size(self) -> int:
        """Count the members.

        Returns:
            How many there are.
        """
        return await self._size(RANKED)

    async def top(self, n: int = 10, offset: int = 0) -> list[tuple[Any, Any]]:
        """Read the best members from the store. Its time grows with `offset + n`, and not with the ranking.

        Args:
            n: How many at most.
            offset: How many better ones to skip, for a later page.

        Returns:
            Pairs of a member and its score, the highest first.
        """
        n, offset = checks.count(n, "n"), checks.count(offset, "offset")
        found: dict[str, bytes] = {}  # by name, since a member that moves meanwhile may be on two pages
        after = None
        while len(found) < n:
            page, after = await self._page(RANKED, after, offset + n - len(found))
            for place, record in page[offset:]:
                found.setdefault(name_in(place), record.data)
            offset = max(0, offset - len(page))
            if after is None:
                break
        return [(row["member"], row["score"]) for row in map(self._engine.cache.decode, list(found.values())[:n])]

    async def rank(self, member: Key) -> int | None:
        """Find a member's position in `top`. Its time grows with the answer.

        Args:
            member: The member.

        Returns:
            1 for the best, or None if the member is absent.
        """
        name = checked_name(member, "member")[1]
        if (row := await self._read(self._path, name)) is None:
            return None
        own, better, after = f"{place_of_member(row)} {name}", 0, None
        while True:
            page, after = await self._page(RANKED, after, _FIRST_PAGE + better, values=False)
            for place, _ in page:
                if place >= own or name_in(place) == name:  # it may have risen since its row was read
                    return better + 1
                better += 1
            if after is None:
                return better + 1
