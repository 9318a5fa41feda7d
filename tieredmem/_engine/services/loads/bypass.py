"""The blocks of `mem.bypass()`, in which loads call straight through."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_entered: ContextVar[frozenset[object]] = ContextVar("tieredmem bypass", default=frozenset())


class Bypass:
    """One memory's open blocks. A hit looks only at whether there are any."""

    __slots__ = ("blocks",)

    def __init__(self) -> None:
        self.blocks: set[object] = set()

    def applies(self) -> bool:
        """Tell whether the current context is inside one of them."""
        return not self.blocks.isdisjoint(_entered.get())

    @contextmanager
    def block(self) -> Iterator[None]:
        """Make the current context's loads call straight through, for a `with` block.

        A block may end in another context than it began in, as a fixture's does, so nothing is reset.
        """
        _entered.set(_entered.get() | {this := object()})
        try:
            self.blocks.add(this)
            yield
        finally:
            self.blocks.discard(this)
            _entered.set(_entered.get() - {this})
