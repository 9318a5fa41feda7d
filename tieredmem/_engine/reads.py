"""Reading a key: from the tiers, else the write buffer, else the store with the buffer laid over it."""

from collections.abc import Callable, Sequence
from time import monotonic, perf_counter
from typing import TYPE_CHECKING, Any

from .._stores.protocol import Record
from .._tiers.entry import MAIN, WINDOW
from ..errors import DecodeError
from .delta import UNKNOWN, overlay
from .fetcher import ROUND
from .session import Session

if TYPE_CHECKING:
    from .engine import Engine

MISS: Any = object()
Answer = tuple[Record | None, Any]  # the value is MISS if there is no record or it has expired

_HITS_PER_SAMPLE = 1009.0  # a prime, so that a periodic workload is not always sampled at the same key
_READS_PER_SAMPLE = 17  # of the other tiers: observing one in a histogram takes a tenth of a read of the store


class Reads:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._tiers = engine.tiers
        self._l1 = engine.tiers.l1
        self._counts = engine.counts
        self._watches = engine.coherence.watches
        self._until_sample = 0

    def current(self) -> Session | None:
        """The session, if a read may be answered without `catch_breath`."""
        session = self._engine.session
        if session is None or not session.serves():
            return None
        now = monotonic()
        return session if now < session.feed.overdue_at and now < session.flusher.overdue_at else None

    def move_horizon(self) -> bool:
        """Let the hit path run on, unless background work is overdue."""
        if self.current() is None:
            return False
        self._l1.horizon = self._l1.tick + _HITS_PER_SAMPLE
        return True

    async def catch_breath(self) -> Session:
        """Open, and let overdue background work run: a loop of hits alone would never yield to it."""
        session = await self._engine.lifecycle.ready()
        if monotonic() >= session.flusher.overdue_at:
            await session.flusher.keep_up()
        if monotonic() >= session.feed.overdue_at and not session.ended:
            await session.feed.keep_up()
        return await self._engine.lifecycle.ready()

    async def get(self, path: bytes, key: str) -> Answer:
        if self.current() is None:
            await self.catch_breath()
        started = 0.0 if self._until_sample else perf_counter()
        self._until_sample = (self._until_sample or _READS_PER_SAMPLE) - 1
        answer, tier = self.near(path, key)
        if answer is None:
            # One round of `_far` for one key, inlined for speed.
            engine = self._engine
            assert engine.session is not None
            address, deltas, watch = (path, key), engine.buffer.deltas, self._watches.add(path, key)
            try:
                found = await engine.session.fetcher.read((address,))
            finally:
                self._watches.remove(watch)
            if watch.broken:
                answers: dict[str, Answer] = {}
                await self._far(path, (key,), self._deliver, answers)
                answer = answers[key]
            else:
                answer = self._deliver(path, key, overlay(deltas, path, key, found.get(address)), True)
        if started and tier != "l1" and (meter := self._engine.meter) is not None:  # the hit path times its own
            meter.time("get", "miss" if answer[1] is MISS else tier, perf_counter() - started)
        return answer

    async def get_many(self, path: bytes, keys: Sequence[str]) -> dict[str, Answer]:
        answers: dict[str, Answer] = {}
        for start in range(0, len(keys) or 1, ROUND):
            if self.current() is None:
                await self.catch_breath()
            unknown = []
            for key in keys[start : start + ROUND]:
                if (answer := self.near(path, key)[0]) is None:
                    unknown.append(key)
                else:
                    answers[key] = answer
            started = perf_counter()
            await self._far(path, unknown, self._deliver, answers)
            if unknown and (meter := self._engine.meter) is not None:
                meter.time("get_many", "l3", perf_counter() - started)
        return answers

    async def peek(self, path: bytes, key: str) -> Record | None:
        """The key's record, even if expired, without decoding it or counting a read."""
        if self.current() is None:
            await self.catch_breath()
        if (entry := self._tiers.find(path, key)) is not None:
            return self._tiers.record(entry)
        record = overlay(self._engine.buffer.deltas, path, key)
        if record is not UNKNOWN:
            return record
        records: dict[str, Record | None] = {}
        await self._far(path, (key,), self._note, records)
        return records[key]

    async def records(self, path: bytes, keys: Sequence[str], admit: bool = False) -> dict[str, Record | None]:
        """`peek` for many keys. They enter the tiers only with `admit`."""
        if self.current() is None:
            await self.catch_breath()
        records: dict[str, Record | None] = {}
        for key in keys:
            if (entry := self._tiers.find(path, key)) is not None:
                records[key] = self._tiers.record(entry)
        if unknown := [key for key in keys if key not in records]:
            await self._far(path, unknown, self._note if admit else lambda _path, _key, record, _admit: record, records)
        return records

    def near(self, path: bytes, key: str) -> tuple[Answer | None, str]:
        """The answer, if RAM has it, and the tier that gave it or must."""
        entry = self._tiers.find(path, key)
        if entry is None:
            record = overlay(self._engine.buffer.deltas, path, key)
            if record is UNKNOWN:
                return None, "l3"
            return self._deliver(path, key, record, record is not None), "buffer"
        if entry.record is None or entry.record.expires <= self._engine.clock():
            self._counts.misses += 1
            return (self._tiers.record(entry), MISS), "miss"
        tier = "l1" if entry.place is MAIN or entry.place is WINDOW else "l2"
        try:
            answer = entry.record, self._tiers.take(entry)
        except DecodeError:
            self._counts.decode_errors += 1
            raise
        self._counts.l2_hits += tier == "l2"
        return answer, tier

    async def _far(
        self,
        path: bytes,
        keys: Sequence[str],
        use: Callable[[bytes, str, Record | None, bool], Any],
        out: dict[str, Any],
    ) -> None:
        """Ask the store, and `use` each record in the same turn in which it is known to be current."""
        engine = self._engine
        watches = self._watches
        retried = False
        while keys:
            session = engine.session
            if session is None or not session.serves():
                session = await engine.lifecycle.ready()
            deltas = engine.buffer.deltas
            watching = [watches.add(path, key) for key in keys]
            try:
                found = await session.fetcher.read([(path, key) for key in keys])
            finally:
                for watch in watching:
                    watches.remove(watch)
            keys = []
            for watch in watching:
                key = watch.key
                stored = found.get((path, key))
                record = overlay(deltas, path, key, stored)
                if not watch.broken:
                    out[key] = use(path, key, record, True)
                elif (queued := overlay(engine.buffer.deltas, path, key)) is not UNKNOWN:
                    out[key] = use(path, key, queued, False)
                elif retried and record is stored:  # true at some moment of this call, which must end some time
                    out[key] = use(path, key, record, False)
                else:
                    keys.append(key)
            retried = True

    def _deliver(self, path: bytes, key: str, record: Record | None, admit: bool) -> Answer:
        if record is None or record.expires <= self._engine.clock():
            self._counts.misses += 1
            return self._note(path, key, record, admit and record is None), MISS
        value = self.decode(record.data)
        self._counts.l3_hits += 1
        if admit:
            self._tiers.put(path, key, record, value, decoded=True)
        return record, value

    def _note(self, path: bytes, key: str, record: Record | None, admit: bool) -> Record | None:
        if admit and record is None:
            self._tiers.put_absent(path, key)
        elif admit and record is not None and record.expires > self._engine.clock():
            self._tiers.put(path, key, record)
        return record

    def decode(self, data: bytes) -> Any:
        try:
            return self._engine.codec.decode(data)
        except DecodeError:
            self._counts.decode_errors += 1
            raise
