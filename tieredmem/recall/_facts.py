"""The public handle on searchable memories."""

import builtins
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np

from .. import _checks as checks
from .._api.namespace import Namespace
from .._checks import Duration, Key
from .._layers import RecordSet, Workspace
from . import _checks, _models, _terms
from ._fact_store import PER_COMMIT, Draft, FactStore, Memory
from ._filters import Filter
from ._index import MEMORY, FactIndex
from ._search import Search

_RERANKED = 4  # times k


@dataclass(frozen=True, slots=True, kw_only=True)
class RecallStats:
    """The size of a long-term memory."""

    entries: int
    by_category: dict[str | None, int]
    unembedded: int
    """Entries that this handle's embedder, if it has one, has yet to embed."""
    index_bytes: int


class LongTermMemory:
    """Texts to find again by keyword and, with an embedder, by meaning. Cheap enough to make for every message."""

    __slots__ = ("_facts",)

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
        space = Workspace(namespace, b"recall", name)
        records = RecordSet(namespace, b"recall", name)
        max_entries = None if max_entries is None else checks.count(max_entries, "max_entries", least=1)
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
            model = _models.Embedder(embedder, known_as, space.counts)
        search = Search(records, language, model, checks.seconds(half_life, "half_life"))
        self._facts = FactStore(space, records, search, max_entries)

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
        return (await self._facts.remember([draft]))[0]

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
        return await self._facts.remember(
            [
                Draft(_checks.text(text, f"text {n}"), fields, None, lifetime, sequence)
                for n, text in enumerate(texts, 1)
            ]
        )

    def _fields(self, importance: float, category: str | None, metadata: Any) -> dict[str, Any]:
        self._facts.space.check_writable()
        fields = {"importance": checks.importance(importance), "category": _checks.category(category)}
        snapshot = None if metadata is None else self._facts.space.snapshot(metadata)
        return {name: value for name, value in (*fields.items(), ("metadata", snapshot)) if value is not None}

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
        ranked = await self._facts.search.find(query, k if rerank is None else max(20, _RERANKED * k), Filter(category))
        if rerank is not None and (found := await self._facts.read(ranked)):
            scores = await _models.rerank(self._facts.space.counts, rerank, query, [memory.text for memory in found])
            if scores is not None:
                ranked = sorted(zip((memory.id for memory in found), scores, strict=True), key=lambda hit: -hit[1])
        return await self._facts.read([hit for hit in ranked[:k] if hit[1] >= min_score], use=True)

    async def get(self, id: Key) -> Memory | None:
        return next(iter(await self._facts.read([(checks.key(id, "memory's id"), 0.0)])), None)

    async def list(self, *, category: str | None = None, limit: int | None = None) -> builtins.list[Memory]:
        """The most recently written first. This does not count as a use."""
        category, now = _checks.category(category), self._facts.records.now()
        limit = None if limit is None else checks.count(limit, "limit")

        def newest(index: FactIndex) -> builtins.list[tuple[str, float]]:
            rows = index.live(now, category)
            order = np.lexsort((index["serial"][rows], index["updated"][rows]))[::-1][:limit]
            return [(index.ids[row], 0.0) for row in rows[order].tolist()]

        ids = await self._facts.search.index(newest)
        pages = (ids[start : start + PER_COMMIT] for start in range(0, len(ids), PER_COMMIT))
        return [memory for page in pages for memory in await self._facts.read(page)]

    async def forget(self, *ids: Key) -> int:
        """Remove these memories durably. Returns how many there were."""
        return await self._facts.forget(checks.keys(ids, "memory's id"))

    async def prune(self, keep: int | None = None) -> int:
        """Forget all but the `keep` most valuable, by default `max_entries`. Returns how many went."""
        keep = self._facts.max_entries if keep is None else checks.count(keep, "keep")
        if keep is None:
            raise TypeError("prune needs keep=, or a LongTermMemory made with max_entries=")
        return await self._facts.prune(keep)

    async def clear(self) -> None:
        await self._facts.records.clear(durable=True)

    async def stats(self) -> RecallStats:
        now = self._facts.records.now()

        def count(index: FactIndex) -> RecallStats:
            rows = index.live(now)
            counts = np.bincount(index["category"][rows], minlength=len(index.categories)).tolist()
            return RecallStats(
                entries=len(rows),
                by_category={name: counts[code] for name, code in index.categories.items() if counts[code]},
                unembedded=0 if self._facts.search.embedder is None else int((~index["embedded"][rows]).sum()),
                index_bytes=index.size,
            )

        return await self._facts.search.index(count)


def facts_of(memory: LongTermMemory) -> FactStore:
    return memory._facts  # noqa: SLF001  the agent composes this, and a public name would be for good
