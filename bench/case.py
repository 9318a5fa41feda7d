"""What a case is given, and what it gives back."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Literal, TypeVar

T = TypeVar("T")
MiB = 2**20


@dataclass(frozen=True)
class Plan:
    quick: bool
    traces: dict[str, Path]
    scratch: Path
    """Deleted after the case."""

    @property
    def rounds(self) -> int:
        return self.pick(5, 1)

    def pick(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def folder(self) -> Path:
        return Path(mkdtemp(dir=self.scratch))

    def file(self) -> Path:
        return self.folder() / "memory.db"


@dataclass
class Table:
    title: str
    rows: dict[str, dict[str, float]]
    """By row, then by column. The unit is in the column's name, or else in the title."""
    plot: list[str] = field(default_factory=list)
    """The columns to draw, which share a unit."""
    log_scale: bool = False


@dataclass
class Check:
    name: str
    value: float
    relation: Literal["<=", ">="]
    target: float
    unit: str
    met: bool = field(init=False)

    def __post_init__(self) -> None:
        self.met = self.value <= self.target if self.relation == "<=" else self.value >= self.target


@dataclass
class Report:
    tables: list[Table]
    checks: list[Check]
    settings: dict[str, object]
    """Sizes, and each contender's configuration and durability."""


class Skipped(Exception):
    """The case lacks something that it needs."""


def by_row(columns: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    rows: dict[str, dict[str, float]] = {}
    for column, cells in columns.items():
        for row, cell in cells.items():
            rows.setdefault(row, {})[column] = cell
    return rows
