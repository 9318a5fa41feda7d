"""The store protocol in a schema of a PostgreSQL database."""

import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any
from zlib import crc32

from ..._codec import paths
from ..._model import NEVER, Address, Candidate, Commit, FeedPage, Following, Item, LogPage, Record, Rewrite
from ...errors import ClosedError, StoreError
from ..changes import unpack_records
from ..keyuse import KeyUse, Ring, pack_ring, unpack_ring
from ..protocol import unpack_tags
from ..servers.pool import Pool
from ..servers.shard_commits import Outcome, ShardCommit, Sweep, Verdict, sealed, unsealed
from ..servers.store import PAGE_BYTES, Rows, ServerStore
from ..servers.urls import ServerURL
from . import steps
from .connection import Connection

TRIM_EVERY = 30.0  # seconds. A record stays in the feed for one to two of these

_SCHEMA = re.compile(r"@(?=[.;])")
_RECORD = "part || rest, version, expires, importance, stale, tags, rank"
_LAST = 2**63 - 1
_COMMIT = """SELECT verdict, numbers::text[], behind FROM @.commit(
    $1, $2, $3, $4, $5::text::int[], $6, $7, $8, $9, $10, $11::text::int[],
    $12::text::text[], $13::text::bytea[], $14::text::bytea[], $15::text::int[], $16::text::bigint[],
    $17::text::bigint[], $18::text::float8[], $19::text::float8[], $20::text::float8[], $21::text::float8[],
    $22::text::bytea[], $23::text::int[], $24::text::int[], $25, $26, $27, $28)"""


def _record(row: Any) -> tuple[Address, Record]:
    address, version, expires, importance, stale, tags, rank, value = row[:8]
    record = Record(unsealed(value or b""), version, expires, importance, stale, unpack_tags(tags), rank)
    return paths.address_of(address), record


class PostgresStore(ServerStore):
    """A `Backend` in a PostgreSQL schema."""

    def __init__(self, url: ServerURL) -> None:
        super().__init__(url)
        self._pool: Pool[Connection] | None = None

    async def _fetch(
        self, verb: str, sql: str, *arguments: Any, script: bool = False, more_time: float = 0
    ) -> list[Any]:
        if self._pool is None:
            raise ClosedError("the memory was closed during this call")
        sql = _SCHEMA.sub(f'"{self.url.prefix}"', sql)
        with self.failing_to(verb):
            writes, given = verb == "write to", None if script else arguments
            return await self._pool.run(lambda db: db.fetch(sql, given, writes), writes, more_time)

    async def _open(self) -> Any:
        self._pool = Pool(lambda: Connection.open(self.url), self.url.timeout)
        ((version, fsync, standby, exists, isolation),) = await self._fetch(
            "open",
            """SELECT current_setting('server_version_num')::int, current_setting('fsync')::boolean,
                      pg_is_in_recovery(), to_regclass('@.epoch') IS NOT NULL,
                      current_setting('transaction_isolation')""",
        )
        if version < 130000:
            raise StoreError("it needs PostgreSQL 13 or newer")
        if isolation != "read committed":
            raise StoreError("its role needs default_transaction_isolation = 'read committed'")
        if standby:
            raise StoreError("the server is a standby; connect to the primary")
        if not (fsync or self.url.allow_data_loss):
            raise StoreError("the server has fsync off; turn it on, or add allow_data_loss=1 to the URL")
        if not exists and self.may_create:
            await self._create()
        self.check_format(
            (await self._fetch("open", "SELECT format FROM @.meta"))[0][0] if exists or self.may_create else None
        )
        return (await self.read_feed(("1:1:", ""), 0)).position

    async def _create(self) -> None:
        here = files(__package__)
        definition = "".join((here / name).read_text("utf-8") for name in ("schema.sql", "commit.sql"))
        # Creating a schema that exists needs a privilege that its owner may lack. Catalogs are queried, and not looked
        # up in, because their caches may not yet show what the lock's last holder made.
        script = f"""
            SELECT pg_advisory_xact_lock({crc32(self.url.prefix.encode())});
            DO $outer$ BEGIN
                IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{self.url.prefix}') THEN
                    CREATE SCHEMA @;
                END IF;
                IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = '{self.url.prefix}' AND tablename = 'epoch')
                THEN
                    EXECUTE $definition${definition}$definition$;
                END IF;
            END $outer$"""
        await self._fetch("open", script, script=True)

    async def _disconnect(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            await pool.close()
        await Connection.finish_cancelling()

    def abandon(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.abandon()

    async def _leave(self, writer: int) -> None:
        await self._fetch("close", "UPDATE @.writers SET ring = NULL WHERE id = $1", writer)

    async def _deliver(self, commit: Commit, parts: dict[int, ShardCommit], outcomes: dict[int, Outcome]) -> None:
        part = parts[0]
        locks, columns = steps.arguments(part)
        arguments = (
            *(commit.writer, commit.number, pack_ring(commit.ring), self._noted, locks),
            *(commit.seen if part.guards else ("", "")),
            *(part.guard_marks(), min(commit.claim, 2.0), *columns, *part.record(), part.dropped()),
        )
        ((verdict, numbers, behind),) = await self._fetch("write to", _COMMIT, *arguments, more_time=part.more_time())
        outcomes[0] = Outcome(Verdict(verdict), list(map(int, numbers)), behind)

    async def read(self, addresses: Sequence[Address]) -> dict[Address, Record]:
        if len(addresses) == 1:
            sql = f"SELECT {_RECORD}, value FROM @.entries WHERE part = $1 AND rest = $2"
            return dict(map(_record, await self._fetch("read", sql, *steps.place(addresses[0]))))
        # The LIMIT makes it a look-up for each address, whatever the statistics say.
        sql = f"""SELECT found.* FROM unnest($1::text::bytea[], $2::text::bytea[]) AS wanted (p, r),
                  LATERAL (SELECT {_RECORD}, value FROM @.entries WHERE part = p AND rest = r LIMIT 1) AS found"""
        places = list(map(steps.place, addresses))
        return dict(map(_record, await self._fetch("read", sql, [p for p, _ in places], [r for _, r in places])))

    async def _range(self, logs: bool, under: bytes, low: bytes, high: bytes, limit: int, values: bool) -> Rows:
        bounds = *steps.place_of_bound(low), *steps.place_of_bound(high)
        # Given only the rows' comparisons, the index would be read to the end of the part.
        where = "part = $1 AND part = $3 AND rest >= $2 AND rest < $4"
        if bounds[0] != bounds[2]:
            where = "(part, rest) >= ($1, $2) AND (part, rest) < ($3, $4)"
        columns = "part || rest, 0, expires, 0, 0, NULL, NULL" if logs else _RECORD
        sql = (
            f"SELECT {columns}, NULL FROM @.{'logs' if logs else 'entries'} WHERE {where} ORDER BY part, rest LIMIT $5"
        )
        if values:
            sql = f"""SELECT {_RECORD}, value, total FROM (
                          SELECT *, sum(length(value)) OVER (ORDER BY part, rest) AS total FROM @.entries
                          WHERE {where} ORDER BY part, rest LIMIT $5) AS page
                      WHERE total - length(value) <= {PAGE_BYTES} ORDER BY part, rest"""
        rows = await self._fetch("read", sql, *bounds, limit)
        return list(map(_record, rows)), len(rows) == limit or bool(values and rows and rows[-1][8] > PAGE_BYTES)

    async def read_log(
        self, address: Address, writer: int, limit: int, after: int = 0, before: int | None = None, reverse: bool = True
    ) -> LogPage:
        order = "ORDER BY position DESC" if reverse else "ORDER BY position"
        sql = f"""SELECT issued, coalesce((SELECT number FROM @.writers WHERE id = $4), 0), size, expires, version,
                      position, value
            FROM @.shards LEFT JOIN @.logs ON part = $1 AND rest = $2 LEFT JOIN LATERAL (
                SELECT position, value FROM @.items WHERE part = $1 AND log = logs.id
                AND position > $5 AND position < $6 {order} LIMIT $7) AS page ON true
            WHERE shards.id = $3 {order}"""
        bounds = min(after, _LAST), min(_LAST if before is None else before, _LAST), min(limit, _LAST)
        rows = await self._fetch("read", sql, *steps.place(address), steps.lock_of(address[0]), writer, *bounds)
        issued, applied, size, expires, version, _, _ = rows[0]
        if version is None:
            return LogPage([], 0, NEVER, 0, issued, applied)
        items = [Item(unsealed(value), at) for *_, at, value in rows if at is not None]
        return LogPage(items, size, expires, version, issued, applied)

    async def read_feed(self, position: Any, writer: int, following: Following | None = None) -> FeedPage:
        while True:
            sql = """SELECT snapshot, epoch, applied, records IS NOT NULL, record
                     FROM @.news($1, $2, $3) LEFT JOIN unnest(records) AS record ON true"""
            rows = await self._fetch("read", sql, *position, writer)
            snapshot, epoch, applied, whole, _ = rows[0]
            records = [row[4] for row in rows if row[4] is not None] if whole else None
            if epoch is not None:
                return FeedPage((snapshot, epoch), unpack_records(records), applied)
            await self._fetch("read", "SELECT @.renew_epoch()")

    async def _expired(self, before: float, limit: int) -> list[Sweep]:
        sql = """(SELECT part || rest, false FROM @.entries WHERE expires < 'infinity' AND expires + stale <= $1
                  ORDER BY expires + stale LIMIT $2) UNION ALL
                 (SELECT part || rest, true FROM @.logs WHERE expires < 'infinity' AND expires <= $1
                  ORDER BY expires LIMIT $2)"""
        rows = await self._fetch("read", sql, before, limit)
        return [Sweep(paths.address_of(address), is_log, before) for address, is_log in rows]

    async def _used_bytes(self) -> int:
        """It is asked for about once a second, which is also when the feed is trimmed, if that is due."""
        rows = await self._fetch("read", "SELECT (SELECT sum(bytes) FROM @.shards), @.trim_feed($1)", TRIM_EVERY)
        return int(rows[0][0])

    async def candidates(self, limit: int) -> list[Candidate]:
        sql = """SELECT part || rest, version, rank, length(value) FROM @.entries WHERE rank IS NOT NULL
                 ORDER BY rank LIMIT $1"""
        rows = await self._fetch("read", sql, limit)
        return [Candidate(*paths.address_of(at), version, rank, size, size + 150) for at, version, rank, size in rows]

    async def _records_naming(self, path: bytes) -> list[tuple[Any, bytes]]:
        sql = "SELECT xid::text, writer, changes FROM @.feed WHERE position($1::bytea IN changes) > 0"
        return [((xid, writer), changes) for xid, writer, changes in await self._fetch("scrub", sql, path)]

    async def _replace_records(self, changed: Sequence[tuple[Any, bytes, bytes]]) -> None:
        # Locked in order, so that two erasures cannot deadlock.
        sql = """UPDATE @.feed SET changes = chosen.new FROM (
                     SELECT xid, writer, new FROM unnest($1::text::text[], $2::text::bigint[], $3::text::bytea[],
                         $4::text::bytea[]) AS given (x, w, old, new)
                     JOIN @.feed ON xid = x::xid8 AND writer = w AND changes = old
                     ORDER BY xid, writer FOR UPDATE OF feed) AS chosen
                 WHERE (feed.xid, feed.writer) = (chosen.xid, chosen.writer)"""
        await self._fetch("scrub", sql, *zip(*((*at, old, new) for at, old, new in changed), strict=True))

    async def _key_use(self) -> tuple[KeyUse, int]:
        ((keys, generation),) = await self._fetch("read", "SELECT keys, generation FROM @.meta")
        return KeyUse.unpack(keys), generation

    async def swap_key_use(self, old: KeyUse, new: KeyUse) -> bool:
        # With every lock, so that no commit that saw the old record is still under way.
        sql = """UPDATE @.meta SET keys = $2, generation = generation + 1 WHERE keys = $1
                 AND (SELECT count(*) FROM (SELECT FROM @.shards ORDER BY id FOR NO KEY UPDATE) AS locked) > 0
                 RETURNING true"""
        return bool(await self._fetch("write to", sql, old.pack(), new.pack()))

    async def rings_in_use(self, within: float) -> list[Ring]:
        sql = "SELECT ring FROM @.writers WHERE ring IS NOT NULL AND seen > now() - make_interval(secs => $1)"
        return [unpack_ring(ring) for (ring,) in await self._fetch("read", sql, within)]

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> None:
        rows = [(*steps.place(each.address), each.position, sealed(each.old), sealed(each.new)) for each in rewrites]
        locks = list({steps.lock_of(each.address[0]) for each in rewrites})
        sql = """SELECT @.rewrite($1::text::int[], $2::text::bytea[], $3::text::bytea[], $4::text::bigint[],
                                  $5::text::bytea[], $6::text::bytea[])"""
        await self._fetch("write to", sql, locks, *zip(*rows, strict=True))
