"""Keeps the store tidy in bounded steps: sweeps what has expired, and evicts down to `disk_bytes`."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from .._stores.protocol import Candidate, Tidy
from .._tiers.score import disk_rank
from ..errors import StoreError
from .scans import counted

if TYPE_CHECKING:
    from .session import Session

_EVERY, _EVERY_WITH_TARGET = 1.0, 0.25
_STEP = 500
_LEAST_EVICTED = 8192  # bytes in one step: less seldom frees a page
_GRACE = 1.0  # seconds for which an expired row stays, in case another process has queued a touch for it


class Upkeep:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._engine = session.engine
        self._one_at_a_time = asyncio.Lock()

    async def run(self) -> None:
        while True:
            if self._session.flusher.failure is None and self._engine.sweeps:
                with suppress(StoreError):  # it has been counted, and the next round tries again
                    await self.tidy()
            self._engine.tiers.l2.reap()
            self._session.chores.start_due()
            await asyncio.sleep(_EVERY if self._engine.settings.disk_bytes is None else _EVERY_WITH_TARGET)

    async def tidy(self) -> None:
        engine, session = self._engine, self._session
        target = engine.settings.disk_bytes
        async with self._one_at_a_time:
            reranked: set[int] = set()
            while not (session.closing or session.ended):
                step = Tidy(engine.clock() - _GRACE, _STEP)
                survey = await counted(engine, engine.store.survey(step.expired_before))
                engine.counts.l3_bytes = survey.used_bytes
                excess = 0 if target is None else max(0, survey.used_bytes - target)
                if excess and not survey.expired:
                    self._choose(step, await counted(engine, engine.store.candidates(8 * _STEP)), excess, reranked)
                if not (survey.expired or survey.bloated or step.evict or step.rerank) or session.ended:
                    engine.counts.l3_excess_bytes = excess
                    return
                session.flusher.tidy = step
                await session.flusher.committed(sync=False)
                engine.counts.l3_evictions += len(step.evict)
                await session.feed.poll()

    def _choose(self, step: Tidy, candidates: list[Candidate], excess: int, reranked: set[int]) -> None:
        """The store does not know about reads, so an entry that is being used in RAM is first ranked again."""
        evict, rerank = [], []
        excess = max(excess // 2, _LEAST_EVICTED)  # half-empty pages make a row take up to twice its bytes
        for candidate in candidates:
            if excess <= 0:
                break
            entry = self._engine.tiers.find(candidate.path, candidate.key)
            if entry is not None and entry.record is not None and entry.uses > 1 and candidate.version not in reranked:
                rank = disk_rank(self._engine.clock(), entry.record.importance, candidate.size, entry.uses)
                rerank.append(candidate._replace(rank=max(rank, candidate.rank)))
                reranked.add(candidate.version)
            else:
                evict.append(candidate)
                excess -= candidate.footprint
        step.evict, step.rerank = evict, rerank
