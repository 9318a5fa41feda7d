"""Embeds the store's items, and scores them against a query."""

from collections.abc import Sequence

from ..._extras import needs_extra

with needs_extra("langgraph"):
    import numpy as np
    from langgraph.store.base import IndexConfig, PutOp
    from langgraph.store.base.embed import ensure_embeddings, get_text_at_path


class Vectors:
    """They have unit length, so that a dot product is a cosine."""

    def __init__(self, index: IndexConfig) -> None:
        self.embeddings = ensure_embeddings(index.get("embed"))
        self._fields = index.get("fields") or ["$"]
        self._dims = index.get("dims")

    async def of_items(self, puts: Sequence[PutOp]) -> list[list[bytes]]:
        texts = [self._texts(put) for put in puts]
        distinct = list(dict.fromkeys(text for each in texts for text in each))
        vectors = await self.embeddings.aembed_documents(distinct) if distinct else []
        if len(vectors) != len(distinct):
            raise ValueError(f"the embedder gave {len(vectors)} vectors for {len(distinct)} texts")
        packed = dict(zip(distinct, map(self._packed, vectors), strict=True))
        return [[packed[text] for text in each] for each in texts]

    async def of_query(self, query: str) -> bytes:
        return self._packed(await self.embeddings.aembed_query(query))

    def _texts(self, put: PutOp) -> list[str]:
        if put.value is None or put.index is False:
            return []
        fields = self._fields if put.index is None else put.index
        return [text for field in fields for text in get_text_at_path(put.value, field)]

    def _packed(self, numbers: Sequence[float]) -> bytes:
        vector = np.asarray(numbers, dtype=np.float64)
        if self._dims is not None and vector.shape != (self._dims,):
            raise ValueError(f"the embedder gave a vector of {vector.size} numbers, but dims is {self._dims}")
        if not np.isfinite(vector).all():
            raise ValueError("the embedder gave a vector that is not finite")
        return (vector / (float(np.linalg.norm(vector)) or 1.0)).astype("<f4").tobytes()

    @staticmethod
    def score(query: bytes, vectors: Sequence[bytes]) -> float | None:
        """Return the score of an item's best field against the query, or None if it has no vectors."""
        if any(len(vector) != len(query) for vector in vectors):
            raise ValueError("an item was embedded with other dims than the query; put it again")
        target = np.frombuffer(query, "<f4")
        return max((float(np.frombuffer(vector, "<f4") @ target) for vector in vectors), default=None)
