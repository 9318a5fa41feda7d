"""L1 hits as bots write them, each against the least that could do its job. One task goes through 1,000 keys in turn.

Each idiom is written out in a loop of its own, so no figure includes a wrapper. Times include the loop, and a ratio is
the median of those within interleaved rounds. cashews and async-lru hand out the cached object, as cachebox does.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import median
from time import perf_counter

import cachebox
import cashews
from async_lru import alru_cache
from msgpack import packb, unpackb

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, Plan, Report, Table, by_row

_NUMBERS = list(range(10**6, 10**6 + 1000))
_KEYS = [synthetic.key(number) for number in _NUMBERS]
_TENS = [_KEYS[start : start + 10] for start in range(0, len(_KEYS), 10)]
_BARE, _BUILT, _BOX = "awaited dict.get", "awaited Class(*unpackb(data))", "cachebox.cached"
_TARGETS = {
    "get, string key": (_BARE, 2),
    "get, int key": (_BARE, 4),
    "namespace(...).get": (_BARE, 8),
    "get_or_set with a ttl": (_BARE, 8),
    "@cached": (_BOX, 1),
    "@cached, a closure": (_BOX, 1.5),
    "get of a dataclass": (_BUILT, 2),
    "get_many, for each key": ("get, string key", 1.5),
}

Pass = Callable[[], Awaitable[None]]


@dataclass
class Profile:
    id: int
    name: str
    language: str
    premium: bool
    joined: datetime


async def plan_of(user_id: int, language: str = "en") -> str:
    return f"plan {user_id}"


def _plans_of(tenant: str, rate: int) -> Callable[[int], Awaitable[str]]:
    async def plan_of(user_id: int) -> str:
        return f"plan {user_id} of {tenant} at {rate}"

    return plan_of


async def measure(plan: Plan) -> Report:
    rounds, seconds = plan.pick((25, 0.03), (1, 0.002))
    front = cashews.Cache()
    front.setup("mem://", size=10 * len(_KEYS), check_interval=0)
    lru = alru_cache(maxsize=10 * len(_KEYS), ttl=3600)(plan_of)
    async with TieredMemory(plan.file()) as memory:
        passes = await _passes(memory)
        passes |= {
            _BOX: _each(cachebox.cached(cachebox.TTLCache(10 * len(_KEYS), 3600))(plan_of), _NUMBERS),
            "async-lru": _each(lru, _NUMBERS),
            "cashews, decorator": _each(front(ttl=3600)(plan_of), _NUMBERS),
        }
        for run in passes.values():
            await _nanoseconds(run, plan.pick(1.0, 0.01))
        await memory.flush()
        before = memory.stats()
        samples = [{name: await _nanoseconds(run, seconds) for name, run in passes.items()} for _ in range(rounds)]
        after = memory.stats()
        assert (after.l2_hits, after.l3_hits, after.misses) == (before.l2_hits, before.l3_hits, before.misses)
    lru.cache_clear()
    await front.close()
    checks = [
        Check(f"{name}, against {unit}", median(each[name] / each[unit] for each in samples), "<=", target, "x")
        for name, (unit, target) in _TARGETS.items()
    ]
    costs = {name: median(each[name] for each in samples) for name in passes}
    table = Table("A hit, ns (lower is better)", by_row({"ns": costs}), ["ns"], log_scale=True)
    return Report([table], checks, {"rounds": rounds, "tieredmem": "defaults, on a file, metrics on"})


async def _passes(memory: TieredMemory) -> dict[str, Pass]:
    memory.register(Profile)
    joined, objects = datetime(2025, 1, 2, 3, 4, 5, tzinfo=UTC), memory.namespace("objects")
    values = {key: f"reply {key}" for key in _KEYS}
    packed = {key: packb([7, "Example User", "en", True, joined.timestamp()]) for key in _KEYS}
    for number, key in zip(_NUMBERS, _KEYS, strict=True):
        await memory.set_many({key: values[key], number: values[key]})
        await memory.namespace("user", number).set("language", "en")
        await objects.set(key, Profile(7, "Example User", "en", True, joined))
    loaded = memory.namespace("loaded")

    async def bare(key: str) -> object:
        return values.get(key)

    async def built(key: str) -> object:
        return Profile(*unpackb(packed[key]))

    async def loader() -> str:
        return "reply"

    async def by_namespace() -> None:
        for number in _NUMBERS:
            await memory.namespace("user", number).get("language")

    async def get_or_set() -> None:
        for key in _KEYS:
            await loaded.get_or_set(key, loader, ttl=3600)

    return {
        _BARE: _each(bare, _KEYS),
        "get, string key": _each(memory.get, _KEYS),
        "get_many, for each key": _each(memory.get_many, _TENS),
        "get, int key": _each(memory.get, _NUMBERS),
        "namespace(...).get": by_namespace,
        "get_or_set with a ttl": get_or_set,
        _BUILT: _each(built, _KEYS),
        "get of a dataclass": _each(objects.get, _KEYS),
        "@cached": _each(memory.cached(ttl=3600)(plan_of), _NUMBERS),
        "@cached, a closure": _each(memory.cached(ttl=3600)(_plans_of("shop", 2)), _NUMBERS),
    }


def _each(call: Callable[..., Awaitable[object]], arguments: list) -> Pass:
    async def run() -> None:
        for argument in arguments:
            await call(argument)

    run.__code__ = run.__code__.replace()  # a copy, so that the interpreter specialises it for this call alone
    return run


async def _nanoseconds(run: Pass, seconds: float) -> float:
    passes, started = 0, perf_counter()
    while (elapsed := perf_counter() - started) < seconds or not passes:
        await run()
        passes += 1
    return elapsed / passes / len(_KEYS) * 1e9
