"""The operating system's own threads, locks and queues, also where gevent has replaced them with greenlets.

asyncio keeps one running loop for each such thread, so a memory's loop in a greenlet would pass for its callers' loop.
"""

import _thread
import importlib
import os
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, cast


def has_greenlets() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def _original(module: str, name: str) -> Any:
    if has_greenlets():
        return sys.modules["gevent.monkey"].get_original(module, name)
    return getattr(importlib.import_module(module), name)


def start_thread(name: str, run: Callable[[], object]) -> None:
    """Start a daemon thread."""
    if has_greenlets():
        _original("_thread", "start_new_thread")(run, ())
    else:
        threading.Thread(target=run, name=name, daemon=True).start()


def make_lock() -> _thread.LockType:
    return cast(_thread.LockType, _original("_thread", "allocate_lock")())


def make_rlock() -> threading.RLock:
    return cast(threading.RLock, _original("_thread", "RLock")())


def make_queue() -> SimpleQueue[Any]:
    return cast(SimpleQueue[Any], _original("queue", "SimpleQueue")())


def is_held_here(lock: threading.RLock) -> bool:
    return bool(lock._is_owned())  # type: ignore[attr-defined]  # noqa: SLF001  as `threading.Condition` asks it


def make_module_lock() -> threading.RLock:
    """Make a lock that lasts as long as the process, and that no other thread holds at a fork."""
    lock = make_rlock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
