"""The public handle on searchable memories."""

import builtins
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from math import inf
from numbers import Real
from typing import Any

import numpy as np

from .. import _checks as checks
from .._api.namespace import Namespace
from .._api.shelf import Shelf
from .._api.workspace import Edit, Fence, Stored, Workspace
from .._checks import Duration, Key
from .._engine.chores import Erased
from ..errors import StoreError
from . import _checks, _models, _ranking, _terms
from ._index import MEMORY, USES, VECTOR, FactIndex
from ._search import Search

_KINDS = (MEMORY, USES, VECTOR)
_PER_COMMIT = 128  # memories: they are encoded in one turn of the loop
_RERANKED = 4  # times k


@dataclass(frozen=True, slots=True, kw_only=True)
class Memory:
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


@dataclass(frozen=True, slots=True, kw_only=True)
class RecallStats:
    entries: int
    by_category: dict[str | None, int]
    unembedded: int
    """Entries that this handle's embedder, if it has one, has yet to embed."""
    index_bytes: int


@dataclass(slots=True)
class Draft:
    """A memory to be stored."""

    text: str
    fields: dict[str, Any]
    id: str | None = None
    ttl: float = inf
    follows: bool = False  # the draft before it, in a dialogue


class LongTermMemory:
    """Texts to find again by keyword and, with an embedder, by meaning. Cheap enough to make for every message."""

    __slots__ = ("_max_entries", "_search", "_shelf", "_space")

    def __init__(
        self,
        namespace: Namespace,
        name: Key = "default",
        *,
        embedder: _models.Embed | None = None,
        embedder_name: str | None = None,
        max_entries: int | None = None,
        half_life: Duration = timedelta(days=90),
        language: str = "english",
    ) -> None:
        self._space = Workspace(namespace, b"recall", name)
        self._shelf = Shelf(namespace, b"recall", name)
        self._max_entries = None if max_entries is None else checks.count(max_entries, "max_entries", least=1)
        if not isinstance(language, str) or language not in _terms.LANGUAGES:
            raise ValueError(f"language must be one of: {', '.join(sorted(_terms.LANGUAGES))}")
        model = None
        if embedder is not None:
            checks.function(embedder, "embedder")
            known_as = getattr(embedder, "name", None) if embedder_name is None else embedder_name
            if not isinstance(known_as, str) or not known_as:
                raise TypeError(
                    "an embedder needs a `name` attribute or embedder_name=, to tell its vectors from others"
                )
            model = _models.Embedder(embedder, known_as, self._space.counts)
        self._search = Search(self._shelf, language, model, checks.seconds(half_life, "half_life"))

    async def remember(
        self,
        text: str,
        *,
        id: Key | None = None,
        importance: float = 0.5,
        category: str | None = None,
        metadata: Any = None,
        ttl: Duration | None = None,
    ) -> str:
        """Store `text` durably, and return its id. The same `id` replaces; without one, a repeat is merged."""
        draft = Draft(_checks.text(text, "text"), self._fields(importance, category, metadata), ttl=checks.ttl(ttl))
        if id is not None:
            draft.id = checks.key(MEMORY + checks.key(id, "memory's id"), "memory's id")[1:]
        return (await self._remember([draft]))[0]

    async def remember_many(
        self,
        texts: Iterable[str],
        sequence: bool = False,
        *,
        importance: float = 0.5,
        category: str | None = None,
        metadata: Any = None,
        ttl: Duration | None = None,
    ) -> builtins.list[str]:
        """`remember` for each. With `sequence` they are a dialogue's turns, and a match also lifts its neighbours."""
        if isinstance(texts, str | bytes):
            raise TypeError("texts must be a collection, such as a list, not one text")
        fields, lifetime = self._fields(importance, category, metadata), checks.ttl(ttl)
        return await self._remember(
            [
                Draft(_checks.text(text, f"text {n}"), fields, None, lifetime, sequence)
                for n, text in enumerate(texts, 1)
            ]
        )

    def _fields(self, importance: float, category: str | None, metadata: Any) -> dict[str, Any]:
        codec = self._space._writable().codec
        fields = {"importance": checks.importance(importance), "category": _checks.category(category)}
        snapshot = None if metadata is None else codec.decode(codec.encode([metadata]))[0]
        return {name: value for name, value in (*fields.items(), ("metadata", snapshot)) if value is not None}

    async def _remember(self, drafts: Sequence[Draft]) -> builtins.list[str]:
        try:
            ids, unembedded = await self._store(drafts, (await self._space.fenced()).fence, durable=True)
        except Erased:  # as if the erasure had come just after
            return [draft.id or f"{self._space.serial():020x}" for draft in drafts]
        await self._embed(unembedded)  # only now, so that the embedder cannot lose them
        return ids

    async def _embed(self, texts: dict[str, str]) -> None:
        if self._search.embedder is not None:
            with suppress(StoreError):
                await self._search.embed(texts)

    async def _store(
        self, drafts: Sequence[Draft], fence: Fence | None, durable: bool, instead_of: Sequence[str] = ()
    ) -> tuple[builtins.list[str], dict[str, str]]:
        """Returns their ids, and the texts that have no vector by their ids."""
        digest = await self._space.within(fence).digester()
        ids: builtins.list[str] = []
        unembedded: dict[str, str] = {}
        for start in range(0, len(drafts), _PER_COMMIT):
            batch = await self._name(drafts[start : start + _PER_COMMIT], ids[-1] if ids else "", digest)
            ids += (id for id, _, _ in batch)
            last = start + _PER_COMMIT >= len(drafts)
            outdated = [id for id in instead_of if id not in ids] if last else []
            unembedded |= await self._write(self._shelf.within(fence), batch, outdated, durable and last)
        if self._max_entries is not None:
            await self.prune()
        return ids, unembedded

    async def _name(
        self, drafts: Sequence[Draft], previous: str, digest: Callable[[str], str]
    ) -> builtins.list[tuple[str, Draft, str]]:
        """Each with its id, and that of the turn before it. Repeats get one id, unless that was given another text."""
        taken: set[str] = set()
        while True:
            named: builtins.list[tuple[str, Draft, str]] = []
            for draft in drafts:
                after = (named[-1][0] if named else previous) if draft.follows else ""
                id = draft.id or digest(f"{after} {_gist(draft.text)}")
                while id in taken and draft.id is None:
                    id = digest(id)
                named.append((id, draft, after))
            gists = {MEMORY + id: _gist(draft.text) for id, draft, _ in named if draft.id is None}
            found = await self._shelf.fetch(list(gists))
            if not (edited := {key[1:] for key, each in found.items() if _gist(each.value["text"]) != gists[key]}):
                return named
            taken |= edited

    async def _write(
        self, shelf: Shelf, batch: Sequence[tuple[str, Draft, str]], outdated: Sequence[str], durable: bool
    ) -> dict[str, str]:
        now = shelf.now()

        def plan(found: dict[str, Stored], edit: Edit) -> dict[str, str]:
            edit.delete(*(kind + id for id in outdated for kind in _KINDS))
            unembedded = {}
            for id, draft, after in batch:
                memory = {"text": draft.text, **draft.fields, "created": now, "updated": now, "serial": shelf.serial()}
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
        return await shelf.transact(keys, plan, durable, size=sum(len(draft.text) for _, draft, _ in batch))

    async def recall(
        self,
        query: str,
        k: int = 5,
        *,
        min_score: float = 0.0,
        category: str | None = None,
        rerank: _models.Rerank | None = None,
    ) -> builtins.list[Memory]:
        """Up to `k` memories that bear on `query`, best first. Those returned count as used."""
        query, k = _checks.text(query, "query", may_be_blank=True), checks.count(k, "k")
        if not isinstance(min_score, Real) or not 0 <= float(min_score) <= 1:
            raise ValueError("min_score must be a number from 0 to 1")
        if rerank is not None:
            checks.function(rerank, "rerank")
        category = _checks.category(category)
        if not (k and query.strip()):
            return []
        ranked = await self._search.find(query, k if rerank is None else max(20, _RERANKED * k), category)
        if rerank is not None and (found := await self._read(ranked)):
            scores = await _models.rerank(self._space.counts, rerank, query, [memory.text for memory in found])
            if scores is not None:
                ranked = sorted(zip((memory.id for memory in found), scores, strict=True), key=lambda hit: -hit[1])
        return await self._read([hit for hit in ranked[:k] if hit[1] >= min_score], use=True)

    async def _peek(self, query: str, k: int, apart: tuple[str, int] | None = None) -> builtins.list[Memory]:
        """`recall`, for a caller who may not use them all."""
        return await self._read(await self._search.find(query, k, None, apart)) if query.strip() else []

    async def _read(self, ranked: Sequence[tuple[str, float]], use: bool = False) -> builtins.list[Memory]:
        memories, uses, now = [MEMORY + id for id, _ in ranked], [USES + id for id, _ in ranked], self._shelf.now()

        def count(found: dict[str, Stored]) -> dict[str, Stored]:
            return {
                key: Stored([found[key].value[0] + 1 if key in found else 1, now], found[memory].expires)
                for memory, key in zip(memories, uses, strict=True)
                if memory in found
            }

        if use and not self._shelf.readonly:
            found = await self._shelf.hint(uses, memories, count)
        else:
            found = await self._shelf.fetch([*memories, *uses], admit=use)
        return [
            _memory(id, score, found[MEMORY + id], found.get(USES + id)) for id, score in ranked if MEMORY + id in found
        ]

    async def get(self, id: Key) -> Memory | None:
        return next(iter(await self._read([(checks.key(id, "memory's id"), 0.0)])), None)

    async def list(self, *, category: str | None = None, limit: int | None = None) -> builtins.list[Memory]:
        """The most recently written first. This does not count as a use."""
        category, now = _checks.category(category), self._shelf.now()
        limit = None if limit is None else checks.count(limit, "limit")

        def newest(index: FactIndex) -> builtins.list[tuple[str, float]]:
            rows = index.live(now, category)
            order = np.lexsort((index["serial"][rows], index["updated"][rows]))[::-1][:limit]
            return [(index.ids[row], 0.0) for row in rows[order].tolist()]

        ids = await self._search.index(newest)
        pages = (ids[start : start + _PER_COMMIT] for start in range(0, len(ids), _PER_COMMIT))
        return [memory for page in pages for memory in await self._read(page)]

    async def forget(self, *ids: Key) -> int:
        """Remove these memories durably. Returns how many there were."""
        known = checks.keys(ids, "memory's id")
        removed = 0
        for start in range(0, len(known), _PER_COMMIT):
            keys = [kind + id for id in known[start : start + _PER_COMMIT] for kind in _KINDS]
            found = await self._shelf.remove(keys, durable=start + _PER_COMMIT >= len(known))
            removed += sum(key[0] == MEMORY for key in found)
        return removed

    async def prune(self, keep: int | None = None) -> int:
        """Forget all but the `keep` most valuable, by default `max_entries`. Returns how many went."""
        keep = self._max_entries if keep is None else checks.count(keep, "keep")
        if keep is None:
            raise TypeError("prune needs keep=, or a LongTermMemory made with max_entries=")
        now, search = self._shelf.now(), self._search

        def surplus(index: FactIndex) -> builtins.list[str]:
            rows = index.live(now)
            if (excess := len(rows) - keep) <= 0:
                return []
            values = _ranking.log_values(index, rows, now, search.half_life)
            low = values <= np.partition(values, excess - 1)[excess - 1]
            order = np.lexsort((index["serial"][rows[low]], values[low]))[:excess]
            return [index.ids[row] for row in rows[low][order].tolist()]

        ids = await search.index(surplus)
        return await self.forget(*ids) if ids else 0

    async def clear(self) -> None:
        await self._shelf.clear(durable=True)

    async def stats(self) -> RecallStats:
        now = self._shelf.now()

        def count(index: FactIndex) -> RecallStats:
            rows = index.live(now)
            counts = np.bincount(index["category"][rows], minlength=len(index.categories)).tolist()
            return RecallStats(
                entries=len(rows),
                by_category={name: counts[code] for name, code in index.categories.items() if counts[code]},
                unembedded=0 if self._search.embedder is None else int((~index["embedded"][rows]).sum()),
                index_bytes=index.size,
            )

        return await self._search.index(count)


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
