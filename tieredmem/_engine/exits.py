"""What becomes of the open memories when the process is asked to stop.

Their queued writes are committed. From then on each write waits for its own commit, since nothing would make it later.
"""

import atexit
import logging
import multiprocessing.util
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, Protocol

from .._threads import native
from .._threads.waiting import Waiter, drive
from ..errors import TieredMemError
from . import missed_signals
from .runtime import Runtime, State
from .write.writer import Writer

logger = logging.getLogger("tieredmem")

_AT_EXIT = 15.0  # seconds to wait for the stores
_AT_SIGTERM = 8.0  # Docker kills after 10


class Open(Protocol):
    """A memory that has its thread."""

    runtime: Runtime
    writer: Writer

    def begin_closing(self, state: State) -> Waiter[None]: ...


_open: set[Open] = set()
_watched_in = 0  # the process whose end is watched


def enlist(memory: Open) -> None:
    global _watched_in
    _open.add(memory)
    if _watched_in != os.getpid():
        _watched_in = os.getpid()
        _watch_multiprocessing()
        if (celery_signals := sys.modules.get("celery.signals")) is not None:
            celery_signals.worker_process_shutdown.connect(_close_all, weak=False)


def discharge(memory: Open) -> None:
    _open.discard(memory)


def forget_parent() -> None:
    """Start afresh in a forked child."""
    _open.clear()
    Runtime.process_is_ending = False
    missed_signals.forget_parent()


def _watch_multiprocessing(_: object = None) -> None:
    """Have the memories closed when this process ends, if it is a `multiprocessing` child.

    A forked `multiprocessing` child leaves without running `atexit`, and so does Celery's.
    """
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


def watch_signals() -> None:
    """Handle SIGTERM, if nobody else does. Only the main thread may."""
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        with suppress(ValueError):
            signal.signal(signal.SIGTERM, _on_sigterm)
    _watch_missed_signals()


def _watch_missed_signals(_: object = None) -> None:
    """Watch for a SIGTERM that the main thread misses, if this is a worker process and our handler is set.

    A spawned worker has its name, but not yet its parent, while it imports the program.
    """
    is_worker = multiprocessing.parent_process() is not None or multiprocessing.current_process().name != "MainProcess"
    if is_worker and _is_awaited():
        missed_signals.watch(_is_awaited)


def _is_awaited() -> bool:
    return signal.getsignal(signal.SIGTERM) is _on_sigterm and not Runtime.process_is_ending


def _on_sigterm(number: int, _frame: object) -> None:
    if signal.getsignal(number) is not _on_sigterm:  # a later handler passes the signal on, and decides what follows
        return
    Runtime.process_is_ending = True
    for memory in list(_open):
        if native.is_held_here(memory.runtime.lock):
            native.start_thread("tieredmem-exit", partial(_signal_again, number, memory.runtime))
            return
    try:
        _finish_all(lambda memory: memory.writer.commit_everything(), _AT_SIGTERM)
    finally:
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)


def _signal_again(number: int, runtime: Runtime) -> None:
    """Wait until the main thread has let go of the lock, or the handler would interrupt itself without end."""
    with runtime.lock:
        os.kill(os.getpid(), number)


def _close_all(**_: Any) -> None:
    Runtime.process_is_ending = True
    _finish_all(lambda memory: [memory.begin_closing(State.EXITING)], _AT_EXIT)


def _finish_all(begin: Callable[[Open], list[Waiter[None]]], patience: float) -> None:
    async def finish() -> None:
        deadline = monotonic() + patience
        for finished in [waiter for memory in list(_open) for waiter in begin(memory)]:
            try:
                if not await finished.wait(deadline - monotonic()):
                    raise TimeoutError("the store is not answering")
                finished.result()
            except (TieredMemError, TimeoutError) as error:
                logger.error("queued writes were lost at exit: %s", error)

    drive(finish())


atexit.register(_close_all)
multiprocessing.util.register_after_fork(_close_all, _watch_multiprocessing)  # a child forgets earlier finalizers
multiprocessing.util.register_after_fork(_close_all, _watch_missed_signals)
