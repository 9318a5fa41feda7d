"""The requests that the load command makes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import cycle
from random import Random
from typing import Any

from tieredmem import TieredMemory

from . import synthetic

Operation = Callable[[TieredMemory, str], Awaitable[object]]
Request = tuple[str, Operation, str]  # the operation's name, the operation, a key

_VALUE = synthetic.value(0)
_LOADED_KEYS = 500  # few enough to be asked for again while they are stale
_FAILING_SHARE = 0.05


class _UpstreamError(Exception):
    pass


def replay(keys: list[str], repeat: bool) -> Iterator[Request]:
    return (("get, set on a miss", _read_through, key) for key in (cycle(keys) if repeat else keys))


async def populate(memory: TieredMemory, distinct: int) -> None:
    for number in reversed(range(distinct)):
        await memory.set(synthetic.key(number), _VALUE)
    await memory.flush()


def mixed(distinct: int) -> Iterator[Request]:
    """An endless skewed mix, over the keys that `populate` wrote."""
    random = Random(1)
    numbers = synthetic.skewed(distinct, max(200_000, 4 * distinct))
    return (_choose(random.random(), number, random) for number in cycle(numbers))


def _choose(draw: float, number: int, random: Random) -> Request:
    if draw < 0.75:
        return "get", TieredMemory.get, synthetic.key(number)
    if draw < 0.80:
        return "get, absent", TieredMemory.get, f"absent:{number}"
    if draw < 0.93:
        return "set", _set, synthetic.key(number)
    if draw < 0.94:
        return "set, important", _set_important, synthetic.key(number)
    if draw < 0.95:
        return "incr", TieredMemory.incr, f"count:{number % 16}"
    if random.random() < _FAILING_SHARE:
        return "get_or_set, failing", _load_failing, f"failing:{number}"
    if draw < 0.96:
        return "@cached", _call_cached, f"loaded:{number % _LOADED_KEYS}"
    return "get_or_set", _load, f"loaded:{number % _LOADED_KEYS}"


async def _read_through(memory: TieredMemory, key: str) -> None:
    if await memory.get(key) is None:
        await memory.set(key, _VALUE)


async def _set(memory: TieredMemory, key: str) -> None:
    await memory.set(key, _VALUE)


async def _set_important(memory: TieredMemory, key: str) -> None:
    await memory.set(key, _VALUE, importance=0.9)


async def _load(memory: TieredMemory, key: str) -> None:
    await memory.get_or_set(key, _upstream, ttl=0.5, stale_ttl=2)


async def _call_cached(memory: TieredMemory, key: str) -> None:
    await _cached_look_up(memory)(key)


@lru_cache(1)
def _cached_look_up(memory: TieredMemory) -> Callable[[str], Awaitable[object]]:
    return memory.cached(ttl=0.5, stale_ttl=2)(_look_up)


async def _look_up(key: str) -> dict[str, Any]:
    return await _upstream()


async def _load_failing(memory: TieredMemory, key: str) -> None:
    with suppress(_UpstreamError):
        await memory.get_or_set(key, _broken_upstream)


async def _upstream() -> dict[str, Any]:
    await asyncio.sleep(0.002)
    return _VALUE


async def _broken_upstream() -> None:
    raise _UpstreamError
