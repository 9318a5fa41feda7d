"""How large and how deep a value may be, and the walks that find out before it is packed.

A value that repeats a part can be small in RAM and enormous once packed. So past `LARGE` bytes, a walk remembers the
size of each part that it has seen, and its time grows only with the distinct parts.
"""

from typing import Any

from ..errors import LimitError

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 128
LARGE = 256 * 1024

_FIXED = frozenset({int, float, bool, type(None)})


class NotPlain(Exception):
    """The value needs the rich encoding."""


class _Large(Exception):
    """The value needs the walk that remembers."""


def too_large() -> LimitError:
    return LimitError(f"the value takes more than {MAX_BYTES // 2**20} MiB")


def too_deep() -> LimitError:
    return LimitError(f"the value is nested more than {MAX_DEPTH} levels deep, or contains itself")


def check_plain(container: Any) -> None:
    """Check that msgpack would return a dict or a list unchanged, and that it is not sure to exceed a limit."""
    try:
        if _small_size(container, 1, 0) <= LARGE:
            return
    except _Large:
        pass
    _large_size(container, 1, {})


def _small_size(container: Any, depth: int, size: int) -> int:
    """Add to `size` at least what the container will take. Nearly every write comes here, so it counts roughly."""
    size += len(container)
    if size > LARGE or depth > MAX_DEPTH:
        raise _Large
    if type(container) is dict:
        size += len("".join(container))  # TypeError unless the keys are text; the packer refuses a subclass
        container = container.values()
    for item in container:
        kind = type(item)
        if kind is str:
            size += len(item)
        elif kind in _FIXED:
            continue
        elif kind is dict or kind is list:
            size = _small_size(item, depth + 1, size)
        elif kind is bytes:
            size += len(item)
        else:
            raise NotPlain
    return size


def _large_size(container: Any, depth: int, seen: dict[tuple[int, int], int]) -> int:
    """Return at least what the container will take."""
    if depth > MAX_DEPTH:
        raise too_deep()
    size = len(container)
    if type(container) is dict:
        size += len("".join(container))
        container = container.values()
    for item in container:
        kind = type(item)
        if kind is str or kind is bytes:
            size += len(item)
        elif kind is int:
            size += item.bit_length() >> 3
        elif kind is float:
            size += 8
        elif kind is dict or kind is list:
            place = id(item), depth
            if place not in seen:
                seen[place] = _large_size(item, depth + 1, seen)
            size += seen[place]
        elif kind not in _FIXED:
            raise NotPlain
        if size > MAX_BYTES:
            raise too_large()
    return size
