"""The oldest part of a log, with queued writes applied, for an atomic that takes its first item."""

from collections import deque

from .._model import NEVER, Append, Item, LogOp, LogPage, Trim


class LogHead:
    """A log as three runs: the stored items that were read, a count of those that were not, and the queued ones."""

    def __init__(self, page: LogPage) -> None:
        self._read = deque(page.items)
        self._unread = page.size - len(page.items)
        self._queued: deque[Item] = deque()
        self._expires = page.expires
        self._issued = page.issued
        self._exact = True  # whether `_unread` is, after a removal by position among those

    @property
    def size(self) -> int:
        return len(self._read) + self._unread + len(self._queued)

    @property
    def known(self) -> bool:
        """Tell whether enough was read to tell the first item."""
        return bool(self._read) or not self._unread

    def first(self, now: float) -> Item | None:
        return (self._read or self._queued)[0] if self.size and self._expires > now else None

    def apply(self, op: LogOp) -> None:
        if isinstance(op, Append):
            if self._expires <= op.now:
                self._keep(0)
            self._queued += op.items
            self._expires = self._expires if op.expires is None else op.expires
        elif isinstance(op, Trim):
            if op.through is not None:
                self._drop_through(op.through)
            if op.keep is not None:
                self._keep(op.keep)
        elif op.position is None:
            self._drop_newest()
        elif (item := next((item for item in self._read if item.position == op.position), None)) is not None:
            self._read.remove(item)
        elif self._unread:
            self._exact = False
        if not self.size:
            self._expires = NEVER

    def _drop_through(self, position: int) -> None:
        if position > self._issued:
            self._keep(0)
        while self._read and (self._read[0].position or 0) <= position:
            self._read.popleft()
        self._exact &= self.known

    def _drop_newest(self) -> None:
        if self._queued:
            self._queued.pop()
        elif not self._exact:
            self._read.clear()
        elif self._unread:
            self._unread -= 1
        elif self._read:
            self._read.pop()

    def _keep(self, count: int) -> None:
        if count <= len(self._queued):
            self._read.clear()
            self._unread, self._exact = 0, True
        elif not self._exact:
            self._read.clear()
            return
        while self._read and self.size > count:
            self._read.popleft()
        self._unread = min(self._unread, max(0, count - len(self._queued)))
        while self.size > count:
            self._queued.popleft()
        if not count:
            self._expires = NEVER
