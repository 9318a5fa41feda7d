"""A hit and a write through Django's cache API, beside its `LocMemCache` and diskcache's `DjangoCache`.

All three pickle a 270-byte dict. diskcache commits each write without a sync. So does tieredmem in a request, and
elsewhere it writes behind, with the final flush included. `LocMemCache` keeps nothing and shares nothing.
"""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from diskcache import DjangoCache
from django.core.cache.backends.locmem import LocMemCache
from django.urls import set_urlconf

from tieredmem.integrations.django import TieredCache

from .. import synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import direct_cost, interleaved

_PEER = "diskcache's DjangoCache"


async def measure(plan: Plan) -> Report:
    items = [(synthetic.key(n), synthetic.value(n)) for n in range(plan.pick(3000, 100))]
    keys = [key for key, _ in items[:1000]]
    backends: dict[str, Callable[[], Any]] = {
        "tieredmem": lambda: TieredCache(plan.file(), {}),
        "LocMemCache": lambda: LocMemCache(str(plan.folder()), {"OPTIONS": {"MAX_ENTRIES": 2 * len(items)}}),
        _PEER: lambda: DjangoCache(str(plan.folder()), {}),
    }

    async def cost(make: Callable[[], Any], of_hits: bool, urlconf: str | None) -> float:
        cache = make()
        set_urlconf(urlconf)  # as Django does for a request
        cache.get("opened")
        started = perf_counter()
        for key, value in items:
            cache.set(key, value)
        if isinstance(cache, TieredCache):
            await cache.memory.flush()
        set_urlconf(None)
        seconds = (perf_counter() - started) / len(items)
        if of_hits:
            seconds = await direct_cost(cache.get, keys, plan.pick(0.1, 0))
        if isinstance(cache, TieredCache):
            await cache.memory.close()
        return seconds * 1e6

    cases = {"a hit": (True, None), "a write": (False, None), "a write in a request": (False, "urls")}
    columns = {
        column: await interleaved({name: partial(cost, make, *case) for name, make in backends.items()}, plan.rounds)
        for column, case in cases.items()
    }
    return Report(
        [Table("Django's cache API, us (lower is better)", by_row(columns))],
        [
            Check(f"{name}, speed against {_PEER}", costs[_PEER] / costs["tieredmem"], ">=", 1, "x")
            for name, costs in columns.items()
        ],
        {"writes": len(items), "rounds": plan.rounds, "every backend": "its defaults"},
    )
