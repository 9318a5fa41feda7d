"""Run many concurrent tasks against a real file, with live metrics."""

import asyncio
import math
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from tieredmem import Stats, TieredMemory, metrics

from . import arguments, traces, traffic
from .latency import Durations, loop_lag

_L1_SHARE, _L2_SHARE = 0.02, 0.08  # of the distinct keys, which leaves most of them to L3
_SYNTHETIC_SECONDS = 10.0


@dataclass
class Outcome:
    seconds: float
    latencies: dict[str, Durations]
    lag: Durations
    before: Stats
    after: Stats

    def gained(self, field: str) -> int:
        return getattr(self.after, field) - getattr(self.before, field)


def add_arguments(parser: ArgumentParser) -> None:
    add, count, size = parser.add_argument, arguments.integer(1), arguments.integer(0)
    source = parser.add_mutually_exclusive_group().add_argument
    source("--trace", type=Path, metavar="FILE", help="replay keys, one a line, plain or .xz")
    source("--keys", type=count, default=50_000, help="distinct keys of the synthetic workload (default: 50,000)")
    add("--seconds", type=arguments.seconds, help="run this long, repeating a trace (default: 10, or a trace once)")
    add("--tasks", type=count, default=64, help="concurrent tasks (default: 64)")
    add("--port", type=arguments.integer(0, 65535), help="serve /metrics on 127.0.0.1; 0 picks a free port")
    add("--name", default="bench", help="the metrics' cache label (default: bench)")
    add("--l1-entries", type=size, help="default: 2%% of the distinct keys, unless --l1-bytes is given")
    add("--l2-entries", type=size, help="default: 8%% of the distinct keys, unless --l2-bytes is given")
    add("--l1-bytes", type=size, help="default: the library's")
    add("--l2-bytes", type=size, help="default: the library's")
    add("--disk-bytes", type=count, help="a target for the file's size (default: none)")
    add("--dir", type=arguments.folder, help="where to make the temporary file (default: the system's folder)")


def run(args: Namespace) -> int:
    if not args.name or not args.name.isprintable():
        raise SystemExit("error: --name must be printable and not empty")
    keys = traces.read(args.trace) if args.trace else None
    distinct = len(set(keys)) if keys else args.keys
    console = Console()
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="tieredmem-load-", dir=args.dir))
        if args.port is not None:
            try:
                server = stack.enter_context(metrics.serve(args.port))
            except OSError as error:
                raise OSError(f"cannot serve /metrics on port {args.port}: {error.strerror}") from error
            print(f"metrics: http://127.0.0.1:{server.port}/metrics", flush=True)
        budgets = _budgets(args, distinct)
        limits = ", ".join(f"{name}={limit:,}" for name, limit in budgets.items())
        print(f"{args.trace.name if keys else 'synthetic'}: {distinct:,} keys, {args.tasks:,} tasks, {limits}")
        memory = TieredMemory(Path(folder, "load.db"), name=args.name, **budgets)
        outcome = asyncio.run(_load(memory, args, keys, console))
    console.print(_operations_table(outcome), _tiers_table(outcome))
    return 0


def _budgets(args: Namespace, distinct: int) -> dict[str, int]:
    names = ("l1_entries", "l2_entries", "l1_bytes", "l2_bytes", "disk_bytes")
    budgets = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    for tier, share in (("l1", _L1_SHARE), ("l2", _L2_SHARE)):
        if f"{tier}_bytes" not in budgets:
            budgets.setdefault(f"{tier}_entries", math.ceil(distinct * share))
    return budgets


async def _load(memory: TieredMemory, args: Namespace, keys: list[str] | None, console: Console) -> Outcome:
    latencies: dict[str, Durations] = defaultdict(Durations)
    async with memory:
        if keys:
            requests, seconds = traffic.replay(keys, repeat=bool(args.seconds)), args.seconds or math.inf
        else:
            await traffic.populate(memory, args.keys)
            requests, seconds = traffic.mixed(args.keys), args.seconds or _SYNTHETIC_SECONDS
        with Progress(console=console, transient=True, auto_refresh=False) as progress:
            bar = progress.add_task("load", total=1)
            before, started = memory.stats(), perf_counter()
            async with loop_lag() as lag:
                work = asyncio.gather(
                    *(_work(memory, requests, started + seconds, latencies) for _ in range(args.tasks))
                )
                while not (await asyncio.wait([work], timeout=0.25))[0]:
                    if keys and seconds == math.inf:
                        done = sum(map(len, latencies.values())) / len(keys)
                    else:
                        done = (perf_counter() - started) / seconds
                    progress.update(bar, completed=done, refresh=True)
                await work
                await memory.flush()
            return Outcome(perf_counter() - started, latencies, lag, before, memory.stats())


async def _work(
    memory: TieredMemory, requests: Iterator[traffic.Request], deadline: float, latencies: dict[str, Durations]
) -> None:
    for name, operation, key in requests:
        started = perf_counter()
        await operation(memory, key)
        ended = perf_counter()
        latencies[name].add(ended - started)
        if ended >= deadline:
            return
        await asyncio.sleep(0)  # a hit never yields, so one task would otherwise make all the requests


def _operations_table(outcome: Outcome) -> Table:
    table = _table(f"{outcome.seconds:.1f} s, final flush included", "operation", "count", "per second", "p50", "p99")
    overall = Durations()
    for durations in outcome.latencies.values():
        overall.merge(durations)
    for name, durations in (*sorted(outcome.latencies.items()), ("all", overall)):
        table.add_row(name, f"{len(durations):,}", f"{len(durations) / outcome.seconds:,.0f}", *_quantiles(durations))
    table.add_section()
    table.add_row("event-loop lag", "", "", *_quantiles(outcome.lag))
    return table


def _tiers_table(outcome: Outcome) -> Table:
    caption = f"{outcome.gained('writes'):,} writes, {outcome.gained('commits'):,} commits"
    table = _table(caption, "answered by", "reads", "share")
    fields = {"L1": "l1_hits", "L2": "l2_hits", "L3": "l3_hits", "miss": "misses"}
    reads = sum(map(outcome.gained, fields.values())) or 1
    for tier, field in fields.items():
        table.add_row(tier, f"{outcome.gained(field):,}", f"{outcome.gained(field) / reads:.1%}")
    return table


def _table(caption: str, first: str, *numeric: str) -> Table:
    table = Table(first, caption=caption)
    for heading in numeric:
        table.add_column(heading, justify="right")
    return table


def _quantiles(durations: Durations) -> list[str]:
    seconds = (durations.quantile(0.5), durations.quantile(0.99))
    return [f"{each * 1e6:.1f} us" if each < 1e-3 else f"{each * 1e3:.1f} ms" for each in seconds]
