"""Random bytes from 10 B to 10 MB, from one task, against diskcache called directly, which blocks the event loop.

tieredmem's writes include a final synced flush; diskcache syncs nothing, and keeps values from 32 KiB in plain files.
A cold read is the first after opening, and a hit the second.
"""

from functools import partial
from pathlib import Path
from random import Random
from shutil import rmtree
from statistics import median
from time import perf_counter

from tieredmem import TieredMemory

from .. import disk_peer, synthetic
from ..case import Plan, Report, Table
from ..timing import awaited_cost, direct_cost

_SIZES = {"10 B": 10, "100 B": 100, "1 kB": 10**3, "10 kB": 10**4, "100 kB": 10**5, "1 MB": 10**6, "10 MB": 10**7}


async def measure(plan: Plan) -> Report:
    most_values, most_bytes = plan.pick((2000, 40 * 10**6), (50, 10**6))
    rows = {}
    for label, size in _SIZES.items():
        value = Random(0).randbytes(size)
        keys = [synthetic.key(n) for n in range(max(1, min(most_values, most_bytes // size)))]
        samples: dict[str, list[float]] = {}
        for _ in range(plan.rounds):
            for contender in (_ours, _theirs):
                folder = plan.folder()
                for name, seconds in (await contender(folder, keys, value)).items():
                    samples.setdefault(name, []).append(seconds * 1e6)
                rmtree(folder)
        rows[label] = {name: median(each) for name, each in samples.items()}
    return Report(
        [Table("An operation by value size, us (lower is better)", rows, list(rows["10 B"]), log_scale=True)],
        [],
        {"rounds": plan.rounds, "tieredmem": "defaults", "diskcache": disk_peer.NORMAL},
    )


async def _ours(folder: Path, keys: list[str], value: bytes) -> dict[str, float]:
    async with TieredMemory(folder / "memory.db") as memory:
        started = perf_counter()
        for key in keys:
            await memory.set(key, value)
        await memory.flush()
        write = (perf_counter() - started) / len(keys)
    async with TieredMemory(folder / "memory.db") as memory:
        cold, hit = await awaited_cost(memory.get, keys), await awaited_cost(memory.get, keys)
        assert await memory.get(keys[0]) == value
    return {"write": write, "cold read": cold, "hit": hit}


async def _theirs(folder: Path, keys: list[str], value: bytes) -> dict[str, float]:
    with disk_peer.open_cache(folder) as cache:
        write = await direct_cost(partial(cache.set, value=value), keys)
    with disk_peer.open_cache(folder) as cache:
        return {"diskcache write": write, "diskcache read": await direct_cost(cache.get, keys)}
