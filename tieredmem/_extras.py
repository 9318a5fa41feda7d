"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Make the error for a package that is missing in a block of imports name the extra that has it."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error.name} is not installed; it comes with tieredmem's {extra!r} extra: tieredmem[{extra}]"
        raise ModuleNotFoundError(message, name=error.name) from error
