"""Keeps a `VectorIndex` in step with the store, and asks it for candidates.

There is no queue of changes to lose. Each step compares the `FactIndex`, which follows every process's writes, with an
`Inventory` of what the vector index holds, and sends the difference. An audit corrects the inventory from the vector
index's own list of ids: when the inventory is new, after a failure, and now and then.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from math import inf
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._checks import Key
from ..._layers import RecordSet
from ..._layers.copies import VECTOR
from ..._threads.waiting import offload
from ...errors import DecodeError, StoreError
from .._search._bm25 import Array
from .._search._index import FactIndex
from .._search._vectors import STORED
from ._inventory import ABSENT, HELD, UNKNOWN, Inventory, vector_id
from ._protocol import VectorIndex
from ._sweeping import Monitor, scope_of, writable

T = TypeVar("T")

PATIENCE = 5.0  # of a call that a user waits for
_BACKGROUND_PATIENCE = 300.0
_RETRY = 30.0
_AUDIT_EVERY = 600.0
_BATCH = 1024  # vectors to a call
_ROWS_ON_THE_LOOP = 1024
_JOB = "vector index"


class Unavailable(Exception):
    """The vector index failed, which has been logged."""


class _State(NamedTuple):
    """A `FactIndex` as it stood. The arrays have an item for each row."""

    facts: FactIndex
    alive: Array
    wanted: Array


class Replica:
    """One long-term memory's scope in a vector index."""

    def __init__(
        self,
        index: VectorIndex,
        records: RecordSet,
        name: Key,
        embedder: str,
        look: Callable[[Callable[[FactIndex], Any]], Awaitable[Any]],
    ) -> None:
        self._index = index
        # It only reads the store, and a read-only handle's index needs filling too.
        self._records = RecordSet(writable(records), b"recall", name)
        self._scope = scope_of(records.owner[1], name)
        self._name = name
        self._embedder = embedder
        self._look = look
        self._monitor = Monitor.of(records, index)

    async def nearest(self, facts: FactIndex, wanted: Array, vector: Array, k: int) -> tuple[Array, Array]:
        """Return the rows nearest to `vector`, and for each row whether the index has it. Raises `Unavailable`."""
        inventory, now = self._inventory(facts), self._records.now()
        async with self._in_haste():
            while True:
                if not inventory.trusted:
                    await self._step(add=False, facts=facts)
                held = inventory.held(len(wanted))
                found = await self._ask(inventory, _integers(self._index.search, self._scope, vector, k))
                if len(found) >= min(k, int(np.count_nonzero(held & wanted))) or now < inventory.doubted_at + _RETRY:
                    break
                inventory.trusted, inventory.doubted_at = False, now  # it has lost vectors
        self._monitor.watch(self._records, self._scope, self._name)
        if now > inventory.audited_at + _AUDIT_EVERY or not np.array_equal(held, wanted):
            self.catch_up_later()
        rows = inventory.rows(found)
        return rows[rows < len(wanted)], held

    @asynccontextmanager
    async def removing(self) -> AsyncIterator[None]:
        """Wrap a deletion from the store, and remove the vectors too: now if the index answers, and else later."""
        with suppress(StoreError, DecodeError):  # nothing here may keep a memory from being deleted
            await self._records.catch_up()
            await self._state()  # what another process has just stored gets a row, by which its vector is found
        try:
            yield
        finally:
            self.catch_up_later()
        with suppress(Unavailable, StoreError, DecodeError):
            await self._state()  # any rebuilding is no part of the index's time
            async with self._in_haste():
                await self._step(add=False)

    def catch_up_later(self) -> None:
        self._records.later(_JOB, self._catch_up)

    async def _catch_up(self) -> None:
        try:
            # Only as many steps as the first finds work for, since later writes ask for their own.
            if missing := await self._step(add=True):
                for _ in range(missing // _BATCH + 1):
                    if not await self._step(add=True):
                        break
        except (Unavailable, StoreError):
            self._records.later(_JOB, self._catch_up, due=self._records.now() + _RETRY)
            return
        expiry = await self._look(lambda facts: facts["expires"][facts.alive(self._records.now())].min(initial=inf))
        if expiry < inf:
            self._records.later(_JOB, self._catch_up, due=float(expiry))

    async def _state(self) -> _State:
        def read(facts: FactIndex) -> _State:
            alive = facts.alive(self._records.now())
            return _State(facts, alive, alive & facts["embedded"])

        state: _State = await self._look(read)
        return state

    def _inventory(self, facts: FactIndex) -> Inventory:
        known: dict[int, tuple[VectorIndex, Inventory]] = facts.inventories  # the index is kept alive for its `id`
        key, dimensions = id(self._index), 0 if facts.vectors is None else facts.vectors.dimensions
        if key not in known or known[key][1].dimensions != dimensions:
            known[key] = self._index, Inventory(dimensions)
        return known[key][1]

    async def _step(self, add: bool, facts: FactIndex | None = None) -> int:
        """Remove what is stale, and add one batch of what is missing. Returns how many were missing.

        It works on `facts` if that is given, which matters when the tiers do not keep a `FactIndex` between calls.
        """
        self._monitor.watch(self._records, self._scope, self._name)
        async with self._records.in_line(_JOB):
            await self._records.catch_up()
            state = await self._state()
            inventory, now = self._inventory(state.facts), self._records.now()
            await self._extend(inventory, state)
            if not inventory.trusted or not state.wanted.any() or (add and now > inventory.audited_at + _AUDIT_EVERY):
                await self._audit(inventory, state)
            if facts is not None and facts is not state.facts:
                await self._copy(inventory, state, facts)
            states = inventory.states
            stale = np.flatnonzero(((states == HELD) & ~state.wanted) | ((states == UNKNOWN) & ~state.alive))
            await self._remove(inventory, inventory.ids[stale])
            states[stale] = ABSENT
            missing = np.flatnonzero(state.wanted & (states != HELD))
            if add:
                await self._add(inventory, state.facts, missing[:_BATCH])
            return len(missing)

    async def _copy(self, inventory: Inventory, state: _State, facts: FactIndex) -> None:
        """Tell the inventory of a `FactIndex` that has been replaced what its successor knows."""
        earlier, alive = self._inventory(facts), facts.alive(self._records.now())
        await self._extend(earlier, _State(facts, alive, alive))
        earlier.states[:] = np.where(np.isin(earlier.ids, inventory.ids[inventory.states == HELD]), HELD, ABSENT)
        earlier.trusted, earlier.audited_at = True, inventory.audited_at

    async def _extend(self, inventory: Inventory, state: _State) -> None:
        new = slice(len(inventory.ids), len(state.alive))
        names, sums = state.facts.ids[new], state.facts["checksum"][new].tolist()

        def compute() -> Array:
            pairs = zip(names, sums, strict=True)
            return np.array([vector_id(id, self._embedder, each, inventory.dimensions) for id, each in pairs], np.int64)

        if names:
            inventory.extend(compute() if len(names) <= _ROWS_ON_THE_LOOP else await offload(compute))
        if inventory.untidy:
            await offload(inventory.tidy)

    async def _audit(self, inventory: Inventory, state: _State) -> None:
        listed = await self._ask(inventory, _integers(self._index.ids, self._scope))

        def compare() -> tuple[Array, Array]:
            return np.isin(inventory.ids, listed) & state.wanted, listed[~np.isin(listed, inventory.ids[state.wanted])]

        small = len(listed) + len(inventory.ids) <= _ROWS_ON_THE_LOOP
        held, surplus = compare() if small else await offload(compare)
        await self._remove(inventory, surplus)
        inventory.states[:] = np.where(held, HELD, np.where(state.alive, UNKNOWN, ABSENT))
        inventory.trusted, inventory.audited_at = True, self._records.now()

    async def _remove(self, inventory: Inventory, ids: Array) -> None:
        for start in range(0, len(ids), _BATCH):
            await self._ask(inventory, _called(self._index.remove, self._scope, ids[start : start + _BATCH].tolist()))

    async def _add(self, inventory: Inventory, facts: FactIndex, rows: Array) -> None:
        rows, vectors = await self.stored(facts, rows, inventory.dimensions)
        if len(rows):
            await self._ask(inventory, _called(self._index.add, self._scope, inventory.ids[rows].tolist(), vectors))
            inventory.states[rows] = HELD

    async def stored(self, facts: FactIndex, rows: Array, dimensions: int) -> tuple[Array, Array]:
        """Return those of the rows whose vectors the store has, and the vectors."""
        keys, sums = [VECTOR + facts.ids[row] for row in rows.tolist()], facts["checksum"][rows].tolist()
        found, kept, data = await self._records.fetch(keys), [], []
        for row, key, text_sum in zip(rows.tolist(), keys, sums, strict=True):
            if key in found:
                *origin, vector = found[key].value
                if origin == [self._embedder, text_sum] and len(vector) == dimensions * STORED.itemsize:
                    kept.append(row)
                    data.append(vector)
        return np.array(kept, np.intp), np.frombuffer(bytearray().join(data), STORED).reshape(len(kept), dimensions)

    async def _ask(self, inventory: Inventory, call: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(_BACKGROUND_PATIENCE):
                answer = await call
        except BaseException as error:
            inventory.trusted = False  # a write may have landed all the same, or the index may come back empty
            if not isinstance(error, Exception):
                raise
            self._monitor.failed(error)
            raise Unavailable from None
        self._monitor.answered()
        return answer

    @asynccontextmanager
    async def _in_haste(self) -> AsyncIterator[None]:
        """Limit how long a block waits for the index, and raise `Unavailable` if it takes longer.

        After one call has waited in vain, those that follow do not wait until the index has answered again.
        """
        try:
            if self._records.now() < self._monitor.stalled_until:
                raise Unavailable
            try:
                async with asyncio.timeout(PATIENCE):
                    yield
            except TimeoutError as error:
                self._monitor.failed(error)
                self._monitor.stalled_until = self._records.now() + _RETRY
                raise Unavailable from None
        except Unavailable:
            self.catch_up_later()
            raise


async def _called(method: Callable[..., Awaitable[T]], *arguments: Any) -> T:
    """Call `method` only once this is awaited, so that an error in making the call counts as the index's."""
    return await method(*arguments)


async def _integers(method: Callable[..., Awaitable[Any]], *arguments: Any) -> Array:
    ids = np.array(await method(*arguments), np.int64)
    if ids.ndim != 1:
        raise TypeError("the vector index must return a flat list of ids")
    return ids
