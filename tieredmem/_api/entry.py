"""What `Namespace.entry` gives."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Entry:
    """A value with what is stored beside it."""

    value: Any = field(repr=False)
    """The value, as `get` gives it."""
    version: int
    """Opaque, and different after every write of the value. For `Batch.require`."""
    expires_at: float | None
    """A time of the memory's clock, or None for never."""
    importance: float
    """As it was written."""
    tags: tuple[str, ...]
    """As they were written."""
