"""Prints reports."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from .case import Check, Table


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def show_table(console: Console, table: Table) -> None:
    columns = list(dict.fromkeys(column for cells in table.rows.values() for column in cells))
    grid = Grid(box=box.SIMPLE_HEAD, collapse_padding=True)
    grid.add_column(overflow="fold")
    for column in columns:
        grid.add_column(column, justify="right", overflow="fold")
    for row, cells in table.rows.items():
        grid.add_row(Text(row), *(number(cells[column]) if column in cells else "" for column in columns))
    console.print(Text(table.title, "italic"), grid)


def show_checks(console: Console, checks: Iterable[Check]) -> None:
    grid = Grid("", "measured", "target", "", box=box.SIMPLE_HEAD)
    for check in checks:
        unit = check.unit if check.unit in ("x", "%") else f" {check.unit}"
        verdict = Text("met", "green") if check.met else Text("missed", "bold red")
        grid.add_row(check.name, number(check.value) + unit, f"{check.relation} {check.target:g}{unit}", verdict)
    if grid.row_count:
        console.print(grid)
