"""What is recalled, and in which order it gets its room."""

import json

import pytest

from tests.agent.test_agent import Model, recalled
from tests.chat.messages import user
from tests.recall.models import Scripted, texts
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation

pytestmark = pytest.mark.sqlite_only


async def both(agent, question):
    return recalled(await agent.context(question)), await agent.briefing(question)


async def test_spare_room_goes_to_facts_by_importance_and_that_is_no_use(mem):
    agent = AgentMemory(mem, max_tokens=600)
    await agent.facts.remember_many({"text": f"Owns {n} hats", "importance": n / 50} for n in range(1, 41))
    for text in await both(agent, "A recipe, please"):
        assert "Owns 40 hats" in text and "Owns 39 hats" in text and "Owns 20 hats" not in text
    assert not any(fact.uses for fact in await agent.facts.list())


@pytest.mark.parametrize("in_group", [False, True])
async def test_a_vital_fact_comes_before_any_that_merely_matches(mem, in_group):
    chat = Conversation(mem.namespace("group")) if in_group else None
    agent = AgentMemory(mem.namespace("user"), max_tokens=500, chat=chat, share_private=True)
    await agent.facts.remember("Is allergic to peanuts", importance=1.0)
    await agent.facts.remember_many(f"Cooked recipe number {n}" for n in range(30))
    for number in range(30):
        await agent.record(f"small talk {number}", "indeed")
    for text in await both(agent, "A recipe, please"):
        assert text.count("allergic") == 1 and "Cooked recipe" in text


async def test_spare_room_shows_nothing_that_is_past_or_private(mem, clock):
    own = mem.namespace("user")
    await AgentMemory(own).facts.remember("Is pregnant", importance=1.0)
    await AgentMemory(own).facts.remember("Has a cold", importance=1.0, until=clock() - 1)
    assert ["pregnant" in text and "cold" not in text for text in await both(AgentMemory(own), "Hi")] == [True] * 2
    assert "pregnant" not in str(await both(AgentMemory(own, chat=Conversation(mem.namespace("group"))), "Hi"))


async def test_a_standing_request_is_shown_as_the_users_preference(mem):
    llm = Scripted(json.dumps([{"fact": "Wants no emojis", "category": "preference", "importance": 0.9}]))
    agent = AgentMemory(mem.namespace("ann"), llm=llm)
    await agent.record("No emojis, ever", "Understood")
    await mem.drain()
    assert "standing request" in llm.prompts[0]
    for text in await both(agent, "Tell me a joke"):
        assert "respect the user's preferences" in text and "\npreference (" in text


async def test_a_turn_that_is_only_an_image_is_judged(mem):
    llm = Scripted(json.dumps([{"fact": "Flies to Lima on 3 May"}]))
    agent = AgentMemory(mem, llm=llm)
    await agent.record(user([{"type": "image_url", "image_url": {"url": "data:,"}}]), "A ticket to Lima, for 3 May")
    await mem.drain()
    assert 'user: "[image]"' in llm.prompts[0] and texts(await agent.facts.list()) == ["Flies to Lima on 3 May"]


async def test_a_briefing_leaves_nothing_out_for_being_in_the_window(mem):
    agent = AgentMemory(mem)
    await agent.record("My locker code is 7741", "Noted")
    in_context, briefing = await both(agent, "What is my locker code?")
    assert "7741" not in in_context and "7741" in briefing and briefing.endswith("</now>")
    assert (await AgentMemory(mem, long_term="write").briefing("code")).startswith("<now>")


async def test_a_briefing_has_the_profile_and_the_last_sessions_and_asks_for_no_summary_of_the_window(mem):
    agent = AgentMemory(mem, llm=(llm := Model()), max_tokens=600)
    await agent.facts.remember("Is called Ada", pinned=True)
    for number in range(40):
        await agent.briefing(question := f"about TAXES, part {number}")
        await agent.record(question, "Sure")
    await agent.note_action("ordered", "tea")
    await agent.end_session()
    await mem.drain()
    llm.refuses = ""
    briefing = await agent.briefing("Hello")
    assert "pinned" in briefing and "noted TAXES" in briefing and await agent.chat.summary() is None


async def test_a_turn_that_began_with_a_briefing_stores_nothing_after_an_erasure(mem):
    agent = AgentMemory(own := mem.namespace("ann"))
    await agent.briefing("I keep bees")
    await own.erase()
    await agent.record("I keep bees", "Nice")
    assert await agent.chat.history() == await agent.facts.list() == []
