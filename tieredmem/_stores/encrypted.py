"""Any store, with values encrypted on their way in and decrypted on their way out."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .._codec import paths
from .._codec.cipher import Cipher
from .protocol import Address, Append, Commit, Item, LogPage, Op, Put, Receipt, Record, Refusal, Store

_OPS_A_TURN = 512  # of the event loop


class EncryptedStore:
    """A value is bound to its path and key. Logs have paths of their own, so an item cannot pass for an entry."""

    def __init__(self, store: Store, cipher: Cipher) -> None:
        self._store = store
        self._cipher = cipher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def commit(self, commit: Commit) -> Receipt | Refusal:
        ops: list[Op] = []
        for start in range(0, len(commit.ops), _OPS_A_TURN):
            if start:
                await asyncio.sleep(0)
            ops += self._encrypted(commit.ops[start : start + _OPS_A_TURN])
        outcome = await self._store.commit(replace(commit, ops=ops, ring=self._cipher.ring))
        if isinstance(outcome, Refusal):
            return outcome._replace(entries={at: each and self._open(at, each) for at, each in outcome.entries.items()})
        return outcome

    def commit_blocking(self, commit: Commit) -> Receipt | Refusal:
        return self._store.commit_blocking(replace(commit, ops=self._encrypted(commit.ops), ring=self._cipher.ring))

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

    async def scan(self, path: bytes, *bounds: Any) -> tuple[list[tuple[str, Record]], bool]:
        page, more = await self._store.scan(path, *bounds)
        return [(key, self._open((path, key), record)) for key, record in page], more

    async def walk(self, path: bytes, after: Address | None) -> list[tuple[Address, Record]]:
        return [(at, self._open(at, record)) for at, record in await self._store.walk(path, after)]

    async def read_log(self, address: Address, *bounds: Any) -> LogPage:
        page, place = await self._store.read_log(address, *bounds), paths.order(address)
        for item in page.items:
            item.data = self._cipher.decrypt(item.data, place)
        return page
