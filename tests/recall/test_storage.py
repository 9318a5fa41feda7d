import asyncio
import gc
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.audit import audit
from tests.engine.test_erase import traces
from tests.fakes import Rig, listed
from tests.recall.models import Embedder, texts
from tieredmem import ReadOnlyError, TieredMemory
from tieredmem.recall import KnowledgeGraph, LongTermMemory
from tieredmem.testing import FakeClock


async def test_repeats_are_merged_and_the_same_id_replaces(mem, clock):
    facts = LongTermMemory(mem)
    first = await facts.remember("Prefers oat milk", importance=0.9, category="food", metadata={"from": (1, 2)}, ttl=5)
    assert await asyncio.gather(*(facts.remember("prefers  OAT milk.") for _ in range(5))) == [first] * 5
    assert await facts.remember("Writes C++") != await facts.remember("Writes C#")
    clock.advance(9)
    merged = await facts.get(first)
    assert (merged.text, merged.importance, merged.category) == ("Prefers oat milk", 0.9, "food")
    assert merged.metadata == {"from": (1, 2)}
    await facts.remember("Lives in Paris", id=7)
    await facts.recall("Paris")
    await facts.remember("Lives in Lima", id=7)
    assert await facts.recall("Paris") == []
    assert [(hit.id, hit.uses) for hit in await facts.recall("lives")] == [("7", 1)]


async def test_remember_and_forget_are_synced(mem, rig):
    id = await LongTermMemory(mem).remember("tea")
    assert rig.commits[-1].sync
    assert await LongTermMemory(mem).forget(id, "unknown") == 1
    assert rig.commits[-1].sync and await LongTermMemory(mem).list() == []


async def test_the_lowest_value_is_dropped_first(mem, clock):
    facts = LongTermMemory(mem, max_entries=4)
    await facts.remember("vital", importance=1)
    await facts.remember_many(["used", "stale"])
    clock.advance(30 * 86400)
    await facts.recall("used")
    await facts.remember("trivial", importance=0.05)
    await facts.remember_many(["new", "newer"])
    assert texts(await facts.list()) == ["newer", "new", "used", "vital"]
    assert await facts.prune(2) == 2
    assert texts(await facts.list()) == ["used", "vital"]


async def test_an_expired_memory_leaves_nothing_behind(mem, clock):
    facts = LongTermMemory(mem.namespace("u"), embedder=Embedder())
    await facts.remember("oat milk", ttl=10)
    await facts.recall("milk")
    clock.advance(20)
    assert (await facts.recall("milk"), (await facts.stats()).entries, await facts._facts.records.count()) == ([], 0, 0)


async def test_the_index_follows_other_instances_without_being_built_again(make):
    mem, other = make(), make()
    facts, others = LongTermMemory(mem), LongTermMemory(other)
    ids = await others.remember_many(f"note {n}" for n in range(600))
    assert texts(await facts.recall("599")) == ["note 599"]
    scans = Rig.of(mem).calls["scan"]
    await others.remember_many(f"later {n}x" for n in range(100))
    await others.forget(ids[599])
    await facts.remember("own words")
    await mem.catch_up()
    assert [texts(await facts.recall(q)) for q in ("599", "99x", "words")] == [[], ["later 99x"], ["own words"]]
    assert Rig.of(mem).calls["scan"] == scans
    await others.clear()
    await mem.catch_up()
    assert (await facts.stats()).entries == 0


@pytest.mark.parametrize("erase", [False, True])
async def test_a_change_during_a_build_is_not_missed_and_a_cancelled_caller_harms_nobody(mem, rig, erase):
    facts = LongTermMemory(mem.namespace("u"))
    await facts.remember("old tea")
    pause = rig.pause("scan", after=True)
    first = asyncio.create_task(facts.recall("tea"))
    await pause.reached.wait()
    if erase:
        await mem.namespace("u").erase()
    await facts.remember("new tea")
    second = asyncio.create_task(facts.stats())
    await asyncio.sleep(0)
    first.cancel()
    pause.resume()
    assert (await second).entries == 2 - erase


async def test_users_are_isolated_whatever_their_names(mem):
    users = ["u1", "u10", "u_", "%", "a:b"]
    for user in users:
        await LongTermMemory(mem.namespace("user", user)).remember(f"tea for {user}")
    await mem.namespace("user", "u1").erase()
    await mem.namespace("user", "%").erase()
    found = [texts(await LongTermMemory(mem.namespace("user", user)).recall("tea")) for user in users]
    assert found == [[], ["tea for u10"], ["tea for u_"], [], ["tea for a:b"]]
    assert await listed(mem.namespace("user").namespaces()) == ["a:b", "u10", "u_"]
    assert await listed(mem.namespace("user", "u10").keys()) == []


async def test_neither_a_vector_nor_a_use_is_written_after_another_instance_erases(make, path):
    mem, other, embedder = make(flush_interval=60), make(), Embedder()
    facts = LongTermMemory(mem.namespace("MARKER"), embedder=embedder)
    await facts.remember("MARKER tea")
    pause = embedder.hold_next()
    remembering = asyncio.create_task(facts.remember("MARKER milk"))
    await pause.reached.wait()
    await facts.recall("tea")
    await other.namespace("MARKER").erase()
    pause.resume()
    await remembering
    await mem.flush()
    assert traces(path, "MARKER") == 0


async def test_remembering_just_before_an_erase_is_erased_and_just_after_is_kept(make, path):
    mem, other = make(), make()
    await mem.open()
    remembering = asyncio.create_task(LongTermMemory(mem.namespace("MARKER")).remember("first"))
    await asyncio.sleep(0)
    await mem.namespace("MARKER").erase()
    await remembering
    assert traces(path, "MARKER") == 0
    for text in ("second", "third"):
        await other.namespace("MARKER").erase()
        await LongTermMemory(mem.namespace("MARKER")).remember(text)
    assert texts(await LongTermMemory(mem.namespace("MARKER")).list()) == ["third"]


async def test_a_read_only_handle_searches_but_writes_nothing(mem):
    await LongTermMemory(mem).remember("oat milk")
    facts, writes = LongTermMemory(mem.namespace(readonly=True), embedder=Embedder()), mem.stats().writes
    assert texts(await facts.recall("milk")) == ["oat milk"]
    for call in (facts.remember("x"), facts.forget("x"), facts.clear(), facts.prune(0)):
        with pytest.raises(ReadOnlyError):
            await call
    assert mem.stats().writes == writes


@pytest.mark.sqlite_only
@pytest.mark.parametrize("layer", ["facts", "graph"])
async def test_an_index_is_charged_what_it_takes(make, layer):
    mem, choose = make(l1_bytes=0), random.Random(1)
    facts, graph = LongTermMemory(mem, embedder=Embedder()), KnowledgeGraph(mem)
    await facts.remember_many(" ".join(f"w{choose.randrange(9999)}" for _ in range(12)) for _ in range(3000))
    await graph._put([((f"person {n}", "knows", f"thing {n}"), False) for n in range(2000)], "a source", None, None)
    await mem.close()
    await mem.open()
    await LongTermMemory(mem, "other").stats()
    gc.collect()
    tracemalloc.start()
    try:
        await (facts.stats() if layer == "facts" else graph.about("nobody"))
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 0.5 < held / mem.stats().l2_bytes < 1.25


WORDS = st.lists(st.sampled_from(["tea", "milk", "dog", "cat", "lima", "red", "茶", "绿茶"]), min_size=1, max_size=4)
STEPS = st.lists(
    st.tuples(st.sampled_from(["add", "add", "id", "turns", "forget", "recall", "wait"]), WORDS), max_size=25
)


@given(STEPS)
def test_an_index_that_was_kept_up_answers_like_one_built_anew(steps):
    async def check():
        clock = FakeClock()
        async with TieredMemory(":memory:", clock=clock, registry=None) as mem:
            facts, ids = LongTermMemory(mem, embedder=Embedder()), ["none"]
            for step, words in steps:
                text = " ".join(words)
                match step:
                    case "add":
                        ids.append(await facts.remember(text, ttl=len(words), category=words[0]))
                    case "id":
                        ids.append(await facts.remember(text, id=len(words)))
                    case "turns":
                        ids += await facts.remember_many(words, sequence=True)
                    case "forget":
                        await facts.forget(ids[len(text) % len(ids)])
                    case "recall":
                        await facts.recall(text, 2)
                    case "wait":
                        clock.advance(1.5)
                await facts.stats()
            audit(mem)
            reader = LongTermMemory(mem.namespace(readonly=True), embedder=Embedder())
            kept = await reader.list(), {hit.id: hit.score for hit in await reader.recall("tea dog 茶 red", 99)}
            await mem.close()
            await mem.open()
            assert await reader.list() == kept[0]
            assert {hit.id: hit.score for hit in await reader.recall("tea dog 茶 red", 99)} == pytest.approx(
                kept[1], 1e-4
            )

    asyncio.run(check())


async def test_a_text_whose_id_was_given_to_another_can_be_remembered_again(mem):
    facts = LongTermMemory(mem)
    await facts.remember("Likes coffee", id=await facts.remember("Likes tea"))
    await facts.remember_many(["Likes tea", "likes tea", "Area is 10²", "Area is 102"])
    assert sorted(texts(await facts.list())) == ["Area is 102", "Area is 10²", "Likes coffee", "Likes tea"]
