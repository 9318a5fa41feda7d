"""A forked child gets new parts for each memory: its own thread and connections, and none of its parent's writes."""

import os
import threading
from contextlib import ExitStack
from typing import Any, Protocol
from weakref import WeakSet

from .._stores.sqlite import slots
from .._threads import native
from . import exits
from .runtime import Runtime


class Forkable(Protocol):
    """An engine."""

    runtime: Runtime

    def start_afresh(self) -> None: ...


_registering = native.make_rlock()
_engines: WeakSet[Forkable] = WeakSet()
_held = threading.local()  # the forking thread's locks
_inherited: list[Any] = []  # never released: finalising a parent's connection would disturb the parent


def register(engine: Forkable) -> None:
    with _registering:
        _engines.add(engine)


def _before() -> None:
    """Wait until no other thread is in the middle of changing anything that the child will keep."""
    _held.locks = locks = ExitStack()
    locks.enter_context(slots.all_closed())
    locks.enter_context(_registering)
    for engine in list(_engines):
        locks.enter_context(engine.runtime.lock)


def _in_parent() -> None:
    _held.locks.close()


def _in_child() -> None:
    _held.locks.close()
    exits.forget_parent()
    for engine in list(_engines):
        _inherited.append(dict(vars(engine)))
        engine.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
