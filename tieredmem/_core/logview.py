"""The newest part of a log, kept current by applying the same operations that the store will."""

from collections import deque
from itertools import islice
from typing import Protocol

from .._model import NEVER, Append, Item, LogOp, LogPage, Trim

_ITEM_BYTES = 130


class Parsed(Protocol):
    """What a memory layer has made of an item, kept for as long as the item is."""

    size: int


class LogView:
    """A `View` of a log: its newest items, with queued writes applied."""

    __slots__ = ("bytes", "depth", "expires", "importance", "issued", "items", "parsed", "size", "whole")

    def __init__(self, page: LogPage, depth: int) -> None:
        self.items = deque(reversed(page.items))
        self.whole = len(self.items) == page.size
        self.size: int | None = page.size  # None once something was removed from the part that is not here
        self.expires = page.expires
        self.issued = page.issued
        self.depth = depth  # the longest tail that has been asked for
        self.importance = 0.5
        self.parsed: dict[Item, Parsed] = {}
        self.bytes = 800 + sum(_ITEM_BYTES + len(item.data) for item in self.items)

    def covers(self, count: int) -> bool:
        return self.whole or len(self.items) >= max(1, count)

    def tail(self, count: int, now: float) -> list[Item]:
        if self.expires <= now:
            return []
        newest = list(islice(reversed(self.items), count))
        newest.reverse()
        return newest

    def apply(self, op: LogOp) -> None:
        if isinstance(op, Append):
            if self.expires <= op.now:
                self._empty()
            self.items += op.items
            self.bytes += sum(_ITEM_BYTES + len(item.data) for item in op.items)
            self._resized(len(op.items))
            if op.expires is not None:
                self.expires = op.expires
        elif isinstance(op, Trim):
            self._trim(op.keep, op.through)
        else:
            self._remove(op.position)
        if self.whole and not self.items:
            self._empty()

    def remember(self, parsed: dict[Item, Parsed]) -> None:
        for item in self.items:
            if item in parsed and item not in self.parsed:
                self.parsed[item] = parsed[item]
                self.bytes += parsed[item].size

    def shorten(self) -> None:
        """Forget what nobody has asked for."""
        while len(self.items) > self.depth + 2:
            self._drop_oldest()
            self.whole = False

    def _trim(self, keep: int | None, through: int | None) -> None:
        if through is not None and through > self.issued:
            self._empty()
        elif through is not None:
            while self.items and (self.items[0].position or NEVER) <= through:
                self._drop_oldest()
                self.whole = True
            self.size = len(self.items) if self.whole else None
        if keep is not None:
            self.whole = self.whole or len(self.items) >= keep
            while len(self.items) > keep:
                self._drop_oldest()
            self.size = len(self.items) if self.whole else self.size and min(self.size, keep)

    def _remove(self, position: int | None) -> None:
        for index, item in enumerate(reversed(self.items)):
            if position is None or item.position == position:
                del self.items[-1 - index]
                self._refund(item)
                self._resized(-1)
                return
        if not self.whole:
            self.size = None

    def _resized(self, by: int) -> None:
        if self.size is not None:
            self.size += by
            self.whole = self.size == len(self.items)

    def _drop_oldest(self) -> None:
        self._refund(self.items.popleft())

    def _refund(self, item: Item) -> None:
        parsed = self.parsed.pop(item, None)
        self.bytes -= _ITEM_BYTES + len(item.data) + (0 if parsed is None else parsed.size)

    def _empty(self) -> None:
        while self.items:
            self._drop_oldest()
        self.whole, self.size, self.expires = True, 0, NEVER
