"""Made-up keys and values. Seeded, so that every contender and every run gets the same ones."""

from itertools import accumulate
from random import Random
from typing import Any

from msgpack import packb

VALUE_BYTES = 270
_SKEW = 0.99  # YCSB's default


def _profile(number: int, note: str) -> dict[str, Any]:
    return {
        "id": 2**20 + number % 2**30,  # always five bytes
        "name": "Example User",
        "language": "en",
        "premium": True,
        "balance": 12.5,
        "topics": ["billing", "shipping", "returns"],
        "settings": {"theme": "dark", "digest": False},
        "note": note,
    }


_NOTE = "n" * (VALUE_BYTES - len(packb(_profile(0, "n" * 32))) + 32)


def value(number: int) -> dict[str, Any]:
    """A new dict that takes `VALUE_BYTES` as msgpack."""
    return _profile(number, _NOTE)


def key(number: int) -> str:
    return f"user:{number}"


def skewed(distinct: int, requests: int, seed: int = 0) -> list[int]:
    """Numbers below `distinct` with Zipf's distribution; 0 is the most frequent."""
    weights = list(accumulate(rank**-_SKEW for rank in range(1, distinct + 1)))
    return Random(seed).choices(range(distinct), cum_weights=weights, k=requests)
