import asyncio
from contextlib import suppress

from prometheus_client import CollectorRegistry

from tests.agent.test_agent import Model
from tests.recall.models import Embedder
from tieredmem.agent import AgentMemory
from tieredmem.recall import EntityMemory, LongTermMemory


def by_purpose(registry, name, model):
    samples = (each for family in registry.collect() for each in family.samples if each.name == f"tieredmem_{name}")
    return {each.labels["purpose"]: each.value for each in samples if each.labels["model"] == model and each.value}


async def test_every_call_of_an_llm_is_counted_under_its_purpose(make):
    registry, model, answers = CollectorRegistry(), Model(), []

    async def llm(prompt):
        answers.append(await model(prompt))
        return answers[-1]

    mem = make(registry=registry)
    agent = AgentMemory(mem, llm=llm, entities=True, graph=True)
    await agent.record("I live in Lima", "I see")
    await agent.end_session()
    await mem.drain()
    await agent.chat.compact(keep=0)
    await agent.facts.recall("Lima", rerank=llm)
    once = dict.fromkeys(("facts", "entities", "graph", "session", "profile", "summary", "rerank"), 1)
    assert by_purpose(registry, "model_calls_total", "llm") == once
    assert by_purpose(registry, "model_seconds_count", "llm") == once
    assert sum(by_purpose(registry, "model_input_characters_total", "llm").values()) == len("".join(model.prompts))
    assert sum(by_purpose(registry, "model_output_characters_total", "llm").values()) == len("".join(answers))


async def test_an_embedders_documents_and_queries_are_counted_apart(make):
    registry = CollectorRegistry()
    facts = LongTermMemory(make(registry=registry), embedder=Embedder())
    await facts.remember_many(["green tea", "milk"])
    await facts.recall("tea")
    assert by_purpose(registry, "model_calls_total", "embedder") == {"document": 1, "query": 1}
    assert by_purpose(registry, "model_input_characters_total", "embedder") == {"document": 13, "query": 3}


async def test_a_call_that_fails_is_counted_and_timed(make):
    async def llm(prompt):
        await asyncio.sleep(0.01)
        raise OSError

    registry = CollectorRegistry()
    with suppress(OSError):
        await EntityMemory(make(registry=registry), llm=llm).observe("Ann sings")
    assert by_purpose(registry, "model_calls_total", "llm") == {"entities": 1}
    assert by_purpose(registry, "model_seconds_sum", "llm")["entities"] > 0.005
    assert by_purpose(registry, "model_output_characters_total", "llm") == {}
