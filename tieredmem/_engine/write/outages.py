"""Keeps a shard that is down from holding up the others. A store with one shard never comes here."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from time import monotonic

from ..._core.buffer import Stranded
from ..._core.cache import Cache
from ..._model import Cause, Change, Commit, Committed, is_wide_erase
from ..._stores.protocol import Store
from ...errors import OutcomeUnknownError, StoreError
from ..waiting import fail

logger = logging.getLogger("tieredmem")

RETRY_EVERY = 0.2  # seconds. The store fails such a try at once, until it has found the shard again


class Outages:
    """Strands the writes of shards that are down, fails those who wait for them, and brings them back."""

    def __init__(self, store: Store, cache: Cache) -> None:
        self._store = store
        self._cache = cache
        self._buffer = cache.buffer
        self._retry_at = 0.0

    @property
    def error(self) -> StoreError | None:
        return next((StoreError(*each.error.args) for each in self._buffer.stranded.values()), None)

    def shards_up(self) -> frozenset[int]:
        return frozenset(range(self._store.shards)) - self._buffer.stranded.keys()

    def begin(self, commit: Commit, down: Mapping[int, Exception]) -> None:
        """These shards have not answered `commit`."""
        self._cache.counts.commit_errors += 1
        self._retry_at = monotonic() + RETRY_EVERY
        for shard, error in down.items():
            logger.warning("shard %d is down; its writes stay queued and will be retried: %s", shard, error)
            sent = replace(commit, shards=frozenset({shard}), sync=True, tidy=None)
            self._buffer.stranded[shard] = Stranded(sent, error, self._buffer.since or monotonic())

    def divert(self, just_sent: Iterable[int] = ()) -> None:
        """Take all that concerns those shards out of the sealed segment."""
        segment, stranded, shard_of = self._buffer.sealed, self._buffer.stranded, self._store.shard_of
        assert segment is not None
        if any(is_wide_erase(op) for delta in segment.deltas for op in delta.ops()):
            raise self.error or StoreError()
        sent = set(just_sent)
        for atomic in segment.atomics:
            if (shard := shard_of(atomic.path)) in stranded:
                fail(
                    [atomic.waiter], (OutcomeUnknownError if shard in sent else StoreError)(*stranded[shard].error.args)
                )
        for waiter in segment.waiters:
            for shard in segment.needs.get(waiter, stranded.keys()) & stranded.keys():
                fail([waiter], StoreError(*stranded[shard].error.args))
        for guard in segment.guards:
            if shard_of(guard.path) in stranded:  # a loader's result is not worth keeping
                guard.broken = True
                self._cache.freshness.remove(guard)
                self._cache.invalidate(Change(Cause.DROPPED, guard.path, (guard.key,)), foreign=False)
        self._buffer.strand(shard_of, sent)

    async def retry(self, now: bool) -> None:
        """Ask each of them again about the commit that it was sent."""
        if not now and monotonic() < self._retry_at:
            return
        for shard, stranded in list(self._buffer.stranded.items()):
            try:
                outcome = await self._store.commit(stranded.sent)
            except StoreError as error:
                stranded.error = error
            else:
                if isinstance(outcome, Committed) or not outcome.down:
                    logger.warning("shard %d is taking writes again", shard)
                    if isinstance(outcome, Committed):
                        self._cache.freshness.committed((stranded.in_sent,), stranded.sent.number, None)
                    self._buffer.rejoin(shard, applied=isinstance(outcome, Committed))
                    self._cache.reset()  # the tiers have not heard what became of that commit
        self._cache.counts.commit_errors += bool(self._buffer.stranded)
        self._retry_at = monotonic() + RETRY_EVERY
