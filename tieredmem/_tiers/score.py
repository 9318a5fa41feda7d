"""An entry's value: importance x ln(uses + 1) x exp(-age / tau), for each byte that it takes.

Its logarithm, times tau, is `last_use + tau * (weight + ln ln(uses + 1))` less a term that all entries share. That
does not change while an entry is idle, so entries can be kept in order without being scored again as time passes.
"""

from math import log

_DAY = 86400.0
USE_TERMS = tuple(log(log(max(uses, 0.5) + 1)) for uses in range(256))  # no use yet is not quite worthless


def weight(importance: float, size: int) -> float:
    return log(importance) - log(size)


def score(last_use: float, tau: float, weight: float, uses: int) -> float:
    return last_use + tau * (weight + (USE_TERMS[uses] if uses < 256 else log(log(uses + 1))))


def disk_rank(now: float, importance: float, size: int, uses: int = 1) -> float:
    """The same value for eviction from the store, where age is in days: processes share no count of requests."""
    return score(now, _DAY, weight(importance, size), uses)
