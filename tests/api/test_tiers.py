import gc
import weakref
from dataclasses import dataclass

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
