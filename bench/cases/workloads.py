"""Bot workloads at 1, 64 and 1,000 tasks, and from 2 processes of 64, in fresh processes whose tiers are full.

Throughput is measured flat out, with a yield after each request and a final flush. A round is long enough that one
full pass of the garbage collector is a small part of it. Latency is measured at a fixed arrival rate, from when a
request was due, so it includes queueing and about 1 ms of the loop's timer resolution.

A stall is how late a 1 ms timer fires at that rate. Rounds alternate with a no-op that is driven in the same way: its
figures are the machine's, the driver's and an idle instance's, and the library's own stall is what it adds to them.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import takewhile
from pathlib import Path
from statistics import median
from time import perf_counter

from tieredmem import TieredMemory

from .. import synthetic
from ..bots import WORKLOADS, Request, perform
from ..case import Check, Plan, Report, Table
from ..latency import Durations, loop_lag
from ..processes import rendezvous, together
from ..timing import share_out

Handler = Callable[[Request], Awaitable[object]]

_RATE = 2000  # for each process; low enough for one task to keep up
_CONFIGURATIONS = {1: {"1 task": 1, "64 tasks": 64, "1,000 tasks": 1000}, 2: {"2 processes": 64}}


@dataclass(frozen=True)
class Sizes:
    keys: int
    rounds: int
    flat_out_seconds: float
    paced_seconds: float


@dataclass
class Paced:
    latency: Durations = field(default_factory=Durations)
    stalls: Durations = field(default_factory=Durations)


@dataclass
class Samples:
    rates: list[float] = field(default_factory=list)
    library: Paced = field(default_factory=Paced)
    no_op: Paced = field(default_factory=Paced)


async def measure(plan: Plan) -> Report:
    sizes, path = plan.pick(Sizes(200_000, 3, 2.0, 1.0), Sizes(1000, 1, 0.01, 0.02)), plan.file()
    async with TieredMemory(path) as memory:
        for number in range(sizes.keys):
            await memory.set(synthetic.key(number), synthetic.value(number))
    runs: dict[str, list[Samples]] = {}
    for processes, tasks in _CONFIGURATIONS.items():
        for result in await together(*(partial(_serve, path, sizes, tasks, seed) for seed in range(processes))):
            for name, samples in result.items():
                runs.setdefault(name, []).append(samples)
    speeds, stalls = {}, {}
    for name in sorted(runs, key=lambda name: list(WORKLOADS).index(name.partition(",")[0])):
        library, no_op = _pool([each.library for each in runs[name]]), _pool([each.no_op for each in runs[name]])
        speeds[name] = {
            "per second": sum(median(each.rates) for each in runs[name]),
            "p50, ms": library.latency.quantile(0.5) * 1e3,
            "p99, ms": library.latency.quantile(0.99) * 1e3,
            "no-op p50, ms": no_op.latency.quantile(0.5) * 1e3,
            "no-op p99, ms": no_op.latency.quantile(0.99) * 1e3,
        }
        stall, noise = library.stalls.quantile(0.999) * 1e3, no_op.stalls.quantile(0.999) * 1e3
        stalls[name] = {
            "p99.9": stall,
            "no-op p99.9": noise,
            "own p99.9": max(0, stall - noise),
            "max": library.stalls.quantile(1) * 1e3,
            "no-op max": no_op.stalls.quantile(1) * 1e3,
        }
    return Report(
        [
            Table(f"Throughput flat out, and latency at {_RATE:,} requests a second", speeds, ["per second"]),
            Table("Stalls of the event loop, ms (lower is better)", stalls, ["p99.9", "no-op p99.9"]),
        ],
        [Check("own stalls at p99.9, worst workload", max(row["own p99.9"] for row in stalls.values()), "<=", 5, "ms")],
        {**asdict(sizes), "rate": _RATE, "tieredmem": "defaults", **{n: asdict(w) for n, w in WORKLOADS.items()}},
    )


def _pool(parts: list[Paced]) -> Paced:
    pooled = Paced()
    for part in parts:
        pooled.latency.merge(part.latency)
        pooled.stalls.merge(part.stalls)
    return pooled


async def _serve(path: Path, sizes: Sizes, configurations: dict[str, int], seed: int) -> dict[str, Samples]:
    numbers, results = synthetic.skewed(sizes.keys, 2 * sizes.keys, seed), {}
    async with TieredMemory(path) as memory:
        await share_out(map(synthetic.key, reversed(range(sizes.keys))), memory.get, 64)
        handler = partial(perform, memory)
        for name, workload in WORKLOADS.items():
            requests = workload.requests(numbers, sizes.keys, seed)
            for label, tasks in configurations.items():
                samples = results[f"{name}, {label}"] = Samples()
                for _ in range(sizes.rounds):
                    await rendezvous()
                    samples.rates.append(await _flat_out(memory, requests, tasks, sizes.flat_out_seconds))
                    for each, paced in ((handler, samples.library), (_no_op, samples.no_op)):
                        await memory.flush()
                        await rendezvous()
                        await memory.catch_up()  # the no-op must not be charged for the phase before it
                        await _at_rate(each, requests, workload.arrivals(_RATE, sizes.paced_seconds), tasks, paced)
    return results


async def _no_op(_request: Request) -> None:
    pass


async def _flat_out(memory: TieredMemory, requests: Iterator[Request], tasks: int, seconds: float) -> float:
    done, started = 0, perf_counter()

    async def handle(request: Request) -> None:
        nonlocal done
        await perform(memory, request)
        done += 1
        await asyncio.sleep(0)

    await share_out(takewhile(lambda _: perf_counter() < started + seconds, requests), handle, tasks)
    await memory.flush()
    return done / (perf_counter() - started)


async def _at_rate(
    handler: Handler, requests: Iterator[Request], arrivals: Iterator[float], tasks: int, paced: Paced
) -> None:
    queue: asyncio.Queue[tuple[float, Request]] = asyncio.Queue()

    async def work() -> None:
        while True:
            due, request = await queue.get()
            await handler(request)
            paced.latency.add(perf_counter() - due)
            queue.task_done()
            await asyncio.sleep(0)

    async with asyncio.TaskGroup() as group:
        workers = [group.create_task(work()) for _ in range(tasks)]
        await asyncio.sleep(0)  # starting the workers is not a stall
        async with loop_lag() as lag:
            started = perf_counter()
            for offset in arrivals:
                if (early := started + offset - perf_counter()) > 0:
                    await asyncio.sleep(early)
                queue.put_nowait((started + offset, next(requests)))
            await queue.join()
        paced.stalls.merge(lag)
        for worker in workers:
            worker.cancel()
