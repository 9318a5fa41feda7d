"""Keeps a running graph from saving its state again once its thread has been erased.

LangGraph does not say which run is writing. But each checkpoint names the one that it follows, so it inherits the epoch
in which the run read or saved its first.
"""

from collections.abc import Iterable
from contextvars import ContextVar

from cachetools import LRUCache

from ..._threads import native

_NOTES = 20_000  # about two for each thread in use
_LAST_RUN = None  # in place of a checkpoint's id
# An epoch that this context has seen the end of. A run's tasks inherit the context in which it first read its thread.
_ended: ContextVar[int | None] = ContextVar("ended", default=None)
_lock = native.make_module_lock()


class RunEpochs:
    """The epoch of each recent run, by its thread and its newest checkpoint."""

    def __init__(self) -> None:
        self._epochs: LRUCache[tuple[str, str | None], int] = LRUCache(_NOTES)

    def begin(self, thread: str, ns: str, id: str, epoch: int) -> None:
        """Note that a run may start from this checkpoint."""
        with _lock:
            self._epochs[thread, id] = epoch
            if not ns:  # a subgraph may belong to a run on another thread
                self._epochs[thread, _LAST_RUN] = epoch

    def begin_empty(self, thread: str, missing: str | None) -> None:
        """Note that a run may start from nothing, though it may name a checkpoint that is gone."""
        with _lock:
            _ended.set(self._epochs.get((thread, _LAST_RUN)))
            if missing is not None:
                self._epochs.pop((thread, missing), None)

    def inherit(self, thread: str, id: str, parent: str | None, callers: Iterable[str]) -> int | None:
        """Return the epoch of the run that a new checkpoint goes on with, or None if it belongs to no known run.

        `callers` are the checkpoints from which a subgraph was started.
        """
        with _lock:
            if (thread, id) in self._epochs:  # a run saves each checkpoint once, so this is a copy
                return None
            if parent is not None:
                epoch = self._epochs.pop((thread, parent), None)
            else:
                epoch = next((self._of(thread, caller) for caller in callers), None)
            if epoch is not None:
                self._epochs[thread, id] = epoch
            return epoch

    def of(self, thread: str, id: str) -> int | None:
        """Return the epoch of the run that writes to a checkpoint, which it may not have saved yet."""
        with _lock:
            return self._of(thread, id)

    def _of(self, thread: str, id: str) -> int | None:
        last = self._epochs.get((thread, _LAST_RUN))
        return self._epochs.get((thread, id), None if last == _ended.get() else last)
