"""What becomes of the memories that are open when the interpreter exits, or the process forks."""

import asyncio
import atexit
import logging
import multiprocessing.util
import os
import secrets
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any

from .._core.cache import Cache
from .._core.erasures import Erasures
from .._model import NEVER, Commit, Committed, Conflict
from .._stores.protocol import Store
from ..errors import StoreError
from .runtime import Runtime, State

logger = logging.getLogger("tieredmem")

_live: set["ExitGuard"] = set()  # open, or holding writes that are not yet in the store
_inherited: list["ExitGuard"] = []  # never released: finalising a parent's connection could disturb its files


class ExitGuard:
    """Commits one memory's buffer at exit, and keeps a forked child away from it."""

    def __init__(
        self, runtime: Runtime, store: Store, cache: Cache, close: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        self._runtime = runtime
        self._store = store
        self._cache = cache
        self._close = close
        self._pid = 0

    def enlist(self) -> None:
        if self._pid != os.getpid():  # an instance made before a fork is a different writer in each child
            self._pid, self._cache.buffer.writer = os.getpid(), secrets.randbits(62) + 1
            _watch_exit_of_child(self._pid)
        _live.add(self)

    def discharge(self) -> None:
        if not self._cache.buffer.unfinished:
            _live.discard(self)

    def after_fork(self) -> None:
        self._runtime.move(State.FORKED)
        if self._runtime.owner is not None:
            self._store.forked()

    def before_exit(self) -> None:
        loop = self._runtime.owner
        if loop is not None and loop.is_running():  # on a daemon thread
            asyncio.run_coroutine_threadsafe(self._close(), loop).result(timeout=15)
            return
        try:
            self._commit_blocking()
        finally:
            self._store.abandon()

    def _commit_blocking(self) -> None:
        store, buffer = self._store, self._cache.buffer
        if not (store.shared and buffer.unfinished):
            return
        for shard, stranded in list(buffer.stranded.items()):
            if isinstance(answer := store.commit_blocking(stranded.sent), Committed) or not answer.down:
                buffer.rejoin(shard, applied=isinstance(answer, Committed))
        down = set(buffer.stranded)
        if buffer.sent is not None:
            resent = store.commit_blocking(buffer.sent.commit)
            if isinstance(resent, Committed):
                buffer.retire()
            else:
                landed = resent.landed
                buffer.retire_part(lambda path: store.shard_of(path) in landed)
                down.update(resent.down)
        self._cache.freshness.break_all()  # loaders' results are not worth checking the feed for
        up, erasures = frozenset(range(store.shards)) - down if down else None, Erasures()
        while True:
            ops = [op for delta in buffer.deltas for op in delta.ops() if not erasures.beats(op)]
            buffer.numbered += 1
            commit = Commit(buffer.writer, buffer.numbered, ops, sync=True, seen=0, shards=up, heeded=erasures.marks)
            commit.issued = min((op.issued for op in ops), default=NEVER)
            outcome = store.commit_blocking(commit)
            if isinstance(outcome, Committed) or outcome.down:
                break
            erasures.add(outcome.erasures)
            up = (up or frozenset(range(store.shards))) - outcome.landed
        if down or isinstance(outcome, Conflict):
            raise StoreError("a shard is down")


@atexit.register
def _before_exit() -> None:
    for guard in list(_live):
        _live.discard(guard)
        try:
            guard.before_exit()
        except (StoreError, TimeoutError) as error:
            logger.error("queued writes were lost at exit: %s", error)


@cache
def _watch_exit_of_child(_pid: int) -> None:
    """A forked `multiprocessing` child leaves without running `atexit`."""
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, _before_exit, exitpriority=0)


def _after_fork() -> None:
    for guard in _live:
        guard.after_fork()
    _inherited.extend(_live)
    _live.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
