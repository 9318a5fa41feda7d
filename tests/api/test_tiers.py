import gc
import weakref
from dataclasses import dataclass
from random import Random

import pytest

from tests.audit import audit
from tests.fakes import Rig


def hits_by_tier(mem):
    stats = mem.stats()
    return stats.l1_hits, stats.l2_hits, stats.l3_hits


async def test_entries_are_demoted_and_promoted(make):
    mem = make(l1_entries=1, l2_entries=1)
    for key in "abc":
        await mem.set(key, key * 500, importance=0.6, durable=True)
    assert [await mem.get(key) for key in "cbbaa"] == [key * 500 for key in "cbbaa"]
    assert hits_by_tier(mem) == (3, 1, 1)


async def test_importance_survives_a_trip_to_disk(make):
    await make().set_many({"precious": 1}, importance=1.0)
    writer = make()
    await writer.set_many({n: n for n in range(100)}, importance=0.1, durable=True)
    mem = make(l1_entries=20, l2_bytes=0)
    for key in [*range(30), "precious", *range(30, 100), *range(100)]:
        await mem.get(key)
    before = mem.stats().l1_hits
    await mem.get("precious")
    assert mem.stats().l1_hits == before + 1


@dataclass(frozen=True)
class Model:
    weights: bytes


async def test_an_immutable_object_that_the_program_holds_costs_no_decode_read_or_budget(make):
    mem = make(l1_bytes=5000, l2_bytes=0)
    mem.register(Model, immutable=True)
    model = Model(b"x" * 100_000)
    await mem.set("k", model, durable=True)
    assert await mem.get("k") is model
    assert (hits_by_tier(mem), Rig.of(mem).calls["read"]) == ((0, 1, 0), 0)
    assert mem.stats().l1_bytes + mem.stats().l2_bytes == 0
    watcher = weakref.ref(model)
    del model
    assert watcher() is None
    assert await mem.get("k") == Model(b"x" * 100_000)
    assert hits_by_tier(mem) == (0, 1, 1)
    audit(mem)


@pytest.mark.parametrize("end", ["expiry", "tag", "another instance"])
async def test_a_weakly_held_object_obeys_expiry_and_invalidation(make, clock, end):
    mem, model = make(l1_entries=0, l2_bytes=0), Model(b"x")
    mem.register(Model, immutable=True)
    await mem.set("k", model, ttl=5, tags=["t"], durable=True)
    if end == "expiry":
        clock.advance(5)
    elif end == "tag":
        await mem.invalidate("t")
    else:
        await make().delete("k", durable=True)
        await mem.catch_up()
    assert await mem.get("k") is None


async def test_one_held_object_under_many_keys_takes_one_entry(make):
    mem, model = make(l1_entries=0, l2_bytes=0), Model(b"x")
    mem.register(Model, immutable=True)
    for number in range(100):
        await mem.namespace(number).set("k", model)
    gc.collect()
    assert len(list(mem._engine.tiers.l2)) == 1
    audit(mem)


async def filled(make, in_l1, count):
    mem = make(l1_entries=in_l1)
    await mem.set_many({key: {"n": key} for key in range(count)}, durable=True)
    return mem


async def tier_of(mem, key):
    before = hits_by_tier(mem)
    await mem.get(key)
    return 1 + [after - earlier for earlier, after in zip(before, hits_by_tier(mem), strict=True)].index(1)


async def test_once_l1_is_full_it_takes_only_the_writes_that_are_important_or_were_asked_for(make):
    mem = await filled(make, 50, 50)
    assert await mem.get("asked for") is None
    await mem.set("asked for", 1)
    await mem.set("important", 1, importance=0.7)
    await mem.set("ordinary", 1)
    assert [await tier_of(mem, key) for key in ("asked for", "important", "ordinary", "ordinary")] == [1, 1, 2, 1]
    audit(mem)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("order", ["in turn", "at random"])
async def test_reads_with_no_favourites_mostly_leave_l1_as_it_is_until_some_keys_are_read_again(make, order):
    mem = await filled(make, 300, 2000)
    keys = [*range(2000)] * 3 if order == "in turn" else Random(0).choices(range(2000), k=6000)
    for key in keys[:2000]:
        await mem.get(key)
    before = mem.stats()
    assert [await mem.get(key) for key in keys[2000:]] == [{"n": key} for key in keys[2000:]]
    after = mem.stats()
    assert after.l1_evictions - before.l1_evictions < (after.l2_hits - before.l2_hits) / 2

    for key in [*range(1000, 1100)] * 20:
        await mem.get(key)
    assert [await tier_of(mem, key) for key in range(1000, 1100)].count(1) > 90
    audit(mem)


@pytest.mark.sqlite_only
async def test_the_collector_has_no_object_to_walk_for_an_entry_of_l2(make):
    mem = await filled(make, 10, 10)
    gc.collect()
    before = len(gc.get_objects())
    await mem.set_many({key: {"n": key} for key in range(10, 5000)}, durable=True)
    Rig.of(mem).commits.clear()
    await mem.flush()
    gc.collect()
    gc.collect()  # a tuple is let go only after the tuples in it
    assert mem.stats().l2_entries == 4990
    assert len(gc.get_objects()) - before < 1000
