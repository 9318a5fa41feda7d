"""The store protocol under a prefix of a Redis or Valkey server's keys."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..._codec import paths
from ..._formats.redis import migrate
from ..._model import (
    FORMAT,
    NEVER,
    Address,
    Append,
    Candidate,
    Commit,
    FeedPage,
    Following,
    Item,
    LogPage,
    Record,
    Rewrite,
    Survey,
    Touch,
)
from ...errors import ClosedError, StoreError
from ..changes import without
from ..keyuse import KeyUse, Ring, pack_ring, unpack_ring
from ..protocol import check_format, first_positions
from ..servers.shard_commits import Outcome, ShardCommit, Sweep, Verdict, sealed, unsealed
from ..servers.store import PAGE_BYTES, Rows, ServerStore
from ..servers.urls import ServerURL
from . import fields, records
from .connection import NOT_DURABLE
from .discovery import Servers
from .feed import FeedReader
from .fields import eight, entry_field, log_field, pack
from .router import FullError, Request, Router
from .scripts import COMMIT, DESCRIBE, MIGRATION, QUERY, REMOVING_COMMIT, UPKEEP
from .shards import Queries, ask, of_all, of_live, worst

FEED_BYTES = 8 * 2**20  # shared out among the shards

_WRITERS_KEPT = 7 * 86400
_TURN = 3  # seconds for which a sweeper that has died keeps the others from sweeping
_SWEPT_AT_ONCE, _LISTED_AT_ONCE = 200, 512  # entries, which take one script a few milliseconds
# Of a server's `maxmemory`. Whatever takes it past that has other programs' keys evicted, and a request counts too.
_EVICTABLE_SHARE, _LARGEST_COMMIT_SHARE, _USUAL_COMMIT_SHARE, _FEED_SHARE = 1 / 4, 1 / 4, 1 / 16, 1 / 32
_FEED_STRETCH = 2**17  # bytes of the feed that are searched for an erased name in one step


class RedisStore(ServerStore):
    """A `Backend` on a Redis server or cluster."""

    swept_at_once = _SWEPT_AT_ONCE

    def __init__(self, url: ServerURL) -> None:
        super().__init__(url)
        self._servers = Servers(url)
        self._shards_if_new = int(url.number("shards", 12 if self._servers.kind == "cluster" else 1, 1, 256))
        self.shards = 0  # not known before it is open
        self._connected: Router | None = None

    @property
    def _router(self) -> Router:
        if self._connected is None:
            raise ClosedError("the memory was closed during this call")
        return self._connected

    async def _query(self, queries: Queries, verb: str = "read", live: bool = False) -> dict[int, Any]:
        """Send each shard its query, and return the answers. With `live`, shards that are down are left out."""
        answers = await ask(self._router, queries, QUERY if verb == "read" else UPKEEP, verb == "write to")
        with self.failing_to(verb):
            return of_live(answers) if live else of_all(answers)

    async def _query_all(
        self, *query: Any, verb: str = "read", under: bytes = paths.ROOT, live: bool = False
    ) -> dict[int, Any]:
        return await self._query(dict.fromkeys(self._shards_under(under), query), verb, live)

    def _shards_under(self, start: bytes) -> Iterable[int]:
        """Return the shards that may hold addresses that begin with `start`.

        `start` is a path, or with a further zero byte, the start of its own keys.
        """
        path = start[:-1] if start == b"\0" or start.endswith(b"\0\0") else start
        return range(self.shards) if path == start and paths.spans_partitions(path) else (self.shard_of(path),)

    async def _open(self) -> Any:
        self._connected = router = Router(self._servers)
        self._sweeper, self._sweeps_made = secrets.randbits(63) + 1, 0  # a writer of its own
        self._making_room = asyncio.Lock()
        self._unanswered: dict[int, Commit] = {}  # each shard's latest, until it has a verdict
        self._turns: set[int] = set()  # the shards where it is our turn to sweep
        self._left_to_others: set[int] = set()
        self._grace: float | None = None  # by how much the sweeper's time is behind the server's
        self._memory: dict[int, float] = {}  # the `maxmemory` of each shard's server, where it has one
        await router.open()
        found, shards, migrating = await self._describe()
        if not found:
            raise StoreError("there is no store under that prefix")
        check_format(int(found))
        self.shards = int(shards)
        router.spread(self.shards)
        if int(found) < FORMAT or migrating:
            await migrate(self._migration_step, self.shards)
        if self.may_create and self.shards > 1:
            await self._query_all("create", self.shards, self._servers.may_evict, verb="open", live=True)
            await self._copy_keys("open")
        if router.has_unproven_server:
            await self._prove_syncs()
        await self._survey_all(0.0)
        self._feed = FeedReader(router, self.shards, self.shard_of, self._servers.may_evict)
        return (await self._feed.read(((0, b""),) * self.shards, 0, None)).position

    async def _migration_step(self, step: str, shards: Sequence[int]) -> dict[int, bool]:
        queries = dict.fromkeys(shards, (step, self._servers.may_evict))
        return of_all(await ask(self._router, queries, MIGRATION, durably=step != "advance"))

    async def _prove_syncs(self) -> None:
        answers = await ask(self._router, dict.fromkeys(range(self.shards), ("sync",)), UPKEEP, durably=True)
        if any("did not sync" in str(each) for each in answers.values() if isinstance(each, StoreError)):
            raise StoreError(NOT_DURABLE)

    async def sync(self, shard: int) -> object:
        return (await self._query({shard: ("sync",)}, "write to"))[shard]

    async def _describe(self) -> Any:
        """Run `describe.lua`. While the first shard is down, the others are found by the URL's number."""
        router, expected = self._router, self._shards_if_new
        answers = await ask(router, {0: ()}, DESCRIBE)
        if isinstance(answers[0], StoreError) and self._servers.kind == "cluster":
            router.spread(expected)
            for each in (await ask(router, dict.fromkeys(range(1, expected), ()), DESCRIBE)).values():
                if not isinstance(each, StoreError) and each[0]:
                    return each
        if of_all(answers)[0][0] or not self.may_create:
            return answers[0]
        return (await self._query({0: ("create", expected, self._servers.may_evict)}, "open"))[0]

    async def _disconnect(self) -> None:
        router, self._connected = self._connected, None
        if router is not None:
            await router.close()

    async def _leave(self, writer: int) -> None:
        more = await self._query_all(
            "leave", eight(writer), _WRITERS_KEPT, eight(self._sweeper), verb="close", live=True
        )
        while left := [shard for shard in more if more[shard]]:
            more = await self._query(dict.fromkeys(left, ("delete_lapsed",)), "close", live=True)

    def _needs_sync(self, shard: int) -> bool:
        return shard in self._router.lazy_shards

    def _room(self, shard: int) -> float:
        """Return the bytes that its evictable entries may take."""
        return _EVICTABLE_SHARE * self._memory.get(shard, NEVER) / self._router.neighbours(shard)

    def _request(self, commit: Commit, part: ShardCommit) -> Request:
        memory = self._memory.get(commit.shard, NEVER)
        coming = 0 if memory == NEVER else fields.evictable_bytes(part)
        feed_bytes = min(FEED_BYTES / self.shards, _FEED_SHARE * memory / self._router.neighbours(commit.shard))
        room = coming > 0 and max(0, int(self._room(commit.shard) - coming))
        return REMOVING_COMMIT if fields.only_removes(part) else COMMIT, pack(
            *(eight(commit.writer), commit.number, pack_ring(commit.ring), b"".join(commit.ring[:1])),
            *(commit.seen[commit.shard] if part.guards else (0, "")),
            *(part.guard_marks(), min(commit.claim, 2.0), fields.expectations(part), fields.steps(part)),
            *(records.record_of(commit.writer, part.ops), records.record_of_upkeep(part)),
            *(int(feed_bytes), self.shards, self._servers.may_evict, room),
            *self._erasure_check(commit, part),
        )

    async def _deliver(self, commit: Commit, part: ShardCommit) -> Outcome:
        shard, request = commit.shard, self._request(commit, part)
        self._unanswered[shard] = commit
        while True:
            reply = (await self._router.call({shard: request}, True, False, part.more_time()))[shard]
            if not (isinstance(reply, FullError) and await self._make_room(shard, fields.evictable_bytes(part))):
                break
        if isinstance(reply, StoreError):
            raise worst([reply])
        self._unanswered.pop(shard, None)
        verdict, numbers, behind, erased, *epoch = reply
        if verdict != Verdict.APPLIED:
            return Outcome(Verdict(verdict), numbers, bool(behind), bool(erased))
        receipt = epoch[0] if commit.sync and self._needs_sync(shard) else None
        return Outcome(Verdict.APPLIED, first_positions(part.ops, numbers[0]), False, receipt=receipt)

    async def _make_room(self, full: int, wanted: int) -> bool:
        """Sweep and evict, since upkeep would queue behind the refused commit. Returns whether there was anything."""
        with suppress(StoreError):
            async with self._making_room:
                hidden = await self._query_all("delete_hidden", b"", verb="sweep", live=True)
                parts: defaultdict[int, ShardCommit] = defaultdict(ShardCommit)
                waiting = (op for commit in self._unanswered.values() for op in commit.ops)
                spared = {(op.path, op.key) for op in waiting if isinstance(op, Touch | Append)}
                before = 0.0 if self._grace is None else self.clock() - self._grace
                for sweep in await self._expired_on(range(self.shards), before, _SWEPT_AT_ONCE * self.shards):
                    if sweep.address not in spared:
                        parts[self.shard_of(sweep.address[0])].sweeps.append(sweep)
                if not parts:
                    found = await self._candidates_on([full]) or await self._candidates_on(range(self.shards))
                    for candidate in _enough(found, wanted + min(self._room(full) / 8, PAGE_BYTES)):
                        parts[self.shard_of(candidate.path)].evict.append(candidate)
                self._sweeps_made += 1
                own = Commit(self._sweeper, self._sweeps_made, (), False, None, ring=())
                requests = {n: self._request(replace(own, shard=n), part) for n, part in parts.items()}
                of_all(await self._router.call(requests))
                return bool(parts) or any(hidden.values())
        return False

    async def read(self, addresses: Sequence[Address]) -> dict[Address, Record]:
        wanted: dict[int, list[Address]] = {}
        for address in addresses:
            wanted.setdefault(self.shard_of(address[0]), []).append(address)
        replies = await self._query({n: ("read", list(map(entry_field, each))) for n, each in wanted.items()})
        return {
            address: fields.unpack_record(stored)
            for shard, each in wanted.items()
            for address, stored in zip(each, replies[shard], strict=True)
            if stored
        }

    async def _range(self, logs: bool, under: bytes, low: bytes, high: bytes, limit: int, values: bool) -> Rows:
        kind, spread = b"l" if logs else b"e", len(list(self._shards_under(under)))
        most = min(_LISTED_AT_ONCE, limit if spread == 1 else max(16, 2 * limit // spread))
        start = kind + low
        while True:
            most_bytes = PAGE_BYTES if values else 4 * PAGE_BYTES
            pages = await self._query_all("range", start, kind + high, most, values, most_bytes, under=under)
            end = min((page[0] for page in pages.values() if page[0]), default=None)  # beyond it, a shard may have more
            pairs = (pair for page in pages.values() for pair in zip(page[1::2], page[2::2], strict=True))
            found = sorted(pair for pair in pairs if end is None or pair[0] <= end)
            if found or end is None:
                break
            start = end + b"\0"  # all of that is hidden
        rows = [
            (
                paths.address_of(field[1:]),
                Record(b"", 0, fields.HEAD.unpack(stored)[3], 0) if logs else fields.unpack_record(stored),
            )
            for field, stored in found[:limit]
        ]
        return rows, end is not None or len(found) > limit

    async def read_log(
        self, address: Address, writer: int, limit: int, after: int = 0, before: int | None = None, reverse: bool = True
    ) -> LogPage:
        bounds = (min(each, fields.LARGEST) for each in (min(limit, 2**31), after, 2**62 if before is None else before))
        query = "log", log_field(address), eight(writer), *bounds, reverse
        ((issued, applied, head, *found),) = (await self._query({self.shard_of(address[0]): query})).values()
        if not head:
            return LogPage([], 0, NEVER, 0, issued, applied)
        _, version, size, expires = fields.HEAD.unpack(head)
        pairs = zip(found[::2], found[1::2], strict=True)
        items = [Item(unsealed(value), int.from_bytes(field[9:], "big")) for field, value in pairs]
        return LogPage(items, size, expires, version, issued, applied)

    async def read_feed(self, position: Any, writer: int, following: Following | None = None) -> FeedPage:
        if self._connected is None:
            raise ClosedError("the memory was closed during this call")
        if following is not None:
            self._writer = writer  # so that closing deletes its set
        with self.failing_to("read"):
            page = await self._feed.read(position, writer, following)
        return page._replace(down={shard: self.failure("read", error) for shard, error in page.down.items()})

    async def _survey(self, expired_before: float) -> Survey:
        """Return the bytes in use and whether there is anything to sweep, taking the turn where there is.

        What has expired counts only where it is our turn to sweep. Taking the turn deletes a hidden batch.
        """
        self._grace = self.clock() - expired_before
        found, me = await self._survey_all(expired_before), eight(self._sweeper)
        untidy = {shard for shard, (_, _, work, *_) in found.items() if work}
        wanted = {shard for shard in untidy if found[shard][3] in (False, me)}
        turns = {shard: ("take_turn", me, _TURN * (shard in wanted)) for shard in wanted | (self._turns & found.keys())}
        taken = await ask(self._router, turns, UPKEEP)
        self._turns = {shard for shard in wanted if taken[shard] is True}
        self._left_to_others = untidy - self._turns
        return Survey(*_total_bytes(found), bool(self._turns), False)

    async def _used_bytes(self) -> tuple[int, int]:
        return _total_bytes(await self._survey_all(0.0))

    async def _survey_all(self, expired_before: float) -> dict[int, Any]:
        found = await self._query_all("survey", float(expired_before), live=True)
        self._memory |= {shard: each[4] or NEVER for shard, each in found.items()}
        least = min(self._memory.values())
        self.largest_commit = min(ServerStore.largest_commit, _LARGEST_COMMIT_SHARE * least)
        self.usual_commit = _USUAL_COMMIT_SHARE * least
        return found

    async def _erasure_marks(
        self, questions: dict[int, tuple[int, int, bytes]], writer: int, live: bool
    ) -> dict[int, tuple[int, list[bytes]]]:
        return await self._query({n: ("erasures", eight(writer), *each) for n, each in questions.items()}, live=live)

    async def _expired(self, before: float, limit: int, shard: int | None = None) -> list[Sweep]:
        shards = set(range(self.shards) if shard is None else [shard]) - self._left_to_others
        with suppress(StoreError):  # the commit that this rides on says what is down
            return await self._expired_on(shards, before, limit) if shards else []
        return []

    async def _expired_on(self, shards: Collection[int], before: float, limit: int) -> list[Sweep]:
        query = "expired", float(before), -(-limit // len(shards))
        replies = await self._query(dict.fromkeys(shards, query), live=True)
        return [Sweep(paths.address_of(f[1:]), f[:1] == b"l", before) for found in replies.values() for f in found]

    async def candidates(self, limit: int) -> list[Candidate]:
        if self._left_to_others:  # what they are sweeping may make room enough
            return []
        return (await self._candidates_on(range(self.shards)))[:limit]

    async def _candidates_on(self, shards: Iterable[int]) -> list[Candidate]:
        found, query = [], ("candidates", _SWEPT_AT_ONCE, 4 * PAGE_BYTES)
        for page in (await self._query(dict.fromkeys(shards, query), live=True)).values():
            for field, header, size in page:
                version, _, _, _, rank, tags, _ = fields.ENTRY.unpack(header)
                footprint = fields.footprint(field, size, tags)
                found.append(Candidate(*paths.address_of(field[1:]), version, rank, size, footprint))
        return sorted(found, key=lambda candidate: candidate.rank)

    async def forget(self, erased: bytes) -> None:
        """Delete what the erasure has hidden and take its names out of the feed, in short steps."""
        for shard in self._shards_under(erased):
            while (await self._query({shard: ("delete_hidden", erased)}, "scrub"))[shard]:
                pass
            after, end = 0, NEVER
            while after < end:
                query = "records_naming", erased, after, _FEED_STRETCH
                found, reached, head = (await self._query({shard: query}))[shard]
                changed = [(at, old, new) for at, old in found if (new := without(old, erased)) != old]
                if not changed or (await self._query({shard: ("replace_records", changed)}, "scrub"))[shard]:
                    after, end = reached, min(end, head)

    async def _key_use(self) -> tuple[KeyUse, int]:
        """Return the record of keys and its generation.

        The record is changed on the first shard. The others have copies, and the newest counts.
        """
        found = await self._query_all("keys", live=True)
        generation, keys = found[max(sorted(found), key=lambda shard: found[shard][0])]
        return KeyUse.unpack(keys), generation

    async def _copy_keys(self, verb: str = "write to", live: bool = True) -> bool:
        """Copy the newest record of keys to the shards, and tell whether every copy is new enough to go by."""
        use, generation = await self._key_use()
        return all((await self._query_all("copy_keys", generation, use.pack(), verb=verb, live=live)).values())

    async def _note_key(self, ring: Ring) -> int:
        generation = await super()._note_key(ring)
        if self.shards > 1 and not (await self._copy_keys("note a key in") or await self._copy_keys("note a key in")):
            raise StoreError("its record of encryption keys is out of reach")
        return generation

    async def swap_key_use(self, old: KeyUse, new: KeyUse) -> bool:
        """Replace the record of keys if it is still `old`, and tell whether it was.

        A shard that is down may miss a new key, and is told later. It must not miss the end of an old one.
        """
        if self.shards > 1:
            await self._copy_keys("note a key in")  # the first shard may have lost the record
        if swapped := (await self._query({0: ("swap_keys", old.pack(), new.pack())}, "write to"))[0]:
            await self._copy_keys(live=set(old.current) <= set(new.current))
        return bool(swapped)

    async def rings_in_use(self, within: float) -> list[Ring]:
        rings, cursors = [], dict.fromkeys(range(self.shards), b"0")
        while cursors:
            pages = await self._query({shard: ("rings", within, cursor) for shard, cursor in cursors.items()})
            rings += [unpack_ring(ring) for found, _ in pages.values() for ring in found]
            cursors = {shard: cursor for shard, (_, cursor) in pages.items() if cursor != b"0"}
        return rings

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> None:
        by_shard: dict[int, list[Any]] = {}
        for address, position, old, new in rewrites:
            field = entry_field(address) if position is None else log_field(address)
            by_shard.setdefault(self.shard_of(address[0]), []).append(
                (field, position or False, sealed(old), sealed(new))
            )
        await self._query({shard: ("rewrite", each) for shard, each in by_shard.items()}, "write to")


def _enough(candidates: Iterable[Candidate], wanted: float) -> Iterator[Candidate]:
    for candidate in candidates:
        yield candidate
        if (wanted := wanted - candidate.footprint) <= 0:
            return


def _total_bytes(surveys: dict[int, Any]) -> tuple[int, int]:
    return sum(each[0] for each in surveys.values()), sum(each[1] for each in surveys.values())
