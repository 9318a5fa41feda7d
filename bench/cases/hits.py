"""A hit in RAM: one task reads 1,000 keys in turn. Times include the loop, and are medians of interleaved rounds.

Synchronous peers are called directly. Only tieredmem, diskcache and `unpackb` give each caller a dict of its own; the
others hand out the cached object.
"""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

import aiocache
import cachebox
import cachetools
import cashews
import theine
from msgpack import packb, unpackb

from tieredmem import TieredMemory

from .. import disk_peer, synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import awaited_cost, direct_cost, interleaved

_KEYS = 1000
_ROOM = 10 * _KEYS
_BARE, _UNPACKED = "awaited dict.get", "awaited dict.get + unpackb"


async def measure(plan: Plan) -> Report:
    rounds, seconds = plan.pick((15, 0.04), (1, 0.005))
    strings = await _nanoseconds(plan, {synthetic.key(n): f"reply {n}" for n in range(_KEYS)}, rounds, seconds)
    dicts = await _nanoseconds(plan, {synthetic.key(n): synthetic.value(n) for n in range(_KEYS)}, rounds, seconds)
    columns = {"string": strings, "dict": dicts}
    return Report(
        [Table("A hit, ns (lower is better)", by_row(columns), list(columns), log_scale=True)],
        [
            Check(f"string, time against an {_BARE}", strings["tieredmem"] / strings[_BARE], "<=", 2, "x"),
            Check(f"dict, time against an {_UNPACKED}", dicts["tieredmem"] / dicts[_UNPACKED], "<=", 1.5, "x"),
            Check("string, speed against cashews", strings["cashews"] / strings["tieredmem"], ">=", 8, "x"),
            Check("dict, speed against cashews", dicts["cashews"] / dicts["tieredmem"], ">=", 2.5, "x"),
        ],
        {
            "rounds": rounds,
            "tieredmem": "defaults, on a file, metrics on",
            "cashews": "Cache().setup('mem://', check_interval=0); RAM only. Its backend is what setup returns",
            "aiocache": "SimpleMemoryCache(timeout=None); RAM only",
            "theine": "Cache(nolock=True); RAM only",
            "cachetools": "LRUCache, by subscript; RAM only",
            "cachebox": "LRUCache.get; RAM only",
            "diskcache": disk_peer.NORMAL,
        },
    )


async def _nanoseconds(plan: Plan, values: dict[str, object], rounds: int, seconds: float) -> dict[str, float]:
    packed = {key: packb(value) for key, value in values.items()}

    async def bare(key: str) -> object:
        return values.get(key)

    async def unpacked(key: str) -> object:
        return unpackb(packed.get(key))

    async with AsyncExitStack() as stack:
        memory = await stack.enter_async_context(TieredMemory(plan.file()))
        expiring = memory.namespace("expiring")
        front = cashews.Cache()
        backend = front.setup("mem://", size=_ROOM, check_interval=0)
        stack.push_async_callback(front.close)
        simple = aiocache.SimpleMemoryCache(timeout=None)
        tiny_lfu = theine.Cache(_ROOM, nolock=True)
        stack.callback(tiny_lfu.close)
        tools, box = cachetools.LRUCache(_ROOM), cachebox.LRUCache(_ROOM)
        disk = stack.enter_context(disk_peer.open_cache(plan.folder()))
        for key, value in values.items():
            for cache in (memory, front, simple):
                await cache.set(key, value)
            await expiring.set(key, value, ttl=3600)
            tiny_lfu.set(key, value)
            tools[key] = box[key] = disk[key] = value
        await memory.flush()

        awaited: dict[str, Callable[[str], Awaitable[object]]] = {
            "tieredmem": memory.get,
            "tieredmem, with a ttl": expiring.get,
            _BARE: bare,
            _UNPACKED: unpacked,
            "cashews": front.get,
            "cashews, backend alone": backend.get,
            "aiocache": simple.get,
        }
        direct: dict[str, Callable[[str], object]] = {
            "theine (sync)": tiny_lfu.get,
            "cachetools (sync)": tools.__getitem__,
            "cachebox (sync)": box.get,
            "diskcache (sync)": disk.get,
        }
        for key, value in values.items():  # warms them up, and shows that what is timed are hits
            answers = [await get(key) for get in awaited.values()] + [get(key) for get in direct.values()]
            assert all(answer in (value, (value, True)) for answer in answers)
        keys = list(values)
        contenders = {name: partial(awaited_cost, get, keys, seconds) for name, get in awaited.items()}
        contenders |= {name: partial(direct_cost, get, keys, seconds) for name, get in direct.items()}
        return {name: cost * 1e9 for name, cost in (await interleaved(contenders, rounds)).items()}
