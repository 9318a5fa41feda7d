"""Removes vectors that no long-term memory is left to remove: an erasure takes the records without a word to an index.

Nothing in the store lists the scopes, since such a list would be a trace of erased users. A process looks after those
that it has used, and finds the rest by walking the store: at first, after an erasure, and hourly.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from hashlib import blake2b
from math import inf
from typing import Any

from ... import _checks as checks
from ..._api.namespace import Namespace
from ..._checks import Key
from ..._codec import paths
from ..._layers import RecordSet, Workspace
from ..._layers.copies import VECTOR
from .._search._vectors import STORED
from ._inventory import vector_id
from ._protocol import VectorIndex

logger = logging.getLogger("tieredmem")

_LAYER = b"recall"
_SWEEP_EVERY = 60.0
_WALK_EVERY = 3600.0  # on a server, a process hears only of the erasures of what it has cached
_PATIENCE = 300.0
_MOST_WATCHED = 10_000  # each costs a read of the store on every round
_BATCH = 1024


def scope_of(owner: bytes, name: Key) -> str:
    return blake2b(owner + paths.RESERVED + paths.segment(checks.layer_name(name)), digest_size=16).hexdigest()


def writable(space: Workspace, path: bytes | None = None) -> Namespace:
    """Return a writable handle of the workspace's owner, or of the namespace at `path` in its memory."""
    engine: Any = space.owner[0]
    return Namespace(engine, space.owner[1] if path is None else path, False)


def check_index(index: object) -> None:
    if isinstance(index, type) or not isinstance(index, VectorIndex):
        raise TypeError("index must be a VectorIndex: an object with async add, remove, search, ids and scopes")


class Monitor:
    """What one `TieredMemory` knows of one vector index: whether it answers, and which scopes it has used there."""

    def __init__(self, index: VectorIndex) -> None:
        self._index = index
        self._watched: dict[str, tuple[bytes, Key]] = {}  # no handles, which would keep the engine alive
        self._due: float | None = None
        self._walked = (-inf, 0)  # when, and after how many erasures
        self._failing = False
        self.stalled_until = -inf

    @classmethod
    def of(cls, space: Workspace, index: VectorIndex) -> "Monitor":
        monitors: dict[int, Monitor] = space.kept("vector monitors")
        if id(index) not in monitors:
            monitors[id(index)] = cls(index)
        return monitors[id(index)]

    def failed(self, error: Exception) -> None:
        if not self._failing:  # another's message may hold a password
            logger.warning("the vector index failed (%s); recall uses keywords until it answers", type(error).__name__)
        self._failing = True

    def answered(self) -> None:
        self._failing, self.stalled_until = False, -inf

    def watch(self, space: Workspace, scope: str, name: Key) -> None:
        self._watched.pop(scope, None)
        self._watched[scope] = space.owner[1], name
        if len(self._watched) > _MOST_WATCHED:
            del self._watched[next(iter(self._watched))]
        self._plan(Workspace(writable(space, paths.ROOT), _LAYER))

    def _plan(self, root: Workspace) -> None:
        """Schedule the next round of sweeping.

        The job is the root's, because an erasure cancels the jobs of the namespace that it erases.
        """
        if self._due is None:
            self._due = root.now() + _SWEEP_EVERY
        root.later(f"vector sweep {id(self)}", lambda: self._round(root), due=self._due)

    async def _round(self, root: Workspace) -> None:
        try:
            for scope, entry in list(self._watched.items()):
                records = RecordSet(writable(root, entry[0]), _LAYER, entry[1])
                async with records.in_line("vector index"):
                    if await anext(records.keys(VECTOR), None) is None:
                        async with asyncio.timeout(_PATIENCE):
                            await _remove(self._index, scope, set(await self._index.ids(scope)))
                        if self._watched.get(scope) is entry:
                            del self._watched[scope]
            if root.now() > self._walked[0] + _WALK_EVERY or root.erasures != self._walked[1]:
                walked = root.now(), root.erasures
                await _sweep(root, self._index, within_scopes=False)
                self._walked = walked
        finally:
            self._due = None
            self._plan(root)


async def sweep_index(memory: Namespace, index: VectorIndex) -> int:
    """Remove from `index` every vector that the store no longer has, such as those of erased namespaces.

    It reads all the vectors of the memories that use the index, and is safe while other processes work.

    Args:
        memory: The `TieredMemory` whose long-term memories use the index.
        index: The index. Whatever it holds for another store is removed too.

    Returns:
        How many vectors were removed.

    Raises:
        TypeError: `memory` is not a whole `TieredMemory`, or `index` is not a `VectorIndex`.
        Exception: Whatever the index raises, so a return means that the vectors are gone.
    """
    check_index(index)
    root = Workspace(memory, _LAYER)
    if root.owner[1] != paths.ROOT:
        raise TypeError("sweep_index needs the TieredMemory itself, not a namespace in it")
    return await _sweep(root, index, within_scopes=True)


async def _sweep(root: Workspace, index: VectorIndex, within_scopes: bool) -> int:
    """Remove the scopes that no memory has, and with `within_scopes`, also the vectors that a memory no longer has."""
    # The index is read before the store, so that a vector that arrives meanwhile is not taken for a leftover.
    unclaimed, removed = set(await index.scopes()), 0
    await root.catch_up()
    async for scope, records in _memories(root.owner_namespace):
        is_held = scope in unclaimed
        unclaimed.discard(scope)
        if is_held and within_scopes:
            surplus = set(await index.ids(scope))
            await root.catch_up()
            async for key, (embedder, text_sum, data) in records.items(VECTOR):
                surplus.discard(vector_id(key[1:], embedder, text_sum, len(data) // STORED.itemsize))
            removed += await _remove(index, scope, surplus)
    for scope in unclaimed:
        removed += await _remove(index, scope, set(await index.ids(scope)))
    return removed


async def _memories(namespace: Namespace) -> AsyncIterator[tuple[str, RecordSet]]:
    layer = Workspace(namespace, _LAYER)
    async for name in layer.namespaces():
        yield scope_of(layer.owner[1], name), RecordSet(namespace, _LAYER, name)
    async for child in namespace.namespaces():
        async for found in _memories(namespace.namespace(child)):
            yield found


async def _remove(index: VectorIndex, scope: str, ids: set[int]) -> int:
    listed = [int(id) for id in ids]
    for start in range(0, len(listed), _BATCH):
        await index.remove(scope, listed[start : start + _BATCH])
    return len(listed)
