"""A short log and a long one, each in a file of its own. "The same cost" is taken to mean within 1.25 times.

An append's time is a hundredth of 100 appends and their flush; the short log is trimmed back between rounds. The tail
is read both with the default tiers and with none, which makes every read go to the file.
"""

from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from time import perf_counter

from tieredmem import TieredMemory

from .. import synthetic
from ..case import Check, Plan, Report, Table, by_row
from ..timing import awaited_cost, interleaved

_SHORT = 100
_APPENDS = 100
_VALUE = synthetic.value(0)


async def measure(plan: Plan) -> Report:
    long, rounds = plan.pick((1_000_000, 25), (5000, 1))
    paths = {length: plan.file() for length in (_SHORT, long)}
    for length, path in paths.items():
        await _fill(path, length)
    columns = {}
    for name, cost, options in (
        ("append", _append, {}),
        ("tail(20)", _tail, {}),
        ("tail(20) from the file", _tail, {"l1_bytes": 0, "l2_bytes": 0}),
    ):
        async with AsyncExitStack() as stack:
            contenders = {}
            for length, path in paths.items():
                memory = await stack.enter_async_context(TieredMemory(path, **options))
                contenders[f"{length:,} entries"] = partial(cost, memory, length)
            columns[name] = await interleaved(contenders, rounds)
    return Report(
        [Table("A log operation, us", by_row(columns))],
        [
            Check(
                f"{name}, long against short", costs[f"{long:,} entries"] / costs[f"{_SHORT} entries"], "<=", 1.25, "x"
            )
            for name, costs in columns.items()
        ],
        {"rounds": rounds},
    )


async def _fill(path: Path, length: int) -> None:
    async with TieredMemory(path) as memory:
        log = memory.log("events")
        for _ in range(length // _SHORT):
            await log.append(*[_VALUE] * _SHORT)
        assert await log.size() == length


async def _append(memory: TieredMemory, length: int) -> float:
    log = memory.log("events")
    started = perf_counter()
    for _ in range(_APPENDS):
        await log.append(_VALUE)
    await memory.flush()
    elapsed = perf_counter() - started
    if length == _SHORT:
        await log.trim(keep=length, durable=True)
    return elapsed / _APPENDS * 1e6


async def _tail(memory: TieredMemory, _length: int) -> float:
    return await awaited_cost(memory.log("events").tail, [20] * 100) * 1e6
