"""What misses cost when entries differ: the share of the requested importance, or bytes, that L1 missed.

Each key draws an importance and a size at random, whatever its popularity. The cache holds 5% of the keys, or of their
bytes. Only tieredmem is told importance, since its peers cannot take it. Its byte budget pays for its overhead too,
while LRU is charged for values alone; theine counts entries, and gets as many as fit at the mean size.
"""

from functools import partial
from itertools import compress
from pathlib import Path
from random import Random
from statistics import fmean

from .. import policies, replay, synthetic, traces
from ..case import Check, Plan, Report, Table
from ..processes import on_all_cores

_IMPORTANCES = (0.1, 0.3, 1.0)
_SIZES = (256, 1024, 4096, 16384)
_SHARE = 0.05
_POLICIES = ["tieredmem", "LRU", "theine"]
_EQUAL, _MIXED, _BYTES = "Importance missed, equal sizes", "Importance missed, mixed sizes", "Bytes missed, mixed sizes"


async def measure(plan: Plan) -> Report:
    requests = plan.pick(50_000, 800)
    sources = {"synthetic Zipf": None, **plan.pick(plan.traces, {})}
    costs = await on_all_cores(partial(_costs, plan, path, requests) for path in sources.values())
    tables, checks = [], []
    for title in (_EQUAL, _MIXED, _BYTES):
        rows = {source: each[title] for source, each in zip(sources, costs, strict=True)}
        mean = {policy: fmean(row[policy] for row in rows.values()) for policy in _POLICIES}
        plot = _POLICIES if title == _MIXED else []
        tables.append(Table(f"{title}, % (lower is better)", {**rows, "mean": mean}, plot))
        if title != _BYTES:  # the score prefers small entries on purpose
            ratio = mean["tieredmem"] / min(mean["LRU"], mean["theine"])
            checks.append(Check(f"{title.lower()}, against the better peer", ratio, "<=", 1, "x"))
    settings = {"most requests": requests, "importances": _IMPORTANCES, "sizes": _SIZES, **replay.SETTINGS}
    return Report(tables, checks, settings)


async def _costs(plan: Plan, trace: Path | None, requests: int) -> dict[str, dict[str, float]]:
    keys = traces.read(trace)[:requests] if trace else list(map(synthetic.key, synthetic.skewed(requests, requests)))
    random, value = Random(0), synthetic.value(0)
    importance = {key: random.choice(_IMPORTANCES) for key in dict.fromkeys(keys)}
    size = {key: random.choice(_SIZES) for key in importance}
    capacity = max(50, int(len(size) * _SHARE))
    budget = int(capacity * fmean(size.values()))
    theine = replay.through_theine(keys, capacity)
    equal = {
        "tieredmem": await replay.through_l1(plan.file(), keys, lambda k: (value, importance[k]), l1_entries=capacity),
        "LRU": policies.lru(keys, capacity),
        "theine": theine,
    }
    mixed = {
        "tieredmem": await replay.through_l1(
            plan.file(), keys, lambda k: (bytes(size[k]), importance[k]), l1_bytes=budget
        ),
        "LRU": policies.lru(keys, budget, size.__getitem__),
        "theine": theine,
    }

    def missed(hits: dict[str, list[bool]], weight: dict[str, float] | dict[str, int]) -> dict[str, float]:
        weights = [weight[key] for key in keys]
        return {policy: 100 * (1 - sum(compress(weights, each)) / sum(weights)) for policy, each in hits.items()}

    return {_EQUAL: missed(equal, importance), _MIXED: missed(mixed, importance), _BYTES: missed(mixed, size)}
