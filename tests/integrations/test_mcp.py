"""`tieredmem mcp` as a real process, through the official client."""

import json
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from tieredmem import TieredMemory
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation
from tieredmem.recall import LongTermMemory


def client(path, *words):
    return Client(StdioServerParameters(command=sys.executable, args=["-m", "tieredmem", "mcp", str(path), *words]))


async def call(session, name, **arguments):
    result = await session.call_tool(name, arguments)
    (content,) = result.content
    assert result.is_error == content.text.startswith("Error")
    return content.text


async def test_a_fact_is_known_after_a_restart_and_can_be_forgotten(path):
    async with client(path, "user", "ann") as session:
        names = [tool.name for tool in (await session.list_tools()).tools]
        assert names == ["briefing", "search_memory", "remember", "forget"]
        assert (await call(session, "remember", text="Keeps bees")).startswith("Remembered")
    async with client(path, "user", "ann", "--timezone", "Asia/Tokyo") as session:
        briefing = await call(session, "briefing", query="Hello")
        assert "Keeps bees" in briefing and "JST</now>" in briefing
        id = json.loads((await call(session, "search_memory", query="bees")).splitlines()[1])["id"]
        assert await call(session, "forget", ids=[id]) == "Forgot 1 of 1."
        assert "bees" not in await call(session, "briefing")
        for name, arguments in (("briefing", {"query": 1}), ("remember", {}), ("erase", {})):
            assert (await call(session, name, **arguments)).startswith("Error")


async def test_it_reaches_only_its_namespace_and_outlasts_an_erasure(path):
    async with TieredMemory(path, registry=None) as mem:
        ann, group = mem.namespace("user", "ann"), mem.namespace("group")
        others = mem, mem.namespace("user"), mem.namespace("user", "bob"), ann.namespace("below")
        ids = [await LongTermMemory(each).remember("A secret", protected=False) for each in others]
        in_group = AgentMemory(ann, chat=Conversation(group), facts=LongTermMemory(group))
        await in_group.call_tool("remember", {"text": "A secret"})
        ids += [fact.id for fact in await LongTermMemory(group).list()]
        async with client(path, "user", "ann") as session:
            assert "secret" not in await call(session, "briefing", query="secret")
            assert await call(session, "search_memory", query="secret") == "Nothing was found."
            assert (await call(session, "forget", ids=ids)).startswith("Forgot 0")
            await call(session, "remember", text="Keeps bees")
            await ann.erase()
            await call(session, "remember", text="Likes tea")
            briefing = await call(session, "briefing")
            assert "tea" in briefing and "bees" not in briefing


async def test_a_read_only_server_offers_no_tool_that_writes(path):
    async with client(path, "--readonly") as session:
        assert [tool.name for tool in (await session.list_tools()).tools] == ["briefing", "search_memory"]
        assert (await call(session, "remember", text="Keeps bees")).startswith("Error")


@pytest.mark.parametrize("option", ["--timezone", "--language"])
def test_a_bad_setting_ends_it_at_once_with_its_cause(path, option):
    command = [sys.executable, "-m", "tieredmem", "mcp", str(path), option, "martian"]
    ended = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (ended.returncode, ended.stdout) == (1, "") and option[2:] in ended.stderr
