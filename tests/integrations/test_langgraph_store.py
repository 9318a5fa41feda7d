import asyncio
import io
import random
from enum import Enum
from typing import TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langgraph.graph import START, StateGraph
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langsmith import tracing_context

from tests.fakes import Rig
from tieredmem import EncodeError, TieredMemory
from tieredmem.integrations.langgraph import TieredStore


async def embed(texts):
    return [[random.Random(f"{axis}{text}").uniform(-1, 1) for axis in range(4)] for text in texts]


INDEX = {"dims": 4, "embed": embed, "fields": ["text", "about.topic"]}
LONG = "鸭" * 400
labels = st.sampled_from(["a", "ab", "%", LONG, LONG + "b"])
namespaces = st.lists(labels, min_size=1, max_size=3).map(tuple)
patterns = st.lists(labels | st.just("*"), max_size=2).map(tuple)
numbers = st.integers(0, 3)
values = st.fixed_dictionaries(
    {"n": numbers},
    optional={
        "text": st.sampled_from(["tea", "cake"]),
        "about": st.fixed_dictionaries({"topic": st.sampled_from(["food", "work"])}),
        "list": st.lists(numbers, max_size=1),
    },
)
relations = st.dictionaries(st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), numbers, max_size=2)
filters = st.none() | st.sampled_from([{"text": "tea"}, {"text": None}, {"about": {"topic": "food"}}, {"list": [0]}])
filters |= st.fixed_dictionaries({"n": numbers | relations})
puts = st.tuples(
    namespaces, st.sampled_from(["", "k", LONG]), st.none() | values, st.sampled_from([None, False, ["n"]])
)


@given(st.lists(puts, min_size=3, max_size=15), filters, patterns, patterns, st.none() | st.integers(1, 3))
def test_store_answers_as_the_reference_does(puts, filter, prefix, suffix, depth):
    async def compare():
        async with TieredMemory(":memory:", registry=None) as memory:
            ours, theirs = TieredStore(memory, INDEX), InMemoryStore(index=INDEX)
            for put in puts:
                await ours.abatch([PutOp(*put)])
            # The reference keeps the vectors of replaced items and the names of emptied namespaces.
            for put in {put[:2]: put for put in puts}.values():
                if put[2] is not None:
                    await theirs.abatch([PutOp(*put)])
            listing = {"prefix": prefix, "suffix": suffix, "max_depth": depth}
            for page in ({}, {"offset": 1, "limit": 2}):
                assert await ours.alist_namespaces(**listing, **page) == await theirs.alist_namespaces(
                    **listing, **page
                )
            for under in {put[0][:length] for put in puts[:2] for length in range(4)}:
                for query in (None, "tea"):
                    found = await ours.asearch(under, query=query, filter=filter, limit=99)
                    wanted = await theirs.asearch(under, query=query, filter=filter, limit=99)
                    assert {(i.namespace, i.key): i.value for i in found} == {
                        (i.namespace, i.key): i.value for i in wanted
                    }
                    assert [i.score for i in found] == pytest.approx([i.score for i in wanted], abs=1e-5)
                    assert await ours.asearch(under, query=query, filter=filter, offset=1, limit=2) == found[1:3]
            for namespace, key, *_ in puts:
                found, wanted = await ours.aget(namespace, key), await theirs.aget(namespace, key)
                assert (found and found.value) == (wanted and wanted.value)

    asyncio.run(compare())


async def test_graph_remembers_across_a_restart(make):
    class State(TypedDict):
        text: str

    async def node(state, *, store):
        found = await store.asearch(("user",), query=state["text"], limit=1)
        await store.aput(("user", "facts"), state["text"], dict(state))
        return {"text": found[0].key if found else "nothing"}

    answers = []
    for text in ("tea", "cake", "tea"):
        async with make() as memory:
            graph = StateGraph(State).add_node(node).add_edge(START, "node").compile(store=TieredStore(memory, INDEX))
            with tracing_context(enabled=False):
                answers.append((await graph.ainvoke({"text": text}))["text"])
    assert answers == ["nothing", "tea", "tea"]


async def test_ttl_is_in_minutes_and_reads_refresh_it(mem, clock):
    store = TieredStore(mem, ttl={"default_ttl": 2})
    for label in ("got", "searched", "peeked"):
        await store.aput((label,), "k", {})
    await store.aput(("kept",), "k", {}, ttl=None)
    clock.advance(100)
    assert await store.aget(("got",), "k")
    assert await store.asearch(("searched",))
    assert await store.aget(("peeked",), "k", refresh_ttl=False)
    clock.advance(100)
    assert await store.alist_namespaces() == [("got",), ("kept",), ("searched",)]
    clock.advance(100)
    assert await store.alist_namespaces() == [("kept",)]


async def test_refresh_does_not_expire_what_another_worker_put_meanwhile(make, clock):
    memory = make()
    ours, theirs = TieredStore(memory), TieredStore(make())
    await ours.aput(("a",), "k", {"n": 1}, ttl=1)
    pause = Rig.of(memory).pause("commit")
    get = asyncio.create_task(ours.aget(("a",), "k"))
    await pause.reached.wait()
    await theirs.aput(("a",), "k", {"n": 2})
    pause.resume()
    await get
    clock.advance(1000)
    assert (await ours.aget(("a",), "k")).value == {"n": 2}


@pytest.mark.parametrize("durable", [True, False])
async def test_workers_see_each_others_writes_at_once(make, durable):
    stores = [TieredStore(make(flush_interval=60), durable=durable) for _ in range(2)]
    for n in range(6):
        await stores[n % 2].aput(("a",), "k", {"n": n})
        assert [item.value for item in await stores[1 - n % 2].asearch(("a",))] == [{"n": n}]
        assert (await stores[1 - n % 2].aget(("a",), "k")).value == {"n": n}


async def test_long_search_keeps_the_best(mem):
    store = TieredStore(mem, INDEX)
    await store.abatch([PutOp(("a",), str(n), {"text": str(n)}) for n in range(600)])
    assert await store.asearch(("a",), query="7", limit=5) == (await store.asearch(("a",), query="7", limit=600))[:5]


async def test_comparisons_skip_items_without_the_field_and_order_text(mem):
    store = TieredStore(mem)
    await store.abatch([PutOp(("a",), "new", {"day": "2025-02-01"}), PutOp(("a",), "none", {})])
    assert [item.key for item in await store.asearch((), filter={"day": {"$gt": "2025-01-01"}})] == ["new"]
    with pytest.raises(ValueError, match="operator"):
        await store.asearch((), filter={"day": {"$in": []}})


async def test_refused_value_stops_its_whole_batch(mem):
    store = TieredStore(mem)
    with pytest.raises(EncodeError):
        await store.abatch([PutOp(("a",), "k", {}), PutOp(("b",), "k", {"bad": object()})])
    assert await store.asearch(()) == []


async def test_vectors_of_other_sizes_are_never_mixed(mem):
    await TieredStore(mem, INDEX).aput(("a",), "k", {"text": "tea"})
    with pytest.raises(ValueError, match="dims is 3"):
        await TieredStore(mem, {**INDEX, "dims": 3}).aput(("a",), "k", {"text": "tea"})
    with pytest.raises(ValueError, match="other dims"):
        await TieredStore(mem, {"dims": 1, "embed": lambda texts: [[1.0]]}).asearch(("a",), query="tea")


async def test_label_is_exported_and_erased(mem, make, path):
    store, moved, file = TieredStore(mem, INDEX), TieredStore(make(":memory:"), INDEX), io.BytesIO()
    await store.aput(("u1", "facts"), "k", {"text": "marker"})
    await store.aput(("u10", "facts"), "k", {"text": "stays"})
    await store.label_namespace("u1").export(file)
    await store.label_namespace("u1").erase()
    assert await store.alist_namespaces() == [("u10", "facts")]
    assert not any(b"marker" in each.read_bytes() for each in path.parent.iterdir())
    await moved.label_namespace("u1").import_(io.BytesIO(file.getvalue()))
    assert [item.score for item in await moved.asearch((), query="marker")] == [pytest.approx(1)]


async def test_synchronous_calls_work_on_any_thread(mem):
    store = TieredStore(mem)
    await asyncio.to_thread(store.put, ("a",), "k", {"n": 1})
    assert (await asyncio.to_thread(store.get, ("a",), "k")).value == {"n": 1}
    assert store.get(("a",), "k").value == {"n": 1}


async def test_a_label_that_is_an_enum_member_stands_for_its_value(mem):
    kind = Enum("Kind", {"FACTS": "facts"}, type=str).FACTS
    store = TieredStore(mem)
    await store.aput((kind, kind), "k", {"n": 1})
    for labels in ((kind, kind), ("facts", "facts")):
        assert (await store.aget(labels, "k")).value == {"n": 1}
        assert len(await store.asearch(labels)) == 1
    await store.label_namespace(kind).erase()
    assert await store.alist_namespaces() == []
    with pytest.raises(TypeError, match="must be a str"):
        store.label_namespace(42)
