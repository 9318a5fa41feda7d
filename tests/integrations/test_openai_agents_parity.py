"""The session beside the SDK's `SQLiteSession`: alone, under the `Runner`, and inside the SDK's wrapping sessions."""

import asyncio
import json
from contextlib import closing

import httpx
import pytest
from agents import OpenAIResponsesCompactionSession, SessionSettings, SQLiteSession
from agents.extensions.memory import EncryptedSession
from agents.testing import assistant_message, function_call
from hypothesis import given, settings
from hypothesis import strategies as st
from openai import AsyncOpenAI

from tests.integrations.test_openai_agents import REPLY, THOUGHT, USER, call, output, run, shop
from tieredmem import TieredMemory
from tieredmem.integrations.openai_agents import TieredSession


def compacting(session, **options):
    def compact(request):
        """Keeps all that it is sent, so whatever is missing afterwards was lost by the session."""
        item = {"type": "compaction", "id": "cmp_1", "encrypted_content": json.dumps(said(request))}
        return httpx.Response(200, json={"id": "r", "object": "response.compaction", "output": [item]})

    def said(request):
        return questions(json.loads(request.content)["input"])

    client = AsyncOpenAI(
        api_key="none",
        base_url="http://127.0.0.1/v1",
        http_client=httpx.AsyncClient(transport=httpx.MockTransport(compact)),
    )
    return OpenAIResponsesCompactionSession("s", session, client=client, compaction_mode="input", **options)


def questions(items):
    found = []
    for item in items:
        if item.get("type") == "compaction":
            found += json.loads(item["encrypted_content"])
        elif item.get("role") == "user":
            found.append(item["content"])
    return found


def encrypted(session):
    return EncryptedSession("s", session, "a key that only this test uses")


WRAPPINGS = {
    "bare": lambda session: session,
    "encrypted": encrypted,
    "compacting": compacting,
    "encrypted over compacting": lambda session: encrypted(compacting(session)),
    "compacting over encrypted": lambda session: compacting(encrypted(session)),
}


def side_by_side(wrapping, story, limit=None):
    async def compare():
        options = {"session_settings": {"limit": limit}}
        async with TieredMemory(":memory:", registry=None) as memory:
            ours = await story(WRAPPINGS[wrapping](TieredSession(memory, "s", **options)))
        with closing(SQLiteSession("s", **options)) as session:
            assert ours == await story(WRAPPINGS[wrapping](session))

    asyncio.run(compare())


def answering(number, tools):
    calls = [function_call("stock", {}, call_id=f"c{number}-{n}") for n in range(tools)]
    return shop(*([calls] if calls else []), [assistant_message(f"Answer {number}")])


items = st.sampled_from([USER, REPLY, THOUGHT, call("a"), call("b") | {"created_by": "x"}, output("a"), output("b")])
operations = st.one_of(
    st.tuples(st.just("add_items"), st.lists(items, max_size=6)),
    st.tuples(st.just("get_items"), st.none() | st.integers(-1, 8) | st.just(2**40)),
    st.sampled_from([("pop_item",), ("pop_item",), ("clear_session",)]),
)


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@settings(max_examples=25)
@given(st.lists(operations, min_size=3, max_size=15))
def test_every_call_answers_the_same(wrapping, operations):
    async def story(session):
        answers = [await getattr(session, name)(*arguments) for name, *arguments in operations]
        return answers, [await session.get_items(limit) for limit in range(6)]

    side_by_side(wrapping, story)


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@settings(max_examples=8)
@given(st.lists(st.integers(0, 3), min_size=3, max_size=6))
def test_runs_give_the_model_the_same_and_store_the_same(wrapping, rounds):
    async def story(session):
        seen = []
        for number, tools in enumerate(rounds):
            await run(agent := answering(number, tools), f"Question {number}", session)
            seen.append(([each.input for each in agent.model.calls], await session.get_items()))
        return seen

    side_by_side(wrapping, story)


@pytest.mark.parametrize(
    ("wrapping", "where"),
    [("bare", "session"), ("bare", "run"), ("encrypted", "session"), ("encrypted", "run"), ("compacting", "session")],
)
@settings(max_examples=10)
@given(st.lists(st.integers(0, 3), min_size=2, max_size=4), st.integers(1, 6))
def test_a_limit_gives_the_model_the_same(wrapping, where, rounds, limit):
    config = {"session_settings": SessionSettings(limit=limit)} if where == "run" else {}

    async def story(session):
        session.should_trigger_compaction = lambda _: False
        agents = [answering(number, tools) for number, tools in enumerate(rounds)]
        for agent in agents:
            await run(agent, "Question", session, **config)
        return [agent.model.first_call.input for agent in agents], await session.get_items(999)

    side_by_side(wrapping, story, limit if where == "session" else None)


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("stored", [[], [USER, call("slow") | {"created_by": "x"}]])
def test_a_call_may_wait_for_its_result_through_other_runs(wrapping, stored):
    async def story(session):
        await session.add_items(stored)
        await run(meanwhile := answering(0, 0), "Anything yet?", session)
        await run(finally_ := answering(1, 0), [output("slow")], session)
        inputs = [meanwhile.model.first_call.input, finally_.model.first_call.input]
        assert "created_by" not in json.dumps(inputs)
        return inputs, await session.get_items()

    side_by_side(wrapping, story)


@pytest.mark.parametrize("limit", [None, 3, 4, 5, 6])
@pytest.mark.parametrize("where", ["session", "run"])
async def test_compaction_loses_no_turn(limit, where):
    asked = [f"Question {number}" for number in range(12)]
    async with TieredMemory(":memory:", registry=None) as memory:
        own = {"limit": limit} if where == "session" else None
        session = compacting(TieredSession(memory, session_settings=own), should_trigger_compaction=lambda _: True)
        await session.add_items([{"role": "user", "content": "First"}, call("a"), output("a"), REPLY])
        config = {"session_settings": SessionSettings(limit=limit)} if where == "run" else {}
        for number, question in enumerate(asked):
            await run(answering(number, number % 3), question, session, **config)
        stored = await session.get_items(999)
    assert questions(stored) == ["First", *asked]
    assert limit is not None or len(stored) == 1
