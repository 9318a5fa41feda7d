"""Memories of 15 words from a Zipf vocabulary of 20,000, with random vectors of 384 dimensions; queries have 5 words.

The embedder is a look-up, so embedding is left out. The floor is numpy's product and top 5 on the same vectors. The
largest collection outgrows the default budgets, and is measured in a fresh process with them and with a raised one.
A query's vector is one memory's plus noise, at a cosine of about 0.6, and "found" is the share of queries that return
that memory. "The same cost" is taken to mean within 1.25 times.

The process that stores the memories finishes its background work before it closes, and so leaves a snapshot of the
index. That is of no use under another budget, so the first process with the raised one builds the index from scratch.
"""

from contextlib import AsyncExitStack
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any
from zlib import crc32

import numpy as np
import psutil

from tieredmem import TieredMemory
from tieredmem.recall import LongTermMemory

from ..case import Check, MiB, Plan, Report, Table, by_row
from ..processes import alone
from ..timing import awaited_cost, direct_cost, interleaved

_DIMENSIONS, _VOCABULARY, _K = 384, 20_000, 5
_RAISED = 320 * MiB
_ODDS = np.cumsum(1 / np.arange(1, _VOCABULARY + 1))


def _text(seed: int) -> str:
    picks = np.searchsorted(_ODDS, np.random.default_rng(seed).random(15) * _ODDS[-1])
    return " ".join(f"w{pick}" for pick in picks)


def _vector(text: str) -> Any:
    vector = np.random.default_rng(crc32(text.encode())).standard_normal(_DIMENSIONS, np.float32)
    return vector / np.linalg.norm(vector)


class _Embedder:
    name = "random"

    def __init__(self, size: int) -> None:
        """Each query has five of its memory's words."""
        self.sought = {" ".join(text.split()[:5]): text for text in map(_text, range(0, size, max(1, size // 100)))}
        self.queries = {query: _vector(text) + 1.3 * _vector(query) for query, text in self.sought.items()}

    async def __call__(self, texts: list[str]) -> Any:
        return [self.queries[text] if text in self.queries else _vector(text) for text in texts]


async def measure(plan: Plan) -> Report:
    small, usual, large = plan.pick((100, 10_000, 100_000), (10, 200, 400))
    paths = {size: plan.file() for size in (small, usual, large)}
    for size, path in paths.items():
        async with TieredMemory(path) as memory:
            await LongTermMemory(memory, embedder=_Embedder(0)).remember_many(map(_text, range(size)))
            await memory.drain()  # a large memory's snapshot is written in the background
    embedder, fresh = _Embedder(usual), map(_text, count(large))
    matrix = np.array([_vector(_text(number)) for number in range(usual)])

    def floor(query: str) -> Any:
        scores = matrix @ embedder.queries[query]
        top = np.argpartition(scores, -_K)[-_K:]
        return top[np.argsort(-scores[top])]

    async with AsyncExitStack() as stack:
        facts = {
            size: LongTermMemory(await stack.enter_async_context(TieredMemory(paths[size])), embedder=embedder)
            for size in (small, usual)
        }
        for each in facts.values():
            await each.stats()
        queries = list(embedder.queries)
        recalls = await interleaved(
            {
                "recall": partial(awaited_cost, facts[usual].recall, queries),
                "numpy": partial(direct_cost, floor, queries),
            },
            3 * plan.rounds,
        )
        remembers = await interleaved(
            {size: partial(_remember, each, fresh) for size, each in facts.items()}, 3 * plan.rounds
        )
    raised = f"l2_bytes={_RAISED // MiB} MiB"
    grown = {
        "default budgets": await alone(partial(_at_scale, paths[large], large, 64 * MiB)),
        f"{raised}, no snapshot": await alone(partial(_at_scale, paths[large], large, _RAISED)),
        raised: await alone(partial(_at_scale, paths[large], large, _RAISED)),
    }
    return Report(
        [
            Table(f"A warm recall over {usual:,} memories", by_row({"ms": {n: 1e3 * s for n, s in recalls.items()}})),
            Table("remember", by_row({"ms": {f"{n:,} memories": 1e3 * s for n, s in remembers.items()}})),
            Table(f"{large:,} memories", grown),
        ],
        [
            Check("recall against numpy", recalls["recall"] / recalls["numpy"], "<=", 3, "x"),
            Check("remember, large against small", remembers[usual] / remembers[small], "<=", 1.25, "x"),
            Check("first recall after a restart", grown["default budgets"]["first recall, s"], "<=", 1, "s"),
        ],
        {"rounds": 3 * plan.rounds, "k": _K},
    )


async def _remember(facts: LongTermMemory, fresh: Any) -> float:
    ids: list[str] = []

    async def remember(text: str) -> None:
        ids.append(await facts.remember(text))

    cost = await awaited_cost(remember, [next(fresh) for _ in range(10)])
    await facts.forget(*ids)
    await facts.stats()
    return cost


async def _at_scale(path: Path, size: int, l2_bytes: int) -> dict[str, float]:
    process, embedder = psutil.Process(), _Embedder(size)
    async with TieredMemory(path, l2_bytes=l2_bytes) as memory:
        facts, before, started = LongTermMemory(memory, embedder=embedder), process.memory_info().rss, perf_counter()
        await facts.recall(next(iter(embedder.queries)))
        first = perf_counter() - started
        await memory.drain()
        built = perf_counter()
        found = [text in [hit.text for hit in await facts.recall(query)] for query, text in embedder.sought.items()]
        ended, stats = perf_counter(), await facts.stats()
        return {
            "first recall, s": first,
            "recall, ms": (ended - built) / len(found) * 1e3,
            "found, %": 100 * sum(found) / len(found),
            "index, MiB": stats.index_bytes / MiB,
            "RSS growth, MiB": (process.memory_info().rss - before) / MiB,
        }
