from functools import partial

import pytest
from msgpack import packb

from bench import synthetic, traces
from bench.bots import WORKLOADS
from bench.case import Check
from bench.latency import Durations
from bench.timing import interleaved
from tieredmem import TieredMemory


@pytest.mark.parametrize("number", [0, 999, 10**6])
def test_a_value_has_the_stated_size(number):
    assert len(packb(synthetic.value(number))) == 270


def test_quantiles_are_right_to_a_percent():
    durations = Durations()
    for micros in range(1, 10_001):
        durations.add(micros / 1e6)
    for share in (0.5, 0.99, 0.999, 1):
        assert durations.quantile(share) == pytest.approx(share / 100, rel=0.01)


def test_a_check_knows_which_way_is_better():
    assert [Check("", value, "<=", 2, "x").met for value in (1, 2, 3)] == [True, True, False]
    assert [Check("", value, ">=", 2, "x").met for value in (1, 2, 3)] == [False, True, True]


async def test_contenders_take_turns_and_get_their_medians():
    order, samples = [], {"a": [1, 90, 2], "b": [7, 5, 6]}

    async def sample(name):
        order.append(name)
        return samples[name].pop()

    assert await interleaved({name: partial(sample, name) for name in samples}, 3) == {"a": 2, "b": 6}
    assert order == list("abbaab")


def test_bursts_keep_the_mean_rate():
    steady, bursty = (list(WORKLOADS[name].arrivals(1000, 1)) for name in ("read-heavy", "bursty"))
    assert len(steady) == len(bursty) == 1000
    assert bursty == sorted(bursty)
    assert sum(due < 0.0505 for due in bursty) > 4 * sum(due < 0.0505 for due in steady)


@pytest.mark.heavy
async def test_the_replays_large_l2_does_not_flatter_l1(tmp_path, trace):
    from bench import replay

    keys = traces.read(trace)
    hits = await replay.through_l1(tmp_path / "a.db", keys, lambda _: ("value", 0.5), l1_entries=50)
    ratio = await replay.l1_hit_ratio(tmp_path / "c.db", keys, lambda _: ("value", 0.5), l1_entries=50)
    assert ratio == sum(hits) / len(keys)
    async with TieredMemory(tmp_path / "b.db", l1_entries=50, l2_bytes=0, registry=None) as memory:
        for key in keys:
            if await memory.get(key) is None:
                await memory.set(key, "value")
        assert sum(hits) == pytest.approx(memory.stats().l1_hits, rel=0.05)
