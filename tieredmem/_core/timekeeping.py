"""Whose clock counts. On a server it is the server's, so that no worker's own can end what another holds."""

import time
from collections.abc import Callable

from .._model import Append, Op, Put, StoreClock, Touch

Clock = Callable[[], float]
Correction = Callable[[float], float]


class Timekeeper:
    """The clocks of one memory and its store."""

    __slots__ = ("_store", "own", "real")

    def __init__(self, given: Clock, store: StoreClock | None) -> None:
        self._store = store
        self.real: Clock = store or time.time
        self.own: Clock = self.real if given is time.time else given  # which rules this memory's view

    def shared(self) -> float:
        """Return the time by which anything is ended or replaced. No given clock can put it ahead of a server's."""
        return self.own() if self._store is None or self.own is self._store else min(self.own(), self._store())

    def correction(self) -> Correction:
        """Return a function that puts right the times that are read now, once the server's clock has been."""
        store = self._store
        if store is None or store.correction is not None or self.own is not store:
            return float
        return lambda moment: moment + (store.correction or 0.0)


def correct(op: Op, corrected: Correction) -> None:
    if type(op) is Put and op.record is not None:
        op.record = op.record._replace(expires=corrected(op.record.expires))
    elif type(op) is Touch:
        op.now, op.expires = corrected(op.now), corrected(op.expires)
    elif type(op) is Append:
        op.now, op.expires = corrected(op.now), op.expires and corrected(op.expires)
