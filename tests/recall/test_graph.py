import asyncio

import pytest

from tests.fakes import Rig
from tests.recall.models import Scripted
from tieredmem.recall import KnowledgeGraph


def said(triples):
    return [f"{each.subject} {each.predicate} {each.object}" for each in triples]


@pytest.fixture
async def graph(mem, clock):
    graph = KnowledgeGraph(mem)
    for triple in ("user works_at Acme", "Acme is_in Lima", "Lima is_in Peru", "Globex rivals Acme", "x is x"):
        clock.advance(1)
        await graph.add(*triple.split(), source="a test")
    return graph


async def test_triples_are_followed_from_either_end(graph, clock):
    assert said(await graph.about("ACME")) == ["Globex rivals Acme", "Acme is_in Lima", "user works_at Acme"]
    assert said(await graph.about("Peru", hops=2)) == ["Lima is_in Peru", "Acme is_in Lima"]
    assert said(await graph.path("Globex", "peru")) == ["Globex rivals Acme", "Acme is_in Lima", "Lima is_in Peru"]
    assert (await graph.path("Globex", "Peru", max_hops=2), await graph.path("x", "Peru")) == (None, None)
    assert said(await graph.mentioned_in("Is Peru far?")) == ["Lima is_in Peru"]
    assert [(each.source, each.at) for each in await graph.about("x", 2**40)] == [("a test", clock())]


async def test_forgetting_an_entity_or_one_of_its_facts(graph):
    assert (await graph.forget("Lima", "is_in"), await graph.forget("Acme"), await graph.about("Lima")) == (1, 3, [])


async def test_of_concurrent_replacements_one_stands(make):
    memories = make(), make()
    await asyncio.gather(*(KnowledgeGraph(memories[n % 2]).add("u", "in", f"c{n}", replace=True) for n in range(10)))
    await memories[0].catch_up()
    graph = KnowledgeGraph(memories[0])
    await graph.add("u", "likes", "tea")
    await graph.add("U", "likes", "Tea")
    assert len(await graph.about("u")) == await graph._records.count() - 1 == 2


async def test_a_replacement_minds_a_change_that_lands_while_it_reads(make):
    mem, theirs = make(), KnowledgeGraph(make())
    ours = KnowledgeGraph(mem)
    await ours.add("u", "in", "Oslo")
    await theirs.add("u", "likes", "tea")
    pause = Rig.of(mem).pause("read")
    adding = asyncio.create_task(ours.add("u", "in", "Lima", replace=True))
    await pause.reached.wait()
    await theirs.add("u", "in", "Quito", replace=True)
    pause.resume()
    await adding
    assert sorted(said(await ours.about("u"))) == ["u in Lima", "u likes tea"]
    await mem.catch_up()
    assert len(await ours.about("u")) == 2


async def test_a_model_replaces_an_outdated_fact_and_cannot_make_one_up(mem):
    moved = {"subject": "Acme", "predicate": "is_in", "object": "Quito", "replaces": True}
    graph = KnowledgeGraph(mem, llm=Scripted([moved | {"object": "Lima"}]))
    await graph.observe("Acme is in Lima")
    llm = Scripted([moved, moved | {"object": "Oslo"}, moved | {"predicate": ""}])
    assert said(await KnowledgeGraph(mem, llm=llm).observe("Acme moved to Quito")) == ["Acme is_in Quito"]
    assert "Lima" in llm.prompts[0]
    assert await graph.path("Acme", "Lima") is None


async def test_a_model_neither_replaces_nor_takes_over_what_the_program_added(mem, graph):
    moved = {"subject": "acme", "predicate": "is_in", "object": "Quito", "replaces": True}
    watcher = KnowledgeGraph(mem, llm=Scripted([moved], [moved | {"object": "lima"}]))
    assert said(await watcher.observe("Acme moved to Quito")) == ["acme is_in Quito"]
    assert await watcher.observe("Acme moved to Lima") == await graph.about("Quito") == []
    assert [each.source for each in await graph.path("Acme", "Lima")] == ["a test"]


async def test_an_object_may_be_the_base_form_of_a_word_in_the_text(mem):
    llm = Scripted([{"subject": "user", "predicate": "in", "object": city} for city in ("Москва", "Минск")])
    assert said(await KnowledgeGraph(mem, llm=llm).observe("Я живу в Москве")) == ["user in Москва"]
