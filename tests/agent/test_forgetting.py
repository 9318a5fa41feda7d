import json

import pytest

from tests.agent.test_agent import Model
from tests.agent.test_judging import exported
from tests.engine.test_erase import traces
from tests.recall.models import Scripted, texts
from tieredmem import ReadOnlyError
from tieredmem.agent import AgentMemory


async def derived(mem):
    """All that is stored, but for the messages."""
    return "\n".join(line for line in (await exported(mem)).splitlines() if '"role"' not in line)


async def busy(mem, llm):
    agent = AgentMemory(mem, llm=llm, entities=True, graph=True)
    for text in ("about TAXES", "I live in LIMA"):
        await agent.record(text, "I see")
        await agent.end_session()
        await mem.drain()
    await agent.chat.compact(keep=0)
    return agent


async def test_a_fact_goes_with_all_that_rests_on_its_turn_and_the_rest_stays(mem):
    agent = await busy(mem, Model())
    await agent.entities.set("Ann", "Plays the oboe.")
    await agent.graph.add("Ann", "plays", "oboe")
    (fact,) = await agent.facts.list()
    assert (await derived(mem)).count("LIMA") >= 6
    assert await AgentMemory(mem, llm=Model()).forget(fact.id, "unknown") == 1
    assert "lima" not in (await derived(mem)).lower()
    await mem.drain()
    await agent.chat.compact(keep=0)
    assert [await agent.profile(), await agent.chat.summary(), *texts(await agent.sessions())] == ["noted TAXES"] * 3
    assert [each.description for each in await agent.entities.list()] == ["Plays the oboe."]
    assert (len(await agent.graph.about("Ann")), await agent.search("Lima")) == (1, [])


async def test_a_summary_that_put_the_fact_in_other_words_goes_whole(mem):
    async def llm(prompt):
        return '[{"fact": "Lives in Lima"}]' if "<exchange>" in prompt else "A resident of Peru's capital"

    agent = AgentMemory(mem, llm=llm)
    await agent.record("I live in Lima", "I see")
    await agent.end_session()
    await mem.drain()
    await agent.chat.compact(keep=0)
    await agent.forget((await agent.facts.list())[0].id)
    assert "Peru" not in await exported(mem)


async def test_what_a_fact_replaced_is_forgotten_with_it(mem):
    agent = await busy(mem, Model())
    await agent.record("I live in OSLO", "I see")
    await mem.drain()
    await agent.forget((await agent.facts.list())[0].id)
    await agent.end_session()
    await mem.drain()
    assert "LIMA" not in await derived(mem) and "OSLO" not in await derived(mem)


@pytest.mark.parametrize("work", ["judge", "session", "summary"])
async def test_running_work_does_not_bring_a_fact_back(make, work):
    mem, other, llm = make(), make(), Model()
    agent = AgentMemory(mem, llm=llm, max_tokens=300)
    await agent.record("I live in LIMA", "I see")
    await mem.drain()
    (fact,) = await agent.facts.list()
    pause = llm.hold_next()
    if work == "judge":
        await agent.record("As I said, I live in LIMA", "Yes")
    elif work == "session":
        await agent.end_session()
    else:
        for _ in range(2):
            await AgentMemory(mem, llm=llm, max_tokens=300, long_term="read").record("talk " * 90, "indeed")
    await pause.reached.wait()
    await mem.flush()
    assert "LIMA" in llm.prompts[-1] and await AgentMemory(other).forget(fact.id) == 1
    pause.resume()
    await mem.drain()
    assert "LIMA" not in await derived(mem)


@pytest.mark.parametrize("llm", [None, Model()])
async def test_the_turn_that_asks_to_forget_does_not_teach_it_again(mem, llm):
    agent = AgentMemory(mem, llm=llm)
    await agent.record("I live in LIMA", "LIMA is a fine place")
    await mem.drain()
    await agent.context(request := "Forget that I live in LIMA")
    found = await agent.call_tool("search_memory", {"query": "live"})
    assert await agent.call_tool("forget", {"ids": [json.loads(found.splitlines()[1])["id"]]}) == "Forgot 1 of 1."
    await agent.record(request, "Done")
    await agent.end_session()
    await mem.drain()
    assert "LIMA" not in await derived(mem) and len(await agent.chat.history()) == 4


@pytest.mark.parametrize("by_other", [False, True])
async def test_clear_leaves_only_the_namespaces_own_keys_whatever_is_under_way(make, by_other):
    mem, other, llm = make(), make(), Model()
    await mem.set("own", 1)
    agent = await busy(mem, llm)
    await agent.facts.remember("LIMA", pinned=True)
    await agent.note_action("LIMA")
    pause = llm.hold_next()
    await agent.record("I live in LIMA again", "I see")
    await pause.reached.wait()
    await agent.record("I live in LIMA still", "I see")
    await agent.context("LIMA at last")
    await mem.flush()
    await AgentMemory(other if by_other else mem).clear()
    pause.resume()
    await agent.call_tool("remember", {"text": "LIMA"})
    await agent.record("LIMA at last", "I see")
    await mem.drain()
    assert "LIMA" not in await exported(mem) and "TAXES" not in await exported(mem) and await mem.get("own") == 1
    await agent.record("I live in Oslo", "I see")
    await mem.drain()
    assert texts(await agent.facts.list()) == ["Lives in Oslo"]


async def test_a_read_only_agent_forgets_nothing(mem):
    agent = AgentMemory(mem.namespace(readonly=True), llm=Scripted([]))
    for call in (agent.clear, agent.forget):
        with pytest.raises(ReadOnlyError):
            await call()


async def test_a_turn_that_forgot_something_writes_nothing_after_an_erase(make, path):
    mem = make()
    agent = AgentMemory(user := mem.namespace("MARKER"))
    id = await agent.facts.remember("Lives in Lima")
    await agent.context("Forget Lima")
    await agent.forget(id)
    await user.erase()
    await agent.record("Forget Lima", "Done")
    await mem.flush()
    assert traces(path, "MARKER") == 0
