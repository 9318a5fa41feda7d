"""An entry's value: importance x ln(uses + 1) x exp(-age / tau), for each byte that it takes.

Its logarithm, times tau, is `last_use + tau * (ln(importance / bytes) + ln ln(uses + 1))` less a term that all entries
share. That does not change while an entry is idle, so entries stay in order without being scored again as time passes.
"""

from math import log
from typing import Final

_DAY: Final = 86400.0
USE_TERMS: Final = tuple(log(log(max(uses, 0.5) + 1)) for uses in range(256))  # no use yet is not quite worthless


def disk_rank(now: float, importance: float, size: int, uses: int = 1) -> float:
    """Return the score for eviction from the store, where age is in days: processes share no count of requests."""
    return now + _DAY * (log(importance) - log(size) + (USE_TERMS[uses] if uses < 256 else log(log(uses + 1))))
