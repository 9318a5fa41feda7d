"""One long-term memory of 1,000,000 synthetic vectors, searched with `FaissIndex` and exactly.

The vectors are clustered as embeddings are. Each has 384 dimensions and is the sum of a direction that all share, one
of 100 fields, one of 5,000 topics of very unequal sizes, and noise of its own, with variance falling over the
dimensions. Two memories have a cosine of about 0.5 within a topic, 0.25 within a field and 0.1 otherwise. Queries are
fresh draws, and share no word with a memory, so the vectors alone decide. The embedder is a look-up.

Both contenders are `LongTermMemory.recall(query, 10)` on one store, whose budget holds every whole vector in RAM. Their
handles are read-only, so that counting uses does not move the ranking. recall@10 is the share of the exact ten that the
indexed call returns. The index alone is also compared with numpy's product and top 10.
"""

from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from tieredmem import TieredMemory
from tieredmem.recall import FaissIndex, LongTermMemory

from ..case import Check, MiB, Plan, Report, Table
from ..timing import awaited_cost, interleaved

_DIMENSIONS, _FIELDS, _TOPICS, _K = 384, 100, 5000, 10
_SHARED, _FIELD, _TOPIC, _OWN = 0.1, 0.15, 0.25, 0.5  # shares of a vector's variance
_PART = 20_000


def _vectors(count: int) -> Any:
    random, spectrum = np.random.default_rng(0), np.arange(10, 10 + _DIMENSIONS, dtype=np.float32) ** -0.5
    spectrum /= np.linalg.norm(spectrum)

    def draw(rows: int, share: float) -> Any:
        return random.standard_normal((rows, _DIMENSIONS), np.float32) * (spectrum * share**0.5)

    topics = draw(1, _SHARED) + draw(_FIELDS, _FIELD)[random.integers(_FIELDS, size=_TOPICS)] + draw(_TOPICS, _TOPIC)
    odds = 1 / np.arange(50, 50 + _TOPICS)
    vectors = np.empty((count, _DIMENSIONS), np.float32)
    for part in np.array_split(vectors, 1 + count // _PART):
        part[:] = topics[random.choice(_TOPICS, len(part), p=odds / odds.sum())] + draw(len(part), _OWN)
        part /= np.linalg.norm(part, axis=1, keepdims=True)
    return vectors


async def measure(plan: Plan) -> Report:
    return await at_size(plan, *plan.pick((1_000_000, 100), (500, 5)))


async def at_size(plan: Plan, size: int, asked: int) -> Report:
    vectors, index, queries = _vectors(size + asked), FaissIndex(), [f"q{size + n}" for n in range(asked)]

    async def embed(texts: list[str]) -> Any:
        return vectors[[int(text[1:]) for text in texts]]

    async def product(query: str) -> list[int]:
        scores = vectors[:size] @ vectors[int(query[1:])]
        return np.argpartition(scores, -_K)[-_K:].tolist()

    async with TieredMemory(plan.file(), l2_bytes=64 * MiB + 4000 * size) as memory:
        handle = partial(LongTermMemory, embedder=embed, embedder_name="clusters")
        for start in range(0, size, _PART):
            await handle(memory.namespace("all")).remember_many(f"m{n}" for n in range(start, min(size, start + _PART)))
        exact, indexed = (handle(memory.namespace("all", readonly=True), index=each) for each in (None, index))
        await exact.recall(queries[0])
        started = perf_counter()
        await indexed.recall(queries[0])
        await memory.drain()
        filling = perf_counter() - started
        (scope,) = await index.scopes()
        shared = 0
        for query in queries:
            true, found = [{hit.id for hit in await each.recall(query, _K)} for each in (exact, indexed)]
            shared += len(true & found)
        calls = {
            "recall, exact": partial(exact.recall, k=_K),
            "recall, FaissIndex": partial(indexed.recall, k=_K),
            "numpy alone": product,
            "FaissIndex alone": lambda query: index.search(scope, vectors[int(query[1:])], _K),
        }
        costs = await interleaved(
            {name: partial(awaited_cost, call, queries[:20]) for name, call in calls.items()}, plan.rounds
        )
    return Report(
        [
            Table(f"Top {_K} of {size:,} clustered synthetic vectors", {n: {"ms": 1e3 * s} for n, s in costs.items()}),
            Table("Filling the index from the store", {"FaissIndex": {"s": filling}}),
        ],
        [
            Check("recall@10 against exact search", shared / (_K * asked), ">=", 0.95, "x"),
            Check("time against exact search", costs["recall, FaissIndex"] / costs["recall, exact"], "<=", 0.2, "x"),
        ],
        {"vectors": size, "dimensions": _DIMENSIONS, "queries": asked, "rounds": plan.rounds, "index": "FaissIndex()"},
    )
