import json
import time
from datetime import UTC, datetime

import pytest

from tests.agent.test_agent import Model, recalled
from tests.agent.test_judging import exported
from tests.engine.test_erase import traces
from tests.recall.models import Scripted, texts
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation
from tieredmem.recall import LongTermMemory


def in_group(mem, user="ann", group="club", **settings):
    return AgentMemory(mem.namespace("user", user), chat=Conversation(mem.namespace("group", group)), **settings)


async def all_shown(agent, query):
    found = await agent.call_tool("search_memory", {"query": query})
    return json.dumps([await agent.context(query), found, texts(await agent.search(query))])


@pytest.mark.parametrize("llm", [None, Model()])
@pytest.mark.parametrize("where", ["private", "another group"])
async def test_a_group_is_shown_nothing_that_was_said_elsewhere(mem, llm, where):
    settings = {"llm": llm, "entities": bool(llm), "graph": bool(llm)}
    private = AgentMemory(mem.namespace("user", "ann"), **settings)
    teller = private if where == "private" else in_group(mem, group="team", **settings)
    await teller.record("I live in LIMA", "I see")
    await teller.end_session()
    await private.facts.remember("Is pinned to LIMA", pinned=True)
    await private.note_action("flew to LIMA")
    await mem.drain()
    assert "LIMA" not in await all_shown(in_group(mem, **settings), "Where does the user live? Lima?")
    for agent in (private, in_group(mem, share_private=True, **settings)):
        assert "in LIMA" in json.dumps(await agent.context("Where does the user live? Lima?"))


async def test_a_group_is_shown_what_was_learnt_there_and_what_is_shared(mem):
    await (handbook := LongTermMemory(mem, "handbook")).remember("Members live rent free")
    agent = in_group(mem, llm=Model(), shared=[handbook])
    await agent.record("I live in Lima", "I see")
    await mem.drain()
    shown = recalled(await agent.context("Where do I live?"))
    assert "Lives in Lima" in shown and "rent free" in shown


async def test_the_model_cannot_forget_a_private_fact_from_a_group(mem):
    await (private := AgentMemory(mem.namespace("user", "ann"))).call_tool("remember", {"text": "Keeps bees"})
    ids = [each.id for each in await private.facts.list()]
    assert (await in_group(mem).call_tool("forget", {"ids": ids})).startswith("Forgot 0")


@pytest.mark.parametrize("llm", [None, Model()])
@pytest.mark.parametrize("how", ["erase", "erase all users", "clear"])
async def test_a_member_who_goes_leaves_nothing_in_any_group(make, llm, how):
    mem, other = make(), make()
    facts = LongTermMemory(mem.namespace("group", "team"))
    for agent in (in_group(mem, llm=llm), in_group(mem, group="team", facts=facts, llm=llm)):
        await agent.record("I live in MARKER", "MARKER, I see")
    guest = AgentMemory(mem.namespace("guest", "bob"), chat=Conversation(mem.namespace("group", "club")))
    await guest.record("Hello", "Hello")
    await mem.drain()
    await mem.flush()
    ann = other.namespace("user", "ann")
    await {"erase": ann.erase, "erase all users": other.namespace("user").erase, "clear": AgentMemory(ann).clear}[how]()
    await mem.catch_up()
    assert "MARKER" not in await exported(mem) and len(await guest.chat.history()) == 2


@pytest.mark.sqlite_only
async def test_an_erased_member_leaves_no_trace_in_the_files(make, path):
    await in_group(mem := make(), "MARKER").record("I am MARKER", "Hello")
    await mem.namespace("user", "MARKER").erase()
    assert traces(path, "MARKER") == 0


async def test_a_fact_that_was_forgotten_through_the_tools_is_never_shown_again(mem):
    async def llm(prompt):
        prompts.append(prompt)
        if "<exchange>" in prompt:
            return json.dumps([{"fact": "Is 8 weeks pregnant, due in October"}] * ("user: \"I'm expecting" in prompt))
        return "A mother to be" if "expecting" in prompt or "mother" in prompt else "Likes to chat"

    prompts = []
    agent = AgentMemory(mem, llm=llm, max_tokens=600)
    await agent.record("I'm expecting!", "Congratulations")
    await agent.end_session()
    await mem.drain()
    await agent.context(question := "What do you know of me?")
    found = await agent.call_tool("search_memory", {"query": "pregnant"})
    call = {"id": "1", "type": "function", "function": {"name": "search_memory", "arguments": "{}"}}
    asked, answered = {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1"}
    await agent.record(question, asked, answered | {"content": found}, "A few things")
    await agent.context(request := "Please forget that I am pregnant")
    await agent.call_tool("forget", {"ids": [json.loads(found.splitlines()[1])["id"]]})
    await agent.record(request, "I have forgotten that you are pregnant")
    prompts.clear()
    for number in range(60):
        prompts.append(json.dumps(await agent.context(f"Turn {number}")))
        await agent.record(f"Turn {number}", "Indeed")
        if number % 20 == 0:
            await agent.end_session()
            await mem.drain()
    assert not any(word in "".join(prompts) for word in ("pregnant", "expecting", "mother"))
    assert (await agent.search("pregnant expecting"), await agent.profile()) == ([], "Likes to chat")
    assert (await agent.chat.history())[0]["content"] == "I'm expecting!"


@pytest.mark.parametrize("where", ["own", "named", "group"])
@pytest.mark.parametrize("how", ["delete", "clear", "pop"])
async def test_a_deleted_message_leaves_no_copy(mem, where, how):
    user = mem.namespace("user", 1)
    place = (mem.namespace("group") if where == "group" else user, "notes" if where == "named" else "default")
    agent = AgentMemory(user, chat=None if where == "own" else Conversation(*place))
    id = await agent.record("My door code is 4417")
    assert len(await agent.facts.list()) == 1
    chat = Conversation(*place)
    await (chat.delete(id=id) if how == "delete" else getattr(chat, how)())
    assert "code is 4417" not in await exported(mem)


async def test_search_and_clear_reach_all_of_a_users_conversations(mem):
    await Conversation(mem, "notes").add({"role": "user", "content": "My door code is 4417"})
    await Conversation(mem.namespace("below")).add({"role": "user", "content": "Another's"})
    agent = AgentMemory(mem)
    assert (await Conversation.names(mem), texts(await agent.search("door"))) == (
        ["notes"],
        ["user: My door code is 4417"],
    )
    await agent.clear()
    assert (await Conversation.names(mem), await Conversation.names(mem.namespace("below"))) == ([], ["default"])


@pytest.mark.parametrize("id", [None, 7])
async def test_an_edit_replaces_the_turn_in_place_and_what_was_learnt_from_it(mem, id):
    agent = AgentMemory(mem, llm=Model())
    id = await agent.record("I live in AUSTRIA", "The ALPS!", id=id)
    await agent.record("about TAXES", "Sure")
    await agent.end_session()
    await mem.drain()
    assert await agent.record("I live in AUSTRALIA", "The REEF!", id=id) == id
    await mem.drain()
    said = [message["content"] for message in await agent.chat.history()]
    assert said == ["I live in AUSTRALIA", "The REEF!", "about TAXES", "Sure"]
    assert texts(await agent.facts.list()) == ["Lives in AUSTRALIA"]
    assert texts(await agent.sessions()) == ["noted AUSTRALIA REEF TAXES"]
    assert "AUSTRIA" not in (stored := await exported(mem)) and "ALPS" not in stored


async def test_two_members_turns_with_one_id_are_two_turns(mem):
    ann, bob = in_group(mem), in_group(mem, "bob")
    await ann.record("From Ann", id=1)
    await bob.record("From Bob", id=1)
    assert (await bob.retract(1), await bob.retract(1)) == (True, False)
    assert [message["content"] for message in await ann.chat.history()] == ["From Ann"]


async def test_a_retracted_turn_gives_back_the_fact_that_it_replaced(mem):
    agent = AgentMemory(mem, llm=Model())
    for city in ("Oslo", "Lima"):
        id = await agent.record(f"I live in {city}", "I see")
        await mem.drain()
    await agent.retract(id)
    assert texts(await agent.facts.list()) == ["Lives in Oslo"] and "Lima" not in await exported(mem)


async def test_a_fact_that_two_turns_gave_stays_until_both_are_retracted(mem):
    agent, ids = AgentMemory(mem, llm=Scripted([{"fact": "Keeps bees", "turn": 1}])), []
    for said in ("I keep bees", "My bees are well"):
        ids.append(await agent.record(said, "I see"))
        await mem.drain()
    for id, left in zip(ids, (["Keeps bees"], []), strict=True):
        await agent.retract(id)
        assert texts(await agent.facts.list()) == left


async def test_an_old_transcript_keeps_its_times(mem):
    agent = AgentMemory(mem, llm=(llm := Model()))
    await agent.record("I live in Lima", "I see", at=(at := 1_592_222_400))
    await mem.drain()
    assert "2020-06-1" in llm.prompts[0] and [hit.at for hit in await agent.search("Lima")] == [at, at]


async def test_two_members_facts_with_one_text_are_both_shown(mem):
    facts = LongTermMemory(mem.namespace("group", "club"))
    for name in ("ann", "bob"):
        await in_group(mem, name, facts=facts).call_tool("remember", {"text": "Is allergic to peanuts"})
    shown = recalled(await in_group(mem, "eve", facts=facts).context("Who is allergic to peanuts?"))
    assert 'from "ann"' in shown and 'from "bob"' in shown


async def test_the_model_revises_and_forgets_a_fact_that_is_not_protected(mem):
    agent = AgentMemory(mem, llm=Model())
    await agent.facts.remember_many([{"text": text, "protected": False} for text in ("Lives in Oslo", "Sails")])
    await agent.record("I live in Lima", "I see")
    await mem.drain()
    (sails,) = await agent.facts.recall("sails")
    assert await agent.call_tool("forget", {"ids": [sails.id]}) == "Forgot 1 of 1."
    assert texts(await agent.facts.list()) == ["Lives in Lima"]


async def test_a_fact_that_has_ended_is_shown_as_past_and_ranks_lower(mem, clock):
    agent = AgentMemory(mem, llm=Scripted([{"fact": "Stays in Rome", "importance": 0.9, "until": "2023-11-20"}]))
    await agent.facts.remember("Stays in Oslo", importance=0.6)
    await agent.record("I am in Rome this week", "Enjoy it")
    await mem.drain()
    for first, note in (("Stays in Rome", ", until Mon 2023-11-20"), ("Stays in Oslo", ", past, ended Mon 2023-11-20")):
        assert (await agent.facts.recall("stays"))[0].text == first
        assert note in recalled(await agent.context("Where do I stay?"))
        clock.advance(10 * 86_400)


async def test_a_setting_that_a_given_chat_or_memory_would_override_is_refused(mem):
    with pytest.raises(ValueError, match="format"):
        AgentMemory(mem, chat=Conversation(mem), format="anthropic")
    with pytest.raises(ValueError, match="max_facts"):
        AgentMemory(mem, facts=LongTermMemory(mem), max_facts=5)
    assert "input_schema" in AgentMemory(mem, chat=Conversation(mem, format="anthropic")).tools()[0]


async def test_every_call_takes_times_by_one_rule(mem, monkeypatch):
    agent, chat = AgentMemory(mem), Conversation(mem)
    calls = [
        lambda at: chat.add({"role": "user", "content": "tea"}, at=at),
        lambda at: agent.record("tea", at=at),
        lambda at: agent.facts.remember("tea", at=at),
        lambda at: agent.facts.remember("tea", until=at),
        lambda at: agent.facts.recall("tea", after=at),
        lambda at: agent.search("tea", before=at),
        lambda at: chat.delete(before=at),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="milliseconds"):
            await call(1_700_000_000_000)
    monkeypatch.setenv("TZ", "LIM+5")
    time.tzset()
    try:
        for call in calls[:3]:
            await call(datetime(2020, 1, 1))
        assert {hit.at for hit in await agent.search("tea", 9)} == {datetime(2020, 1, 1, 5, tzinfo=UTC).timestamp()}
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.parametrize("own_facts", [False, True])
async def test_an_erased_group_leaves_nothing_with_its_members(mem, own_facts):
    group = mem.namespace("group", "MARKER")
    agent = in_group(mem, group="MARKER", llm=Model(), facts=LongTermMemory(group) if own_facts else None)
    await (private := AgentMemory(mem.namespace("user", "ann"), llm=Model())).record("about TAXES", "Sure")
    await agent.record("I live in LIMA", "I see")
    await agent.end_session()
    await mem.drain()
    await agent.record("And in LIMA", "I see")
    await group.erase()
    await private.context("Hello")
    await mem.drain()
    assert "LIMA" not in (stored := await exported(mem)) and "MARKER" not in stored and "TUFSS0VS" not in stored
    assert (texts(await private.sessions()), await private.profile()) == (["noted TAXES"], "noted TAXES")


@pytest.mark.sqlite_only
async def test_an_erased_group_leaves_no_trace_in_the_files(make, path):
    group = (mem := make()).namespace("group", "MARKER")
    await in_group(mem, group="MARKER", llm=Scripted(OSError()), facts=LongTermMemory(group)).record("Hello", "Hello")
    await mem.drain()
    await group.erase()
    assert traces(path, "MARKER") == 0


async def test_in_private_a_member_has_their_own_facts_from_a_groups_memory(mem):
    facts = LongTermMemory(mem.namespace("group", "club"))
    for name, text in (("ann", "Keeps bees"), ("bob", "Fears bees")):
        await in_group(mem, name, facts=facts).call_tool("remember", {"text": text})
    private = AgentMemory(mem.namespace("user", "ann"))
    assert "Keeps" in (shown := await all_shown(private, "bees")) and "Fears" not in shown
    assert "bees" not in recalled(await in_group(mem, group="team").context("bees"))
    assert await private.forget(*(each.id for each in await facts.list())) == 1
    assert texts(await facts.list()) == ["Fears bees"]


@pytest.mark.parametrize("id", [None, "t"])
@pytest.mark.parametrize("asked_to_remember", [False, True])
async def test_a_turn_is_retracted_after_its_messages_have_gone(mem, id, asked_to_remember):
    agent = AgentMemory(mem, llm=Model())
    await agent.context("I live in LIMA")
    if asked_to_remember:
        await agent.call_tool("remember", {"text": "Loves LIMA"})
    id = await agent.record("I live in LIMA", "I see", id=id)
    await agent.end_session()
    await mem.drain()
    await agent.chat.clear()
    assert await agent.retract(id) is False
    assert "LIMA" not in await exported(mem)


async def test_a_member_cannot_retract_anothers_turn(mem):
    facts = LongTermMemory(mem.namespace("group", "club"))
    id = await in_group(mem, facts=facts).record("I keep bees")
    assert await (bob := in_group(mem, "bob", facts=facts)).retract(id) is False
    assert len(await facts.list()) == len(await bob.chat.history()) == 1


@pytest.mark.parametrize("left", [[], ["I like tea"]])
async def test_a_message_that_was_added_with_a_turns_id_goes_with_it(mem, left):
    agent = AgentMemory(mem)
    await agent.record("I like MARKER", "Good", id="t")
    await agent.chat.add({"role": "assistant", "content": "MARKER again"}, id="t")
    await (agent.record(*left, id="t") if left else agent.retract("t"))
    assert [message["content"] for message in await agent.chat.history()] == left
    assert "MARKER" not in await exported(mem)


async def test_a_turn_is_one_though_its_message_changed_between_the_two_calls(mem):
    agent = AgentMemory(mem)
    await agent.record("I live in LIMA")
    await agent.context("Forget LIMA")
    await agent.forget((await agent.facts.list())[0].id)
    await agent.record("Ann: Forget LIMA", "Done")
    assert "LIMA" not in await all_shown(agent, "Lima")
