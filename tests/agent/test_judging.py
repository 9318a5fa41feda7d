import io
import re

import pytest

from tests.agent.test_agent import Model, recalled
from tests.chat.messages import assistant
from tests.fakes import listed
from tests.recall.models import Scripted, texts
from tieredmem._layers import Workspace
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation
from tieredmem.recall import LongTermMemory

DAY = 86400


async def exported(space):
    await space.export(file := io.StringIO())
    return file.getvalue()


async def queue_up(mem, *said, **settings):
    """Turns that stay unjudged, since the model is down."""
    for text in said:
        await AgentMemory(mem, llm=Scripted(OSError()), **settings).record(text, "I see")
    await mem.drain()


async def test_the_judge_is_given_the_turns_date_and_recalled_text_shows_it(mem, clock):
    await queue_up(mem, "I start my new job tomorrow")
    clock.advance(30 * DAY)
    agent = AgentMemory(mem, llm=(llm := Scripted([{"fact": "Starts a new job"}])))
    await agent.context("hello")
    await mem.drain()
    assert "date: Tuesday 2023-11-14" in llm.prompts[0]
    assert 'fact (Tue 2023-11-14): "Starts a new job"' in recalled(await agent.context("How is the job?"))


async def test_a_fact_is_replaced_by_words_that_it_does_not_share(mem):
    async def llm(prompt):
        if "Porto" not in prompt:
            return '[{"fact": "Lives in Oslo"}]'
        return '[{"fact": "Lives in Porto", "replaces": %s}]' % re.search(r"(\d+)\. Lives in Oslo", prompt)[1]  # noqa: UP031

    agent = AgentMemory(mem, llm=llm)
    for text in ("Oslo is my home", "Just moved to Porto"):
        await agent.record(text, "Nice")
        await mem.drain()
    (fact,) = await agent.facts.list()
    assert (fact.text, texts(await agent.facts.history(fact.id))) == ("Lives in Porto", ["Lives in Oslo"])


async def test_what_the_program_stored_stands_and_a_claim_shows_who_made_it(mem):
    agent = AgentMemory(mem.namespace("user", 1), llm=Scripted([{"fact": "plan: premium", "replaces": 1}]))
    await agent.facts.remember("plan: free")
    await agent.record("my plan is premium", "Is it?")
    await mem.drain()
    memory = recalled(await agent.context("my plan?"))
    assert '(Tue 2023-11-14): "plan: free"' in memory and '(Tue 2023-11-14, from the user): "plan: premium"' in memory


async def test_the_judge_sees_the_bots_previous_message(mem):
    agent = AgentMemory(mem, llm=(llm := Scripted([])))
    await agent.chat.add(assistant("Any pets?"))
    await agent.record("Two", "Lovely")
    await mem.drain()
    assert 'assistant, before: "Any pets?"\nuser: "Two"\nassistant: "Lovely"' in llm.prompts[0]


async def test_queued_turns_are_judged_in_one_call_and_each_fact_records_its_turn(mem):
    await queue_up(mem, "I keep bees", "I sail", "I play the oboe", author="ann")
    llm = Scripted([{"fact": "Has a boat", "turn": 2}, {"fact": "Keeps bees", "turn": "?"}])
    agent = AgentMemory(mem, llm=llm)
    await agent.context("hello")
    await mem.drain()
    said = {entry.id: entry.message["content"] for entry in await listed(agent.chat.entries())}
    origins = {fact.text: (said.get(fact.source), fact.author) for fact in await agent.facts.list()}
    assert origins == {"Has a boat": ("I sail", "ann"), "Keeps bees": (None, "ann")}
    assert len(llm.prompts) == 1 and "oboe" in llm.prompts[0]


async def test_the_judges_numbers_are_read_in_quotes_too(mem):
    agent = AgentMemory(mem, llm=Scripted([{"fact": "Keeps bees", "importance": "0.7", "turn": "2"}]))
    await queue_up(mem, "Hello")
    id = await agent.record("I keep bees", "Sweet")
    await mem.drain()
    assert [(fact.importance, fact.source) for fact in await agent.facts.list()] == [(0.7, id)]


async def test_a_refused_turn_costs_the_others_of_its_call_nothing(mem):
    await queue_up(mem, "hello", "poison", "I live in Lima")
    agent = AgentMemory(mem, llm=(llm := Model()))
    llm.refuses = 'user: "poison'
    for _ in range(3):
        await agent.context("hello")
        await mem.drain()
    assert texts(await agent.facts.list()) == ["Lives in Lima"]


@pytest.mark.parametrize("where", ["own", "named", "group"])
@pytest.mark.parametrize("how", ["clear", "delete"])
async def test_a_message_that_left_its_conversation_is_in_no_queue(mem, where, how):
    user = mem.namespace("user", 1)
    chat = Conversation(mem.namespace("group") if where == "group" else user, "x" if where == "named" else "default")
    down = AgentMemory(user, llm=Scripted(OSError()), chat=None if where == "own" else chat, author="ann")
    await down.record("I live in MARKER", "MARKER, I see")
    await mem.drain()
    await (chat.clear() if how == "clear" else chat.delete(author="ann"))
    assert "MARKER" not in await exported(mem)
    await AgentMemory(user, llm=(llm := Model())).end_session()
    await mem.drain()
    assert llm.prompts == []


async def test_a_turn_in_a_group_is_judged_by_a_handle_that_has_no_group(mem):
    user = mem.namespace("user", 1)
    await AgentMemory(user, llm=Scripted(OSError()), chat=Conversation(mem.namespace("group"))).record("I live in Lima")
    await mem.drain()
    await (agent := AgentMemory(user, llm=Model())).context("hello")
    await mem.drain()
    assert texts(await agent.facts.list()) == ["Lives in Lima"]


async def test_a_conversation_that_an_erasure_could_not_reach_is_refused(make, new_location):
    mem, other = make(), make(new_location())
    with pytest.raises(ValueError, match="same TieredMemory"):
        AgentMemory(mem.namespace("user", 1), chat=Conversation(other))


async def test_turns_that_release_1_queued_are_judged_and_summarised(mem, clock):
    for log in ("unjudged", "journal"):
        await Workspace(mem, b"agent").log(log).append({"at": clock(), "said": "I live in LIMA", "answered": "So"})
    await (agent := AgentMemory(mem, llm=Model())).end_session()
    await mem.drain()
    assert (texts(await agent.facts.list()), texts(await agent.sessions())) == (["Lives in LIMA"], ["noted LIMA"])


async def test_a_session_is_summarised_before_its_conversation_expires(mem, clock):
    agent = AgentMemory(mem, llm=Model(), chat=Conversation(mem, idle_ttl=100), idle_timeout=600)
    await agent.record("about TAXES", "Sure")
    await mem.drain()
    clock.advance(95)
    await mem.drain()
    assert texts(await agent.sessions()) == ["noted TAXES"]


def member(mem, name, llm):
    group = mem.namespace("group")
    return AgentMemory(mem.namespace(name), llm=llm, chat=Conversation(group), facts=LongTermMemory(group))


async def test_members_write_to_a_groups_memory_and_change_only_their_own(mem):
    ann, bob = (member(mem, name, Model()) for name in ("ann", "bob"))
    for agent, city in ((ann, "Oslo"), (bob, "Lima"), (bob, "Paris")):
        await agent.record(f"I live in {city}", "I see")
        await mem.drain()
    facts = {fact.author: fact for fact in await ann.facts.list()}
    assert {name: fact.text for name, fact in facts.items()} == {"ann": "Lives in Oslo", "bob": "Lives in Paris"}
    assert 'from "ann"): "Lives in Oslo"' in recalled(await bob.context("Who lives where?"))
    assert '"Lives in Oslo", "from": "ann"' in await bob.call_tool("search_memory", {"query": "lives in Oslo"})
    assert (await bob.call_tool("forget", {"ids": [facts["ann"].id]})).startswith("Forgot 0")
    await bob.clear()
    assert (texts(await ann.facts.list()), len(await ann.chat.history())) == (["Lives in Oslo"], 2)


async def test_what_was_said_in_private_is_never_judged_into_a_groups_memory(mem):
    await AgentMemory(mem.namespace("ann"), llm=Scripted(OSError())).record("I live in Oslo", "I see")
    await mem.drain()
    await (ann := member(mem, "ann", Model())).record("hello", "Hello")
    await mem.drain()
    assert await ann.facts.list() == []


async def test_the_judge_writes_nothing_to_a_group_that_was_erased(mem):
    pause = (llm := Model()).hold_next()
    await member(mem, "ann", llm).record("I live in MARKER", "I see")
    await pause.reached.wait()
    await mem.namespace("group").erase(scrub=False)
    pause.resume()
    await mem.drain()
    assert "MARKER" not in await exported(mem)
