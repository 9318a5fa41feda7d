"""One real use of each extra, in a function of its name. Each runs where only that extra is installed."""

import asyncio
import io
import re
import secrets
import sys
import tempfile
from contextlib import chdir, redirect_stderr
from importlib.metadata import version
from pathlib import Path

from tests.lowest import bounds
from tests.models.endpoint import Endpoint, completion, embeddings, message
from tieredmem import ModelError, TieredMemory


async def core(store, **settings):
    from prometheus_client import generate_latest

    async with TieredMemory(store, **settings) as mem:
        await mem.set("greeting", ("hello", 17))
        await mem.log("events").append("started")
        async with mem.lock("counter"):
            assert await mem.incr("n") == 1
        assert b"tieredmem_" in generate_latest()
    async with TieredMemory(store, **settings) as mem:
        assert await mem.get("greeting") == ("hello", 17)
        assert await mem.log("events").tail(5) == ["started"]
        await mem.erase()
        assert await mem.get("greeting") is None


postgresql = redis = core


async def encryption(store):
    await core(store, encryption_key=secrets.token_bytes(32))


async def _found(store, query, embedder=None):
    from tieredmem.recall import LongTermMemory

    async with TieredMemory(store) as mem:
        facts = LongTermMemory(mem, embedder=embedder)
        await facts.remember_many(["Runs marathons", "Owns a beagle"])
        return [hit.text for hit in await facts.recall(query, 1)]


async def recall(store):
    from tieredmem.recall import EntityMemory

    async def llm(_prompt):
        return '[{"name": "Acme", "description": "A caf\\u00e9",},]'

    assert await _found(store, "running") == ["Runs marathons"]
    async with TieredMemory(store) as mem:
        assert [each.description for each in await EntityMemory(mem, llm=llm).observe("Acme")] == ["A café"]


async def onnx(store):
    from tests.models.weights import linked, split
    from tieredmem.models import OnnxEmbedder

    for embedder in (OnnxEmbedder(), OnnxEmbedder(linked(split(Path("model").resolve()), Path("links")))):
        await embedder.load()
        assert await _found(store, "any pets?", embedder) == ["Owns a beagle"]


async def _indexes(index, count):
    """`count` is enough for the index to stop searching exactly."""
    import numpy as np

    from tieredmem.recall import LongTermMemory

    async def embed(texts):
        return [["pets" in text or "beagle" in text, 0.1] for text in texts]

    async with TieredMemory("bot.db") as mem:
        facts = LongTermMemory(mem, embedder=embed, embedder_name="pets", index=index)
        await facts.remember_many(["Runs marathons", "Owns a beagle"])
        await mem.drain()
        assert [hit.text for hit in await facts.recall("any pets?", 1)] == ["Owns a beagle"]
    vectors = np.random.default_rng(0).standard_normal((count, 8), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    await index.add("a" * 32, range(1, count + 1), vectors)
    assert await index.search("a" * 32, vectors[6], 1) == [7]
    await index.remove("a" * 32, [7])
    assert 7 not in await index.search("a" * 32, vectors[6], 5)
    assert len(await index.ids("a" * 32)) == count - 1
    assert len(await index.scopes()) == 2


async def faiss(_store):
    from tieredmem.recall import FaissIndex

    await _indexes(FaissIndex(), 17_000)


async def pgvector(url):
    from tieredmem.recall import PgvectorIndex

    async with PgvectorIndex(url) as index:
        await _indexes(index, 5100)


async def _answers_and_fails(endpoint, llm, good, *bad):
    endpoint.answer = lambda _: good
    assert await llm("hi") == "Hello."
    for reply in bad:
        endpoint.answer = lambda _, reply=reply: reply
        try:
            await llm("hi")
        except ModelError:
            continue
        raise AssertionError(f"{reply} passed as an answer")


async def openai(_store):
    from openai import AsyncOpenAI

    from tieredmem.models import OpenAIEmbedder, OpenAILLM

    def embed(body):
        if max(map(len, body["input"])) > 100:
            return 400, {"error": {"message": "maximum context length is 25 tokens"}}
        reply = embeddings([len(text)] for text in body["input"])
        del reply["data"][0]["index"]
        return reply

    endpoint = Endpoint()
    with endpoint.client(AsyncOpenAI) as client:
        async with client:
            replies = completion("Hello."), completion("He", "length"), completion(None, refusal="No.")
            await _answers_and_fails(endpoint, OpenAILLM("large", client), *replies)
            endpoint.answer = embed
            embedder = OpenAIEmbedder("small", client, dimensions=1)
            assert await embedder(["a" * 160, "b", "cc"]) == [[80], [1], [2]]


async def anthropic(_store):
    from anthropic import AsyncAnthropic

    from tieredmem.models import AnthropicLLM

    endpoint = Endpoint()
    with endpoint.client(AsyncAnthropic) as client:
        async with client:
            replies = message("Hello."), message("He", "max_tokens"), message("No.", "refusal")
            await _answers_and_fails(endpoint, AnthropicLLM("large", client), *replies)


async def cli(_store):
    from tieredmem._cli.terminal import Terminal

    class Screen(io.StringIO):
        def isatty(self):
            return True

    with redirect_stderr(Screen()) as screen, Terminal(json=False).progress("counting") as progress:
        await asyncio.sleep(1.1)  # the bar shows only after a second
        progress(7)
    assert "counting: 7" in screen.getvalue()


async def aiogram(store):
    from aiogram import Bot, Dispatcher

    from tieredmem.integrations.aiogram import TieredEventIsolation, TieredStorage

    sent = {"message_id": 1, "date": 1, "chat": {"id": 4, "type": "private"}, "text": "tea"}
    sent["from"] = {"id": 4, "is_bot": False, "first_name": "Ann"}

    async def order(message, state):
        return await state.update_data(orders=[*await state.get_value("orders", []), message.text])

    for count in (1, 2):
        async with TieredMemory(store) as mem:
            dispatcher = Dispatcher(storage=TieredStorage(mem), events_isolation=TieredEventIsolation(mem))
            dispatcher.message.register(order)
            data = await dispatcher.feed_raw_update(Bot("1000:token"), {"update_id": count, "message": sent})
            assert data == {"orders": ["tea"] * count}


async def telegram(store):
    from telegram.ext import ApplicationBuilder

    from tieredmem.integrations.telegram import TieredPersistence

    async with TieredMemory(store) as mem:
        application = ApplicationBuilder().token("1000:token").persistence(TieredPersistence(mem)).build()
        application.user_data[4]["drink"] = "tea"
        application.mark_data_for_update_persistence(user_ids=4)
        await application.update_persistence()
    async with TieredMemory(store) as mem:
        persistence, data = TieredPersistence(mem), {}
        ApplicationBuilder().token("1000:token").persistence(persistence).build()
        data |= (await persistence.get_user_data()).get(4, {})
        await persistence.refresh_user_data(4, data)
        assert data == {"drink": "tea"}


async def agents(store):
    from agents import Agent, RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message

    from tieredmem.integrations.openai_agents import TieredSession

    for count in (1, 2):
        agent = Agent("shop", model=ScriptedModel([[assistant_message("Green or black?")]]))
        async with TieredMemory(store) as mem:
            session = TieredSession(mem, session_id="support")
            await Runner.run(agent, "Tea, please", session=session, run_config=RunConfig(tracing_disabled=True))
            assert [item["role"] for item in await session.get_items()] == ["user", "assistant"] * count


async def langgraph(store):
    from langgraph.checkpoint.base import empty_checkpoint

    from tieredmem.integrations.langgraph import TieredSaver, TieredStore

    index = {"dims": 2, "embed": lambda texts: [["tea" in text, 0.1] for text in texts]}
    checkpoint = empty_checkpoint() | {"channel_values": {"drink": "tea"}, "channel_versions": {"drink": 1}}
    async with TieredMemory(store) as mem:
        saver, items = TieredSaver(mem), TieredStore(mem, index=index)
        saved = await saver.aput(
            {"configurable": {"thread_id": "1", "checkpoint_ns": ""}}, checkpoint, {}, {"drink": 1}
        )
        assert (await saver.aget(saved))["channel_values"] == {"drink": "tea"}
        for drink, price in (("milk", 1), ("tea", 2), ("iced tea", 9)):
            await items.aput(("menu",), drink, {"name": drink, "price": price})
        found = await items.asearch(("menu",), query="tea", filter={"price": {"$lt": 5}})
        assert [item.key for item in found] == ["tea", "milk"]


async def langchain(store):
    from langchain.agents import create_agent
    from langchain_core.language_models import GenericFakeChatModel, ParrotFakeChatModel

    from tieredmem.agent import AgentMemory
    from tieredmem.integrations.langchain import MemoryMiddleware, TieredCache

    for answer in ("first", "second"):
        async with TieredMemory(store) as mem:
            model = GenericFakeChatModel(messages=iter([answer]), cache=TieredCache(mem))
            assert (await model.ainvoke("hi")).content == "first"

    class Echo(ParrotFakeChatModel):
        def bind_tools(self, _tools, **_settings):
            return self

    for text in ("I keep bees", "Which bees?"):
        async with TieredMemory(store) as mem:
            agent = create_agent(Echo(), middleware=[MemoryMiddleware(AgentMemory(mem))])
            sent = (await agent.ainvoke({"messages": [("user", text)]}))["messages"][-1].text
    assert '"user: I keep bees"' in sent


async def pydantic_ai(store):
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart
    from pydantic_ai.models.function import FunctionModel

    from tieredmem.agent import AgentMemory
    from tieredmem.integrations.pydantic_ai import MemoryCapability

    echo = FunctionModel(lambda messages, _: ModelResponse([TextPart(messages[-1].parts[-1].content)]))
    for text in ("I keep bees", "Which bees?"):
        async with TieredMemory(store) as mem:
            result = await Agent(echo, capabilities=[MemoryCapability(AgentMemory(mem))]).run(text)
    assert '"user: I keep bees"' in result.output


async def mcp(store):
    from mcp import Client, StdioServerParameters

    command = ["-m", "tieredmem", "mcp", store]
    async with Client(
        StdioServerParameters(command=sys.executable, args=command, env={"PYTHONPATH": str(bounds.ROOT)})
    ) as client:
        await client.call_tool("remember", {"text": "Keeps bees"})
        assert "Keeps bees" in (await client.call_tool("briefing", {})).content[0].text


async def django(store):
    from tieredmem.integrations.django import TieredCache

    cache = TieredCache(store, {})
    await cache.aset("answer", {"n": 1})
    assert (cache.get("answer"), await cache.aadd("count", 1), cache.incr("count")) == ({"n": 1}, True, 2)
    await cache.memory.close()


def main(extra, store):
    installed = {name: version(name) for name in bounds.of(extra)}
    if sys.version_info[:2] == (3, 11):  # the oldest releases may have no wheels for a later Python
        for name, bound in bounds.of(extra).items():
            assert re.fullmatch(rf"{re.escape(bound)}(\.0)*", installed[name]), (
                f"{name} {bound} cannot be installed: raise its bound to {installed[name]}"
            )
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        asyncio.run(globals()[extra.replace("-", "_")](store))
    print(", ".join(f"{name} {found}" for name, found in installed.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
