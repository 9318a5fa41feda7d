"""The store protocol in terms of the few things that a server has to do its own way."""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from time import monotonic
from typing import Any, Self

from ..._codec import paths
from ..._model import NEVER, Address, Commit, Committed, Conflict, Erasure, Record, Survey
from ..._threads.hosting import Host
from ..._threads.waiting import closed_meanwhile
from ...errors import EncryptionKeyError, OutcomeUnknownError, StoreError
from ..keyuse import PLAIN, KeyUse, Ring
from ..protocol import lineage_digests
from . import clocks
from .shard_commits import Outcome, ShardCommit, Sweep, Verdict, shard_commit
from .urls import ServerURL

PAGE_BYTES = 2**20

Rows = tuple[list[tuple[Address, Record]], bool]  # and whether more may follow

_PAGE = 512
_CLOCK_TRIES = 8
_READ_CLOCK_EVERY = 5.0
# The calls that may come from any thread or loop. The connections are bound to the loop that opened the store.
_HOSTED = (
    *("read", "scan", "count", "children", "tagged", "log_names", "read_log", "read_feed", "erasures", "survey"),
    *("candidates", "forget", "walk", "walk_logs", "key_use", "swap_key_use", "rings_in_use", "rewrite", "check"),
    *("commit", "sync"),
)


class ServerStore(ABC):
    """The part of a `Backend` that all servers share. A *shard* is what one request can change atomically."""

    shared = selective = True
    reads_in_turn = False
    largest_commit: float = 256 * 2**20  # half of what Redis takes as one argument
    usual_commit: float = NEVER
    swept_at_once = 500  # entries, beside those that keep up with a commit's own writes
    file: str | None = None
    held_up = False

    def __init__(self, url: ServerURL) -> None:
        self.url = url
        self.name = url.name
        self.shards = 1
        self.may_create = True
        self._writer = 0
        self._noted = 0  # the generation of the record of keys that is known to have ours
        self._readings: dict[int, clocks.Reading] = {}  # of each shard's clock
        self.clock = clocks.ServerClock()
        self._host: Host | None = None
        for name in _HOSTED:
            setattr(self, name, partial(self._on_own_loop, getattr(self, name)))

    async def _on_own_loop(self, method: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        if (host := self._host) is None:
            raise closed_meanwhile()
        return await host.call(method, *args)

    def for_child(self) -> Self:
        child = type(self)(ServerURL(self.url.given))
        child.clock = self.clock
        return child

    def shard_of(self, path: bytes) -> int:
        return 0 if self.shards == 1 else paths.shard_number(path) % self.shards

    @contextmanager
    def failing_to(self, verb: str) -> Iterator[None]:
        try:
            yield
        except EncryptionKeyError:
            raise
        except StoreError as error:
            raise self.failure(verb, error) from None

    def failure(self, verb: str, error: Exception) -> Exception:
        """Return the error with a message that names the store and hides its password."""
        if str(error).startswith("cannot "):
            return error
        return type(error)(f"cannot {verb} the store {self.url.name}: {self.url.hide(str(error))}")

    @property
    def erasure_margin(self) -> float:
        """Return the seconds by which another process may take an erasure for later than it was.

        Other workers' round trips are taken to be about as long as ours.
        """
        return clocks.MARGIN + min((each.round_trip for each in self._readings.values()), default=0.0)

    async def open(self, ring: Ring = (PLAIN,)) -> Any:
        self._noted, self._host = 0, Host()
        try:
            with self.failing_to("open"):
                position = await self._open()
                self._readings = {}
                await self._read_clock()
            (await self.key_use()).check(ring)
            return position
        except BaseException:
            await self._let_go()
            raise

    async def _read_clock(self) -> None:
        """Read the servers' time, and adjust the store's clock to it.

        All workers go by the first shard that is up, since a cluster's nodes have clocks of their own.
        """
        asked = monotonic()
        await self._read_erasures(dict.fromkeys(range(self.shards), b""), NEVER, 0, live=True)
        self.clock.adjust(self._readings[min(n for n, each in self._readings.items() if each.asked >= asked)])

    async def close(self) -> None:
        try:
            if self._writer:
                with suppress(StoreError, TimeoutError):
                    async with asyncio.timeout(1):
                        await self._leave(self._writer)
        finally:
            self._writer = 0
            await self._let_go()

    async def _let_go(self) -> None:
        host, self._host = self._host, None
        if host is not None:
            await host.close()
        await self._disconnect()

    async def commit(self, commit: Commit) -> Committed | Conflict:
        with self.failing_to("write to"):
            tidy = commit.tidy
            most = self.swept_at_once + 2 * len(commit.ops)
            sweeps = (
                [] if tidy is None else await self._expired(tidy.expired_before, min(tidy.limit, most), commit.shard)
            )
            part = shard_commit(commit, sweeps, self.shard_of)
            if part.is_empty() and not (commit.sync and self._needs_sync(commit.shard)):
                return Committed((), None)
            outcome = await self._deliver_until_taken(commit, part)
            if outcome.verdict is Verdict.APPLIED:
                return Committed(outcome.numbers, None, outcome.receipt)
            return await self._conflict(commit, part, outcome)

    async def _deliver_until_taken(self, commit: Commit, part: ShardCommit) -> Outcome:
        self._writer, waited = commit.writer, False
        try:
            while True:
                outcome = await self._deliver(commit, part)
                if outcome.verdict is Verdict.UNKNOWN_KEY:
                    waited = False
                    self._noted = await self._note_key(commit.ring)
                elif outcome.verdict is Verdict.WAIT:
                    waited = True
                    await asyncio.sleep(random.uniform(0.001, 0.004))
                else:
                    return outcome
        except StoreError as error:
            if waited:  # a shard that said to wait may yet apply a copy that was delayed
                raise OutcomeUnknownError(*error.args) from None
            raise

    async def _note_key(self, ring: Ring) -> int:
        """Add the ring's first key to the record of keys if need be, and return that record's generation."""
        while True:
            use, generation = await self._key_use()
            if (changed := use.written_with(ring)) is None:
                return generation
            with suppress(OutcomeUnknownError):  # about this record, and not about the commit
                await self.swap_key_use(use, changed)

    async def _conflict(self, commit: Commit, part: ShardCommit, outcome: Outcome) -> Conflict:
        """Find out what the refused commit should have expected."""
        expected, entries = [*part.expected, *part.expected_logs], len(part.expected)
        wrong = [expected[number][0] for number in outcome.numbers if number < entries]
        wrong_logs = [expected[number][0] for number in outcome.numbers if entries <= number < len(expected)]
        stored = await self.read(wrong) if wrong else {}
        erasures: Sequence[Erasure] = ()
        if outcome.erased:
            erasures = await self._read_erasures({commit.shard: part.lineage()}, commit.issued, commit.writer, False)
        return Conflict({at: stored.get(at) for at in wrong}, wrong_logs, outcome.behind, erasures)

    def _erasure_check(self, commit: Commit, part: ShardCommit) -> tuple[int, int, bytes, bytes]:
        """Return what a shard needs to look for erasures: `clocks.horizon`, the lineage, and the marks heeded."""
        return *clocks.horizon(self._readings.get(commit.shard), commit.issued), part.lineage(), b"".join(commit.heeded)

    async def erasures(self, written: Collection[bytes], since: float, writer: int) -> list[Erasure]:
        by_shard: dict[int, list[bytes]] = {}
        for path in written:
            by_shard.setdefault(self.shard_of(path), []).append(path)
        lineages = {shard: b"".join(lineage_digests(some)) for shard, some in by_shard.items()}
        try:
            return await self._read_erasures(lineages, since, writer, live=True)
        except StoreError:
            if self.shards == 1:
                raise
            return []  # those shards are down, and each refuses the commit when it is back

    async def _read_erasures(self, lineages: dict[int, bytes], since: float, writer: int, live: bool) -> list[Erasure]:
        """Read the shards' clocks too, and again if a round trip was too slow to place what was found."""
        found: dict[bytes, float] = {}
        for _ in range(_CLOCK_TRIES):
            asked = monotonic()
            questions = {n: (*clocks.horizon(self._readings.get(n), since), each) for n, each in lineages.items()}
            answers = await self._erasure_marks(questions, writer, live)
            answered = monotonic()
            for shard, (now, marks) in answers.items():
                reading = self._readings[shard] = clocks.Reading(now, asked, answered)
                for mark in marks:
                    moment = reading.moment_of(int.from_bytes(mark[paths.DIGEST_BYTES :], "big"))
                    found[mark] = min(moment, found.get(mark, NEVER))
            if not found or answered - asked < clocks.MARGIN:
                break
        return [Erasure(*each) for each in found.items()]

    async def scan(
        self, path: bytes, prefix: str, after: str | None, limit: int, values: bool
    ) -> tuple[list[tuple[str, Record]], bool]:
        start = paths.order((path, prefix))
        low = start if after is None else paths.order((path, after)) + b"\0"
        rows, more = await self._range(False, path + b"\0", low, start + paths.END, limit, values)
        return [(key, record) for (_, key), record in rows], more

    async def count(self, path: bytes, prefix: str, now: float) -> int:
        total, after, more = 0, None, True
        while more:
            page, more = await self.scan(path, prefix, after, 4 * _PAGE, False)
            total += sum(record.expires > now for _, record in page)
            after = page[-1][0] if page else None
        return total

    async def children(self, path: bytes, after: bytes | None, limit: int, now: float) -> list[bytes]:
        found: set[bytes] = set()
        for logs in (False, True):
            low, more = path + (b"\1" if after is None else after + paths.END), True
            own: set[bytes] = set()
            while more and len(own) < limit:
                rows, more = await self._range(logs, path, low, path + paths.END, _PAGE // 4, False)
                live = (at for (at, _), record in rows if record.expires > now and paths.BOOKKEEPING not in at)
                own.update(paths.child_towards(path, at) for at in live)
                if rows:  # skip the rest of a child that is known to be occupied
                    last = paths.child_towards(path, rows[-1][0][0])
                    low = path + last + paths.END if last in own else paths.order(rows[-1][0]) + b"\0"
            found |= own
        return sorted(found)[:limit]

    async def tagged(self, path: bytes, tag: str, after: bytes | None) -> tuple[list[bytes], bytes | None]:
        rows, more = await self._range(False, path, after or path, path + paths.END, 2 * _PAGE, False)
        found = list(dict.fromkeys(at for (at, _), record in rows if tag in record.tags))
        return found, paths.order(rows[-1][0]) + b"\0" if more else None

    async def log_names(self, path: bytes, after: str | None, limit: int) -> list[str]:
        low = paths.order((path, after or "")) + b"\0"
        names, more = list[str](), True
        while more and len(names) < limit:
            rows, more = await self._range(True, path + b"\0", low, path + b"\1", limit - len(names), False)
            names += [name for (_, name), _ in rows]
            low = paths.order(rows[-1][0]) + b"\0" if rows else low
        return names

    async def walk(self, path: bytes, after: Address | None) -> list[tuple[Address, Record]]:
        low = path if after is None else paths.order(after) + b"\0"
        return (await self._range(False, path, low, path + paths.END, _PAGE, True))[0]

    async def walk_logs(self, path: bytes, after: Address | None) -> list[Address]:
        low = path if after is None else paths.order(after) + b"\0"
        return [address for address, _ in (await self._range(True, path, low, path + paths.END, _PAGE, False))[0]]

    async def survey(self, expired_before: float) -> Survey:
        if not expired_before:  # someone is only looking
            return Survey(*await self._used_bytes(), False, False)
        if self.clock.age > _READ_CLOCK_EVERY:
            await self._read_clock()
        return await self._survey(expired_before)

    async def sync(self, shard: int) -> object:
        """Do nothing, since only a server that gives receipts is asked to sync."""
        return None

    async def scrub(self, erased: Sequence[bytes] | None, clock: Callable[[], float]) -> None:  # noqa: B027
        """Do nothing, since the server's files and logs are its own affair."""

    async def key_use(self) -> KeyUse:
        return (await self._key_use())[0]

    async def backup(self, target: str) -> None:
        raise StoreError("backup is for SQLite stores; use the server's own tools, or export")

    async def check(self) -> list[str]:
        return []

    async def shrink(self) -> bool:
        return False

    def _needs_sync(self, shard: int) -> bool:
        """Tell whether a durable commit must go to the shard even if it is empty.

        That is so for a server that does not sync every commit anyway.
        """
        return False

    @abstractmethod
    async def _open(self) -> Any:
        """Make anew all state that belongs to an event loop, connect, and return the feed's position."""

    @abstractmethod
    async def _disconnect(self) -> None: ...

    @abstractmethod
    async def _leave(self, writer: int) -> None: ...

    @abstractmethod
    async def _deliver(self, commit: Commit, part: ShardCommit) -> Outcome:
        """Have the commit's shard apply it atomically.

        A shard first looks at the writer's last applied and last refused numbers, and answers a repeat as it did
        before. It answers UNKNOWN_KEY if its record of keys is newer than `_noted`, and WAIT if another writer has a
        claim. It answers REFUSED if an expectation is wrong, if a feed record after `commit.seen` carries one of
        `guard_marks()`, or if `_erasure_check` finds a mark; it then notes `commit.claim`. Otherwise it applies the
        operations and the upkeep, leaves a mark for each erasure, adds `record()` and `dropped()` to its feed, and
        notes the number.
        """

    @abstractmethod
    def read(self, addresses: Sequence[Address]) -> Awaitable[dict[Address, Record]]: ...

    @abstractmethod
    async def _range(self, logs: bool, under: bytes, low: bytes, high: bytes, limit: int, values: bool) -> Rows:
        """Return entries, or logs as records with only an expiry, from `low` up to `high`. All start with `under`."""

    @abstractmethod
    async def _expired(self, before: float, limit: int, shard: int | None = None) -> list[Sweep]: ...

    @abstractmethod
    async def _survey(self, expired_before: float) -> Survey:
        """Answer the sweeper, which asks about once a second, and do any upkeep of the server's own."""

    @abstractmethod
    async def _used_bytes(self) -> tuple[int, int]:
        """Return the bytes that all entries and logs take, and those that the evictable entries take."""

    @abstractmethod
    async def _erasure_marks(
        self, questions: dict[int, tuple[int, int, bytes]], writer: int, live: bool
    ) -> dict[int, tuple[int, list[bytes]]]:
        """Ask shards for their time, and for other writers' marks after a horizon whose digest is in a lineage.

        With `live`, shards that are down are left out.
        """

    @abstractmethod
    async def _key_use(self) -> tuple[KeyUse, int]:
        """Return the record of keys with its generation, which every swap raises."""

    @abstractmethod
    async def swap_key_use(self, old: KeyUse, new: KeyUse) -> bool: ...
