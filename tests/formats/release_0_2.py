"""What the fixtures of release 0.2 hold, and the checks that it is all there.

`fill` and then the `leave_` functions wrote them, and are kept as the record of that. They ran with sweeping and the
deletion of hidden rows patched out, and with the sizes lowered from which an index gets a snapshot. The adapters'
records are from `tests/integrations/test_released_formats.py`.

`make` opens another memory on the store. The checks change what they read, so each runs once on a loaded fixture.
"""

import enum
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from tests import everything
from tests.fakes import listed
from tests.formats.judge import Judge
from tests.recall.models import Embedder, Scripted, texts
from tieredmem import TieredMemory
from tieredmem.agent import AgentMemory
from tieredmem.chat import Conversation
from tieredmem.recall import LongTermMemory

WRITTEN_AT = 1_700_000_000 - 60  # a minute before a `FakeClock` starts

SHOP = ("shop", 1)  # cached results, the rate limit, the epoch and the lease
CLASSES = ("classes", 1)
ERASED = ("user", "erased")
GROUP = ("group", 7)

ERASED_KEYS = [f"doomed {number:04}" for number in range(2500)]
ERASED_LOGS = {"long": 1000, "reused": 1500}
SURVIVORS = {"doomed 2000": "written again", "survivor": "written afterwards"}
QUEUED = {
    "default": [("I play the cello", "Lovely"), ("I swim on Mondays", "Bracing")],
    "named": [("My parcel is late", "Sorry about that")],
    "elsewhere": [("I collect stamps", "Which ones?")],
    "ann": [("The picnic is on Friday", "I will remind everyone")],
    "bob": [("I will bring the cake", "Thank you")],
    "cat": [("I am vegan", "I will keep that to myself")],
}
# With their vectors they are more than a page of records. Fewer are indexed without a look for a snapshot.
NOTES = [f"topic{number}" for number in range(270)] + ["Owns a dog"]


@dataclass
class Order:
    """It has the name of `everything.Order`, so the two need a memory each."""

    class Status(enum.Enum):
        PAID = 1
        SENT = 2

    item: str
    status: Status


class Point(NamedTuple):
    x: int
    y: int


@dataclass
class Preferences:
    languages: list[str]


@cache
def customer_class():
    from pydantic import BaseModel

    class Customer(BaseModel):
        name: str
        visits: int = 0

    return Customer


def register(mem):
    """`Order.Status` is registered only by way of `Order`."""
    mem.register(Order)
    mem.register(Point)
    mem.register(customer_class())
    mem.register(Fraction, encode=Fraction.as_integer_ratio, decode=lambda pair: Fraction(*pair))
    mem.register(Preferences, name="Profile", version=2)


def instances():
    return {
        "order": Order("tea", Order.Status.PAID),
        "status": Order.Status.PAID,
        "point": Point(1, 2),
        "customer": customer_class()(name="Ann", visits=3),
        "fraction": Fraction(1, 8),
        "profile": Preferences(["en", "es"]),
    }


class Vectors:
    """A `VectorIndex` that proposes all that it has."""

    def __init__(self):
        self.held = {}

    async def add(self, scope, ids, vectors):
        self.held[scope] = sorted({*self.held.get(scope, ()), *map(int, ids)})

    async def remove(self, scope, ids):
        self.held[scope] = sorted(set(self.held.get(scope, ())) - set(ids))

    async def search(self, scope, vector, k):
        return self.held.get(scope, [])[:k]

    async def ids(self, scope):
        return self.held.get(scope, [])

    async def scopes(self):
        return list(self.held)


async def stock(item):
    return {"item": item, "left": 3}


async def price(item):
    return "old code"


def member(mem, name, llm):
    """Ann and Bob share the group's facts, and Cat keeps her own."""
    group = mem.namespace(*GROUP)
    facts = None if name == "cat" else LongTermMemory(group)
    return AgentMemory(mem.namespace("user", name), llm=llm, chat=Conversation(group), facts=facts)


def observer(mem, llm):
    return AgentMemory(mem.namespace("user", "judged"), llm=llm, entities=True, graph=True)


def talker(mem):
    space = mem.namespace("user", "talker")
    return AgentMemory(space, max_tokens=200, count_tokens=lambda text: len(text.split()), long_term="off")


async def fill(make):
    mem = make()
    everything.register(mem)
    await everything.fill(mem.namespace("user", 42))
    await mem.drain()
    for part in (fill_shop, fill_queues, fill_judged, fill_chats, fill_indexes):
        await part(mem)
        await mem.drain()
    await mem.close()

    async with make() as mem:
        space, values = mem.namespace(*CLASSES), instances()
        mem.register(Order)
        await space.set_many({key: values.pop(key) for key in ("order", "status")})
        register(mem)
        await space.set_many(values)


async def fill_shop(mem):
    shop = mem.namespace(*SHOP)
    for _ in range(3):
        await shop.rate_limit("limit", 5, per=10**9)
    await shop.cached(stock)("tea")
    await shop.cached(key="priced:{item}")(price)("tea")
    await shop.get_or_set("loaded", lambda: Scripted("by a loader")(""))
    await shop.set("evictable", "may go", evictable=True)
    await shop.set("priced:cake", "set by hand")
    await shop.set("epoch", await shop.epoch())


async def fill_queues(mem):
    down = Scripted(RuntimeError("down"))
    async with TieredMemory(":memory:", clock=mem.clock, registry=None) as other:
        chats = {"named": Conversation(mem.namespace("user", "named"), "support"), "elsewhere": Conversation(other)}
        for name, turns in QUEUED.items():
            if name in ("default", *chats):
                agent = AgentMemory(mem.namespace("user", name), llm=down, chat=chats.get(name))
            else:
                agent = member(mem, name, down)
            for turn in turns:
                await agent.record(*turn)
                await mem.drain()


async def fill_judged(mem):
    await observer(mem, Judge()).record("I live in Oslo", "Noted")
    await mem.drain()
    model = Judge(
        replaces=1,
        entities=[{"name": "Initech", "description": "An employer"}],
        triples=[{"subject": "Initech", "predicate": "is in", "object": "Austin"}],
    )
    agent = observer(mem, model)
    await agent.record("I moved to Austin for Initech", "Noted")
    await mem.drain()
    await agent.facts.remember("Is allergic to nuts", pinned=True)
    plan = await agent.facts.remember("Has the small plan", source="ticket 12", author="Ann", at=1_600_000_000)
    await agent.facts.update(plan, text="Has the large plan")
    await agent.entities.set("Acme", "Makes anvils")
    await agent.graph.add("Acme", "is in", "Lima", source="a form")
    await agent.note_action("ordered", "tea", count=2)
    await agent.end_session()


async def fill_chats(mem):
    agent = talker(mem)
    for number in range(22):
        if number == 20:  # so that the stored start is not where a window would start afresh
            await agent.context("And now?")
        await agent.record(f"question {number}", f"answer {number}")

    agent = AgentMemory(mem.namespace("user", "forgetful"), llm=Judge())
    await agent.record("I keep bees", "Sweet")
    await agent.record("I grow tomatoes", "Juicy")
    await mem.drain()
    await agent.forget(*(each.id for each in await agent.facts.list() if "bees" in each.text))


async def fill_indexes(mem):
    notes = LongTermMemory(mem.namespace("user", "snapshot"), embedder=Embedder(size=8))
    await notes.remember_many(NOTES)
    await mem.drain()
    await notes.remember("Came after the snapshot")

    space, index = mem.namespace("user", "vectors"), Vectors()
    await LongTermMemory(space, embedder=Embedder(size=8), index=index).remember_many(["Owns a dog", "Likes coffee"])
    await mem.drain()
    await space.set("sent to the index", index.held)


async def leave_a_deletion(mem):
    space = mem.namespace(*ERASED)
    await space.set_many(dict.fromkeys(ERASED_KEYS, 0))
    for name, size in ERASED_LOGS.items():
        await space.log(name).append(*[0] * size)
    await mem.flush()
    await space.erase(scrub=False)
    await space.set_many(SURVIVORS)
    await space.log("reused").append("written", "afterwards")
    await mem.flush()


async def leave_a_warm_list(make):
    async with make(warm_start=True) as mem:
        await mem.drain()
        await mem.namespace(*SHOP).get_many(["priced:cake", "evictable"])
        await mem.namespace("user", 42).log("events").tail(2)


async def leave_a_lease(mem):
    """Its process then exits without closing."""
    await mem.namespace(*SHOP).lock("left", ttl=30).__aenter__()
    await mem.flush()


async def check(make, imported=False):
    """An export has no warm-start list, epoch or lease, so `imported` leaves those out."""
    mem = make()
    await check_deletion(mem)
    if not imported:
        await check_warm_list(make(warm_start=True))
        await check_epoch_and_lease(mem)
    everything.register(mem)
    await everything.check(mem.namespace("user", 42))
    for part in (check_shop, check_queues, check_judged, check_chats, check_indexes):
        await part(mem)
    await check_classes(make())


async def check_deletion(mem):
    space = mem.namespace(*ERASED)
    assert await space.get_many([*ERASED_KEYS, "survivor"]) == SURVIVORS
    assert (dict(await listed(space.items())), await space.count()) == (SURVIVORS, 2)
    assert (await space.log("long").tail(9), await space.log("long").size()) == ([], 0)
    assert (await space.log("reused").tail(9), await space.log("reused").size()) == (["written", "afterwards"], 2)


async def check_warm_list(mem):
    await mem.drain()
    assert await mem.namespace(*SHOP).get("priced:cake") == "set by hand"
    assert await mem.namespace(*SHOP).get("evictable") == "may go"
    stats = mem.stats()
    assert (stats.l1_hits + stats.l2_hits, stats.l3_hits) == (2, 0)


async def check_epoch_and_lease(mem):
    shop = mem.namespace(*SHOP)
    epoch = await shop.get("epoch")
    assert await shop.epoch() == epoch
    async with shop.lock("left", timeout=10) as lease, shop.batch() as batch:
        batch.require(epoch=epoch)
        batch.require(lease=lease)
        batch.set("epoch", epoch)


async def check_shop(mem):
    shop = mem.namespace(*SHOP)
    known = {"priced:tea": "old code", "priced:cake": "set by hand", "loaded": "by a loader", "evictable": "may go"}
    assert await shop.get_many(known) == known
    others = [value for key, value in await listed(shop.items()) if key not in (*known, "limit", "epoch")]
    assert others == [{"item": "tea", "left": 3}], "the result under a default key"
    verdict = await shop.rate_limit("limit", 5, per=10**9, cost=3)
    assert (bool(verdict), verdict.remaining) == (False, 2)
    assert [bool(await shop.rate_limit("limit", 5, per=10**9)) for _ in range(3)] == [True, True, False]


async def check_classes(mem):
    space, values = mem.namespace(*CLASSES), instances()
    mem.register(Order)
    assert await space.get("order") == values["order"]
    assert await space.get("status") is Order.Status.PAID
    register(mem)
    found = await space.get_many(values)
    assert found == values
    assert all(type(found[key]) is type(value) for key, value in values.items())


async def check_queues(mem):
    group = Conversation(mem.namespace(*GROUP))
    assert [each.author for each in await listed(group.entries())] == ["ann", "ann", "bob", "bob", "cat", "cat"]
    for name, turns in QUEUED.items():
        model = Judge()
        if name in ("ann", "bob", "cat"):
            agent = member(mem, name, model)
        else:  # the queue itself must lead to its conversation
            agent = AgentMemory(mem.namespace("user", name), llm=model)
        assert not [each for each in await agent.facts.list() if each.author == name]
        await agent.end_session()
        await mem.drain()
        assert model.judged == turns, name
        facts = [each for each in await agent.facts.list() if each.author == name]
        assert sorted((each.text, each.at) for each in facts) == [(said, WRITTEN_AT) for said, _ in turns], name
        assert all(each.source for each in facts)
        assert [each.turns for each in await agent.sessions()] == [len(turns)]
        assert all(text in "".join(model.summarised) for turn in turns for text in turn), name
    assert sorted(each.author for each in await LongTermMemory(mem.namespace(*GROUP)).list()) == ["ann", "bob"]


async def check_judged(mem):
    agent = observer(mem, None)
    plan, home, nuts = sorted(await agent.facts.list(), key=lambda each: each.text)
    oslo, _, moved, _ = await listed(agent.chat.entries())
    assert (home.text, home.category, home.importance) == ("I moved to Austin for Initech", "personal", 0.7)
    assert (home.source, home.author, home.at) == (moved.id, "judged", WRITTEN_AT)
    assert [(old.text, old.source) for old in await agent.facts.history(home.id)] == [("I live in Oslo", oslo.id)]
    assert (plan.text, plan.source, plan.author) == ("Has the large plan", "ticket 12", "Ann")
    assert [(old.text, old.at) for old in await agent.facts.history(plan.id)] == [("Has the small plan", 1_600_000_000)]
    assert (nuts.text, nuts.pinned, home.pinned) == ("Is allergic to nuts", True, False)
    assert "allergic to nuts" in str(await agent.context("Hello"))
    assert [(each.text, each.turns) for each in await agent.sessions()] == [("A session", 2)]
    assert (await agent.profile(), await agent.actions()) == ("A profile", {"ordered: tea": 2})

    async def known():
        triples = [*await agent.graph.about("Acme"), *await agent.graph.about("Initech")]
        entities = {each.name: each.description for each in await agent.entities.list()}
        return entities, {(each.subject, each.object, each.source) for each in triples}

    assert await known() == (
        {"Acme": "Makes anvils", "Initech": "An employer"},
        {("Acme", "Lima", "a form"), ("Initech", "Austin", "conversation")},
    )

    # Who stored each shows in what a model may change.
    names = ("Acme", "Initech")
    model = Judge(
        entities=[{"name": name, "description": "Has moved"} for name in names],
        triples=[{"subject": name, "predicate": "is in", "object": "Quito", "replaces": True} for name in names],
    )
    await observer(mem, model).record("Acme and Initech are in Quito", "Noted")
    await mem.drain()
    assert await known() == (
        {"Acme": "Makes anvils", "Initech": "Has moved"},
        {("Acme", "Lima", "a form"), ("Acme", "Quito", "conversation"), ("Initech", "Quito", "conversation")},
    )
    assert (await agent.call_tool("forget", {"ids": [plan.id, nuts.id]})).startswith("Forgot 0 of 2")
    assert await agent.call_tool("forget", {"ids": [home.id]}) == "Forgot 1 of 1."


async def check_chats(mem):
    agent = talker(mem)
    assert len(await agent.chat.history()) == 44
    assert re.search(r"question \d+", (await agent.context("And now?"))[0]["content"])[0] == "question 12"

    agent = AgentMemory(mem.namespace("user", "forgetful"))
    assert [each["content"] for each in await agent.chat.history()] == [
        "I keep bees",
        "Sweet",
        "I grow tomatoes",
        "Juicy",
    ]
    assert await agent.search("bees") == [], "its message is omitted"
    assert texts(await agent.search("tomatoes")) == ["I grow tomatoes", "user: I grow tomatoes"]


async def check_indexes(mem):
    embedder = Embedder(size=8)
    notes = LongTermMemory(mem.namespace("user", "snapshot"), embedder=embedder)
    for query, text in {"topic7": NOTES[7], "pet": "Owns a dog", "snapshot": "Came after the snapshot"}.items():
        assert texts(await notes.recall(query))[0] == text
    assert len(await notes.list()) == len(NOTES) + 1

    space, index = mem.namespace("user", "vectors"), Vectors()
    facts = LongTermMemory(space, embedder=embedder, index=index)
    await facts.recall("pet")
    await mem.drain()
    assert texts(await facts.recall("pet"))[0] == "Owns a dog"
    assert index.held == await space.get("sent to the index"), "a lasting index would still have the right ids"
    assert set(embedder.texts) == {"topic7", "pet", "snapshot"}, "no memory was embedded again"
