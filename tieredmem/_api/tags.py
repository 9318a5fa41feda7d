"""Deleting the entries that carry a tag."""

from collections.abc import Sequence

from .._codec import paths
from .._engine.engine import Engine
from .._model import Invalidate, Op


async def invalidate_below(engine: Engine, path: bytes, tag: str) -> None:
    """Queue the deletions for a namespace and for all below it."""
    # The notice keeps loads that are under way from being stored, and its commit puts our own entries in the store.
    await _write(engine, (Invalidate(path, tag), Invalidate(path + paths.BELOW, tag)), commit=True)
    async for found in engine.scans.tagged(path, tag):
        await _write(engine, [Invalidate(below, tag) for below in found], commit=False)


async def _write(engine: Engine, ops: Sequence[Op], commit: bool) -> None:
    if (waiter := engine.writer.write_all(ops, False, commit)) is not None:
        await waiter
