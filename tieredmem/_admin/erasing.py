"""Erasing a namespace, and taking what was deleted out of the files."""

from time import perf_counter

from .._codec import paths
from .._engine.engine import Engine
from .._model import Erase


async def erase(engine: Engine, path: bytes, scrub: bool) -> None:
    started = perf_counter()
    if engine.runtime.serves():
        engine.jobs.cancel_under(path)
        engine.locks.erasing(path)
    # Shards can refuse a commit apart, and an erasure that reaches them all must not be sent to one twice.
    alone = engine.store.shards != 1 and paths.spans_partitions(path)
    if (committed := engine.writer.write_all((Erase(path, alone * engine.writer.room),), durable=True)) is not None:
        await committed
    engine.meter.time("erase", "l3", perf_counter() - started)
    await engine.runtime.ready()
    await engine.backend.forget(path)
    if scrub or engine.backend.file is None:  # otherwise a later scrub does it
        await engine.warmer.forget()
    if scrub:
        await engine.runtime.ready()
        await engine.scrubber.scrub(path)


async def scrub(engine: Engine) -> None:
    await engine.runtime.ready()
    if engine.backend.file is not None:
        await engine.sweeper.sweep()
        await engine.warmer.forget()
        await engine.writer.commit(sync=True)
        await engine.runtime.ready()
        await engine.scrubber.scrub(None)
