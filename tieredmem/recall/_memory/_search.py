"""Answers a query from the index, and keeps the stored vectors complete."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TypeVar

import numpy as np

from ..._layers import Edit, RecordSet, Stored
from ..._layers.copies import MEMORY, VECTOR
from ..._threads.waiting import offload
from ...errors import StoreError
from .._external._replica import Replica
from .._models import Embedder
from .._search import _ranking, _terms
from .._search._bm25 import Array
from .._search._filters import Filter
from .._search._index import FactIndex, checksum
from .._search._snapshots import Snapshots, note_writes
from .._search._vectors import STORED, cosines
from . import _shortlist

logger = logging.getLogger("tieredmem")
T = TypeVar("T")

_BATCH = 64  # texts to a call of the embedder
_BYTES_ON_THE_LOOP = 32 * 2**20  # a product over more than this takes milliseconds
_SIGN_BYTES_ON_THE_LOOP = 2**20
_SHORTLIST = 200  # of each kind, whose whole vectors are read when the index has only signs
_DEEPER, _READ_AT_ONCE = 4, 512
_RETRY_REFUSED = 600.0
_WARN_EVERY = 600.0

_warned_at: dict[str, float] = {}


@dataclass(slots=True)
class Search:
    """One long-term memory's way to its index and its embedder."""

    records: RecordSet
    language: str
    embedder: Embedder | None
    half_life: float
    replica: Replica | None = None

    def __post_init__(self) -> None:
        self.records.on_write = partial(
            note_writes, self.language, None if self.embedder is None else self.embedder.name
        )

    def removing(self) -> AbstractAsyncContextManager[None]:
        """Return a context to wrap a deletion of memories in, so that their vectors leave the vector index too."""
        return nullcontext() if self.replica is None else self.replica.removing()

    async def index(self, query: Callable[[FactIndex], T], dimensions: int | None = None) -> T:
        name = None if self.embedder is None else self.embedder.name
        snapshots = Snapshots(self.records, self.language, name, dimensions)
        return await self.records.query(f"{self.language} {name or ''}", snapshots.new_index, query, snapshots)

    async def find(
        self, query: str, count: int, filter: Filter, apart: tuple[str, int] | None = None
    ) -> list[tuple[str, float]]:
        """Return the ids and scores of the memories that match a query, best first.

        `apart` is a category that takes no places from others, and its own count.
        """
        embedded = None if self.embedder is None else await self.embedder([query], query=True)
        vector = None if embedded is None else embedded[0]
        rank = partial(self._rank, _terms.of_query(query, self.language), vector, filter, apart)
        if filter.where is None or (test := filter.where.test) is None:
            return await rank(count)
        depth, passes = count, dict[str, bool]()
        while True:  # the index holds no metadata, so the best are read until enough of them pass
            ranked = await rank(depth := _DEEPER * depth)
            unread = [MEMORY + id for id, _ in ranked if id not in passes]
            for start in range(0, len(unread), _READ_AT_ONCE):
                for key, memory in (await self.records.fetch(unread[start : start + _READ_AT_ONCE])).items():
                    metadata = memory.value.get("metadata")
                    passes[key[1:]] = test(metadata if isinstance(metadata, dict) else {})
            hits = [hit for hit in ranked if passes.get(hit[0])]
            if len(hits) >= count or len(ranked) < depth:
                return hits[:count]

    async def _rank(
        self, terms: dict[str, float], vector: Array | None, filter: Filter, apart: tuple[str, int] | None, count: int
    ) -> list[tuple[str, float]]:
        dimensions, now = None if vector is None else len(vector), self.records.now()

        def look(index: FactIndex) -> tuple[_ranking.Candidates | None, Array | None, list[str]]:
            self._warn_if_large(index)
            candidates, vectors = _ranking.gather(index, terms, filter, now), index.vectors
            if candidates is None or vector is None:
                return candidates, None, []
            if vectors is not None and vectors.dimensions != len(vector):
                index.has_other_dimensions = True
                return candidates, None, []
            rows = None if vectors is None else vectors.rows[: len(index.ids)]
            return candidates, rows, [] if candidates.all_embedded or self.records.readonly else _unembedded(index, now)

        candidates, rows, missing = await self.index(look, dimensions)
        if candidates is not None and candidates.index.has_other_dimensions:
            candidates, rows, missing = await self.index(look, dimensions)
        if missing:
            with suppress(StoreError):  # a search can do without
                await self._embed_or_blame(missing[:_BATCH])
            if len(missing) > _BATCH:
                self.embed_later()
            candidates, rows, _ = await self.index(look, dimensions)
        if candidates is None:
            if self.replica is not None:  # the memory may have been erased or emptied elsewhere
                self.replica.catch_up_later()
            return []
        if rows is not None and vector is not None and await _shortlist.score(self.replica, candidates, vector, count):
            rows = None  # the vector index has spared the scan
        if rows is not None and vector is not None:
            exact = rows.dtype == np.float32
            small = rows.nbytes <= (_BYTES_ON_THE_LOOP if exact else _SIGN_BYTES_ON_THE_LOOP)
            candidates.cosines = cosines(rows, vector) if small else await offload(cosines, rows, vector)
            if not exact:
                await self._sharpen(candidates, vector, count)
        # A refresh may be changing the index by now, but it only adds rows and overwrites numbers.
        relevance, index = candidates.relevance(), candidates.index
        if apart is None or apart[0] not in index.categories:
            return candidates.best(relevance, count, now, self.half_life)
        own = (
            index["category"][slice(len(relevance)) if candidates.kept is None else candidates.kept]
            == index.categories[apart[0]]
        )
        groups = ((~own, count), (own, apart[1]))
        return [hit for rows, most in groups for hit in candidates.best(relevance * rows, most, now, self.half_life)]

    async def _sharpen(self, candidates: _ranking.Candidates, vector: Array, count: int) -> None:
        """Replace the estimates of the likeliest rows, and keep the others out."""
        assert candidates.cosines is not None
        length = min(max(_SHORTLIST, 2 * count), len(candidates.live))
        shortlist = np.zeros_like(candidates.eligible)
        for scores in (candidates.cosines + 1, candidates.relevance()):
            shortlist[np.argpartition(scores * candidates.eligible, -length)[-length:]] = True
        candidates.eligible = candidates.eligible & shortlist
        rows = {
            VECTOR + candidates.index.ids[row]: row for row in np.flatnonzero(shortlist & candidates.embedded).tolist()
        }
        high = -1.0
        for key, ((name, _, data), _) in (await self.records.fetch(list(rows))).items():
            if self.embedder is not None and name == self.embedder.name and len(data) == vector.nbytes:
                cosine = candidates.cosines[rows[key]] = np.frombuffer(data, STORED) @ vector
                high = max(high, float(cosine))
        np.minimum(candidates.cosines, high, out=candidates.cosines)

    def _warn_if_large(self, index: FactIndex) -> None:
        if index.size > self.records.room:
            effect = "is built again for every call"
        elif index.vectors is not None and not index.vectors.exact and self.replica is None:
            effect = "keeps only an outline of each vector, which is slower and slightly less accurate"
        else:
            return
        if effect not in _warned_at or monotonic() - _warned_at[effect] > _WARN_EVERY:
            _warned_at[effect] = monotonic()
            vector_bytes = 0 if index.vectors is None else 5 * index.vectors.dimensions * len(index.ids)
            logger.warning(
                "the index of %d memories outgrows the tiers, and %s; raise l2_bytes to at least %d MiB",
                len(index.ids),
                effect,
                1.3 * (index.size + vector_bytes) // 2**20 + 1,
            )

    async def embed(self, texts: dict[str, str]) -> bool:
        """Store vectors for these ids' texts. Returns whether the embedder gave them."""
        embedder, ids = self.embedder, list(texts)
        assert embedder is not None
        for start in range(0, len(ids), _BATCH):
            batch = {id: texts[id] for id in ids[start : start + _BATCH]}
            vectors = await embedder(list(batch.values()))
            if vectors is None:
                return False
            await self._store_vectors(embedder.name, batch, vectors)
        return True

    async def _store_vectors(self, name: str, texts: dict[str, str], vectors: Array) -> None:
        def plan(found: dict[str, Stored], edit: Edit) -> None:
            for (id, text), vector in zip(texts.items(), vectors.astype(STORED), strict=True):
                memory = found.get(MEMORY + id)
                if memory is not None and memory.value["text"] == text:  # not forgotten, erased or replaced meanwhile
                    edit.put(VECTOR + id, [name, checksum(text), vector.tobytes()], memory.expires, importance=0.01)

        keys = [kind + id for id in texts for kind in (MEMORY, VECTOR)]
        await self.records.transact(keys, plan, durable=False, size=vectors.nbytes)
        if self.replica is not None:
            self.replica.catch_up_later()

    def embed_later(self) -> None:
        if self.embedder is not None:
            self.records.later("embedding", self._embed_the_rest)

    async def _embed_the_rest(self) -> None:
        missing = await self.index(lambda index: _unembedded(index, self.records.now(), None))
        for start in range(0, len(missing), _BATCH):
            if not await self._embed_or_blame(missing[start : start + _BATCH]):
                return

    async def _embed_or_blame(self, ids: list[str]) -> bool:
        """Embed these memories, and return False if the embedder is down.

        If the embedder works but not on these, find the texts that it refuses, so that they hold up no others.
        """
        assert self.embedder is not None
        found = await self.records.fetch([MEMORY + id for id in ids])
        if await self.embed({key[1:]: memory.value["text"] for key, memory in found.items()}):
            return True
        if await self.embedder(["a test"]) is None:
            return False
        if len(ids) > 1:
            return await self._embed_or_blame(ids[: len(ids) // 2]) and await self._embed_or_blame(ids[len(ids) // 2 :])
        await self.index(lambda index: index.refused.update({ids[0]: self.records.now() + _RETRY_REFUSED}))
        return True


def _unembedded(index: FactIndex, now: float, limit: int | None = _BATCH + 1) -> list[str]:
    rows = np.flatnonzero(~index["embedded"] & index.alive(now))
    if limit is not None:
        rows = rows[: limit + len(index.refused)]
    return [id for row in rows.tolist() if index.refused.get(id := index.ids[row], now) <= now]
