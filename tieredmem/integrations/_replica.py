"""Keeps a dict that a framework holds in step with a stored one, which other workers change too.

Both sides are compared with `base`, what they last agreed on, and only the keys that one side changed go to the other.
So a worker never writes what it merely holds. Its writes also require the epoch in which it read, so nothing that it
held at an erasure is stored after it.
"""

import asyncio
from collections.abc import Callable, Mapping, MutableMapping
from copy import deepcopy
from typing import Any

from .._api.namespace import Namespace
from .._layers import catch_up
from ..errors import ConflictError, EncodeError, LimitError
from ._changes import ABSENT, Changes, apply, between, same

_UNKNOWN = -1


class Replica:
    """A framework's own copy of some stored data, kept in step with the store.

    With `keep_empty`, a dict is stored even if it holds nothing, because the framework lists its owners.
    """

    __slots__ = (
        "_base", "_defaults", "_durable", "_exists", "_home", "_keep_empty", "_key", "_turn", "_unsaved", "_version",
        "epoch",
    )  # fmt: skip

    def __init__(
        self, home: Namespace, key: str, defaults: Callable[[], Mapping[Any, Any]], durable: bool, keep_empty: bool
    ) -> None:
        self._home = home
        self._key = key
        self._defaults = defaults
        self._durable = durable
        self._keep_empty = keep_empty
        self._exists = False  # in the store, when the two sides last agreed
        self._base = dict(defaults())
        self._version: int | None = _UNKNOWN
        self._unsaved: tuple[Changes, int | None] | None = None  # with the epoch that they were made in
        self._turn = asyncio.Lock()
        self.epoch: int | None = None

    async def refresh(self, held: MutableMapping[Any, Any]) -> None:
        """Bring others' changes into `held`. A key that both sides changed keeps this side's value."""
        async with self._turn:
            epoch = await self._home.epoch()
            entry = await self._home.entry(self._key)
            version = entry.version if entry else None
            if (epoch, version) == (self.epoch, self._version):
                return
            stored = {**self._defaults(), **(entry.value if entry else {})}
            if self.epoch in (epoch, None):
                theirs = between(self._base, stored)
                theirs = {k: v for k, v in theirs.items() if same(self._base.get(k, ABSENT), held.get(k, ABSENT))}
            else:
                theirs = between(held, stored)
            apply(_copied(theirs), held)
            try:
                # The framework copies `held` and then starts a task to save the copy. One that is already waiting to
                # start has a copy from before this refresh, so it must find the base and epoch from before it too.
                await asyncio.sleep(0)
            finally:
                self._base, self._version, self.epoch, self._exists = stored, version, epoch, entry is not None

    async def save(self, held: Mapping[Any, Any]) -> bool:
        """Store what has changed in `held`. False if that was discarded because of an erasure."""
        changes = _copied(between(self._base, held))
        self._unsaved = (changes, self.epoch) if self._needs_write(changes) else None
        return await self.retry()

    async def retry(self) -> bool:
        """Store what the last `save` could not."""
        if self._unsaved is None:
            return True
        changes, epoch = self._unsaved
        async with self._turn:
            if epoch is None:
                epoch = self.epoch = await current_epoch(self._home)
                self._unsaved = changes, epoch
            refusal = None
            try:
                stored = await self._merge(changes, epoch)
            except (EncodeError, LimitError) as error:
                # One bad value must not hold back the others. It still differs from the base, so it is tried again.
                refusal = error
                changes = {key: value for key, value in changes.items() if self._storable(key, value)}
                stored = not self._needs_write(changes) or await self._merge(changes, epoch)
            self._unsaved = None
            if stored:
                apply(changes, self._base)
                self._version, self._exists = _UNKNOWN, True
            if refusal is not None:
                raise refusal
            return stored

    async def drop(self) -> None:
        async with self._turn:
            self._base, self._version, self._unsaved, self._exists = dict(self._defaults()), _UNKNOWN, None, False
            await self._home.delete(self._key, durable=self._durable)

    def start_over(self, held: Mapping[Any, Any]) -> None:
        """Take `held` as the new base, so that only what changes from here on is stored.

        This is for a dict that cannot be refreshed after an erasure.
        """
        self._base, self.epoch = deepcopy(dict(held)), None

    def _needs_write(self, changes: Changes) -> bool:
        return bool(changes) or (self._keep_empty and not self._exists)

    async def _merge(self, changes: Changes, epoch: int) -> bool:
        return await merge(self._home, self._key, changes, epoch, self._durable, self._keep_empty)

    def _storable(self, key: Any, value: Any) -> bool:
        try:
            if value is not ABSENT:
                self._home.batch().set(self._key, {key: value})  # encodes, and is never applied
        except (EncodeError, LimitError):
            return False
        return True


async def current_epoch(home: Namespace) -> int:
    await catch_up(home)
    return await home.epoch()


async def merge(
    home: Namespace, key: str, changes: Changes, epoch: int, durable: bool, keep_empty: bool = False
) -> bool:
    """Change a stored dict atomically, unless it has been erased since `epoch`. Tells whether it did."""
    while True:
        entry = await home.entry(key)
        value = entry.value if entry else {}
        apply(changes, value)
        try:
            async with home.batch(durable) as batch:
                batch.require(epoch=epoch)
                batch.require(key, entry.version if entry else None)
                if value or keep_empty:
                    batch.set(key, value)
                else:
                    batch.delete(key)
        except ConflictError:
            if await _erased(home, epoch):
                return False
        else:
            return True


async def _erased(home: Namespace, epoch: int) -> bool:
    # Asking for the epoch would begin a new one, which would put the erased user's id back in the store.
    try:
        async with home.batch(durable=False) as batch:
            batch.require(epoch=epoch)
    except ConflictError:
        return True
    return False


def _copied(changes: Changes) -> Changes:
    return {key: value if value is ABSENT else deepcopy(value) for key, value in changes.items()}
