import random

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from tests.metrics.scrapes import sample
from tieredmem import TieredMemory


def requests(count=12_000):
    rng = random.Random(1)
    return [int(3000 * rng.random() ** 3) for _ in range(count)]


async def replay(keys, entries, **options):
    """The real share of reads that RAM answered, and the estimates."""
    async with TieredMemory(":memory:", l1_entries=entries, l2_entries=entries, **{"registry": None, **options}) as mem:
        for key in keys:
            if await mem.get(key) is None:
                await mem.set(key, "value")
        stats = mem.stats()
        return (stats.l1_hits + stats.l2_hits) / len(keys), mem.hit_curve()


async def test_the_curve_is_near_what_other_budgets_really_give():
    keys, registry = requests(), CollectorRegistry()
    real, curve = await replay(keys, 100, registry=registry)
    assert list(curve) == [0.25, 0.5, 1, 2, 4, 8] and curve[1] == pytest.approx(real)
    assert list(curve.values()) == sorted(curve.values())
    for scale in (0.25, 4):
        assert curve[scale] == pytest.approx((await replay(keys, int(100 * scale)))[0], abs=0.05)
    assert sample(generate_latest(registry).decode(), "estimated_hit_ratio", scale="0.25") == pytest.approx(curve[0.25])


async def test_it_says_nothing_until_it_has_seen_enough():
    assert (await replay(requests(900), 100))[1] == {}


async def test_it_is_flat_when_everything_fits():
    real, curve = await replay(requests(3000), None)
    assert set(curve.values()) == {real}


@pytest.mark.sqlite_only
async def test_reads_of_what_others_have_changed_are_not_put_down_to_the_budget(make):
    mem, other = make(l1_entries=100, l2_entries=0), make()
    await mem.set_many(dict.fromkeys(range(1000, 1400), 1), durable=True)
    for turn in range(20):
        await other.set_many(dict.fromkeys(range(60), turn), durable=True)
        await mem.catch_up()
        await mem.get_many(range(60))
    assert mem.hit_curve()[8] == 0
