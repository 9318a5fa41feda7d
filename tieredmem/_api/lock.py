"""A lock across tasks and processes."""

from contextlib import nullcontext, suppress

from .._engine.engine import Engine
from .._engine.services.locks import Hold
from .._threads.waiting import shielded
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
    """Return the hold behind a lease, or None if the lease is another memory's."""
    return lease._hold if lease._engine is engine else None  # noqa: SLF001  a lease is opaque to users


class Locked:
    """One use of a lock."""

    def __init__(self, engine: Engine, path: bytes, name: str, ttl: float, timeout: float) -> None:
        self._engine = engine
        self._address = path, name
        self._ttl = ttl
        self._timeout = timeout
        self._hold: Hold | None = None

    async def __aenter__(self) -> Lease:
        return await self.enter(None)

    async def enter(self, owner: object) -> Lease:
        await self._engine.runtime.ready()
        if self._hold is not None:
            raise RuntimeError("what lock() returns is for one use; call it again")
        self._hold = self._engine.locks.hold(*self._address, self._ttl, owner)
        await self._hold.acquire(self._timeout)
        return Lease(self._engine, self._hold)

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._hold is not None
        released = self._hold.release()
        if kind is GeneratorExit and self._hold.has_lost_its_loop:  # the collector is closing its task
            return
        with suppress(TieredMemError) if kind else nullcontext():  # the body's error says more
            with shielded():
                await released.wait()
            if not released.result():
                raise LockLostError(f"the lock's lease of {self._ttl:g} s ran out while it was held")
