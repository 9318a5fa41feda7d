"""Keeps a snapshot of a large memory's index in the store, so that a new process need not build the index.

Nothing trusts a snapshot to be current: loading compares each record's version with the store's, and reads again those
that differ. A snapshot is made from the store, never from the index in use, which changes and has rows of forgotten
memories.
"""

import asyncio
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import Stemmer

from ..._codec import paths
from ..._layers import RecordSet
from ..._layers.copies import MEMORY, USES, VECTOR
from ..._layers.snapshots import Head, SnapshotStore
from ..._threads.waiting import offload
from ..._version import __version__
from ...errors import DecodeError, StoreError
from . import _packing
from ._index import LAYOUT, FactIndex
from ._versions import Versions

LEAST_RECORDS = 10_000  # fewer are indexed in a fraction of a second
LEAST_CHANGES, _CHANGED_SHARE = 2000, 64  # reading that many again adds about a fifth to the time of loading
CHECK_EVERY = 300.0
_LULL, _MOST_LULLS = 0.2, 300  # a burst of writes is waited out, for up to a minute
_MOST_FOLLOWED = 512
_JOB = "index snapshot"
_MADE_BY = f"{LAYOUT} {__version__} {Stemmer.version()} {unicodedata.unidata_version} {sys.byteorder}"


@dataclass(slots=True)
class _Activity:
    """What this process knows of how far one memory's snapshot is behind."""

    changes: int = 0
    records: int = 0
    outdated: bool = False  # it is of no use, or has memories that are gone
    checked: float = -inf

    @property
    def enough(self) -> bool:
        return self.changes >= max(LEAST_CHANGES, self.records // _CHANGED_SHARE)


class _Loaded(NamedTuple):
    """An index from a snapshot, brought up to date."""

    facts: FactIndex
    stamps: Versions
    changed: dict[str, int | None]  # the keys that were read again, and their versions


class Snapshots(NamedTuple):
    """Loads one long-term memory's snapshot, and decides when to write it."""

    records: RecordSet
    language: str
    embedder: str | None
    dimensions: int | None = None

    def new_index(self) -> FactIndex:
        return FactIndex(self.language, self.embedder, self.dimensions, self.records.room)

    @property
    def _name(self) -> str:
        """The name of the settings that a snapshot must match.

        It has the room, which decides whether vectors are whole.
        """
        return f"{_MADE_BY} {self.records.room} {self.language} {self.embedder or ''}"

    async def restore(self) -> FactIndex | None:
        store = self.records.snapshots
        head = await store.head()
        if head is None or (loaded := await self._load(store, head)) is None:
            return None
        activity = self._activity()
        activity.records, activity.changes = head.records, max(activity.changes, len(loaded.changed))
        activity.outdated |= loaded.facts.has_dead(self.records.now())
        self._plan(activity, at_once=activity.enough)
        return loaded.facts

    def built(self, records: int) -> None:
        """Note that the index had to be built from that many records, and plan a snapshot if they are many."""
        if records >= LEAST_RECORDS:
            activity = self._activity()
            activity.outdated = True
            self._plan(activity, at_once=True)

    def wrote(self, count: int, urgent: bool) -> None:
        """Count writes, and start a check for a new snapshot once there are enough.

        Counts of uses are not `urgent`: they wait for the next check, so that recalls start no work.
        """
        activity = self._activity()
        activity.changes += count
        if urgent and activity.enough:
            self.records.later(_JOB, self._keep)

    def _activity(self) -> _Activity:
        known: dict[bytes, _Activity] = self.records.kept("snapshot activity")
        key = paths.digest(self.records.address)
        if key not in known:
            if len(known) >= _MOST_FOLLOWED:
                for idle in sorted(known, key=lambda at: known[at].records + known[at].changes)[: len(known) // 2]:
                    del known[idle]
            known[key] = _Activity()
        return known[key]

    def _plan(self, activity: _Activity, at_once: bool) -> None:
        """Schedule a check of whether a snapshot is due.

        An index that the tiers cannot keep is loaded for every call, so this must not make a check for each.
        """
        now = self.records.now()
        if now >= activity.checked + CHECK_EVERY:
            if at_once:
                self.records.later(_JOB, self._keep)
                return
            activity.checked = now
        self.records.later(_JOB, self._keep, due=activity.checked + CHECK_EVERY)

    async def _keep(self) -> None:
        """Write a snapshot if one is due. Checks go on while the memory is large, since any process may delete it."""
        store, activity = self.records.snapshots, self._activity()
        activity.checked, large = self.records.now(), True
        try:
            head = await store.head()
            if head is not None and not (activity.outdated or activity.enough):
                return
            counted = activity.changes
            if (witness := await _key_if_large(store)) is None:
                activity.changes -= counted  # those that came during the count may be what makes it large
                activity.records, activity.outdated, large = 0, False, False
                if head is not None:
                    await store.delete()
                return
            for _ in range(_MOST_LULLS):
                changes = activity.changes
                await asyncio.sleep(_LULL)
                if activity.changes == changes:
                    break
            activity.changes, activity.outdated = 0, True  # if this try fails, the next check makes another
            if (claim := await store.claim(witness)) is not None:
                activity.records, activity.outdated = await self._save(store, claim), False
                activity.checked = self.records.now()
        finally:
            task = asyncio.current_task()
            if large and task is not None and not task.cancelling():  # erasing and closing cancel it
                self.records.later(_JOB, self._keep, due=self.records.now() + CHECK_EVERY)

    async def _save(self, store: SnapshotStore, claim: int) -> int:
        """Write a snapshot of the records as they are now, and return how many it is of."""
        head = await store.head()
        loaded = None if head is None else await self._load(store, head)
        if loaded is None or loaded.facts.has_dead(self.records.now()):
            loaded, index, keys, versions = None, self.new_index(), list[str](), list[int]()
            async for page in store.records(values=True):
                await store.check(claim)
                await store.apply(index, page)
                keys += [key for key, _ in page]
                versions += [record.version for _, record in page]
        else:
            index, (keys, versions) = loaded.facts, await offload(loaded.stamps.without, loaded.changed)
            for key, version in loaded.changed.items():
                if version is not None:
                    keys.append(key)
                    versions.append(version)

        def pack() -> Iterator[bytes]:
            stamps = Versions.of(keys, versions)
            return _packing.to_parts(index.to_arrays() | {"versions": stamps.versions, "keys": stamps.keys})

        if index.ids:
            expires = float(index["expires"].max())
            await store.write(claim, self._name, await offload(pack), len(keys), expires)
        return len(keys)

    async def _load(self, store: SnapshotStore, head: Head) -> _Loaded | None:
        """Load a snapshot, and bring it up to date with the store.

        Returns None if the snapshot is foreign, damaged, or so old that building is better.
        """
        if head.name != self._name:
            return None
        try:
            arrays, index = await _packing.from_parts(store.parts(head)), self.new_index()
            stamps = Versions(arrays["versions"], arrays["keys"])
            stale, _ = await asyncio.gather(store.keys_by_version(stamps.unknown), offload(index.from_arrays, arrays))
            keys = await offload(lambda: _with_companions([*stale, *stamps.unseen()]))
            if len(keys) > len(stamps.versions):
                return None
            changed: dict[str, int | None] = {}
            async for page in store.records_of(keys):
                await store.apply(index, page)
                changed.update((key, record and record.version) for key, record in page)
        except (DecodeError, StoreError, ValueError, TypeError, LookupError):  # a build meets the store's own faults
            return None
        return None if index.needs_rebuild else _Loaded(index, stamps, changed)


def _with_companions(keys: list[str]) -> list[str]:
    """Return the keys in order, with those of each memory's uses and vector.

    The index drops uses and vectors that do not match their memory, so they are read again with it.
    """
    return sorted({*keys, *(kind + key[1:] for key in keys if key[0] == MEMORY for kind in (USES, VECTOR))})


async def _key_if_large(store: SnapshotStore) -> str | None:
    count = 0
    async for page in store.records(values=False):
        if page and (count := count + len(page)) >= LEAST_RECORDS:
            return page[-1][0]
    return None


def note_writes(language: str, embedder: str | None, records: RecordSet, count: int, urgent: bool) -> None:
    Snapshots(records, language, embedder).wrote(count, urgent)
