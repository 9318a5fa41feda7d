"""The tuple in which L2 holds an entry."""

from typing import Any, Final

from .._model import ANYONE, NEVER

# A record's fields, then its size, the tick at which it came, and a weak reference to its value or None.
# With no version it is a known absence, or has a view in place of its data. One that is only weakly held has no data.
Held = tuple[Any, ...]
DATA, VERSION, EXPIRES, IMPORTANCE, STALE, TAGS, RANK, MAKER, SIZE, CAME, REF = range(11)
ABSENT: Final = (None, 0, NEVER, 1.0, 0.0, (), None, ANYONE)  # in place of a record

LRU_BYTES: Final = 150  # an entry's share of the LRU's tables
