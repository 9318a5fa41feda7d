"""When a memory was true, who said it, what it replaced, and who may change it."""

import asyncio
import io
import lzma
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests import everything
from tests.engine.test_erase import traces
from tests.recall.models import Embedder, texts
from tieredmem import EncodeError, ReadOnlyError
from tieredmem.agent import AgentMemory
from tieredmem.recall import LongTermMemory
from tieredmem.recall._memory._store import Draft
from tieredmem.recall._search._filters import Filter

MAY = datetime(2020, 5, 1, tzinfo=UTC)


async def judge(facts, text, replaces=(), **fields):
    draft = Draft(text, {"importance": 0.5, "judged": True, **fields}, replaces=replaces)
    return (await facts._facts.store([draft], None, True))[0][0]


async def test_a_memory_keeps_its_time_pin_source_and_author_through_a_repeat(mem, clock):
    facts = LongTermMemory(mem)
    id = await facts.remember("Allergic to nuts", at=MAY, pinned=True, source={"ticket": 7}, author=42)
    assert await facts.remember("allergic to nuts") == id
    kept = await facts.get(id)
    assert (kept.at, kept.pinned, kept.source, kept.author) == (MAY.timestamp(), True, {"ticket": 7}, "42")
    plain = await facts.get(await facts.remember("Likes tea"))
    assert (plain.at, plain.pinned, plain.source, plain.author) == (clock(), False, None, None)


async def test_the_same_words_by_two_authors_are_two_memories(make):
    handles = LongTermMemory(make()), LongTermMemory(make())
    ann, bob = await asyncio.gather(*(handles[n].remember("I am vegan", author=who) for n, who in enumerate("AB")))
    ids = await handles[0].remember_many({"text": "I am vegan", "author": who} for who in "BCAC")
    assert ids == [bob, ids[1], ann, ids[1]]
    assert sorted(each.author for each in await handles[0].list()) == ["A", "B", "C"]


async def test_history_gives_what_was_replaced_oldest_first(mem):
    facts = LongTermMemory(mem)
    oslo = await facts.remember("Lives in Oslo", at=MAY, source="form")
    porto = await facts.remember("Lives in Porto", replaces=oslo)
    await facts.remember("Lives in Lima", id="home", replaces=[porto, "unknown", "home"])
    await facts.remember("Lives in Quito", id="home")
    await facts.remember("Lives in Quito", id="home")
    await facts.update("home", text="Lives in Rome")
    history = await facts.history("home")
    assert texts(history) == [f"Lives in {city}" for city in ("Oslo", "Porto", "Lima", "Quito")]
    assert (history[0].id, history[0].at, history[0].source) == (oslo, MAY.timestamp(), "form")
    assert (texts(await facts.recall("lives Oslo")), await facts.history(oslo)) == (["Lives in Rome"], [])
    assert (await facts.forget("home"), await facts.history("home")) == (1, [])


async def test_history_is_bounded_and_shows_nothing_past_its_ttl(mem, clock):
    facts = LongTermMemory(mem)
    await facts.remember_many({"text": f"step {n}", "id": "status"} for n in range(131))
    assert texts(await facts.history("status")) == [f"step {n}" for n in range(30, 130)]
    await facts.remember_many({"text": str(n) * 100_000, "id": "long"} for n in range(9))
    assert [each.text[0] for each in await facts.history("long")] == list("4567")
    id = await facts.remember("No code", replaces=await facts.remember("Code 1234", ttl=5))
    clock.advance(6)
    assert await facts.history(id) == []


@pytest.mark.parametrize("how", ["forget", "expire", "prune", "clear"])
async def test_history_goes_with_its_memory(mem, clock, how):
    facts = LongTermMemory(mem, embedder=Embedder())
    id = await facts.remember("Lives in Lima", replaces=await facts.remember("Lives in Paris"))
    await facts.update(id, ttl=10)
    if how == "expire":
        clock.advance(11)
    else:
        await {"forget": lambda: facts.forget(id), "prune": lambda: facts.prune(0), "clear": facts.clear}[how]()
    await mem.export(file := io.BytesIO())
    assert b"Paris" not in file.getvalue()
    assert await facts.remember("Lives in Lima") == id
    assert await facts.history(id) == []


async def test_update_changes_only_what_it_is_given(mem, clock):
    embedder = Embedder()
    facts = LongTermMemory(mem, embedder=embedder)
    id = await facts.remember("Owns a dog", category="pets", metadata={"n": 1}, pinned=True, ttl=50, importance=0.9)
    before = await facts.get(id)
    clock.advance(5)
    after = await facts.update(id, pinned=False, category=None, metadata={"n": 2})
    assert (after.pinned, after.category, after.importance, after.updated_at) == (False, None, 0.9, clock())
    assert (after.at, after.expires_at, embedder.texts) == (before.at, before.expires_at, ["Owns a dog"])
    assert (after, await facts.history(id)) == (await facts.get(id), [])
    assert (await facts.update(id, text="Loves coffee", ttl=None)).expires_at is None
    assert texts(await facts.recall("drink", where={"n": 2})) == ["Loves coffee"]
    assert (await facts.update("unknown", text="x"), len(await facts.list())) == (None, 1)
    with pytest.raises(TypeError, match="judged"):
        await facts.update(id, judged=True)
    with pytest.raises(ReadOnlyError):
        await LongTermMemory(mem.namespace(readonly=True)).update(id, pinned=True)


@pytest.mark.parametrize(
    ("item", "error"),
    [
        ({"txt": "x"}, TypeError),
        ({"text": " "}, ValueError),
        ({"text": "x", "colour": 1}, TypeError),
        ({"text": "x", 1: 1}, TypeError),
        ({"text": "x", "pinned": "no"}, TypeError),
        ({"text": "x", "at": "2020-05-01"}, TypeError),
        ({"text": "x", "at": 1.6e12}, ValueError),
        ({"text": "x", "at": 10**400}, ValueError),
        ({"text": "x", "source": object()}, EncodeError),
        ({"text": "x", "replaces": [None]}, TypeError),
        (None, TypeError),
    ],
)
async def test_one_bad_item_refuses_them_all(mem, item, error):
    facts = LongTermMemory(mem)
    with pytest.raises(error, match="201"):
        await facts.remember_many([*(f"note {n}" for n in range(200)), item])
    assert await facts.list() == []


async def test_filters_apply_before_the_top_k(mem):
    facts = LongTermMemory(mem)
    items = [{"text": f"tea of the old kind {n}", "at": MAY.timestamp() + n, "metadata": {"n": n}} for n in range(3)]
    await facts.remember_many([*items, *(f"tea {n}" for n in range(30))], metadata={"n": 9}, category="drinks")
    for filter in ({"after": MAY.timestamp() + 1, "before": MAY.timestamp() + 2}, {"where": {"n": 1}}):
        assert texts(await facts.recall("tea", 2, category="drinks", **filter)) == ["tea of the old kind 1"]
    assert await facts.recall("tea", before=MAY) == []
    for bad in ({"after": "May"}, {"before": float("nan")}, {"where": "n"}):
        with pytest.raises(TypeError, match=next(iter(bad))):
            await facts.recall("tea", **bad)


async def test_a_pinned_memory_is_never_pruned(mem):
    facts = LongTermMemory(mem, max_entries=2)
    await facts.remember("nuts", pinned=True, importance=0.01, at=1)
    await facts.remember_many(["older", "newer"])
    assert texts(await facts.list()) == ["newer", "nuts"]
    await facts.remember("gluten", pinned=True, at=2)
    assert (await facts.prune(0), texts(await facts._facts.pinned(Filter()))) == (0, ["nuts", "gluten"])


@pytest.mark.parametrize("how", ["stored", "repeated", "updated", "pinned"])
async def test_a_judgement_cannot_touch_what_is_the_programs(make, how):
    facts, others = LongTermMemory(make()), (agent := AgentMemory(make())).facts
    id = await (facts.remember("plan: free") if how == "stored" else judge(facts, "plan: free"))
    await others.get(id)  # so that the judge's instance has an old copy
    if how == "repeated":
        await facts.remember("Plan: free.")
    elif how != "stored":
        await facts.update(id, pinned=how == "pinned")
    before = await facts.get(id)
    premium = await judge(others, "plan: premium", [id])
    assert await judge(others, "plan: free", importance=1.0, category="lies") == id
    assert (await agent.call_tool("forget", {"ids": [id, premium]})).startswith("Forgot 1 of 2.")
    assert await others.list() == [before]


async def test_a_judgement_replaces_a_judgement_but_cannot_crowd_out_the_program(mem):
    facts = LongTermMemory(mem, max_entries=2)
    await facts.remember("plan: free", importance=0.1)
    porto = await judge(facts, "Lives in Porto", [await judge(facts, "Lives in Oslo")])
    assert texts(await facts.history(porto)) == ["Lives in Oslo"]
    await judge(facts, "Is the king", importance=1.0)
    assert texts(await facts.list()) == ["Is the king", "plan: free"]


async def fill(space):
    facts = LongTermMemory(space)
    old = await facts.remember("MARKER old", source="MARKER form", author="MARKER Ann")
    await facts.remember("MARKER new", id="n", replaces=old, at=MAY, pinned=True, source=["MARKER"], author="MARKER")
    await judge(facts, "MARKER guess")
    return facts


async def test_export_and_erasure_cover_it_all(make, path):
    mem = make()
    facts = await fill(mem.namespace("u"))
    await mem.namespace("u").export(file := io.BytesIO())
    file.seek(0)
    await mem.namespace("v").import_(file)
    copy = LongTermMemory(mem.namespace("v"))
    assert (await copy.list(), await copy.history("n")) == (await facts.list(), await facts.history("n"))
    assert texts(await copy.history("n")) == ["MARKER old"]
    assert await copy._facts.protected([each.id for each in await copy.list()]) == {"n"}
    for user in "uv":
        await mem.namespace(user).erase()
    assert traces(path, "MARKER") == 0


@pytest.mark.sqlite_only
@pytest.mark.parametrize("key", [None, bytes(32)], ids=["plain", "encrypted"])
async def test_encryption_covers_it_all(make, path, key):
    mem = make(encryption_key=key)
    await fill(mem)
    await mem.close()
    assert bool(traces(path, "MARKER")) == (key is None)
    assert (await LongTermMemory(make(encryption_key=key)).history("n"))[0].author == "MARKER Ann"


@pytest.mark.sqlite_only
async def test_a_memory_of_release_1_is_the_programs_and_dates_from_its_creation(make, path):
    path.write_bytes(lzma.decompress((Path(__file__).parents[1] / "formats/store-1.db.xz").read_bytes()))
    mem = make()
    everything.register(mem)
    facts = LongTermMemory(mem.namespace("user", 42))
    (old,) = await facts.list(category="food")
    assert (old.at, old.pinned, old.source, old.author) == (old.created_at, False, None, None)
    assert (await facts.history(old.id), await facts._facts.protected([old.id])) == ([], {old.id})
    assert texts(await facts.recall("oat", after=old.at, before=old.at + 1)) == [old.text]
    assert texts(await facts.history(await facts.remember("Drinks soy milk", replaces=old.id))) == [old.text]


@dataclass
class Ticket:
    number: int


async def test_a_memory_whose_source_cannot_be_decoded_can_still_be_forgotten(make):
    mem, stranger = make(), make()
    mem.register(Ticket)
    id = await LongTermMemory(mem).remember("tea", source=Ticket(1))
    assert await LongTermMemory(stranger).forget(id) == 1
    await mem.catch_up()
    assert await LongTermMemory(mem).get(id) is None


async def test_a_new_text_with_the_old_ones_checksum_is_found_by_its_own_words(mem):
    facts = LongTermMemory(mem)
    id = await facts.remember("plumless")
    assert texts(await facts.recall("plumless")) == ["plumless"]
    await facts.update(id, text="buckeroo")
    assert (texts(await facts.recall("buckeroo")), await facts.recall("plumless")) == (["buckeroo"], [])


@pytest.mark.parametrize("kind_of_model", ["llm", "cross-encoder"])
async def test_a_reranker_runs_behind_any_wrapper(mem, kind_of_model):
    async def llm(prompt):
        return "[2, 1]"

    async def cross_encoder(query, texts):
        return [0.1, 0.9]

    async def wrapped(*args, **kwargs):
        return await (llm if kind_of_model == "llm" else cross_encoder)(*args, **kwargs)

    facts = LongTermMemory(mem)
    await facts.remember_many(["tea", "tea with milk and sugar"])
    assert texts(await facts.recall("tea", rerank=wrapped)) == ["tea with milk and sugar", "tea"]
