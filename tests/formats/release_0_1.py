"""What release 0.1 wrote into `store-0.1-agent.db.xz` and, beside 0.2's records, into `redis-0.2.msgpack.xz`.

`fill` ran on release 0.1, and is kept as the record of what they hold.
"""

from tests.formats.judge import Judge
from tests.recall.models import Scripted, texts
from tieredmem.agent import AgentMemory

USER = ("user", "of 0.1")
QUEUED = [("I play the oboe", "A fine instrument"), ("I row on Sundays", "Mind the weir")]


async def fill(mem):
    space = mem.namespace(*USER)
    await space.set("plain", {"from": (0, 1)}, tags=["old"])
    await space.log("events").append("first", "second")
    model = Judge(
        entities=[{"name": "Initech", "description": "An employer"}],
        triples=[{"subject": "Initech", "predicate": "is in", "object": "Austin"}],
    )
    agent = AgentMemory(space, llm=model, entities=True, graph=True)
    await agent.record("I work at Initech in Austin", "Noted")
    await mem.drain()
    await agent.facts.remember("Is allergic to nuts", importance=0.9)
    await agent.entities.set("Acme", "Makes anvils")
    await agent.graph.add("Acme", "is in", "Lima", source="a form")
    for turn in QUEUED:
        await AgentMemory(space, llm=Scripted(RuntimeError("down"))).record(*turn)
        await mem.drain()


async def check(mem):
    space, model = mem.namespace(*USER), Judge()
    entry = await space.entry("plain")
    assert (entry.value, entry.tags) == ({"from": (0, 1)}, ("old",))
    assert await space.log("events").tail(9) == ["first", "second"]
    agent, known = AgentMemory(space, llm=model, entities=True, graph=True), await AgentMemory(space).facts.list()
    assert sorted(texts(known)) == ["I work at Initech in Austin", "Is allergic to nuts"]
    entities = {each.name: each.description for each in await agent.entities.list()}
    assert entities == {"Acme": "Makes anvils", "Initech": "An employer"}
    triples = [*await agent.graph.about("Acme"), *await agent.graph.about("Initech")]
    assert [(each.object, each.source) for each in triples] == [("Lima", "a form"), ("Austin", "conversation")]
    assert (await agent.call_tool("forget", {"ids": [each.id for each in known]})).startswith("Forgot 0 of 2")

    await agent.end_session()
    await mem.drain()
    assert model.judged == QUEUED
    assert sorted(texts(await agent.facts.list())) == sorted([*texts(known), *dict(QUEUED)])
    assert [each.turns for each in await agent.sessions()] == [3]
    assert all(text in "".join(model.summarised) for turn in QUEUED for text in turn)
