"""Rate limits, by the generic cell rate algorithm in its leaky-bucket form.

A key holds how much of the limit was in use at some moment, and that drains at a steady rate. Other processes can only
add to it, so what this one already knows is enough for a refusal. An admission is an atomic operation.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _checks as checks
from .._checks import Duration, Key
from .._core.atomics import Snapshot
from .._core.tiers import MISS
from .._model import NEVER, Op, Put, Record, versions
from .keys import Keys

_TAG = "gcra"  # leads the stored tuple (tag, moment, amount in use)
_UNUSED = (_TAG, 0.0, 0.0)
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


class Rates(Keys):
    """The part of a namespace that limits rates."""

    __slots__ = ()

    async def rate_limit(self, key: Key, limit: int, *, per: Duration, cost: float = 1) -> RateLimit:
        """Allow a burst of `limit`, and from then on a steady `limit` in every `per` seconds.

        The limit is exact across processes. An allowed call waits for a commit but not for a sync. A refusal uses none
        of the limit, and needs no commit.

        Args:
            key: The key of the entry that holds the limit's state. Deleting it resets the limit.
            limit: How much is allowed, at least 1.
            per: The period, in seconds or as a `timedelta`.
            cost: How much this call uses. With 0 it only looks.

        Returns:
            A verdict that is true if the call was allowed.

        Raises:
            TypeError: The key holds something other than a rate limit.
            ValueError: `cost` is more than `limit`.
            ReadOnlyError: The handle is read-only.
            StoreError: The store failed. Only after an `OutcomeUnknownError` may the call have taken effect.
        """
        if (  # the usual arguments skip the calls that would check them, for speed
            type(limit) is not int
            or type(cost) is not int
            or type(per) is not int
            or not 0 <= cost <= limit > 0 < per < 1e15 > limit
            or self._readonly
        ):
            self._writable()
            limit, per, cost = _checked(limit, per, cost)
        tiers = self._tiers
        entry = self._entries.get(key if type(key) is str else checks.key(key))
        if entry is None or (state := tiers.hit(entry)) is MISS:
            state = await self.get(key, _UNUSED)
        now = tiers.clock()
        if type(state) is tuple and len(state) == 3 and cost >= 1:  # `_judge`'s usual refusal, inlined for speed
            tag, since, used = state
            if tag == _TAG and now >= since and (free := limit - used + (now - since) * limit / per) < 0.99:
                return _new(RateLimit, (False, 0, (cost - free) * per / limit))
        verdict = _judge(state, now, limit, per, cost)
        if type(verdict) is RateLimit:
            return verdict
        return await self._admit(checks.key(key), limit, per, cost)

    async def _admit(self, key: str, limit: int, per: float, cost: float) -> RateLimit:
        cache, path = self._engine.cache, self._path

        def compute(snapshot: Snapshot) -> tuple[Sequence[Op], RateLimit]:
            now = cache.now()
            stored = snapshot.get(path, key, now)
            state = _UNUSED if stored is None else cache.decode(stored.data)
            used = _judge(state, now, limit, per, cost)
            if isinstance(used, RateLimit):
                return (), used
            now = max(now, state[1])  # another machine's clock may be ahead
            record = Record(cache.codec.encode((_TAG, now, used)), versions.next(), now + used * per / limit, 0.5)
            return (Put(path, key, record),) if cost else (), RateLimit(True, _whole(limit - used), 0.0)

        verdict: RateLimit = await self._atomically("rate_limit", compute, False, ((path, key),), ((path, key),))
        return verdict


def _judge(state: Any, now: float, limit: int, per: float, cost: float) -> RateLimit | float:
    """A refusal, or else how much is in use after the call."""
    if type(state) is not tuple or len(state) != 3 or state[0] != _TAG:
        raise TypeError(f"the key holds a {type(state).__name__} that is no rate limit")
    rate = limit / per
    used: float = state[2] - (now - state[1]) * rate if now > state[1] else state[2]
    if used < 0.0:
        used = 0.0
    excess = used + cost - limit
    if excess > 1e-3 or excess > _SLACK * rate + 1e-9:
        return _new(RateLimit, (False, _whole(limit - used), excess / rate))
    return used + cost


def _whole(amount: float) -> int:
    return max(0, int(amount + 1e-6))


def _checked(limit: Any, per: Any, cost: Any) -> tuple[int, float, float]:
    limit, per = checks.count(limit, "limit", least=1), checks.seconds(per, "per")
    if per == NEVER:
        raise ValueError("per must be finite")
    if isinstance(cost, bool) or not isinstance(cost, int | float):
        raise TypeError(f"cost must be a number, not {type(cost).__name__}")
    if not 0 <= cost <= limit:
        raise ValueError(f"cost must be from 0 to the limit, {limit}, or no call could be allowed")
    return limit, per, cost
