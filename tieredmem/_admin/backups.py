"""A copy of a store's file."""

import asyncio
import os
from contextlib import suppress

from .._engine.engine import Engine
from .._threads.waiting import is_blocking, shielded
from .files import drafting


async def commit_queued(engine: Engine) -> None:
    """Commit the writes that are still in the buffer.

    Those who read the store itself must first let the buffer reach it.
    """
    await engine.runtime.ready()
    if any(buffer.count for buffer in engine.cache.buffers) or engine.writer.line:
        await engine.writer.commit(sync=False)


async def back_up(engine: Engine, target: str | os.PathLike[str]) -> None:
    await commit_queued(engine)
    async with drafting(target, engine.backend.file) as draft:
        if is_blocking():
            return await engine.backend.backup(draft)
        copying = asyncio.ensure_future(engine.backend.backup(draft))
        try:
            await asyncio.shield(copying)
        except asyncio.CancelledError:
            # The copy cannot be stopped, and might make the draft anew after its removal.
            with shielded(), suppress(Exception):
                await copying
            raise
