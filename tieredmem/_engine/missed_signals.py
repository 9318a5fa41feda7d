"""Sends a `multiprocessing` worker its SIGTERM again, if its main thread has slept through it.

Python runs a handler between two bytecodes of the main thread. A signal that comes just before that thread blocks
therefore waits until it wakes. A pool's worker then never does, and `Pool.terminate` would wait for it for ever.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from .._threads import native

_GRACE = 0.2  # seconds

_pipe: tuple[int, int] | None = None


def watch(is_unhandled: Callable[[], bool]) -> None:
    """Start a thread that repeats a SIGTERM that the main thread has missed.

    It does nothing off the main thread, or if an event loop has the process's one wake-up descriptor.
    """
    global _pipe
    if _pipe is not None or threading.current_thread() is not threading.main_thread():
        return
    if (taken := signal.set_wakeup_fd(-1)) != -1:
        signal.set_wakeup_fd(taken)
        return
    reading, writing = _pipe = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    native.start_thread("tieredmem-signals", partial(_repeat, reading, threading.get_ident(), is_unhandled))


def _repeat(reading: int, main: int, is_unhandled: Callable[[], bool]) -> None:
    with suppress(OSError):  # a program may close all its descriptors
        while numbers := os.read(reading, 64):
            if signal.SIGTERM in numbers:
                time.sleep(_GRACE)
                if is_unhandled():
                    signal.pthread_kill(main, signal.SIGTERM)


def forget_parent() -> None:
    """Close the wake-up pipe in a forked child, whose signals must not reach its parent."""
    global _pipe
    if _pipe is not None:
        if (taken := signal.set_wakeup_fd(-1)) != _pipe[1]:
            signal.set_wakeup_fd(taken)
        for descriptor in _pipe:
            os.close(descriptor)
        _pipe = None
