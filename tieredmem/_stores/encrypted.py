"""Any store, with values encrypted on their way in and decrypted on their way out."""

import asyncio
from collections.abc import Awaitable, Collection, Iterable, Sequence
from dataclasses import replace

from .._codec import paths
from .._codec.cipher import Cipher, Ring
from .._model import (
    Address,
    Append,
    Candidate,
    Commit,
    Committed,
    Conflict,
    Erasure,
    FeedPage,
    Following,
    Item,
    LogPage,
    Op,
    Position,
    Put,
    Record,
    Survey,
)
from .protocol import Store

_OPS_A_TURN = 512  # of the event loop


class EncryptedStore:
    """A `Store` around a `Store`.

    A value is bound to its path and key. Logs have paths of their own, so an item cannot pass for an entry.
    """

    def __init__(self, store: Store, cipher: Cipher) -> None:
        self._store = store
        self._cipher = cipher
        self.shared = store.shared
        self.selective = store.selective
        self.reads_in_turn = store.reads_in_turn

    async def open(self, ring: Ring = ()) -> Position:
        return await self._store.open(self._cipher.ring)

    async def commit(self, commit: Commit) -> Committed | Conflict:
        ops: list[Op] = []
        for start in range(0, len(commit.ops), _OPS_A_TURN):
            if start:
                await asyncio.sleep(0)
            ops += self._encrypted(commit.ops[start : start + _OPS_A_TURN])
        outcome = await self._store.commit(replace(commit, ops=ops, ring=self._cipher.ring))
        if isinstance(outcome, Conflict):
            return outcome._replace(entries={at: each and self._open(at, each) for at, each in outcome.entries.items()})
        return outcome

    def _encrypted(self, ops: Iterable[Op]) -> list[Op]:
        encrypt, encrypted = self._cipher.encrypt, []
        for op in ops:
            if type(op) is Put and op.record is not None:
                data = encrypt(op.record.data, paths.order((op.path, op.key)))
                op = Put(op.path, op.key, tuple.__new__(Record, (data, *op.record[1:])))
            elif type(op) is Append:
                place = paths.order((op.path, op.key))
                op = Append(op.path, op.key, [Item(encrypt(item.data, place)) for item in op.items], op.now, op.expires)
            encrypted.append(op)
        return encrypted

    def _open(self, address: Address, record: Record) -> Record:
        return tuple.__new__(Record, (self._cipher.decrypt(record.data, paths.order(address)), *record[1:]))

    async def read(self, addresses: Sequence[Address]) -> dict[Address, Record]:
        return {at: self._open(at, record) for at, record in (await self._store.read(addresses)).items()}

    async def scan(
        self, path: bytes, prefix: str, after: str | None, limit: int, values: bool
    ) -> tuple[list[tuple[str, Record]], bool]:
        page, more = await self._store.scan(path, prefix, after, limit, values)
        return [(key, self._open((path, key), record)) for key, record in page], more

    async def read_log(
        self, address: Address, writer: int, limit: int, after: int = 0, before: int | None = None, reverse: bool = True
    ) -> LogPage:
        page, place = await self._store.read_log(address, writer, limit, after, before, reverse), paths.order(address)
        for item in page.items:
            item.data = self._cipher.decrypt(item.data, place)
        return page

    # The rest carry no values.

    @property
    def shards(self) -> int:
        return self._store.shards

    @property
    def largest_commit(self) -> float:
        return self._store.largest_commit

    @property
    def usual_commit(self) -> float:
        return self._store.usual_commit

    def sync(self, shard: int) -> Awaitable[object]:
        return self._store.sync(shard)

    @property
    def held_up(self) -> bool:
        return self._store.held_up

    def shard_of(self, path: bytes) -> int:
        return self._store.shard_of(path)

    async def close(self) -> None:
        await self._store.close()

    def count(self, path: bytes, prefix: str, now: float) -> Awaitable[int]:
        return self._store.count(path, prefix, now)

    def children(self, path: bytes, after: bytes | None, limit: int, now: float) -> Awaitable[list[bytes]]:
        return self._store.children(path, after, limit, now)

    def tagged(self, path: bytes, tag: str, after: bytes | None) -> Awaitable[tuple[list[bytes], bytes | None]]:
        return self._store.tagged(path, tag, after)

    def log_names(self, path: bytes, after: str | None, limit: int) -> Awaitable[list[str]]:
        return self._store.log_names(path, after, limit)

    def read_feed(self, position: Position, writer: int, following: Following | None = None) -> Awaitable[FeedPage]:
        return self._store.read_feed(position, writer, following)

    def erasures(self, written: Collection[bytes], since: float, writer: int) -> Awaitable[list[Erasure]]:
        return self._store.erasures(written, since, writer)

    def survey(self, expired_before: float) -> Awaitable[Survey]:
        return self._store.survey(expired_before)

    def candidates(self, limit: int) -> Awaitable[list[Candidate]]:
        return self._store.candidates(limit)
