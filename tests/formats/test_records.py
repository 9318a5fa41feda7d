"""Each `layers-<release>.db.xz` was written by that release, through its public API. Never rewrite them.

It has an agent with one summarised session, a model's fact and the program's, and two turns that are still queued
because the model was down. It also has an entity and a triple from the program, and a LangGraph thread.
"""

import json
import lzma
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.recall.models import Scripted, texts
from tieredmem.agent import AgentMemory
from tieredmem.recall import EntityMemory, KnowledgeGraph

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(params=["0.1", "0.2"])
def release(request):
    return request.param


@pytest.fixture
def released(release, make, path):
    path.write_bytes(lzma.decompress((Path(__file__).parent / f"layers-{release}.db.xz").read_bytes()))
    return make()


async def test_queued_turns_are_judged_and_summarised(released):
    async def llm(prompt):
        if "JSON" in prompt:
            return '[{"fact": "Keeps bees"}]' if "I keep bees" in prompt else "[]"
        return "Spoke of bees." if "I keep bees" in prompt else "A profile."

    agent = AgentMemory(released, llm=llm)
    await agent.end_session()
    await released.drain()
    assert set(texts(await agent.facts.list())) == {"Lives in Oslo", "Pays yearly", "Keeps bees"}
    assert texts(await agent.sessions()) == ["Lives in Oslo. Plays the oboe.", "Spoke of bees."]


async def test_forgetting_reaches_sessions_and_queued_turns(released):
    async def llm(prompt):
        if "JSON" in prompt:
            turn = re.search(r'turn (\d+)\n(?:(?!turn ).*\n)*?user: "Oslo', prompt)
            return json.dumps([{"fact": "Lives in Oslo", "turn": int(turn[1])}] if turn else [])
        return prompt

    agent = AgentMemory(released, llm=llm)
    assert await agent.forget((await agent.facts.recall("Oslo"))[0].id) == 1
    await released.drain()
    await agent.end_session()
    await released.drain()
    assert "Oslo" not in repr([texts(await agent.sessions()), await agent.profile()])
    assert texts(await agent.facts.list()) == ["Pays yearly"]


async def test_a_model_forgets_only_a_fact_that_is_known_to_be_a_models(released, release):
    agent = AgentMemory(released)
    await agent.call_tool("forget", {"ids": [each.id for each in await agent.facts.list()]})
    left = {"0.1": {"Pays yearly", "Lives in Oslo"}, "0.2": {"Pays yearly"}}
    assert set(texts(await agent.facts.list())) == left[release]


async def test_a_model_spares_only_what_is_known_to_be_the_programs(released, release):
    entities = EntityMemory(released, llm=Scripted([{"name": "Acme", "description": "Makes rockets"}]))
    await entities.observe("Acme makes rockets")
    assert (await entities.get("Acme")).description == {"0.1": "Makes rockets", "0.2": "Makes anvils"}[release]

    moved = {"subject": "Acme", "predicate": "is in", "object": "Lima", "replaces": True}
    graph = KnowledgeGraph(released, llm=Scripted([moved]))
    await graph.observe("Acme moved to Lima")
    assert {each.object for each in await graph.about("Acme")} == {"0.1": {"Lima"}, "0.2": {"Lima", "Paris"}}[release]


@pytest.mark.heavy
async def test_checkpoints_load(released):
    from tieredmem.integrations.langgraph import TieredSaver

    latest, *earlier = [each async for each in TieredSaver(released).alist({"configurable": {"thread_id": "t"}})]
    values = latest.checkpoint["channel_values"]
    assert [message.content for message in values["messages"]] == ["hi", "HI"]
    assert (values["at"], len(earlier)) == (datetime(2020, 1, 1, tzinfo=UTC), 2)
