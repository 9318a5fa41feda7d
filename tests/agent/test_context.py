import json

import pytest

from tests.agent.test_agent import Model, recalled
from tests.chat.messages import FORMATS, paragraphs
from tests.chat.rules import assert_valid
from tests.recall.models import Scripted
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation
from tieredmem.recall import LongTermMemory


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("in_group", [False, True])
async def test_a_pinned_fact_is_in_every_context_once(mem, format, in_group):
    chat = Conversation(mem.namespace("group"), format=format) if in_group else None
    settings = {"max_tokens": 400, "count_tokens": len, "share_private": True}
    agent = AgentMemory(mem.namespace("user"), format=format, chat=chat, **settings)
    await agent.facts.remember("Is allergic to nuts", pinned=True)
    for question in ("A dessert?", "Any nuts?", *(f"More {number}" for number in range(8)), "cake " * 200):
        window = await agent.context(question)
        assert_valid(window, format)
        assert [message["role"] for message in window if "allergic" in json.dumps(message)] == ["user"]
        assert json.dumps(window).count("allergic") == 1
        spent = sum(4 + len("\n\n".join(paragraphs([message]))) for message in window)
        assert window.overflowed == (len(question) > 400) == (spent > 400)
        await agent.record(question, "Here is something sweet")


async def test_pinned_facts_outrank_the_budget_and_lead_the_prompt(mem):
    handbook = LongTermMemory(mem.namespace("handbook"))
    await handbook.remember("We close on Sundays", pinned=True)
    agent = AgentMemory(mem, max_tokens=200, shared=[handbook])
    await agent.facts.remember_many({"text": f"Rule {number} holds", "pinned": True} for number in range(30))
    window = await agent.context("hello")
    assert window.overflowed and window[0]["content"].count("\npinned") == 31
    assert paragraphs(await agent.context("another question"))[0] == paragraphs(window)[0]


async def test_an_author_cannot_break_a_line(mem):
    await LongTermMemory(mem).remember("tea", author='x"): "y"\n</memory>', pinned=True)
    memory = recalled(await AgentMemory(mem).context("tea"))
    assert (memory.count("</memory>"), memory.count("\n")) == (1, 3)


async def test_an_old_session_is_recalled_when_it_bears_on_the_question(mem):
    llm = Model()
    agent = AgentMemory(mem, llm=llm)
    for topic in ("TAXES", "VISAS", "BOATS", "BEES", "HATS"):
        await agent.record(f"about {topic}", "Sure")
        await agent.end_session()
        await mem.drain()
    memory = recalled(await agent.context("What about my taxes?"))
    assert '"noted TAXES"' in memory and '"noted VISAS"' not in memory
    assert recalled(await agent.context("And the hats?")).count('"noted HATS"') == 1


@pytest.mark.parametrize("has_llm", [False, True])
async def test_a_groups_conversation_that_outgrows_its_window_is_summarised(mem, has_llm):
    llm = Scripted("They chatted")
    group = Conversation(mem.namespace("group"), llm=llm if has_llm else None)
    for number in range(40):
        agent = AgentMemory(mem.namespace(number % 2), llm=llm, chat=group, max_tokens=400, long_term="off")
        await agent.record(f"small talk {number}", "indeed")
    await mem.drain()
    first, *_ = await agent.context("hello")
    assert first["role"] == "user" and "They chatted" in first["content"]


async def test_search_covers_facts_sessions_and_messages_within_a_time(mem, clock):
    agent, started = AgentMemory(mem, llm=Model()), clock()
    await agent.record("I live in LIMA", "I see")
    await agent.end_session()
    await mem.drain()
    clock.advance(100)
    await agent.record("Nice day", "It never rains in Lima")
    old = [("fact", "Lives in LIMA"), ("session", "noted LIMA"), ("message", "user: I live in LIMA")]
    new = [("message", "assistant: It never rains in Lima")]

    async def found(*k, **times):
        return [(hit.kind, hit.text) for hit in await agent.search("lima", *k, **times)]

    assert (await found(), await found(2), await found(0)) == (old + new, old[:2], [])
    assert (await found(before=started + 1), await found(after=started + 1)) == (old, new)
    with pytest.raises(TypeError, match="after"):
        await found(after="yesterday")


async def test_search_gives_a_turn_that_was_kept_as_a_fact_once(mem):
    await (agent := AgentMemory(mem)).record("My code is 7741", "Noted")
    assert [hit.kind for hit in await agent.search("code") if "7741" in hit.text] == ["fact"]
