"""What the adapters need from the memory behind a namespace: its feed, its classes and blocking calls."""

from collections.abc import Callable, Coroutine
from enum import Enum
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

from .._api import epochs
from .._api.handle import scope_of
from .._api.namespace import Namespace
from .._codec import paths
from .._engine.feed import REACHABLE

P = ParamSpec("P")
T = TypeVar("T")


def checked(namespace: Namespace) -> Namespace:
    if not isinstance(namespace, Namespace):
        raise TypeError(f"expected a TieredMemory or one of its namespaces, not {type(namespace).__name__}")
    return namespace


def imply_enums(namespace: Namespace, *modules: ModuleType) -> tuple[type[Enum], ...]:
    """Let the memory store the members of every enum in a framework's `modules`, and return those enums."""
    classes = scope_of(checked(namespace)).engine.codec.classes
    found = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    enums = tuple(cls for cls in found if issubclass(cls, Enum) and cls.__members__)
    for cls in enums:
        classes.imply(cls)
        for member in cls:
            if hasattr(member.value, "_fields"):  # the values of Telegram's accent colours are named tuples
                classes.imply(type(member.value))
    return enums


async def catch_up(namespace: Namespace) -> None:
    """Take in what other workers have written to the namespace.

    A user's next message may reach this worker sooner than the feed's next poll.
    """
    engine, path, _ = scope_of(namespace)
    await engine.feed.catch_up(REACHABLE if paths.spans_partitions(path) else path)


async def is_erased_since(namespace: Namespace, epoch: int) -> bool:
    engine, path, _ = scope_of(namespace)
    return not await epochs.holds(engine, path, epoch)


async def commit(namespace: Namespace) -> None:
    """Let other workers see what is queued, without a sync. If the store fails, it stays queued."""
    await scope_of(namespace).engine.writer.commit_quietly()


def blocking(namespace: Namespace, call: Callable[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs) -> T:
    """Drive `call` on this thread. It may await only the memory."""
    return scope_of(namespace).engine.runtime.block(call(*args, **kwargs))


def blocking_on_loop(namespace: Namespace, call: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
    """Run `call`, which needs an event loop, on the memory's own, and wait for it on this thread."""
    runtime = scope_of(namespace).engine.runtime
    return runtime.block(runtime.call(call, *args))
