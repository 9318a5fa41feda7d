"""A lock across tasks and processes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from .._engine.engine import Engine
from .._engine.services.locks import Hold
from ..errors import LockLostError, TieredMemError


class Lease:
    """What `async with namespace.lock(name)` gives. Pass it to `Batch.require` to fence a write."""

    __slots__ = ("_engine", "_hold")

    def __init__(self, engine: Engine, hold: Hold) -> None:
        self._engine = engine
        self._hold = hold

    @property
    def lost(self) -> bool:
        """Whether it is known to have run out or been released."""
        return self._hold.lost


def hold_of(lease: Lease, engine: Engine) -> Hold | None:
    """None if it is another memory's."""
    return lease._hold if lease._engine is engine else None  # noqa: SLF001  a lease is opaque to users


@asynccontextmanager
async def locked(engine: Engine, path: bytes, name: str, ttl: float, timeout: float | None) -> AsyncIterator[Lease]:
    await engine.runtime.ready()
    hold = engine.locks.hold(path, name, ttl)
    await hold.acquire(timeout)
    try:
        yield Lease(engine, hold)
    except BaseException:
        with suppress(TieredMemError):  # the body's error says more
            await _release(hold)
        raise
    if not (await _release(hold) or hold.erased_by_holder):
        raise LockLostError(f"the lock's lease of {ttl:g} s ran out, or was erased, while it was held")


async def _release(hold: Hold) -> bool:
    released = hold.release()
    with anyio.CancelScope(shield=True):
        await asyncio.shield(released)
    return released.result()
