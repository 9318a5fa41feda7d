"""Fills a namespace with every kind of record, and checks that they are all there."""

import enum
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from tests.chat.messages import assistant, calls, result, system, user
from tests.fakes import listed
from tests.recall.models import Embedder, Scripted, texts
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation
from tieredmem.recall import EntityMemory, KnowledgeGraph, LongTermMemory

LONG = 10**10  # seconds


class Size(enum.Enum):
    LARGE = "L"


@dataclass(frozen=True)
class Order:
    item: str
    size: Size


VALUES = {
    "plain": {"text": "MARKER 茶", "numbers": [1, -2.5, None, True], "bytes": b"\0\xff"},
    "rich": [(1, 2), {3}, frozenset({4}), 2**80, bytearray(b"b"), {1: "int key"}, {"$set": []}, "\ud800", float("inf")],
    "times": [
        datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        datetime(2020, 1, 1, tzinfo=UTC),
        time(1, 2, tzinfo=timezone(timedelta(hours=-3), "ART")),
        date(2020, 1, 2),
        timedelta(1, 2, 3),
    ],
    "others": [Decimal("1.50"), UUID(int=7), Order("tea", Size.LARGE)],
    "odd\0\1 key": None,
}
MESSAGES = [
    system("Be kind"),
    user("MARKER?"),
    *calls("openai", "c"),
    result("openai", "c"),
    assistant("yes"),
    user("so"),
]


def register(mem):
    mem.register(Size)
    mem.register(Order)


async def fill(space):
    await space.set_many(VALUES)
    await space.namespace("a/b", 7).set("k", "MARKER", ttl=LONG, importance=0.7, tags=["t"], evictable=True)
    await space.get_or_set("loaded", lambda: Scripted("MARKER")(""), ttl=LONG, stale_ttl=5)
    await space.log("events").append("gone", "MARKER", (1, 2), ttl=LONG)
    await space.log("events").trim(keep=2)
    await space.incr("visits")
    chat = Conversation(space, "support", llm=Scripted("MARKER so far"))
    await chat.add(*MESSAGES[:5], importance=0.7, author=42)
    await chat.add(MESSAGES[5], id="last")
    await chat.compact()
    facts = LongTermMemory(space, embedder=Embedder())
    await facts.remember("MARKER drinks oat milk", category="food", metadata={"at": date(2020, 1, 2)})
    await facts.remember_many(["Any holidays?", "Lisbon"], sequence=True)
    await facts.recall("oat")
    await EntityMemory(space).set("MARKER Ltd", "Makes anvils")
    await KnowledgeGraph(space).add("MARKER Ltd", "is in", "Lima", source="a form")
    agent = AgentMemory(space, llm=Scripted("MARKER asked"))
    await agent.record("MARKER", "hello")
    await agent.note_action("MARKER", "tea")
    await agent.end_session()


async def check(space):
    assert repr(await space.get_many(VALUES)) == repr(VALUES)
    entry = await space.namespace("a/b", 7).entry("k")
    assert (entry.value, entry.importance, entry.tags, entry.expires_at > LONG) == ("MARKER", 0.7, ("t",), True)
    assert await space.get_many(["loaded", "visits"]) == {"loaded": "MARKER", "visits": 1}
    assert await space.log("events").tail(9) == ["MARKER", (1, 2)]
    chat = Conversation(space, "support")
    assert (await chat.history(), await chat.summary()) == (MESSAGES, "MARKER so far")
    assert [each.author for each in await listed(chat.entries())] == ["42"] * 5 + [None]
    window = await chat.window()
    assert [window[0], *window[2:]] == [MESSAGES[0], *MESSAGES[2:]]
    assert "MARKER so far" in str(window[1]) and "<speaker>42</speaker>" in str(window[1])
    embedder = Embedder()
    facts = LongTermMemory(space, embedder=embedder)
    (hit,) = await facts.recall("tea")
    assert (hit.text, hit.category, hit.metadata) == ("MARKER drinks oat milk", "food", {"at": date(2020, 1, 2)})
    assert hit.uses >= 2 and embedder.texts == ["tea"], "its use and its vector were kept"
    assert texts(await facts.recall("holidays")) == ["Any holidays?", "Lisbon"]
    assert await facts.remember("marker drinks oat milk") == hit.id
    assert (await EntityMemory(space).get("marker ltd")).description == "Makes anvils"
    assert [(each.subject, each.source) for each in await KnowledgeGraph(space).about("Lima")] == [
        ("MARKER Ltd", "a form")
    ]
    agent = AgentMemory(space)
    assert (texts(await agent.sessions()), await agent.profile()) == (["MARKER asked"], "MARKER asked")
    assert (await agent.actions(), len(await agent.chat.history())) == ({"MARKER: tea": 1}, 2)
