"""Measure the library against its targets and its peers."""

import asyncio
import inspect
import traceback
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from time import perf_counter
from typing import Any

from rich.console import Console

from . import arguments, display, environment, results, traces
from .case import Check, Plan, Report, Skipped
from .cases import CASES


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--only",
        nargs="+",
        action="extend",
        choices=CASES,
        metavar="NAME",
        help=f"run these cases, and keep the others' earlier results: {', '.join(CASES)}",
    )
    add("--quick", action="store_true", help="tiny sizes: shows that the cases run, not whether targets hold")
    add("--traces", type=arguments.folder, metavar="DIR", help="a folder of .txt or .xz traces, one key a line")
    add("--out", type=Path, metavar="DIR", default=Path(__file__).parent / "results", help="default: bench/results")
    add("--dir", type=arguments.folder, help="where to make temporary files (default: the system's folder)")


def run(args: Namespace) -> int:
    """A missed target is a result; only a case that raises is a failure."""
    console = Console(highlight=False, markup=False)
    found = traces.find(args.traces) if args.traces else {}
    for path in found.values():
        traces.read(path)  # a bad one should fail now, not minutes into the run
    args.out.mkdir(parents=True, exist_ok=True)
    cases = results.read_cases(args.out) if args.only else {}
    scratch = args.dir or Path(gettempdir())
    machine = environment.describe(scratch)
    checks: list[Check] = []
    failed = []
    for name in dict.fromkeys(args.only or CASES):
        console.rule(name)
        try:
            with TemporaryDirectory(prefix="tieredmem-suite-", dir=scratch) as folder:
                report, about = _measure(name, Plan(args.quick, found, Path(folder)))
        except Skipped as reason:
            console.print(f"skipped: {reason}")
            cases.setdefault(name, {"skipped": str(reason)})
        except Exception as error:
            traceback.print_exc()
            failed.append(name)
            cases[name] = {"failed": repr(error)}
        else:
            for table in report.tables:
                display.show_table(console, table)
            display.show_checks(console, report.checks)
            checks += (replace(check, name=f"{name}: {check.name}") for check in report.checks)
            cases[name] = {**about, **asdict(report), "plots": _plot(name, report, args.out)}
        results.write(args.out, machine, cases)
    console.rule("summary")
    display.show_checks(console, (check for check in checks if not check.met))
    console.print(f"{sum(check.met for check in checks)} of {len(checks)} targets met")
    if args.quick:
        console.print("--quick uses sizes too small to judge a target by")
    if failed:
        console.print(f"failed: {', '.join(failed)}", style="bold red")
    print(f"results: {args.out / results.FILE_NAME}")
    return 1 if failed else 0


def _measure(name: str, plan: Plan) -> tuple[Report, dict[str, Any]]:
    module = import_module(f"{__package__}.cases.{name}")
    started = perf_counter()
    report = asyncio.run(module.measure(plan))
    return report, {
        "method": inspect.getdoc(module),
        "quick": plan.quick,
        "commit": environment.commit(),
        "measured_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(perf_counter() - started, 1),
    }


def _plot(name: str, report: Report, folder: Path) -> list[str]:
    tables = [table for table in report.tables if table.plot]
    files = [f"{name}-{count}.svg" if count > 1 else f"{name}.svg" for count in range(1, len(tables) + 1)]
    for table, file in zip(tables, files, strict=True):
        from . import plots  # matplotlib is slow to import, and most commands have no use for it

        plots.draw(table, folder / file)
    return files
