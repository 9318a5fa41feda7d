"""What is behind a `LongTermMemory`: storing, reading and removing memories whose arguments have been checked."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np

from ..._formats.records import upgrade_fact
from ..._layers import Edit, Erased, Fence, RecordSet, Stored, Workspace
from ..._layers.copies import HISTORY, MEMORY, USES, VECTOR, keys_of
from ...errors import DecodeError, StoreError
from .._search import _ranking
from .._search._filters import Filter
from .._search._index import FactIndex
from . import _writing
from ._search import Search
from ._writing import Change, Draft, Named, history_in, protected

__all__ = ["PER_COMMIT", "Draft", "FactStore", "Memory"]

PER_COMMIT = 128  # memories: they are encoded in one turn of the loop


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """A remembered text, with what is known about it. Its times are seconds since 1970."""

    id: str
    """The id that you gave, or the one that `remember` made."""
    text: str = field(repr=False)
    """What was remembered."""
    score: float
    """From `recall`, how well it answers the query, from 0 to 1. From any other call it is 0."""
    importance: float
    """Above 0 and at most 1. It weighs in ranking and in pruning."""
    category: str | None
    """The label that it was stored with, or None."""
    metadata: Any = field(repr=False)
    """The value that was stored with it, or None."""
    created_at: float
    """When it was stored. A merged repeat or an `update` leaves this as it is."""
    updated_at: float
    """When it was last written."""
    expires_at: float | None
    """When it expires, or None for never."""
    uses: int
    """How often it was recalled. Uses are written behind, and two processes that count at once may lose one."""
    last_used_at: float | None
    """When it was last recalled, or None if it never was."""
    at: float
    """When it was true or said. Unless that was given, it is `created_at`."""
    pinned: bool
    """Whether it is in every context of an agent, and safe from pruning."""
    source: Any = field(repr=False)
    """Where it came from, such as a message or a ticket."""
    author: str | None = field(repr=False)
    """Who said it, or None."""
    until: float | None = None
    """When it stops being true, or None. From then on it ranks lower, and an agent shows it as past."""
    protected: bool = True
    """Whether only your program can replace or remove it, and no agent's model."""


@dataclass(slots=True)
class FactStore:
    """One long-term memory's records, and the search over them."""

    space: Workspace
    records: RecordSet
    search: Search
    max_entries: int | None

    async def remember(self, drafts: Sequence[Draft]) -> list[str]:
        try:
            ids, unembedded = await self.store(drafts, (await self.space.fenced()).fence, durable=True)
        except Erased:  # as if the erasure had come just after
            return [draft.id or f"{self.space.serial():020x}" for draft in drafts]
        await self.embed(unembedded)  # only now, so that the embedder cannot lose them
        return ids

    async def embed(self, texts: dict[str, str]) -> None:
        if self.search.embedder is not None:
            with suppress(StoreError):
                await self.search.embed(texts)
        if self.search.replica is not None:  # even if the embedder failed, a replaced text's vector must go
            self.search.replica.catch_up_later()

    async def store(
        self, drafts: Sequence[Draft], fence: Fence | None, durable: bool
    ) -> tuple[list[str], dict[str, str]]:
        """Store the drafts. Returns their ids, and the texts that have no vector by their ids.

        Up to `PER_COMMIT` drafts are one transaction. A judged draft leaves protected memories as they are: if it
        repeats one it is dropped, and if it would replace one it is stored beside it.
        """
        digest, records = await self.space.within(fence).digester(), self.records.within(fence)
        ids: list[str] = []
        unembedded: dict[str, str] = {}
        for start in range(0, len(drafts), PER_COMMIT):
            batch, last = drafts[start : start + PER_COMMIT], start + PER_COMMIT >= len(drafts)
            named, texts = await _write(records, batch, ids[-1] if ids else "", digest, durable and last)
            ids += (each.id for each in named)
            unembedded |= texts
        if self.max_entries is not None:
            await self.prune(self.max_entries, judged=any(draft.judged for draft in drafts))
        return ids, unembedded

    async def update(self, id: str, fields: dict[str, Any], ttl: float | None) -> Memory | None:
        """Set these fields, and remove those that are None. The memory is the program's unless they say otherwise."""
        now = self.records.now()

        def plan(found: dict[str, Stored], edit: Edit) -> dict[str, Stored]:
            if (earlier := found.get(MEMORY + id)) is not None:
                changed = upgrade_fact(earlier.value) | {"judged": False} | fields
                memory = {name: value for name, value in changed.items() if value is not None}
                Change(found, edit, now, self.records.serial).put(
                    id, memory, earlier.expires if ttl is None else now + ttl
                )
            return found

        found = await self.records.transact(keys_of([id]), plan, durable=True, size=len(fields.get("text", "")))
        if (stored := found.get(MEMORY + id)) is None:
            return None
        if VECTOR + id not in found:
            await self.embed({id: stored.value["text"]})
        return _memory(id, 0.0, stored, found.get(USES + id))

    async def history(self, id: str) -> list[Memory]:
        found = await self.records.fetch([MEMORY + id, HISTORY + id])
        return [
            _memory(old, 0.0, Stored(memory, expires), None)
            for old, memory, expires in history_in(found, id, self.records.now())
        ]

    async def pinned(self, wanted: Filter) -> list[Memory]:
        """Return every pinned memory that passes `wanted`, oldest first. This does not count as a use."""
        now = self.records.now()

        def find(index: FactIndex) -> list[str]:
            rows = np.flatnonzero(wanted.narrow(index, index["pinned"]))
            return [index.ids[row] for row in rows[index["expires"][rows] > max(now, 0.0)].tolist()]

        memories = [each for each in await self.read_often(await self.search.index(find)) if each.pinned]
        return sorted(memories, key=lambda memory: (memory.at, memory.id))

    async def read_often(self, ids: Sequence[str]) -> list[Memory]:
        """Read memories that every prompt shows, and so the tiers should keep. They come without their uses."""
        found = await self.records.fetch([MEMORY + id for id in ids], admit=True) if ids else {}
        return [_memory(id, 0.0, found[MEMORY + id], None) for id in ids if MEMORY + id in found]

    async def protected(self, ids: Sequence[str]) -> set[str]:
        """Return the ids whose memories are pinned or the program's just now.

        Writes check this again for themselves.
        """
        found = await self.records.fetch([MEMORY + id for id in ids])
        return {key[1:] for key, each in found.items() if protected(each.value)}

    async def read(self, ranked: Sequence[tuple[str, float]], use: bool = False) -> list[Memory]:
        memories, uses, now = [MEMORY + id for id, _ in ranked], [USES + id for id, _ in ranked], self.records.now()

        def count(found: dict[str, Stored]) -> dict[str, Stored]:
            return {
                key: Stored([found[key].value[0] + 1 if key in found else 1, now], found[memory].expires)
                for memory, key in zip(memories, uses, strict=True)
                if memory in found
            }

        if use and not self.records.readonly:
            found = await self.records.hint(uses, memories, count)
        else:
            found = await self.records.fetch([*memories, *uses], admit=use)
        return [
            _memory(id, score, found[MEMORY + id], found.get(USES + id)) for id, score in ranked if MEMORY + id in found
        ]

    async def forget(self, ids: Sequence[str], spare: Callable[[dict[str, Any]], bool] | None = None) -> list[str]:
        """Remove memories with their histories, and return the ids of those that went."""
        if not ids:
            return []
        async with self.search.removing():
            return await self._delete(ids, spare)

    async def _delete(self, ids: Sequence[str], spare: Callable[[dict[str, Any]], bool] | None) -> list[str]:
        def plan(found: dict[str, Stored], edit: Edit) -> list[str]:
            gone = [key[1:] for key, each in found.items() if key[0] == MEMORY and not (spare and spare(each.value))]
            edit.delete(*keys_of(gone))  # absent keys too, which stops another process's count of a use
            return gone

        removed: list[str] = []
        for start in range(0, len(ids), PER_COMMIT):
            keys, durable = keys_of(ids[start : start + PER_COMMIT]), start + PER_COMMIT >= len(ids)
            try:
                removed += await self.records.transact(keys, plan, durable)
            except DecodeError:  # the program must be able to remove what nobody can read
                if spare is not None:
                    raise
                removed += (key[1:] for key in await self.records.remove(keys, durable) if key[0] == MEMORY)
        return removed

    async def prune(self, keep: int, judged: bool = False) -> int:
        """Forget the least valuable memories beyond `keep`, and return how many went.

        Pinned memories stay. With `judged` the program's do too, or a model could crowd them out.
        """
        now, search = self.records.now(), self.search

        def surplus(index: FactIndex) -> tuple[int, list[str]]:
            rows = index.live(now)
            excess, rows = len(rows) - keep, rows[~index["pinned"][rows]]
            if (excess := min(excess, len(rows))) <= 0:
                return 0, []
            values = _ranking.log_values(index, rows, now, search.half_life)
            count = len(rows) if judged else excess
            low = values <= np.partition(values, count - 1)[count - 1]
            order = np.lexsort((index["serial"][rows[low]], values[low]))[:count]
            return excess, [index.ids[row] for row in rows[low][order].tolist()]

        excess, ids = await search.index(surplus)
        if not judged:
            return len(await self.forget(ids, lambda memory: "pinned" in memory))
        chosen: list[str] = []
        for start in range(0, len(ids), PER_COMMIT):
            page = ids[start : start + PER_COMMIT]
            spared = await self.protected(page)
            chosen += (id for id in page if id not in spared)
            if len(chosen) >= excess:
                break
        return len(await self.forget(chosen[:excess], protected))


async def _write(
    records: RecordSet, drafts: Sequence[Draft], previous: str, digest: Callable[[str], str], durable: bool
) -> tuple[list[Named], dict[str, str]]:
    """Store the drafts in one transaction, and return them with their ids, and the texts that have no vector.

    It is tried again under other ids if it finds that different memories have taken these.
    """
    now, seen = records.now(), dict[str, dict[str, Any]]()
    batch = _writing.name(drafts, previous, digest, seen)

    def plan(found: dict[str, Stored], edit: Edit) -> tuple[list[Named], dict[str, str] | None]:
        holders = {key[1:]: each.value for key, each in found.items() if key[0] == MEMORY}
        seen.update(holders)
        if holders and (renamed := _writing.name(drafts, previous, digest, seen)) != batch:
            return renamed, None
        Change(found, edit, now, records.serial).store(batch)
        bare = (id for id, _, _ in batch if MEMORY + id in found and VECTOR + id not in found)
        return batch, {id: found[MEMORY + id].value["text"] for id in bare}

    while True:
        keys = keys_of(id for each in batch for id in (each.id, *each.draft.replaces))
        batch, unembedded = await records.transact(keys, plan, durable, size=sum(len(each.text) for each in drafts))
        if unembedded is not None:
            return batch, unembedded


def _memory(id: str, score: float, stored: Stored, usage: Stored | None) -> Memory:
    memory, (uses, last_used) = stored.value, (0, None) if usage is None else usage.value
    return Memory(
        id=id,
        text=memory["text"],
        score=score,
        importance=memory["importance"],
        category=memory.get("category"),
        metadata=memory.get("metadata"),
        created_at=memory["created"],
        updated_at=memory["updated"],
        expires_at=None if stored.expires == inf else stored.expires,
        uses=uses,
        last_used_at=last_used,
        at=memory.get("at", memory["created"]),
        pinned=memory.get("pinned", False),
        source=memory.get("source"),
        author=memory.get("author"),
        until=memory.get("until"),
        protected=protected(memory),
    )
