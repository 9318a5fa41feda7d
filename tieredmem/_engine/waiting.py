"""Ways to wait for shared work such that one waiter's cancellation is nobody else's business.

Each waiter has a future of its own; the work runs in a task that no caller owns.
"""

import asyncio
import copy
from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

from ..errors import StoreError
from ..metrics._stats import Counts

T = TypeVar("T")


def release(waiters: Iterable[asyncio.Future[Any]], result: Any = None) -> None:
    for waiter in waiters:
        if not waiter.done() and not waiter.get_loop().is_closed():
            waiter.set_result(result)


def fail(waiters: Iterable[asyncio.Future[Any]], error: Exception) -> None:
    """Each gets its own copy of one of our errors, since raising one object many times piles up its traceback."""
    for waiter in waiters:
        if not waiter.done() and not waiter.get_loop().is_closed():
            own = copy.copy(error)
            own.__cause__ = error.__cause__
            waiter.set_exception(own)


async def at_most(seconds: float, waiter: asyncio.Future[Any]) -> bool:
    """Whether `waiter` succeeded in time. It is cancelled if it has not finished."""
    try:
        await asyncio.wait((waiter,), timeout=seconds)
    finally:
        finished = not waiter.cancel()
        succeeded = finished and not waiter.cancelled() and waiter.exception() is None
    return succeeded


async def counted(counts: Counts, read: Awaitable[T]) -> T:
    """Await a read of the store, and count its failure."""
    try:
        return await read
    except StoreError:
        counts.read_errors += 1
        raise
