"""Rows that are found by name and also listed in an order: a ranking's members, and a queue's jobs.

A row is an ordinary entry. Beside it, in hidden namespaces, are a key that sorts to its place, and a count of its
section. The invariant is that one atomic changes all three. An export has only the rows, which an import places.
"""

import struct
from collections.abc import Callable, Iterable
from math import isfinite
from typing import Any
from uuid import UUID

from .._codec import paths
from .._model import NEVER, Address, Clear, Op, Put
from .atomics import Snapshot
from .cache import Cache

Row = dict[str, Any]

RANKED, WAITING, FAILED = "r", "w", "f"  # the sections. Each starts the places of its rows
LARGEST_INT = 2**63

_DOUBLE = struct.Struct(">d")
_SIGN, _ALL_BITS = 1 << 63, (1 << 64) - 1


def sortable(number: float) -> str:
    """Return text of a fixed length that sorts as the number does. Its end tells apart ints that share a float."""
    if type(number) not in (int, float) or not (
        isfinite(number) if type(number) is float else abs(number) <= LARGEST_INT
    ):
        raise ValueError("a score must be a finite float, or an int from -2**63 to 2**63")
    nearest = number + 0.0  # which also makes -0.0 into 0.0
    bits = int.from_bytes(_DOUBLE.pack(nearest))
    rest = number - int(nearest) if type(number) is int else 0
    return f"{bits ^ (_ALL_BITS if bits & _SIGN else _SIGN):016x}{rest + 0x800:03x}"


def place_of_member(row: Row) -> str:
    if not isinstance(row["member"], str | int | UUID):
        raise TypeError("a member must be a str, an int or a UUID")
    return RANKED + sortable(-row["score"])


def place_of_job(row: Row) -> str:
    """Return the text by which a job's row is sorted.

    A job lies at the time when it is next to be looked at, and among equals, in the order in which they were put.
    """
    if row.keys() != {"id", "due", "next", "put", "attempts", "claim", "error", "failed"}:
        raise KeyError
    return (FAILED if row["failed"] else WAITING) + sortable(row["next"]) + "".join(map(sortable, row["put"]))


def placer_at(path: bytes) -> Callable[[Row], str] | None:
    """Return the function that places the entries at a path, if they are rows."""
    above = paths.parent(path)
    return place_of_member if above.endswith(paths.RANKING) else place_of_job if above.endswith(paths.QUEUE) else None


def name_in(place: str) -> str:
    return place.partition(" ")[2]


class Ordered:
    """The rows at one path."""

    __slots__ = ("_cache", "_place_of", "path", "places")

    def __init__(self, cache: Cache, path: bytes) -> None:
        place_of = placer_at(path)
        assert place_of is not None
        self._cache = cache
        self._place_of = place_of
        self.path = path
        self.places = path + paths.PLACES

    def count_at(self, section: str) -> Address:
        return self.path + paths.COUNTS, section

    def reads(self, names: Iterable[str]) -> list[Address]:
        """Return what an atomic must declare in order to change these rows."""
        sections = (RANKED,) if self._place_of is place_of_member else (WAITING, FAILED)
        return [*((self.path, name) for name in names), *map(self.count_at, sections)]

    def get(self, state: Snapshot, name: str) -> Row | None:
        record = state.get(self.path, name, -NEVER)
        row: Row | None = None if record is None else self._cache.decode(record.data)
        return row

    def change(self, state: Snapshot, changes: Iterable[tuple[str, Row | None, Row | None]]) -> list[Op]:
        """Return the writes for some names, each with the row that it has and the one that it is to have."""
        cache, growth = self._cache, {RANKED: 0, WAITING: 0, FAILED: 0}
        ops: list[Op] = []
        for name, old, new in changes:
            if old is not None:
                place = self._place_of(old)
                growth[place[0]] -= 1
                ops.append(Put(self.places, f"{place} {name}", None))
            if new is None:
                ops.append(Put(self.path, name, None))
            else:
                place, record = self._place_of(new), cache.make_record(cache.codec.encode(new), NEVER, 0.5, (), False)
                growth[place[0]] += 1
                # The place holds the row too, so that a listing needs no second read.
                ops += (Put(self.path, name, record), Put(self.places, f"{place} {name}", record))
        return ops + [self._count(state, section, more) for section, more in growth.items() if more]

    def _count(self, state: Snapshot, section: str, more: int) -> Put:
        cache, address = self._cache, self.count_at(section)
        stored = state.get(*address, -NEVER)
        count = more + (0 if stored is None else cache.decode(stored.data))
        return Put(*address, cache.make_record(cache.codec.encode(count), NEVER, 0.5, (), False) if count else None)

    def clear(self) -> list[Op]:
        return [Clear(self.path), Clear(self.places), Clear(self.path + paths.COUNTS)]
