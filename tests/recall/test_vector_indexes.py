"""The contract of a `VectorIndex`, and a long-term memory on each real one, the manual's Chroma example included."""

import ast
import asyncio
import re
import uuid
from pathlib import Path

import numpy as np
import pytest

from bench.pgvector import Pgvector
from tests.conftest import started
from tests.recall.models import Embedder, texts
from tieredmem import ClosedError
from tieredmem.recall import FaissIndex, LongTermMemory, PgvectorIndex, VectorIndex, sweep_index

pytestmark = pytest.mark.sqlite_only

ANN, BOB = "a" * 32, "b" * 32


@pytest.fixture(scope="module")
def server():
    with started(Pgvector) as server:
        yield server


def chroma_of_the_manual(folder):
    page = (Path(__file__).parents[2] / "docs" / "vector-indexes.md").read_text(encoding="utf-8")
    (example,) = [each for each in re.findall(r"^```python\n(.*?)^```", page, re.S | re.M) if "chromadb" in each]
    tree, names = ast.parse(example), {}
    tree.body = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom | ast.ClassDef)]
    exec(compile(tree, "example", "exec"), names)
    return names["ChromaIndex"](str(folder))


def table():
    return f"t{uuid.uuid4().hex}"


@pytest.fixture(params=["faiss", "pgvector", "chroma"])
async def index(request, tmp_path):
    if request.param == "pgvector":
        async with PgvectorIndex(request.getfixturevalue("server").url, table=table()) as index:
            yield index
    else:
        yield FaissIndex() if request.param == "faiss" else chroma_of_the_manual(tmp_path / "chroma")


def unit(count, dimensions=8, seed=0):
    vectors = np.random.default_rng(seed).standard_normal((count, dimensions), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


async def test_empty_index_answers_everything(index):
    assert isinstance(index, VectorIndex)
    await index.remove(ANN, [1])
    assert [await index.search(ANN, unit(1)[0], 3), await index.ids(ANN), await index.scopes()] == [[], [], []]


async def test_search_gives_the_nearest_first(index):
    vectors, query, ids = unit(50), unit(1, seed=1)[0], [2**63 - 1 - n for n in range(50)]
    await index.add(ANN, ids, vectors)
    nearest = [ids[row] for row in np.argsort(-vectors @ query)]
    assert await index.search(ANN, query, 5) == nearest[:5]
    assert await index.search(ANN, query, 2000) == nearest


async def test_overlapping_adds_hold_an_id_once(index):
    vectors = unit(3)
    await asyncio.gather(index.add(ANN, [1, 2], vectors[:2]), index.add(ANN, [3, 2, 1], vectors[::-1].copy()))
    assert sorted(await index.ids(ANN)) == sorted(await index.search(ANN, vectors[0], 9)) == [1, 2, 3]


async def test_scopes_are_apart_and_may_differ_in_length(index):
    await index.add(ANN, [1, 2], unit(2))
    await index.add(BOB, [2, 3], unit(2, 3072))
    await index.remove(ANN, [2, 3])
    assert await index.search(ANN, unit(1)[0], 9) == [1]
    assert await index.search(BOB, unit(1, 3072)[0], 9) == [2, 3]
    assert sorted(await index.scopes()) == [ANN, BOB]


async def test_emptied_scope_is_gone_and_can_take_another_length(index):
    await index.add(ANN, [1, 2], unit(2))
    await index.remove(ANN, [1, 2])
    assert await index.scopes() == []
    await index.add(ANN, [1], unit(1, 5))
    assert await index.search(ANN, unit(1, 5)[0], 9) == [1]


async def test_large_scope_is_searched_well_and_can_lose_vectors(index):
    count = 17_000 if isinstance(index, FaissIndex) else 5200  # past where each stops searching exactly
    vectors = unit(count)
    for start in range(0, count, 1000):
        await index.add(ANN, list(range(start + 1, min(count, start + 1000) + 1)), vectors[start : start + 1000])
    await index.add(BOB, [count + 1], vectors[:1])
    await index.remove(ANN, list(range(1, 101)))
    found = 0
    for query in vectors[:20]:
        hits = await index.search(ANN, query, 10)
        assert all(100 < id <= count for id in hits)
        found += len(set(hits) & set((np.argsort(-vectors[100:] @ query)[:10] + 101).tolist()))
    assert found >= 190
    assert len(await index.search(ANN, vectors[0], 4000)) == 4000
    assert sorted(await index.ids(ANN)) == list(range(101, count + 1))


async def test_users_share_an_index_until_they_are_forgotten_or_erased(index, mem):
    ann, bob = (LongTermMemory(mem.namespace(name), embedder=Embedder(), index=index) for name in ("ann", "bob"))
    tea, _ = await ann.remember_many(["Likes tea", "Has a dog"])
    await bob.remember("Likes coffee")
    await mem.drain()
    assert texts(await ann.recall("drink")) == ["Likes tea"]
    assert texts(await bob.recall("drink")) == ["Likes coffee"]
    await ann.forget(tea)
    assert [len(await index.ids(scope)) for scope in await index.scopes()] == [1, 1]
    await mem.namespace("bob").erase(scrub=False)
    assert await sweep_index(mem, index) == 1
    assert texts(await ann.recall("pet")) == ["Has a dog"]


async def test_recall_outlives_a_crash_of_the_pgvector_server(server, mem, clock, caplog):
    async with PgvectorIndex(server.url, table=table()) as index:
        facts = LongTermMemory(mem, embedder=Embedder(), index=index)
        dog = await facts.remember("Has a dog")
        await mem.drain()
        (scope,) = await index.scopes()
        before = await index.ids(scope)
        server.kill()
        try:
            await facts.remember("Likes tea")
            assert await facts.forget(dog) == 1
            assert texts(await facts.recall("tea or dog")) == ["Likes tea"]
            await mem.drain()
        finally:
            server.start()
        clock.advance(31)
        await mem.drain()
        (after,) = await index.ids(scope)
        assert after not in before
        assert texts(await facts.recall("drink")) == ["Likes tea"]
    assert "vector index failed" in caplog.text and "s3cret" not in caplog.text
    with pytest.raises(ClosedError):
        await index.scopes()


@pytest.mark.parametrize(
    ("make_index", "cause"),
    [
        (lambda: FaissIndex(probes=0), "probes"),
        (lambda: PgvectorIndex("bot.db"), "url"),
        (lambda: PgvectorIndex("postgresql://127.0.0.1/x", table='a"b'), "table"),
    ],
)
def test_bad_settings_are_named(make_index, cause):
    with pytest.raises(ValueError, match=cause):
        make_index()
