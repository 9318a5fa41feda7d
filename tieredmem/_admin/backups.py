"""A copy of a store's file."""

import asyncio
import os
from contextlib import suppress

import anyio

from .._engine.engine import Engine
from .files import drafting


async def commit_queued(engine: Engine) -> None:
    """Those who read the store itself must first let the buffer reach it."""
    await engine.runtime.ready()
    if engine.cache.buffer.count or engine.writer.line:
        await engine.writer.commit(sync=False)


async def back_up(engine: Engine, target: str | os.PathLike[str]) -> None:
    await commit_queued(engine)
    async with drafting(target, engine.backend.file) as draft:
        copying = asyncio.ensure_future(engine.backend.backup(draft))
        try:
            await asyncio.shield(copying)
        except asyncio.CancelledError:
            # The copy cannot be stopped, and might make the draft anew after its removal.
            with anyio.CancelScope(shield=True), suppress(Exception):
                await copying
            raise
