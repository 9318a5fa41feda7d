"""Opening on first use, closing, and what happens at a fork, a change of loop and the interpreter's exit."""

import asyncio
import atexit
import logging
import multiprocessing.util
import os
import secrets
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

import anyio

from .._stores.protocol import Commit, Refusal
from ..errors import ClosedError, StoreError
from .session import Session

if TYPE_CHECKING:
    from .engine import Engine

logger = logging.getLogger("tieredmem")

_live: set["Lifecycle"] = set()  # open, or holding writes that are not yet in the store
_inherited: list["Lifecycle"] = []  # never released: finalising a parent's connection could disturb its files


class Lifecycle:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._forked = False
        self._pid = 0
        self.closed = False

    def session_for_call(self) -> Session:
        """The session that will serve a call made now, though it may not be ready yet."""
        if self.closed and not self._forked:
            raise ClosedError("the memory is closed; await open() to use it again")
        return self._current() or self.start()

    async def ready(self) -> Session:
        while not (session := self.session_for_call()).serves():
            await session.changed()
        return session

    async def open(self) -> None:
        while (session := self._current()) is not None and session.closing:
            with suppress(StoreError):
                await session.changed()
        self.closed = False
        await self.ready()

    async def close(self) -> None:
        # The session does the closing, so it goes on even if `task.cancel()`, which no scope can shield, ends this.
        with anyio.CancelScope(shield=True):
            session = self._current()
            self.closed = True
            while session is not None or (self.closed and self._engine.buffer.unfinished):
                await (session or self._current() or self.start()).close()
                session = None

    def start(self) -> Session:
        engine = self._engine
        if self._pid != os.getpid():  # an instance made before a fork is a different writer in each child
            self._pid, engine.buffer.writer = os.getpid(), secrets.randbits(62) + 1
            _watch_exit_of_child(self._pid)
        session = engine.session = Session(engine)
        _live.add(self)
        return session

    def ended(self) -> None:
        self._engine.session = None
        if not self._engine.buffer.unfinished:
            _live.discard(self)

    def _current(self) -> Session | None:
        if self._forked:
            raise ClosedError("this memory was open when the process was forked; open it only after forking")
        session = self._engine.session
        if session is not None and session.loop is not asyncio.get_running_loop():
            if not session.loop.is_closed():
                raise ClosedError("this memory is open on another event loop; close it there first")
            self._engine.writer.turn_away(ClosedError("the event loop was closed"))
            session.abandon()
        return self._engine.session

    def after_fork(self) -> None:
        self._forked = True
        if self._engine.session is not None:
            self._engine.session.refuse_calls()
            self._engine.store.forked()

    def before_exit(self) -> None:
        session = self._engine.session
        if session is not None and session.loop.is_running():  # on a daemon thread
            asyncio.run_coroutine_threadsafe(self.close(), session.loop).result(timeout=15)
            return
        try:
            self._commit_blocking()
        finally:
            self._engine.store.abandon()

    def _commit_blocking(self) -> None:
        store, buffer = self._engine.store, self._engine.buffer
        if not (store.shared and self._engine.buffer.unfinished):
            return
        if buffer.sent is not None:
            if not isinstance(outcome := store.commit_blocking(buffer.sent.commit), Refusal):
                buffer.retire()
            elif outcome.landed:
                buffer.retire_part(lambda path: store.shard_of(path) in outcome.landed)
        self._engine.coherence.watches.break_all()  # loaders' results are not worth checking the feed for
        ops = [op for delta in buffer.deltas for op in delta.ops()]
        store.commit_blocking(Commit(buffer.writer, buffer.numbered + 1, ops, sync=True, seen=0))


@atexit.register
def _before_exit() -> None:
    for lifecycle in list(_live):
        _live.discard(lifecycle)
        try:
            lifecycle.before_exit()
        except (StoreError, TimeoutError) as error:
            logger.error("queued writes were lost at exit: %s", error)


@cache
def _watch_exit_of_child(_pid: int) -> None:
    """A forked `multiprocessing` child leaves without running `atexit`."""
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, _before_exit, exitpriority=0)


def _after_fork() -> None:
    for lifecycle in _live:
        lifecycle.after_fork()
    _inherited.extend(_live)
    _live.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
