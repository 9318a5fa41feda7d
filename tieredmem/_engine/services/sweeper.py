"""Keeps the store tidy in bounded steps: sweeps what has expired, and evicts what is over the budget."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..._core.cache import Cache
from ..._core.score import disk_rank
from ..._model import Candidate, Survey, Tidy
from ..._stores.protocol import Store
from ...errors import ClosedError, StoreError
from ..feed import REACHABLE, Feed
from ..runtime import Runtime, counted
from ..write.writer import Writer

EVICTABLE_BYTES = 2**30  # the most that evictable entries take, unless `disk_bytes` is given

_EVERY, _EVERY_WITH_TARGET = 1.0, 0.25
_STEP = 500
_LEAST_EVICTED = 8192  # bytes in one step: less seldom frees a page
_GRACE = 1.0  # seconds for which an expired row stays, in case another process has queued a touch for it


class Sweeper:
    """Looks at the store now and then, and has the flusher carry out what it finds to do."""

    def __init__(
        self, runtime: Runtime, store: Store, cache: Cache, writer: Writer, feed: Feed,
        target: int | None, each_round: Sequence[Callable[[], None]],
    ) -> None:  # fmt: skip
        self._runtime = runtime
        self._store = store
        self._cache = cache
        self._writer = writer
        self._feed = feed
        self._target = target
        self._each_round = each_round
        self.automatic = True  # whether it sweeps without being asked

    def start(self) -> None:
        self._one_at_a_time = asyncio.Lock()
        self._runtime.spawn(self._run)

    def stop(self) -> None:
        """Do nothing, since its task is cancelled with the rest."""

    async def _run(self) -> None:
        while True:
            if self.automatic and any(flusher.failure is None for flusher in self._writer.flushers):
                with suppress(StoreError, ClosedError):  # it has been counted, and the next round tries again
                    await self._sweep()
            with self._runtime.lock:
                self._cache.tiers.l2.reap()
                self._cache.tiers.curve.fade(self._cache.now(), self._cache.reads())
                for chore in self._each_round:
                    chore()
            await asyncio.sleep(_EVERY if self._target is None else _EVERY_WITH_TARGET)

    async def sweep(self) -> None:
        """Return once nothing is left to do."""
        await self._runtime.call(self._sweep)

    async def _sweep(self) -> None:
        counts = self._cache.counts
        with self._runtime.lock:
            self._cache.tiers.count_reads()
        async with self._one_at_a_time:
            reranked: set[int] = set()
            while self._runtime.serving:
                step = Tidy(self._cache.time.shared() - _GRACE, _STEP)
                survey = await counted(counts, self._store.survey(step.expired_before))
                counts.l3_bytes = survey.used_bytes
                excess = self._excess(survey)
                if excess and not survey.expired:
                    candidates = await counted(counts, self._store.candidates(8 * _STEP))
                    with self._runtime.lock:
                        self._choose(step, candidates, excess, reranked)
                if not (survey.expired or survey.bloated or step.evict or step.rerank):
                    counts.l3_excess_bytes = excess
                    return
                await self._writer.tidy(step)
                counts.l3_evictions += len(step.evict)
                await self._feed.poll(REACHABLE)

    def _excess(self, survey: Survey) -> int:
        if self._target is None:
            return max(0, survey.evictable_bytes - EVICTABLE_BYTES)
        return max(0, survey.used_bytes - self._target)

    def _choose(self, step: Tidy, candidates: list[Candidate], excess: int, reranked: set[int]) -> None:
        """Choose the candidates that a step evicts, and those that it ranks again.

        The store does not know about reads, so an entry that is being used in RAM is first ranked again.
        """
        evict, rerank = [], []
        excess = max(excess // 2, _LEAST_EVICTED)  # half-empty pages make a row take up to twice its bytes
        for candidate in candidates:
            if excess <= 0:
                break
            entry = self._cache.tiers.find(candidate.path, candidate.key)
            if entry is not None and entry.version and entry.uses > 1 and candidate.version not in reranked:
                rank = disk_rank(self._cache.now(), entry.importance, candidate.size, entry.uses)
                rerank.append(candidate._replace(rank=max(rank, candidate.rank)))
                reranked.add(candidate.version)
            else:
                evict.append(candidate)
                excess -= candidate.footprint
        step.evict, step.rerank = evict, rerank
