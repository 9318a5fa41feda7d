"""Keeps the tiers equal to the store with the buffer laid over it. Every cause of staleness comes through here."""

from typing import Any

from .._codec import paths
from .._stores.changes import Cause, Change
from .._stores.protocol import Append, Clear, Erase, Invalidate, LogOp, Op, Put, Touch, Trim, describe
from .._tiers.tiers import NO_VALUE, Tiers
from .logview import LogView
from .mirrors import Following
from .watches import Watches


class Coherence:
    def __init__(self, tiers: Tiers) -> None:
        self._tiers = tiers
        self.watches = Watches()
        self.following = Following(tiers)

    def written(self, op: Op, value: Any = NO_VALUE) -> None:
        """Our own write has been accepted."""
        if type(op) is Put:
            if op.key in self.watches.by_path.get(op.path, ()):
                self.watches.notify(Change(Cause.WRITTEN, op.path, (op.key,)), foreign=False)
            if op.path.endswith(paths.INDEXED):
                self.following.written(op.path, (op.key,))
            if op.record is None:
                self._tiers.discard(op.path, op.key)
            else:
                self._tiers.put(op.path, op.key, op.record, value)
        elif isinstance(op, Touch):
            # To a load this is no newer value, so it is reported like a sweep: only reads mind.
            self.watches.notify(Change(Cause.DROPPED, op.path, (op.key,)), foreign=False)
            self._tiers.touch(op.path, op.key, op.now, op.expires)
        elif isinstance(op, Clear | Invalidate | Erase):
            self.invalidate(describe(op), foreign=False)
        elif not isinstance(op, Put):
            self._log_written(op, value)

    def _log_written(self, op: LogOp, importance: Any) -> None:
        entry = self._tiers.find(op.path, op.key)
        if entry is None:
            return
        if not (type(op) is Append or (type(op) is Trim and op.through is None)):
            # It names a position, and the view may not know which have been issued.
            self._tiers.discard(op.path, op.key)
            return
        view: LogView = entry.payload
        view.apply(op)
        view.shorten()
        if importance is not NO_VALUE:
            view.importance = importance
        self._tiers.put_derived(op.path, op.key, view, view.bytes, view.importance)

    def invalidate(self, change: Change, foreign: bool) -> None:
        if self.watches.by_path:
            self.watches.notify(change, foreign)
        tiers = self._tiers
        cause, path, names = change
        if cause is Cause.ERASED or path.endswith(paths.INDEXED):
            self.following.changed(change)
        if cause is Cause.ERASED:
            tiers.discard_tree(tiers.by_digest.get(path))
        elif path not in tiers.spaces:
            return
        elif cause is Cause.CLEARED:
            tiers.discard_space(path)
        else:
            discard = tiers.discard_tag if cause is Cause.INVALIDATED else tiers.discard
            for name in names:
                discard(path, name)

    def reset(self) -> None:
        """Anything may have changed."""
        self.watches.break_all()
        self.following.reset()
        self._tiers.reset()
