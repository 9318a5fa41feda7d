"""Where a record set keeps a snapshot of its index: one head, and the parts that it lists, in hidden entries.

A snapshot holds traces of the records, so whatever must leave none deletes all of these entries: forgetting, clearing,
erasing and scrubbing. A writer commits a *claim* among them before it reads any record, and each of its writes requires
that claim. So a snapshot of a state from before such a deletion cannot land after it.
"""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from .._api.handle import Handle
from .._core.atomics import Snapshot
from .._core.delta import op_size, pending_keys
from .._core.index import SNAPSHOT, SNAPSHOT_TAG, Index
from .._engine.engine import Engine
from .._engine.read.scans import PAGE
from .._engine.services.jobs import Erased
from .._model import Clear, Op, Put, Record, versions
from .._stores.sqlite.versions import keys_by_version
from .._threads.waiting import offload
from ..errors import DecodeError

Page = Sequence[tuple[str, Record | None]]

PART_BYTES = 2**19  # is encoded, encrypted and checked in about a millisecond
_HEAD, _CLAIM = "head", "claim"
_CLAIM_RESPECTED = 60.0  # seconds, after which its writer may have stopped
_CLAIM_KEPT = 86400.0
_PARTS_A_READ = 4
_IMPORTANCE = 0.001


class Head(NamedTuple):
    """Describes a whole snapshot."""

    name: str  # says what kind of index it is of
    claim: int
    checksums: list[int]  # of its parts
    written: float
    records: int


class SnapshotStore(Handle):
    """A record set's snapshot, and the reads of its records that a snapshot needs. The tiers keep none of either."""

    __slots__ = ("_records",)

    def __init__(self, engine: Engine, records: bytes, readonly: bool) -> None:
        super().__init__(engine, records + SNAPSHOT, readonly)
        self._records = records

    async def head(self) -> Head | None:
        record = (await self._engine.keys.peek_many(self._path, [_HEAD]))[_HEAD]
        try:
            return None if record is None else Head(*self._engine.cache.decode(record.data))
        except (DecodeError, TypeError):
            return None

    async def parts(self, head: Head) -> AsyncIterator[bytes]:
        """Yield a snapshot's parts in order. Raises `DecodeError` if one is damaged or gone."""
        keys = [_part_key(head.claim, number) for number in range(len(head.checksums))]
        for start in range(0, len(keys), _PARTS_A_READ):
            some = keys[start : start + _PARTS_A_READ]
            found = await self._engine.keys.peek_many(self._path, some)
            for key, checksum in zip(some, head.checksums[start:], strict=False):
                part = None if (record := found[key]) is None else self._engine.cache.decode(record.data)
                if type(part) is not bytes or crc32(part) != checksum:
                    raise DecodeError("a part of a snapshot is damaged or gone")
                yield part

    async def claim(self, witness: str) -> int | None:
        """Take the right to write a snapshot, and return the claim's version.

        Returns None if another has just taken it, or if `witness` is gone. That is a record's key, which an erasure
        takes.
        """
        now = self._engine.cache.now()
        put = self._put(_CLAIM, now, now + _CLAIM_KEPT)

        def compute(state: Snapshot) -> tuple[Sequence[Op], bool]:
            held = state.get(self._path, _CLAIM, now)
            free = held is None or not 0 <= now - (held.expires - _CLAIM_KEPT) < _CLAIM_RESPECTED
            return ([put], True) if free and state.get(self._records, witness, now) else ((), False)

        mine = self._path, _CLAIM
        if not await self._atomically("batch", compute, False, [mine, (self._records, witness)], [mine]):
            return None
        await self._engine.feed.catch_up(self._records)  # the tiers may hold a record that was deleted before the claim
        assert put.record is not None
        return put.record.version

    async def check(self, claim: int) -> None:
        """Raise `Erased` if the claim is known to be lost, which spares the rest of the work."""
        record = (await self._engine.keys.peek_many(self._path, [_CLAIM]))[_CLAIM]
        if record is None or record.version != claim:
            raise Erased

    async def write(self, claim: int, name: str, parts: Iterable[bytes], records: int, expires: float) -> None:
        """Store a new snapshot in place of the old one, and give up the claim.

        The old snapshot stands until the new one is whole. Raises `Erased` if the claim is lost.
        """
        pages = self._engine.scans.pages(self._path, "", values=False)
        old, head = {key async for page in pages for key, _ in page} - {_HEAD, _CLAIM}, await self.head()
        in_use = set() if head is None else {key for key in old if key.startswith(_part_key(head.claim, ""))}
        await self._commit(claim, [Put(self._path, key, None) for key in old - in_use])  # of writers that stopped
        checksums: list[int] = []
        for part in parts:
            await self._commit(claim, [self._put(_part_key(claim, len(checksums)), part, expires)])
            checksums.append(crc32(part))
        new = self._put(_HEAD, list(Head(name, claim, checksums, self._engine.cache.now(), records)), expires)
        await self._commit(claim, [new, *(Put(self._path, key, None) for key in (*in_use, _CLAIM))])

    def _put(self, key: str, value: Any, expires: float) -> Put:
        data = self._engine.codec.encode(value)
        return Put(self._path, key, Record(data, versions.next(), expires, _IMPORTANCE, tags=(SNAPSHOT_TAG,)))

    async def _commit(self, claim: int, puts: list[Put]) -> None:
        def compute(state: Snapshot) -> tuple[Sequence[Op], None]:
            held = state.get(self._path, _CLAIM, 0.0)
            if held is None or held.version != claim:
                raise Erased
            return puts, None

        writes = [(self._path, put.key) for put in puts]
        await self._atomically("batch", compute, False, [(self._path, _CLAIM)], writes, size=sum(map(op_size, puts)))
        with self._engine.runtime.lock:
            for address in writes:
                self._engine.tiers.discard(*address)

    async def delete(self) -> None:
        """Delete the snapshot, if there is one.

        It writes nothing if an erasure came first, since even a deletion puts the path in the feed.
        """

        def compute(state: Snapshot) -> tuple[Sequence[Op], None]:
            return [Clear(self._path)] if state.get(self._path, _HEAD, 0.0) else [], None

        await self._atomically("clear", compute, False, [(self._path, _HEAD)])

    def records(self, values: bool) -> AsyncIterator[list[tuple[str, Record]]]:
        """Yield pages of the live records, in key order."""
        return self._engine.scans.pages(self._records, "", values)

    async def records_of(self, keys: Sequence[str]) -> AsyncIterator[Page]:
        """Yield pages of the records with these keys, in the order of the keys, which must be sorted."""
        for start in range(0, len(keys), PAGE):
            yield sorted((await self._engine.keys.peek_many(self._records, keys[start : start + PAGE])).items())

    async def apply(self, index: Index, page: Page) -> None:
        await offload(self._engine.indexes.apply, index, page)

    async def keys_by_version(self, choose: Callable[[str, str], Sequence[int]]) -> list[str]:
        """Return the keys of the records that `choose` picks by their versions.

        On a thread, `choose` gets all versions and a number for each, and returns some numbers.
        Both of its arguments are joined by commas. It may be called for one share of the records after another. Keys
        whose writes are still queued may be returned whatever it says.
        """
        engine, keys = self._engine, list[str]()
        if engine.backend.file is not None:
            with engine.runtime.lock:
                keys += pending_keys(engine.cache.deltas(self._records), self._records)
            return keys + await offload(keys_by_version, engine.backend.file, self._records, choose)
        async for page in self.records(values=False):
            listed = ",".join([str(record.version) for _, record in page]), ",".join(map(str, range(len(page))))
            keys += [page[number][0] for number in await offload(choose, *listed)]
        return keys


def _part_key(claim: int, number: int | str) -> str:
    return f"{claim:x} {number}"
