"""Polls every shard's feed, and keeps its set of followed partitions up to date.

Most polls only read. One writes when the set changes, is due to be renewed, or has much in its inbox that has been
heard. A server that refuses writes, as when its disk is full, is read without a set until it takes them again.
"""

from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

from ..._model import FeedPage, Following
from ...errors import StoreError
from .fields import eight, pack
from .records import changes_in, digest
from .router import RefusedError, Request, Router
from .scripts import QUERY, UPKEEP
from .shards import ask, of_live, unpacked, worst

SET_LASTS = 120  # seconds. A reader that is silent for longer may find a gap
_RENEW_EVERY = 15
_INBOX_HEARD = 200  # slices that may stay in an inbox after they have been heard


class FeedReader:
    """The reading of the feed through one router."""

    def __init__(self, router: Router, shards: int, shard_of: Callable[[bytes], int], may_evict: bool) -> None:
        self._router = router
        self._shards = shards
        self._shard_of = shard_of
        self._may_evict = may_evict
        self._renew_at = [0.0] * shards
        self._heard = [0] * shards
        self._refusing: set[int] = set()  # their sets have missed a change

    def _digests(self, partitions: Iterable[bytes]) -> dict[int, bytes]:
        found: dict[int, list[bytes]] = {}
        for partition in partitions:
            found.setdefault(self._shard_of(partition), []).append(digest(partition))
        return {shard: b"".join(each) for shard, each in found.items()}

    async def read(self, position: Any, writer: int, following: Following | None) -> FeedPage:
        me, now, asked = eight(writer), monotonic(), following or Following(False)
        added, late, dropped = map(self._digests, (asked.added, asked.late, asked.dropped))

        def since(shard: int) -> Any:
            return shard in late and asked.since[shard]

        def everything(shard: int) -> tuple[Any, ...]:
            return "news", *position[shard], me, False, b"", b"", since(shard)

        requests: dict[int, Request] = {}
        for shard, at in enumerate(position):
            due = now >= self._renew_at[shard]
            if following is None or (shard in self._refusing and not due):
                requests[shard] = QUERY, pack(*everything(shard))
            elif due or asked.afresh or shard in added or shard in late or shard in dropped:
                changes = added.get(shard, b""), late.get(shard, b""), since(shard), dropped.get(shard, b"")
                upkeep = asked.afresh, int(now * 1e6), SET_LASTS, self._shards, self._may_evict
                requests[shard] = UPKEEP, pack("follow", *at, me, *changes, *upkeep)
                self._renew_at[shard], self._heard[shard] = now + _RENEW_EVERY, 0
            else:
                requests[shard] = QUERY, pack("news", *at, me, True)
        answers = {shard: unpacked(reply) for shard, reply in (await self._router.call(requests)).items()}
        written = [shard for shard, (script, _) in requests.items() if script is UPKEEP]
        if refused := [shard for shard in written if isinstance(answers[shard], RefusedError)]:
            self._refusing.update(refused)
            answers |= await ask(self._router, {shard: everything(shard) for shard in refused})
        live = of_live(answers)
        recovered = self._refusing.intersection(written, live).difference(refused)
        self._refusing -= recovered
        for shard, (_, _, _, found, *more_lapsed) in live.items():
            self._heard[shard] += len(found or ())
            if any(more_lapsed) or self._heard[shard] > _INBOX_HEARD:
                self._renew_at[shard] = 0.0
        gap = recovered or any(page[3] is False for page in live.values())
        return FeedPage(
            tuple(tuple(live[shard][:2]) if shard in live else at for shard, at in enumerate(position)),
            None if gap else changes_in(each for page in live.values() for each in page[3]),
            {shard: page[2] for shard, page in live.items()},
            {shard: worst([each]) for shard, each in answers.items() if isinstance(each, StoreError)},
        )
