"""Narrows a search to the memories with some category, time, metadata or pin."""

from dataclasses import dataclass

from ._bm25 import Array
from ._index import FactIndex
from ._where import Where


@dataclass(frozen=True, slots=True)
class Filter:
    """What a memory must have to be found. A field that is None asks nothing."""

    category: str | None = None
    after: float | None = None  # its `at` is this or later
    before: float | None = None  # its `at` is earlier than this
    where: Where | None = None
    pinned: bool | None = None
    group: int | None = None  # all of it was said in this group
    true_at: float | None = None  # it has not stopped being true by then

    def narrow(self, index: FactIndex, rows: Array) -> Array:
        """Clear the rows that fail the filter. It takes and returns a truth value for each row."""
        if self.category is not None:
            rows = rows & (index["category"] == index.categories.get(self.category, -1))
        if self.after is not None:
            rows = rows & (index["at"] >= self.after)
        if self.before is not None:
            rows = rows & (index["at"] < self.before)
        if self.pinned is not None:
            rows = rows & (index["pinned"] == self.pinned)
        if self.group is not None:
            rows = rows & (index["group"] == self.group)
        if self.true_at is not None:
            rows = rows & (index["until"] > self.true_at)
        if self.where is not None and self.where.items:
            rows = rows & index.labels.having(self.where.items)[index["labels"]]
        return rows
