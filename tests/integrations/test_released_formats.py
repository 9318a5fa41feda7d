"""The adapters' records in the fixtures of release 0.2. `fill` wrote them, and is kept as the record of that."""

from datetime import datetime
from typing import TypedDict
from zoneinfo import ZoneInfo

import pytest
from aiogram.fsm.storage.base import StorageKey
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, Generation
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from langsmith import tracing_context

from tests.fakes import listed
from tests.formats import fixtures
from tieredmem.integrations.aiogram import TieredStorage
from tieredmem.integrations.langchain import TieredCache
from tieredmem.integrations.langgraph import TieredSaver, TieredStore
from tieredmem.integrations.openai_agents import TieredSession
from tieredmem.integrations.telegram import TieredPersistence

DUE = datetime(2020, 7, 1, 9, 30, tzinfo=ZoneInfo("Europe/Berlin"))
PRIVATE, IN_A_TOPIC = StorageKey(1000, 42, 42), StorageKey(1000, -7, 42, thread_id=3)
CALLBACKS = ([("keyboard", 1.5, {"button": ("tea", 2)})], {"query": "keyboard"})
ITEMS = [
    {"role": "user", "content": "Tea, please"},
    {"type": "function_call", "call_id": "c", "name": "brew", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "brewed"},
    {"role": "assistant", "content": "Here it is"},
]
THREAD = {"configurable": {"thread_id": "42"}}
RESPONSES = [ChatGeneration(message=AIMessage("Green", id="m")), Generation(text="Black", generation_info={"n": 2})]


class State(TypedDict, total=False):
    due: datetime
    item: str
    approved: bool


def graph_on(mem):
    async def choose(state):
        return {"item": "tea"}

    async def approve(state):
        return {"approved": interrupt("Is that right?")}

    builder = StateGraph(State).add_sequence([choose, approve]).add_edge(START, "choose")
    return builder.compile(checkpointer=TieredSaver(mem.namespace("graph")))


def store_on(mem, embedded):
    async def embed(texts):
        embedded.extend(texts)
        return [[text.count("tea"), text.count("Lima")] for text in texts]

    return TieredStore(mem.namespace("items"), index={"dims": 2, "embed": embed, "fields": ["text"]})


async def fill(mem):
    storage = TieredStorage(mem.namespace("aiogram"))
    await storage.set_state(PRIVATE, "Order:size")
    await storage.set_data(PRIVATE, {"drink": "tea", "due": DUE})
    await storage.set_state(IN_A_TOPIC, "Poll:open")

    persistence = TieredPersistence(mem.namespace("telegram"))
    await persistence.update_user_data(42, {"drink": "tea", 1: (2, 3)})
    await persistence.update_user_data(43, {})
    await persistence.update_chat_data(-7, {"topic": "lunch"})
    await persistence.update_bot_data({"orders": 3})
    await persistence.update_callback_data(CALLBACKS)
    await persistence.update_conversation("order", (-7, 42), 2)

    await TieredSession(mem.namespace("sdk", 42), session_id="support").add_items(ITEMS)

    with tracing_context(enabled=False):
        await graph_on(mem).ainvoke({"due": DUE}, THREAD)
    store = store_on(mem, [])
    await store.aput(("user-42", "facts"), "drink", {"text": "Likes tea", "since": DUE})
    await store.aput(("user-42", "facts"), "home", {"text": "Lives in Lima"})

    await TieredCache(mem.namespace("langchain")).aupdate("Which tea?", "a model", RESPONSES)


async def check_aiogram(mem):
    storage = TieredStorage(mem.namespace("aiogram"))
    assert (await storage.get_state(PRIVATE), await storage.get_state(IN_A_TOPIC)) == ("Order:size", "Poll:open")
    assert repr(await storage.get_data(PRIVATE)) == repr({"drink": "tea", "due": DUE})


async def check_telegram(mem):
    persistence = TieredPersistence(mem.namespace("telegram"))
    assert await persistence.get_user_data() == {42: {"drink": "tea", 1: (2, 3)}, 43: {}}
    assert await persistence.get_chat_data() == {-7: {"topic": "lunch"}}
    assert await persistence.get_bot_data() == {"orders": 3}
    assert await persistence.get_callback_data() == CALLBACKS
    assert await persistence.get_conversations("order") == {(-7, 42): 2}


async def check_session(mem):
    assert await TieredSession(mem.namespace("sdk", 42), session_id="support").get_items() == ITEMS


async def check_saver(mem):
    graph = graph_on(mem)
    with tracing_context(enabled=False):
        state = await graph.aget_state(THREAD)
        assert (state.values, state.next) == ({"due": DUE, "item": "tea"}, ("approve",))
        assert state.values["due"].utcoffset() == DUE.utcoffset()
        assert [each.value for each in state.interrupts] == ["Is that right?"]
        assert [each.metadata["step"] for each in await listed(graph.aget_state_history(THREAD))] == [1, 0, -1]
        assert await graph.ainvoke(Command(resume=True), THREAD) == {"due": DUE, "item": "tea", "approved": True}


async def check_store(mem):
    store = store_on(mem, embedded := [])
    assert await store.alist_namespaces() == [("user-42", "facts")]
    assert repr((await store.aget(("user-42", "facts"), "drink")).value) == repr({"text": "Likes tea", "since": DUE})
    assert [each.key for each in await store.asearch(("user-42",), query="Lima")] == ["home", "drink"]
    assert embedded == ["Lima"]


async def check_cache(mem):
    assert await TieredCache(mem.namespace("langchain")).alookup("Which tea?", "a model") == RESPONSES


async def check(mem):
    for part in (check_aiogram, check_telegram, check_session, check_saver, check_store, check_cache):
        await part(mem)


async def test_the_adapters_read_a_store_of_0_2(request, kind, location, make):
    await fixtures.load_0_2(kind, location, request)
    await check(make())


async def test_the_adapters_read_an_encrypted_store_of_0_2(make, path):
    fixtures.load_sqlite("store-0.2-encrypted.db.xz", path)
    await check(make(encryption_key=fixtures.KEY))


@pytest.mark.sqlite_only
async def test_the_adapters_read_an_export_of_0_2(mem):
    await fixtures.load_export("export-0.2.jsonl.xz", mem)
    await check(mem)
