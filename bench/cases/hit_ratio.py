"""L1's hit ratio on traces, through the public API: one task, a cold start, equal sizes and equal importance.

Capacity is 1% and 10% of a trace's distinct keys, and at least 50. Belady is the optimum, and knows the future. The
target for the mean was set on the traces web07, orm-busy, gli, oltp, w106 and sprite, and says nothing about others.
"""

from functools import partial
from pathlib import Path
from statistics import fmean

from .. import policies, replay, synthetic, traces
from ..case import Check, Plan, Report, Skipped, Table
from ..processes import on_all_cores

_POLICIES = ["tieredmem", "LRU", "theine", "Belady"]


async def measure(plan: Plan) -> Report:
    if not plan.traces:
        raise Skipped("it needs --traces DIR")
    limit = plan.pick(None, 1000)
    jobs = (partial(_ratios, plan, name, path, limit) for name, path in plan.traces.items())
    rows = {case: row for cases in await on_all_cores(jobs) for case, row in cases.items()}
    margin = min(row["tieredmem"] - row["LRU"] for row in rows.values())
    mean = {policy: fmean(row[policy] for row in rows.values()) for policy in _POLICIES}
    of_six = fmean(row["tieredmem"] for case, row in rows.items() if not case.startswith("orm-night"))
    return Report(
        [Table("Hit ratio by trace and capacity, % (higher is better)", {**rows, "mean": mean}, _POLICIES)],
        [
            Check("mean hit ratio, without orm-night", of_six, ">=", 53.4, "%"),
            Check("worst case against LRU", margin, ">=", -1, "points"),
        ],
        {"most requests": limit, **replay.SETTINGS},
    )


async def _ratios(plan: Plan, name: str, path: Path, limit: int | None) -> dict[str, dict[str, float]]:
    keys, entry = traces.read(path)[:limit], (synthetic.value(0), 0.5)
    distinct, rows = len(set(keys)), {}
    for percent in (1, 10):
        capacity = max(50, distinct * percent // 100)
        ratios = {
            "tieredmem": await replay.l1_hit_ratio(plan.file(), keys, lambda _: entry, l1_entries=capacity),
            "LRU": fmean(policies.lru(keys, capacity)),
            "theine": fmean(replay.through_theine(keys, capacity)),
            "Belady": fmean(policies.belady(keys, capacity)),
        }
        rows[f"{name}, {percent}% ({capacity:,})"] = {policy: 100 * ratio for policy, ratio in ratios.items()}
    return rows
