"""The store protocol under a prefix of a Redis or Valkey server's keys."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..._codec import paths
from ..._model import NEVER, Address, Candidate, Commit, FeedPage, Following, Item, LogPage, Record, Rewrite
from ...errors import ClosedError
from ..changes import unpack_records
from ..keyuse import KeyUse, Ring, pack_ring, unpack_ring
from ..protocol import first_positions
from ..servers.shard_commits import Outcome, ShardCommit, Sweep, Verdict, sealed, unsealed
from ..servers.store import PAGE_BYTES, Rows, ServerStore
from ..servers.urls import ServerURL
from . import fields
from .fields import eight, entry_field, log_field, pack
from .router import Request, Router, script

FEED_BYTES = 8 * 2**20  # shared out among the shards

_WRITERS_KEPT = 7 * 86400
_META, _DATA, _EXPIRY = 0, 1, 3


class RedisStore(ServerStore):
    """A `Backend` on a Redis server or cluster."""

    def __init__(self, url: ServerURL) -> None:
        super().__init__(url)
        self._may_evict = url.flag("allow_eviction")
        self._shards_if_new = int(url.number("shards", 12 if url.scheme.endswith("+cluster") else 1, 1, 256))
        self.shards = 0  # not known before it is open
        self._connected: Router | None = None
        self._unsynced: set[int] = set()

    @property
    def _router(self) -> Router:
        if self._connected is None:
            raise ClosedError("the memory was closed during this call")
        return self._connected

    async def _call(self, requests: Mapping[int, Request], verb: str = "read") -> dict[int, Any]:
        replies: dict[int, Any] = {}
        with self.failing_to(verb):
            await self._router.call(requests, replies, verb == "write to", verb == "write to")
        return replies

    async def _query(self, arguments: Mapping[int, tuple[Any, ...]], verb: str = "read") -> dict[int, Any]:
        run = script("queries.lua", "no-writes" if verb == "read" else "allow-oom")
        return await self._call({shard: (run, pack(*each)) for shard, each in arguments.items()}, verb)

    async def _query_all(self, *arguments: Any, verb: str = "read", under: bytes = paths.ROOT) -> dict[int, Any]:
        return await self._query(dict.fromkeys(self._shards_under(under), arguments), verb)

    def _shards_under(self, start: bytes) -> Iterable[int]:
        """`start` is a path, or with a further zero byte, the start of its own keys."""
        path = start[:-1] if start == b"\0" or start.endswith(b"\0\0") else start
        return range(self.shards) if path == start and paths.spans_partitions(path) else (self.shard_of(path),)

    async def _open(self) -> Any:
        self._connected = Router(self.url, self._may_evict)
        found, shards = (await self._query({0: ("open", self._shards_if_new, self.may_create)}, "open"))[0]
        self.check_format(found and int(found))
        self.shards = int(shards)
        self._router.spread(self.shards)
        if self.may_create and self.shards > 1:
            await self._query_all("open", self.shards, True, verb="open")
        return (await self.read_feed(((0, b""),) * self.shards, 0)).position

    async def _disconnect(self) -> None:
        router, self._connected = self._connected, None
        if router is not None:
            await router.close()

    def abandon(self) -> None:
        router, self._connected = self._connected, None
        if router is not None:
            router.abandon()

    async def _leave(self, writer: int) -> None:
        await self._query_all("leave", eight(writer), _WRITERS_KEPT, verb="close")

    def _add_what_a_sync_needs(self, commit: Commit, parts: dict[int, ShardCommit]) -> None:
        if commit.sync:
            for shard in self._unsynced & self._router.lazy_shards:
                parts.setdefault(shard, ShardCommit())

    async def _deliver(self, commit: Commit, parts: dict[int, ShardCommit], outcomes: dict[int, Outcome]) -> None:
        requests: dict[int, Request] = {}
        for shard, part in parts.items():
            argument = pack(
                *(eight(commit.writer), commit.number, pack_ring(commit.ring), self._noted),
                *(commit.seen[shard] if part.guards else (0, "")),
                *(part.guard_marks(), min(commit.claim, 2.0), fields.expectations(part), fields.steps(part)),
                *(fields.feed_record(commit.writer, *part.record()), fields.feed_record(0, part.dropped())),
                *(FEED_BYTES // self.shards, self.shards),
            )
            requests[shard] = script("commit.lua", "allow-oom" if fields.only_removes(part) else ""), argument
        replies: dict[int, Any] = {}
        self._unsynced.update(parts)
        try:
            await self._router.call(
                requests, replies, True, commit.sync, sum(map(ShardCommit.more_time, parts.values()))
            )
        finally:
            for shard, (verdict, numbers, behind) in replies.items():
                if verdict == Verdict.APPLIED:
                    numbers = first_positions(parts[shard].ops, numbers[0])
                    if commit.sync:
                        self._unsynced.discard(shard)
                outcomes[shard] = Outcome(Verdict(verdict), numbers, bool(behind))

    async def read(self, addresses: Sequence[Address]) -> dict[Address, Record]:
        wanted: dict[int, list[Address]] = {}
        for address in addresses:
            wanted.setdefault(self.shard_of(address[0]), []).append(address)
        keys = self._router.keys
        replies = await self._call(
            {n: ("HMGET", keys[n][_DATA], *map(entry_field, each)) for n, each in wanted.items()}
        )
        return {
            address: fields.unpack_record(stored)
            for shard, each in wanted.items()
            for address, stored in zip(each, replies[shard], strict=True)
            if stored is not None
        }

    async def _range(self, logs: bool, under: bytes, low: bytes, high: bytes, limit: int, values: bool) -> Rows:
        kind, spread = b"l" if logs else b"e", len(list(self._shards_under(under)))
        most = limit if spread == 1 else max(16, 2 * limit // spread)
        pages = await self._query_all("range", kind + low, kind + high, most, values, PAGE_BYTES, under=under)
        end = min((page[-2] for page in pages.values() if page[0]), default=None)  # beyond it, a shard may have more
        found = sorted(pair for page in pages.values() for pair in zip(page[1::2], page[2::2], strict=True))
        rows = [
            (
                paths.address_of(field[1:]),
                Record(b"", 0, fields.HEAD.unpack(stored)[3], 0) if logs else fields.unpack_record(stored),
            )
            for field, stored in found[:limit]
            if end is None or field <= end
        ]
        return rows, end is not None or len(found) > limit

    async def read_log(
        self, address: Address, writer: int, limit: int, after: int = 0, before: int | None = None, reverse: bool = True
    ) -> LogPage:
        bounds = (min(each, fields.LARGEST) for each in (min(limit, 2**31), after, 2**62 if before is None else before))
        query = "log", log_field(address), eight(writer), *bounds, reverse
        ((issued, applied, head, *found),) = (await self._query({self.shard_of(address[0]): query})).values()
        if head is None:
            return LogPage([], 0, NEVER, 0, issued, applied)
        _, version, size, expires = fields.HEAD.unpack(head)
        pairs = zip(found[::2], found[1::2], strict=True)
        items = [Item(unsealed(value), int.from_bytes(field[9:], "big")) for field, value in pairs]
        return LogPage(items, size, expires, version, issued, applied)

    async def read_feed(self, position: Any, writer: int, following: Following | None = None) -> FeedPage:
        replies = await self._query({shard: ("news", *each, eight(writer)) for shard, each in enumerate(position)})
        heads, epochs, applied, records = zip(*(replies[shard] for shard in range(len(position))), strict=True)
        whole = None if None in records else [record for each in records for record in each]
        return FeedPage(tuple(zip(heads, epochs, strict=True)), unpack_records(whole), max(applied))

    async def _expired(self, before: float, limit: int) -> list[Sweep]:
        most = -(-limit // self.shards)
        query = "-inf", repr(float(before)), "BYSCORE", "LIMIT", 0, most
        replies = await self._call({n: ("ZRANGE", keys[_EXPIRY], *query) for n, keys in enumerate(self._router.keys)})
        return [Sweep(paths.address_of(f[1:]), f[:1] == b"l", before) for found in replies.values() for f in found]

    async def _used_bytes(self) -> int:
        replies = await self._call({n: ("HGET", keys[_META], "bytes") for n, keys in enumerate(self._router.keys)})
        return sum(int(each or 0) for each in replies.values())

    async def candidates(self, limit: int) -> list[Candidate]:
        found = []
        for page in (await self._query_all("candidates", -(-limit // self.shards))).values():
            for field, header, size in page:
                version, _, _, _, rank, tags, _ = fields.ENTRY.unpack(header)
                footprint = size + (1 + tags) * (2 * len(field) + 150)
                found.append(Candidate(*paths.address_of(field[1:]), version, rank, size, footprint))
        return sorted(found, key=lambda candidate: candidate.rank)

    async def _records_naming(self, path: bytes) -> list[tuple[Any, bytes]]:
        replies = await self._query_all("records_naming", path, under=path)
        return [((shard, position), changes) for shard, found in replies.items() for position, changes in found]

    async def _replace_records(self, changed: Sequence[tuple[Any, bytes, bytes]]) -> None:
        by_shard: dict[int, list[Any]] = {}
        for (shard, position), old, new in changed:
            by_shard.setdefault(shard, []).append((position, old, new))
        await self._query({shard: ("replace_records", each) for shard, each in by_shard.items()}, "scrub")

    async def _key_use(self) -> tuple[KeyUse, int]:
        keys, generation = (await self._call({0: ("HMGET", self._router.keys[0][_META], "keys", "generation")}))[0]
        return KeyUse.unpack(keys or b""), int(generation or 0)

    async def swap_key_use(self, old: KeyUse, new: KeyUse) -> bool:
        """The first shard has the record. The others only know how recently a writer must have looked at it."""
        if generation := (await self._query({0: ("swap_keys", old.pack(), new.pack())}, "write to"))[0]:
            await self._query_all("require_generation", generation, verb="write to")
        return bool(generation)

    async def rings_in_use(self, within: float) -> list[Ring]:
        return [unpack_ring(ring) for found in (await self._query_all("rings", within)).values() for ring in found]

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> None:
        by_shard: dict[int, list[Any]] = {}
        for address, position, old, new in rewrites:
            field = entry_field(address) if position is None else log_field(address)
            by_shard.setdefault(self.shard_of(address[0]), []).append(
                (field, position or False, sealed(old), sealed(new))
            )
        await self._query({shard: ("rewrite", each) for shard, each in by_shard.items()}, "write to")
