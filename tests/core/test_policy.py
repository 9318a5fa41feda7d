import itertools
import random
from collections import OrderedDict

import pytest

from tests.audit import audit_tiers
from tieredmem._codec.values import Codec
from tieredmem._core.tiers import Tiers
from tieredmem._model import NEVER, Record


def replay(keys, capacity=None, budget=2**40, importance=lambda key: 0.5, size=lambda key: 1):
    """The keys that hit L1."""
    codec = Codec()
    tiers, hits = Tiers(codec, float, (budget, capacity), (0, None)), []
    for key in keys:
        if entry := tiers.find(b"", str(key)):
            tiers.hit(entry, checked=True)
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


def test_it_follows_a_workload_that_turns_from_frequency_to_recency_and_back():
    choose, scan = random.Random(1), itertools.count(10**6)
    frequent = [choose.randrange(80) if step % 3 == 0 else next(scan) for step in range(15_000)]
    recent = [1000 + step // 10 - choose.randrange(80) for step in range(15_000)]
    hits = replay(frequent + recent + frequent, 100)
    assert sum(key < 80 for key in hits) > 0.8 * 10_000
    assert sum(key >= 80 for key in hits) > 0.9 * lru_hits(recent, 100)
