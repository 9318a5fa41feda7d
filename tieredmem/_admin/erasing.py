"""Erasing a namespace, and taking what was deleted out of the files."""

from collections.abc import Awaitable, Callable
from time import perf_counter

from .._codec import paths
from .._core.index import SNAPSHOT, SNAPSHOT_TAG
from .._engine.engine import Engine
from .._model import Clear, Erase
from .._threads.waiting import pause


async def erase(engine: Engine, path: bytes, scrub: bool, elsewhere: Callable[[], Awaitable[None]]) -> None:
    """Erase a namespace and all below it, and with `scrub`, wipe them from the files.

    `elsewhere` removes what belongs to the namespace and lies outside it.
    """
    started = perf_counter()
    with engine.runtime.lock:
        engine.jobs.cancel_under(path)
        for log in list(engine.writer.erasure_logs.values()):
            log.append(path)
        committed = engine.writer.write_all((Erase(path),), durable=True)
    if committed is not None:
        await committed
    engine.meter.time("erase", "l3", perf_counter() - started)
    # Another process places the erasure in its own time only so exactly, and must not take a later write for earlier.
    certain_at = perf_counter() + engine.backend.erasure_margin
    await engine.runtime.ready()
    if path != paths.ROOT:
        await elsewhere()
    await engine.backend.forget(path)
    if scrub or engine.backend.file is None:  # otherwise a later scrub does it
        await engine.warmer.forget()
    if scrub:
        await engine.scrubber.scrub(path)
    while (left := certain_at - perf_counter()) > 0:
        await pause(left)


async def scrub(engine: Engine) -> None:
    await engine.runtime.ready()
    if engine.backend.file is not None:
        await engine.sweeper.sweep()
        await engine.warmer.forget()
        await engine.writer.commit(sync=True)
        await _delete_snapshots(engine)  # only now, so that one that is begun afterwards sees our deletions
        await engine.scrubber.scrub(None)


async def _delete_snapshots(engine: Engine) -> None:
    """Delete the snapshots of all indexes.

    An index's snapshot may hold traces of what has been deleted since it was made.
    """
    after: bytes | None = None
    while True:
        await engine.runtime.ready()
        found, after = await engine.store.tagged(paths.ROOT, SNAPSHOT_TAG, after)
        clears = [Clear(path) for path in found if path.endswith(SNAPSHOT)]
        if clears and (committed := engine.writer.write_all(clears, durable=True)) is not None:
            await committed
        if after is None:
            return
