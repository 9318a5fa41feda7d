import gc
import itertools
import random
import weakref
from collections import OrderedDict
from dataclasses import dataclass

import pytest

from tests.audit import audit, audit_tiers
from tests.fakes import Rig
from tieredmem._codec.values import Codec
from tieredmem._stores.protocol import NEVER, Record
from tieredmem._tiers.tiers import Tiers


def hits_by_tier(mem):
    stats = mem.stats()
    return stats.l1_hits, stats.l2_hits, stats.l3_hits


async def test_entries_are_demoted_and_promoted(make):
    mem = make(l1_entries=1, l2_entries=1)
    for key in "abc":
        await mem.set(key, key * 500, durable=True)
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


def replay(keys, capacity=None, budget=2**40, importance=lambda key: 0.5, size=lambda key: 1):
    """The keys that hit L1."""
    codec = Codec()
    tiers, hits = Tiers(codec, budget, 0, capacity, None), []
    for key in keys:
        if entry := tiers.find(b"", str(key)):
            tiers.take(entry)
            hits.append(key)
        else:
            tiers.put(b"", str(key), Record(codec.encode(value := b"x" * size(key)), 1, NEVER, importance(key)), value)
    audit_tiers(tiers)
    return hits


def lru_hits(keys, capacity):
    cache, hits = OrderedDict(), 0
    for key in keys:
        hits += cache.pop(key, 0)
        cache[key] = 1
        if len(cache) > capacity:
            cache.popitem(last=False)
    return hits


def test_a_scan_does_not_flush_out_what_is_used_often():
    choose, scan = random.Random(1), itertools.count(1000)
    keys = [choose.randrange(80) if step % 3 == 0 else next(scan) for step in range(30_000)]
    assert len(replay(keys, 100)) > 0.9 * 10_000 > 2 * lru_hits(keys, 100)


def test_where_only_recency_matters_it_is_about_as_good_as_lru():
    choose = random.Random(1)
    keys = [step // 10 - choose.randrange(80) for step in range(40_000)]
    assert len(replay(keys, 100)) > 0.95 * lru_hits(keys, 100)


def test_keys_that_were_once_popular_make_way():
    choose = random.Random(1)
    keys = [phase * 1000 + choose.randrange(80) for phase in range(4) for _ in range(10_000)]
    assert len(replay(keys, 100)) > 0.9 * len(keys)


@pytest.mark.parametrize(
    "odd_keys_are_better",
    [
        {"capacity": 100, "importance": lambda key: 0.9 if key % 2 else 0.1},
        {"budget": 150_000, "size": lambda key: 100 if key % 2 else 5000},
    ],
)
def test_of_equally_popular_keys_the_important_and_the_small_stay(odd_keys_are_better):
    choose = random.Random(1)
    hits = replay([choose.randrange(400) for _ in range(20_000)], **odd_keys_are_better)
    assert sum(key % 2 for key in hits) > 0.75 * len(hits)
