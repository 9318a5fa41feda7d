"""What is behind a `LongTermMemory`: storing, reading and removing memories whose arguments have been checked."""

import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np

from .._layers import Edit, Erased, Fence, RecordSet, Stored, Workspace
from ..errors import StoreError
from . import _ranking
from ._filters import Filter
from ._index import MEMORY, USES, VECTOR, FactIndex
from ._search import Search

PER_COMMIT = 128  # memories: they are encoded in one turn of the loop
_KINDS = (MEMORY, USES, VECTOR)


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
    """A remembered text, with what is known about it."""

    id: str
    text: str = field(repr=False)
    score: float
    """From `recall`, how well it answers the query, in 0..1. Otherwise 0."""
    importance: float
    category: str | None
    metadata: Any = field(repr=False)
    created_at: float
    updated_at: float
    expires_at: float | None
    uses: int
    last_used_at: float | None


@dataclass(slots=True)
class Draft:
    """A memory to be stored."""

    text: str
    fields: dict[str, Any]
    id: str | None = None
    ttl: float = inf
    follows: bool = False  # the draft before it, in a dialogue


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

    async def store(
        self, drafts: Sequence[Draft], fence: Fence | None, durable: bool, instead_of: Sequence[str] = ()
    ) -> tuple[list[str], dict[str, str]]:
        """Returns their ids, and the texts that have no vector by their ids."""
        digest = await self.space.within(fence).digester()
        ids: list[str] = []
        unembedded: dict[str, str] = {}
        for start in range(0, len(drafts), PER_COMMIT):
            batch = await self._name(drafts[start : start + PER_COMMIT], ids[-1] if ids else "", digest)
            ids += (id for id, _, _ in batch)
            last = start + PER_COMMIT >= len(drafts)
            outdated = [id for id in instead_of if id not in ids] if last else []
            unembedded |= await self._write(self.records.within(fence), batch, outdated, durable and last)
        if self.max_entries is not None:
            await self.prune(self.max_entries)
        return ids, unembedded

    async def _name(
        self, drafts: Sequence[Draft], previous: str, digest: Callable[[str], str]
    ) -> list[tuple[str, Draft, str]]:
        """Each with its id, and that of the turn before it. Repeats get one id, unless that was given another text."""
        taken: set[str] = set()
        while True:
            named: list[tuple[str, Draft, str]] = []
            for draft in drafts:
                after = (named[-1][0] if named else previous) if draft.follows else ""
                id = draft.id or digest(f"{after} {_gist(draft.text)}")
                while id in taken and draft.id is None:
                    id = digest(id)
                named.append((id, draft, after))
            gists = {MEMORY + id: _gist(draft.text) for id, draft, _ in named if draft.id is None}
            found = await self.records.fetch(list(gists))
            if not (edited := {key[1:] for key, each in found.items() if _gist(each.value["text"]) != gists[key]}):
                return named
            taken |= edited

    async def _write(
        self, records: RecordSet, batch: Sequence[tuple[str, Draft, str]], outdated: Sequence[str], durable: bool
    ) -> dict[str, str]:
        now = records.now()

        def plan(found: dict[str, Stored], edit: Edit) -> dict[str, str]:
            edit.delete(*(kind + id for id in outdated for kind in _KINDS))
            unembedded = {}
            for id, draft, after in batch:
                memory = {
                    "text": draft.text,
                    **draft.fields,
                    "created": now,
                    "updated": now,
                    "serial": records.serial(),
                }
                expires, earlier = now + draft.ttl, found.get(MEMORY + id)
                if after:
                    memory["after"] = after
                if earlier is not None and draft.id is None and _gist(earlier.value["text"]) == _gist(draft.text):
                    kept = {name: earlier.value[name] for name in ("text", "created")}
                    kept["importance"] = max(memory["importance"], earlier.value["importance"])
                    memory, expires = earlier.value | memory | kept, max(expires, earlier.expires)
                if earlier is not None and earlier.value["text"] == memory["text"]:
                    for key in (USES + id, VECTOR + id):
                        if key in found and found[key].expires != expires:
                            edit.put(key, found[key].value, expires, importance=0.1)
                elif earlier is not None:
                    edit.delete(USES + id, VECTOR + id)
                    found.pop(VECTOR + id, None)
                edit.put(MEMORY + id, memory, expires, memory["importance"])
                found[MEMORY + id] = Stored(memory, expires)
                if VECTOR + id not in found:
                    unembedded[id] = memory["text"]
            return unembedded

        keys = [kind + id for id in (*(id for id, _, _ in batch), *outdated) for kind in _KINDS]
        return await records.transact(keys, plan, durable, size=sum(len(draft.text) for _, draft, _ in batch))

    async def peek(self, query: str, k: int, apart: tuple[str, int] | None = None) -> list[Memory]:
        """`recall`, for a caller who may not use them all."""
        return await self.read(await self.search.find(query, k, Filter(), apart)) if query.strip() else []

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

    async def forget(self, known: Sequence[str]) -> int:
        removed = 0
        for start in range(0, len(known), PER_COMMIT):
            keys = [kind + id for id in known[start : start + PER_COMMIT] for kind in _KINDS]
            found = await self.records.remove(keys, durable=start + PER_COMMIT >= len(known))
            removed += sum(key[0] == MEMORY for key in found)
        return removed

    async def prune(self, keep: int) -> int:
        now, search = self.records.now(), self.search

        def surplus(index: FactIndex) -> list[str]:
            rows = index.live(now)
            if (excess := len(rows) - keep) <= 0:
                return []
            values = _ranking.log_values(index, rows, now, search.half_life)
            low = values <= np.partition(values, excess - 1)[excess - 1]
            order = np.lexsort((index["serial"][rows[low]], values[low]))[:excess]
            return [index.ids[row] for row in rows[low][order].tolist()]

        ids = await search.index(surplus)
        return await self.forget(ids) if ids else 0


def _gist(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".。 ")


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
    )
