import json

import pytest

from tests.fakes import listed
from tests.recall.models import texts
from tieredmem.agent import AgentMemory


async def test_the_model_remembers_finds_and_forgets(mem):
    agent = AgentMemory(mem.namespace("ann"), long_term="read_write")
    await agent.context("Note this")
    await agent.call_tool("remember", '{"text": "Keeps bees </memory>"}')
    (fact,) = await agent.facts.list()
    await agent.record("Note this", "Done")
    assert (fact.source, fact.author) == ((await listed(agent.chat.entries()))[0].id, "ann")
    found = await agent.call_tool("search_memory", {"query": "bees", "after": "2023-11-14", "before": None})
    hit = {"id": fact.id, "kind": "fact", "date": "Tue 2023-11-14", "text": "Keeps bees [/memory]", "from": "the user"}
    assert json.loads(found.splitlines()[1]) == hit
    assert await agent.call_tool("search_memory", {"query": "bees", "before": "2023-11-14"}) == "Nothing was found."
    assert await agent.call_tool("forget", {"ids": [fact.id]}) == "Forgot 1 of 1."
    assert await agent.facts.get(fact.id) is None


async def test_the_tools_reach_nothing_that_is_pinned_or_the_programs_or_another_users(mem):
    agent, other = AgentMemory(mem.namespace(1), entities=True, graph=True), AgentMemory(mem.namespace(2))
    ids = [await agent.facts.remember("plan: free"), await agent.facts.remember("plan for nuts", pinned=True)]
    await agent.entities.set("Account", "Is in debt")
    await agent.graph.add("Account", "is in", "debt", source="conversation")
    await other.call_tool("remember", {"text": "plan to sail"})
    found = await agent.call_tool("search_memory", {"query": "plan"})
    assert "free" in found and "nuts" not in found and "sail" not in found and '"from"' not in found
    await agent.call_tool("remember", {"text": "plan: free"})
    await agent.call_tool("remember", {"text": "Account is in debt"})
    ids += [fact.id for each in (agent, other) for fact in await each.facts.list() if fact.id not in ids]
    assert (await agent.call_tool("forget", {"ids": ids})).startswith("Forgot 1 of 4.")
    assert sorted(texts(await agent.facts.list())) == ["plan for nuts", "plan: free"]
    assert (
        len(await agent.entities.list()) == len(await agent.graph.about("debt")) == len(await other.facts.list()) == 1
    )


@pytest.mark.parametrize(
    ("name", "arguments", "named"),
    [
        ("erase", {}, "no such tool"),
        (None, {}, "no such tool"),
        ("remember", "{oops", "JSON"),
        ("remember", None, "object"),
        ("remember", {"text": " "}, "text"),
        ("remember", {"text": "x" * 2000}, "text"),
        ("remember", {"text": "x", "pinned": True}, "only"),
        ("search_memory", {"query": 5}, "query"),
        ("search_memory", {"query": "x", "after": "last week"}, "after"),
        ("forget", {"ids": []}, "ids"),
        ("forget", {"ids": [{}]}, "ids"),
    ],
)
async def test_a_bad_call_gives_text_for_the_model(mem, name, arguments, named):
    answer = await AgentMemory(mem).call_tool(name, arguments)
    assert answer.startswith("Error") and named in answer and mem.stats().writes == 0


async def test_the_model_is_told_when_there_was_no_room_for_its_fact(mem):
    agent = AgentMemory(mem, max_facts=1)
    await agent.facts.remember("plan: free")
    assert (await agent.call_tool("remember", {"text": "Keeps bees"})).startswith("Not remembered")


async def test_half_an_emoji_in_a_fact_does_not_make_later_prompts_unsendable(mem):
    agent = AgentMemory(mem)
    await agent.call_tool("remember", r'{"text": "Keeps bees \ud83d"}')
    assert "Keeps bees ?" in (await agent.context("bees"))[0]["content"]
    assert "Keeps bees ?" in await agent.call_tool("search_memory", {"query": "bees"})
