"""Rate limits, by the generic cell rate algorithm in its leaky-bucket form.

A key holds a bucket for each limit that is put on it: how much of the limit was in use at some moment, which drains at
a steady rate. Other processes can only add to it, so what this one already knows is enough for a refusal. An admission
is an atomic operation.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _checks as checks
from .._core.atomics import Snapshot
from .._engine.engine import Engine
from .._formats.entries import upgrade_rate_limit
from .._model import NEVER, Address, Op, Put, Record, versions
from ..errors import LimitError

MOST_LIMITS = 64  # in use on one key

_TAG = "rate limits"  # leads the stored pair of itself and the buckets
UNUSED = (_TAG, ())
_SLACK = 1e-6  # seconds, for the rounding of a clock's reading: waiting for `retry_after` must be enough
_new = tuple.__new__


class RateLimit(NamedTuple):
    """The answer of `rate_limit`. It is true if the call was allowed."""

    allowed: bool
    """Whether the call may go ahead."""
    remaining: int
    """How much more would be allowed right now."""
    retry_after: float
    """The seconds until a call of this cost would be allowed, or 0 if it was."""

    def __bool__(self) -> bool:
        return self.allowed


class _Bucket(NamedTuple):
    """The state of one limit. It is stored as a plain tuple."""

    limit: int
    per: float
    since: float
    used: float
    writer: int  # whose clock gave `since`

    @property
    def empty_at(self) -> float:
        return self.since + self.used * self.per / self.limit

    def used_at(self, now: float) -> float:
        """Return how much of the limit is in use at `now`.

        It does not drain before `since`, which another machine's clock may have put ahead of ours.
        """
        return max(0.0, self.used - max(0.0, now - self.since) * self.limit / self.per)

    def refusal(self, now: float, cost: float) -> RateLimit | None:
        rate, used = self.limit / self.per, self.used_at(now)
        excess = used + cost - self.limit
        if excess > 1e-3 or excess > _SLACK * rate + 1e-9:
            return RateLimit(False, _whole(self.limit - used), excess / rate + max(0.0, self.since - now))
        return None


def refusal(engine: Engine, state: Any, limit: int, per: float, cost: float) -> RateLimit | None:
    """Return the refusal, if a key's state as this process knows it is enough for one."""
    now = engine.tiers.clock()
    if type(state) is tuple and len(state) == 2 and state[0] == _TAG and cost >= 1:  # the usual case, inlined for speed
        for its_limit, its_per, since, used, _ in state[1]:
            if its_limit == limit and its_per == per and now >= since:
                free = limit - used + (now - since) * limit / per
                if free < 0.99:
                    return _new(RateLimit, (False, 0, (cost - free) * per / limit))
    bucket = _buckets(state, limit, per).get((limit, per))
    return None if bucket is None or _clock_went_back(engine, bucket, now) else bucket.refusal(now, cost)


def _clock_went_back(engine: Engine, bucket: _Bucket, now: float) -> bool:
    """Tell whether the bucket's time is in the future by the same clock that gave it."""
    one_machine = engine.backend.file is not None and engine.tiers.clock is time.time
    return now < bucket.since and (one_machine or bucket.writer == engine.cache.writer)


def admit(
    engine: Engine, address: Address, limit: int, per: float, cost: float, snapshot: Snapshot
) -> tuple[Sequence[Op], RateLimit]:
    """Decide a call, as an atomic's function."""
    cache, (path, key) = engine.cache, address
    now, me = cache.time.shared(), cache.writer
    stored = snapshot.get(path, key, now)
    buckets = _buckets(UNUSED if stored is None else cache.decode(stored.data), limit, per)
    bucket = found = buckets.pop((limit, per), _Bucket(limit, per, now, 0.0, me))
    if _clock_went_back(engine, bucket, now):
        bucket = bucket._replace(since=now, writer=me)
    verdict = bucket.refusal(now, cost)
    if verdict is None:
        used = bucket.used_at(now) + cost
        verdict = RateLimit(True, _whole(limit - used), 0.0)
        if cost:
            bucket = bucket._replace(used=used) if now < bucket.since else _Bucket(limit, per, now, used, me)
    if bucket is found:
        return (), verdict
    kept = [bucket, *(other for other in buckets.values() if other.empty_at > now)]
    if len(kept) > MOST_LIMITS:
        raise LimitError(f"at most {MOST_LIMITS} different limits may be in use on one key")
    data = cache.codec.encode((_TAG, tuple(map(tuple, kept))))
    return (Put(path, key, Record(data, versions.next(), max(each.empty_at for each in kept), 0.5)),), verdict


def _buckets(state: Any, limit: int, per: float) -> dict[tuple[int, float], _Bucket]:
    is_current = type(state) is tuple and len(state) == 2 and state[0] == _TAG
    stored = state[1] if is_current else upgrade_rate_limit(state, limit, per)
    if stored is None:
        raise TypeError(f"the key holds a {type(state).__name__} that is no rate limit")
    return {each[:2]: _Bucket(*each) for each in stored}


def _whole(amount: float) -> int:
    return max(0, int(amount + 1e-6))


def checked(limit: Any, per: Any, cost: Any) -> tuple[int, float, float]:
    limit, per = checks.count(limit, "limit", least=1), checks.seconds(per, "per")
    if per == NEVER:
        raise ValueError("per must be finite")
    if isinstance(cost, bool) or not isinstance(cost, int | float):
        raise TypeError(f"cost must be a number, not {type(cost).__name__}")
    if not 0 <= cost <= limit:
        raise ValueError(f"cost must be from 0 to the limit, {limit}, or no call could be allowed")
    return limit, per, cost
