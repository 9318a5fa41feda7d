"""A long-term memory whose vector index is down, behind, wrong or shared."""

import asyncio
from zlib import crc32

import numpy as np
import pytest

from tests.recall.models import Embedder, Holdable, texts
from tieredmem.recall import FaissIndex, LongTermMemory, sweep_index
from tieredmem.recall._external import _replica


class Faulty(Holdable):
    """A real index behind a switch."""

    def __init__(self):
        self.real, self.down, self.hung, self.calls = FaissIndex(), False, False, []

    async def _call(self, method, *arguments):
        self.calls.append(method)
        if self.hung:
            await asyncio.Event().wait()
        if self.down:
            raise ConnectionError("a secret")
        if method == "add":
            await self.held()
        return await getattr(self.real, method)(*arguments)

    def add(self, *arguments):
        return self._call("add", *arguments)

    def remove(self, *arguments):
        return self._call("remove", *arguments)

    def search(self, *arguments):
        return self._call("search", *arguments)

    def ids(self, scope):
        return self._call("ids", scope)

    def scopes(self):
        return self._call("scopes")

    async def count(self):
        return sum([len(await self.real.ids(scope)) for scope in await self.real.scopes()])


async def scattered(texts):
    """A query `~word` means the same as the text `word`, and shares no keyword with it."""
    seeds = [crc32((text[1:][::-1] if text[0] == "~" else text).encode()) for text in texts]
    return [np.random.default_rng(seed).standard_normal(32) for seed in seeds]


scattered.name = "scattered"
MANY = [f"note{n}x" for n in range(1200)]


def meaning(text):
    return "~" + text[::-1]


@pytest.fixture
def index():
    return Faulty()


def on(namespace, index, embedder=None, **options):
    return LongTermMemory(namespace, embedder=embedder or Embedder(), index=index, **options)


@pytest.fixture
async def facts(mem, index):
    facts = on(mem.namespace("user", 1), index)
    await facts.remember("Likes tea", id="tea")
    await facts.remember("Has a dog", id="dog")
    await mem.drain()
    assert await index.count() == 2
    return facts


@pytest.mark.sqlite_only
@pytest.mark.parametrize("sequence", [False, True])
async def test_index_proposes_what_an_exact_search_finds_and_is_refilled_after_a_restart(make, index, sequence):
    mem = make()
    await on(mem.namespace("big"), index, scattered).remember_many(MANY, sequence)
    await mem.close()
    mem, index = make(), Faulty()
    facts, exact = (
        on(mem.namespace("big", readonly=True), index, scattered),
        LongTermMemory(mem.namespace("big", readonly=True), embedder=scattered),
    )
    assert texts(await facts.recall(MANY[7], 1)) == [MANY[7]]
    await mem.drain()
    assert await index.count() == len(MANY)
    index.calls.clear()
    for text in MANY[::100]:
        found, true = [texts(await each.recall(meaning(text), 5)) for each in (facts, exact)]
        assert text in found[:3] and (sequence or found == true)
    assert set(index.calls) == {"search"}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("every", [2, 100])
async def test_filter_applies_before_the_top_k(mem, index, every):
    facts = on(mem.namespace("big"), index, scattered)
    await facts.remember_many({"text": text, "metadata": {"part": n % every}} for n, text in enumerate(MANY))
    await mem.drain()
    exact, query = LongTermMemory(mem.namespace("big", readonly=True), embedder=scattered), meaning(MANY[0])
    expected = texts(await exact.recall(query, 3, where={"part": 1}))
    assert len(expected) == 3 and texts(await facts.recall(query, 3, where={"part": 1})) == expected


async def test_keywords_answer_while_the_index_is_down_and_it_catches_up_unasked(mem, facts, index, clock, caplog):
    index.down = True
    await facts.remember_many(["Lives in Lima", "Has a cat"])
    await facts.forget("dog")
    assert texts(await facts.recall("Lima")) == ["Lives in Lima"]
    assert await facts.recall("city") == await facts.recall("dog") == []
    await mem.drain()
    index.down = False
    clock.advance(31)
    await mem.drain()
    assert await index.count() == 3
    assert texts(await facts.recall("pet")) == ["Has a cat"]
    assert caplog.text.count("vector index failed") == 1 and "secret" not in caplog.text


@pytest.mark.sqlite_only
async def test_hung_index_keeps_only_one_call_waiting(facts, index, monkeypatch):
    monkeypatch.setattr(_replica, "PATIENCE", 0.05)
    index.hung = True
    for _ in range(3):
        assert texts(await facts.recall("tea")) == ["Likes tea"]
    assert await facts.forget("tea") == 1
    assert index.calls.count("search") == 1


@pytest.mark.sqlite_only
async def test_index_that_lost_everything_without_an_error_is_refilled(mem, facts, index):
    index.real = FaissIndex()
    assert texts(await facts.recall("drink")) == ["Likes tea"]
    await mem.drain()
    assert await index.count() == 2


@pytest.mark.sqlite_only
@pytest.mark.parametrize("answer", [[1, 2, 3], None, ["tea"], [[1]]])
async def test_nonsense_from_the_index_is_survived(facts, index, answer):
    async def search(*_):
        return answer

    index.search = search
    assert texts(await facts.recall("tea", 1)) == ["Likes tea"]


async def test_own_index_follows_another_workers_writes(make, mem, facts, index):
    other = on(make().namespace("user", 1), FaissIndex())
    await other.remember("Lives in Lima", id="tea")
    await other.forget("dog")
    await mem.catch_up()
    assert texts(await facts.recall("city, drink or pet")) == ["Lives in Lima"]
    await mem.drain()
    assert await index.count() == 1


async def test_forget_removes_a_vector_that_another_worker_sent(make, facts, index):
    other = make()
    await on(other.namespace("user", 1), index).remember("Lives in Lima", id="city")
    await other.drain()
    await other.close()
    assert await index.count() == 3
    await facts.forget("city")
    assert await index.count() == 2


async def test_vectors_go_before_forget_prune_and_clear_return(mem, facts, index):
    await facts.remember("Lives in Lima")
    await mem.drain()
    for left, call in ((2, lambda: facts.forget("tea")), (1, lambda: facts.prune(1)), (0, facts.clear)):
        await call()
        assert await index.count() == left


@pytest.mark.sqlite_only
async def test_slow_add_does_not_undo_a_forget(mem, facts, index):
    pause = index.hold_next()
    await facts.remember("Lives in Lima", id="city")
    await pause.reached.wait()
    forgetting = asyncio.create_task(facts.forget("city"))
    while await facts.get("city"):
        await asyncio.sleep(0)
    pause.resume()
    await forgetting
    assert await index.count() == 2


@pytest.mark.sqlite_only
async def test_changed_text_loses_its_vector_and_can_have_it_back(mem, facts, index):
    for text, query in (("Lives in Lima", "city"), ("Likes tea", "drink")):
        await facts.update("tea", text=text)
        await mem.drain()
        assert await index.count() == 2
        assert texts(await facts.recall(query)) == [text]


@pytest.mark.sqlite_only
async def test_vector_expires_with_its_memory(mem, facts, index, clock):
    await facts.remember("Lives in Lima", ttl=10)
    await mem.drain()
    assert await index.count() == 3
    clock.advance(11)
    await mem.drain()
    assert await index.count() == 2 and await facts.recall("city") == []


@pytest.mark.sqlite_only
async def test_new_embedder_replaces_the_old_ones_vectors(mem, facts, index):
    newer = on(mem.namespace("user", 1), index, Embedder("newer", 16))
    assert texts(await newer.recall("drink")) == ["Likes tea"]
    await mem.drain()
    assert await index.count() == 2


@pytest.mark.parametrize("by_another", [False, True])
async def test_erased_users_vectors_go_within_a_minute_unasked(make, mem, facts, index, clock, by_another):
    await on(mem.namespace("user", 2), index).remember("Likes milk")
    await mem.drain()
    assert await index.count() == 3
    await (make() if by_another else mem).namespace("user", 1).erase(scrub=False)
    await mem.catch_up()
    clock.advance(61)
    await mem.drain()
    assert await index.count() == 1
    assert await facts.recall("drink") == []


async def test_vectors_of_a_user_who_was_erased_while_no_process_ran_go_unasked(make, mem, facts, index, clock):
    await mem.close()
    async with make() as admin:
        await admin.namespace("user", 1).erase(scrub=False)
    await on((worker := make()).namespace("user", 2), index).remember("Likes milk")
    await worker.drain()
    assert await index.count() == 3
    clock.advance(61)
    await worker.drain()
    assert await index.count() == 1


@pytest.mark.sqlite_only
async def test_recall_after_an_erasure_finds_nothing_and_removes_the_vectors(mem, facts, index):
    await mem.erase(scrub=False)
    assert await index.count() == 2
    assert await facts.recall("drink") == []
    await mem.drain()
    assert await index.count() == 0


async def test_sweep_removes_what_no_running_process_knows_of(make, mem, facts, index):
    await on(mem.namespace("user", 2), index, name=7).remember("Likes milk")
    await on(mem.namespace("user", 3), index).remember("Likes coffee")
    await mem.drain()
    await mem.close()
    admin = make()
    await admin.namespace("user", 3).erase(scrub=False)
    await LongTermMemory(admin.namespace("user", 1)).forget("dog")
    assert await sweep_index(admin, index) == 2
    assert await index.count() == 2
    index.down = True
    with pytest.raises(ConnectionError):
        await sweep_index(admin, index)


@pytest.mark.sqlite_only
async def test_memory_that_outgrows_the_tiers_still_uses_the_index(make, index):
    mem = make(l1_bytes=2**16, l2_bytes=2**16)
    facts = on(mem, index, scattered)
    await facts.remember_many(MANY)
    await mem.drain()
    assert texts(await facts.recall(meaning(MANY[501]), 1)) == [MANY[501]]


@pytest.mark.sqlite_only
async def test_misuse_is_named(mem, index):
    with pytest.raises(TypeError, match="embedder"):
        LongTermMemory(mem, index=index)
    for wrong in (object(), FaissIndex):
        with pytest.raises(TypeError, match="VectorIndex"):
            on(mem, wrong)
    with pytest.raises(TypeError, match="TieredMemory itself"):
        await sweep_index(mem.namespace("user"), index)
