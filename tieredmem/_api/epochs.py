"""A namespace's epoch is the version of a hidden entry, which an erasure deletes like any other."""

from collections.abc import Sequence

from .._codec import paths
from .._core.atomics import Atomic, Snapshot
from .._engine.engine import Engine
from .._model import NEVER, Op, Put
from .._threads.waiting import Waiter

EPOCH_KEY = "epoch"


async def current(engine: Engine, owner: bytes) -> int:
    known = await engine.keys.peek(owner + paths.EPOCH, EPOCH_KEY)
    return await begin(engine, owner) if known is None else known.version


async def holds(engine: Engine, owner: bytes, epoch: int) -> bool:
    """Tell whether `owner` is still in that epoch. Unlike `current`, this stores nothing in an erased namespace."""
    known = await engine.keys.peek(owner + paths.EPOCH, EPOCH_KEY)
    return known is not None and known.version == epoch


async def begin(engine: Engine, owner: bytes) -> int:
    """Store a new epoch for `owner`, unless another process has just done so, and return the stored one."""
    address = owner + paths.EPOCH, EPOCH_KEY
    fresh = engine.cache.make_record(engine.codec.encode(None), NEVER, 0.5, (), False)

    def compute(state: Snapshot) -> tuple[Sequence[Op], int]:
        stored = state.get(*address, 0.0)
        return ((Put(*address, fresh),), fresh.version) if stored is None else ((), stored.version)

    atomic = Atomic(address[0], (address,), compute, Waiter())
    epoch: int = await engine.writer.atomically(atomic, durable=False)
    return epoch
