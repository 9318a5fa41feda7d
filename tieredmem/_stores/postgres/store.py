"""The store protocol in a schema of a PostgreSQL database."""

import re
import secrets
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from ..._codec import paths
from ..._model import (
    FORMAT,
    NEVER,
    Address,
    Candidate,
    Commit,
    FeedPage,
    Following,
    Item,
    LogPage,
    Record,
    Rewrite,
    Survey,
)
from ...errors import ClosedError, OutcomeUnknownError, StoreError
from ..changes import unpack_records, without
from ..keyuse import KeyUse, Ring, pack_ring, unpack_ring
from ..protocol import check_format, make_record
from ..servers.pool import Pool
from ..servers.shard_commits import Outcome, ShardCommit, Sweep, Verdict, sealed, unsealed
from ..servers.store import PAGE_BYTES, Rows, ServerStore
from ..servers.urls import ServerURL
from . import schema, steps
from .connection import CancelledStatementError, Connection, NotPrimaryError
from .hosts import Hosts

TRIM_EVERY = 30.0  # seconds. A record stays in the feed for one to two of these
TURN = 5.0  # seconds after a sweeper's last step before another may take over

_SCHEMA = re.compile(r"@(?=[.;])")
_RECORD = "part || rest, version, expires, importance, stale, notes, rank"
_LAST = 2**63 - 1
_SCRUB_BYTES = 2**18
_COMMIT = f"""CALL @.commit_at_once({FORMAT},
    $1, $2, $3, $4, $5, $6, $7, $8, $9::text::bytea[],
    $10::text::bigint[], $11, $12, $13, $14, $15::text::bigint[], $16, $17, $18::text::int[],
    $19::text::text[], $20::text::bytea[], $21::text::bytea[], $22::text::int[], $23::text::bigint[],
    $24::text::bigint[], $25::text::float8[], $26::text::float8[], $27::text::float8[], $28::text::float8[],
    $29::text::bytea[], $30::text::int[], $31::text::int[], $32,
    $33::text::bigint[], $34::text::bigint[], $35::text::int[], $36::text::int[], $37::text::int[], $38,
    $39, NULL, NULL, NULL, NULL, NULL)"""
_POLL = f"""SELECT snapshot, epoch, horizon, applied, records IS NOT NULL, record FROM @.poll({FORMAT},
    $1, $2, $3::text::bigint[], $4, $5, $6, $7, $8::text::bigint[], $9::text::bigint[], $10::text::bigint[], $11, $12)
    LEFT JOIN unnest(records) record ON true"""
_MIGRATING = 600.0  # seconds. It reads every evictable entry's length


@lru_cache(256)
def _in_schema(sql: str, prefix: str) -> str:
    return _SCHEMA.sub(f'"{prefix}"', sql)


def _record(row: Any) -> tuple[Address, Record]:
    address, *fields, value = row[:8]
    return paths.address_of(address), make_record(unsealed(value or b""), *fields)


class Place(NamedTuple):
    """A position in the feed. `feed.sql` explains the last two."""

    snapshot: str
    epoch: str
    recent: tuple[int, ...] = ()
    horizon: str = "0"


class PostgresStore(ServerStore):
    """A `Backend` in a PostgreSQL schema."""

    def __init__(self, url: ServerURL) -> None:
        super().__init__(url)
        self._hosts = Hosts(url)
        self._pool: Pool[Connection] | None = None
        self._polls = count(1)

    async def _fetch(
        self, verb: str, sql: str, *arguments: Any, script: bool = False, more_time: float = 0
    ) -> list[Any]:
        sql, writes = _in_schema(sql, self.url.prefix), verb == "write to"
        return await self._run(verb, lambda at: at.fetch(sql, None if script else arguments, writes), more_time)

    async def _run(self, verb: str, job: Callable[[Connection], Awaitable[list[Any]]], more_time: float) -> list[Any]:
        """Run `job` on a connection from the pool, and return its rows.

        Raise `OutcomeUnknownError` if a write failed but may have been carried out.
        """
        if self._pool is None:
            raise ClosedError("the memory was closed during this call")
        unanswered, writes = 0, verb == "write to"

        async def attempt(connection: Connection) -> list[Any]:
            nonlocal unanswered
            unanswered += 1
            try:
                return await job(connection)
            except (StoreError, NotPrimaryError):
                unanswered -= 1
                raise

        with self.failing_to(verb):
            try:
                return await self._pool.run(attempt, writes, more_time)
            except StoreError as error:
                if unanswered and writes:
                    raise OutcomeUnknownError(*error.args) from None
                raise

    async def _select(self, sql: str, *arguments: Any) -> list[Any]:
        """Return the rows of a query that only the primary may answer."""
        return await self._fetch("read", f"SELECT * FROM ({sql}) AS answer WHERE @.on_primary()", *arguments)

    async def _open(self) -> Any:
        self._pool = Pool(self._hosts.connect, self.url.timeout, self.url.pool_size)
        self._sweeper_id, self._has_turn = secrets.randbits(63), False
        ((version, fsync, sees_replicas, exists, isolation),) = await self._fetch(
            "open",
            """SELECT current_setting('server_version_num')::int, current_setting('fsync')::boolean,
                      pg_has_role('pg_read_all_stats', 'usage'), to_regclass('@.epoch') IS NOT NULL,
                      current_setting('transaction_isolation')""",
        )
        if version < 130000:
            raise StoreError("it needs PostgreSQL 13 or newer")
        if isolation != "read committed":
            raise StoreError("its role needs default_transaction_isolation = 'read committed'")
        if self.url.replicas and not sees_replicas:
            raise StoreError("with replicas= its role must be able to see them; grant it pg_read_all_stats")
        if not (fsync or self.url.allow_data_loss):
            raise StoreError("the server has fsync off; turn it on, or add allow_data_loss=1 to the URL")
        if not exists and not self.may_create:
            raise StoreError("there is no store under that prefix")
        if not exists:
            await self._fetch("open", schema.creating(self.url.prefix), script=True, more_time=10)
        while (found := await self._format()) < FORMAT:  # release 0.2 may get there first, and stop at format 2
            await self._fetch("open", schema.migrating(self.url.prefix, found), script=True, more_time=_MIGRATING)
        check_format(found)
        return (await self.read_feed(Place("1:1:", ""), 0)).position

    async def _format(self) -> int:
        return int((await self._fetch("open", "SELECT format FROM @.meta"))[0][0])

    async def _disconnect(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            await pool.close()
        await Connection.finish_cancelling()

    async def _leave(self, writer: int) -> None:
        await self._fetch("close", "SELECT @.leave($1, $2)", writer, self._sweeper_id)

    async def _deliver(self, commit: Commit, part: ShardCommit) -> Outcome:
        arguments: tuple[Any, ...] = commit.writer, commit.number, pack_ring(commit.ring), self._noted
        arguments += *self._erasure_check(commit, part), *steps.arguments(commit, part)
        sql, more_time = _in_schema(_COMMIT, self.url.prefix), part.more_time()

        async def send(connection: Connection) -> list[Any]:
            try:
                return await connection.fetch(sql, (*arguments, False), True)
            except CancelledStatementError:  # it would be every time, and no later write could pass it
                return await connection.fetch_within(self.url.timeout + more_time, sql, (*arguments, True))

        ((verdict, numbers, behind, erased, server),) = await self._run("write to", send, more_time)
        if self.url.replicas and verdict == Verdict.APPLIED:
            await self._await_replicas(server)
        return Outcome(Verdict(verdict), list(map(int, numbers)), behind, erased)

    async def _await_replicas(self, server: str) -> None:
        """Wait until enough replicas have the commit, or raise `OutcomeUnknownError`.

        It follows every commit, since one that a failover could lose would leave a hole before a later, durable one.
        """
        wanted, patience = self.url.replicas, self.url.timeout / 4
        try:
            ((have,),) = await self._fetch("write to", "SELECT @.await_replicas($1, $2, $3)", wanted, server, patience)
        except StoreError as error:
            raise OutcomeUnknownError(*error.args) from None
        if have is None:
            raise OutcomeUnknownError("the primary changed before its replicas were known to have the commit")
        if have < wanted:
            raise OutcomeUnknownError(f"only {have} of {wanted} replicas had the commit after {patience:g} s")

    async def read(self, addresses: Sequence[Address]) -> dict[Address, Record]:
        places = list(map(steps.place, addresses))
        sql = "SELECT * FROM @.entries_at($1::text::bytea[], $2::text::bytea[])"
        rows = await self._fetch("read", sql, [part for part, _ in places], [rest for _, rest in places])
        return {addresses[at - 1]: make_record(unsealed(value), *fields) for at, *fields, value in rows}

    async def _range(self, logs: bool, under: bytes, low: bytes, high: bytes, limit: int, values: bool) -> Rows:
        bounds = *steps.place_of_bound(low), *steps.place_of_bound(high)
        # Given only the rows' comparisons, the index would be read to the end of the part.
        where = "part = $1 AND part = $3 AND rest >= $2 AND rest < $4"
        if bounds[0] != bounds[2]:
            where = "(part, rest) >= ($1, $2) AND (part, rest) < ($3, $4)"
        columns = "part || rest, 0, expires, 0, 0, NULL, NULL" if logs else _RECORD
        table = "visible_logs" if logs else "visible_entries"
        sql = f"SELECT {columns}, NULL FROM @.{table} WHERE {where} ORDER BY part, rest LIMIT $5"
        if values:
            sql = f"""SELECT {_RECORD}, value, total FROM (
                          SELECT *, sum(length(value)) OVER (ORDER BY part, rest) AS total FROM @.visible_entries
                          WHERE {where} ORDER BY part, rest LIMIT $5) AS page
                      WHERE total - length(value) <= {PAGE_BYTES} ORDER BY part, rest"""
        rows = await self._select(sql, *bounds, limit)
        return list(map(_record, rows)), len(rows) == limit or bool(values and rows and rows[-1][8] > PAGE_BYTES)

    async def read_log(
        self, address: Address, writer: int, limit: int, after: int = 0, before: int | None = None, reverse: bool = True
    ) -> LogPage:
        order = "ORDER BY position DESC" if reverse else "ORDER BY position"
        sql = f"""SELECT issued, coalesce((SELECT applied FROM @.writers WHERE id = $4 ORDER BY page DESC LIMIT 1), 0),
                      size, expires, version, position, value
            FROM @.issued($3) AS issued LEFT JOIN @.visible_logs AS logs ON part = $1 AND rest = $2 LEFT JOIN LATERAL (
                SELECT position, value FROM @.items WHERE part = $1 AND log = logs.id
                AND position > greatest($5, floor) AND position < $6 {order} LIMIT $7) AS page ON true
            WHERE @.on_primary() {order}"""
        bounds = min(after, _LAST), min(_LAST if before is None else before, _LAST), min(limit, _LAST)
        rows = await self._fetch("read", sql, *steps.place(address), steps.partition_id(address[0]), writer, *bounds)
        issued, applied, size, expires, version, _, _ = rows[0]
        if version is None:
            return LogPage([], 0, NEVER, 0, issued, applied)
        items = [Item(unsealed(value), at) for *_, at, value in rows if at is not None]
        return LogPage(items, size, expires, version, issued, applied)

    async def read_feed(self, position: Any, writer: int, following: Following | None = None) -> FeedPage:
        asked: tuple[Any, ...] = (0, None, (), (), (), None, None)
        recent: tuple[int, ...] = ()
        if following is not None:
            self._writer = writer  # so that closing takes its set away
            added, late, dropped = (
                list(map(steps.partition_id, each)) for each in (following.added, following.late, following.dropped)
            )
            asked = (next(self._polls), following.afresh, added, late, dropped, *(following.since or (None, None))[:2])
            recent = (*added, *late)
        while True:
            rows = await self._fetch("read", _POLL, *position, writer, *asked)
            snapshot, epoch, horizon, applied, whole, _ = rows[0]
            records = [row[5] for row in rows if row[5] is not None] if whole else None
            if epoch is not None:
                return FeedPage(Place(snapshot, epoch, recent, horizon), unpack_records(records), {0: applied})
            await self._fetch("read", "SELECT @.renew_epoch()")

    async def _expired(self, before: float, limit: int, shard: int | None = None) -> list[Sweep]:
        sql = """(SELECT part || rest, false FROM @.visible_entries WHERE expires < 'infinity' AND expires + stale <= $1
                  ORDER BY expires + stale LIMIT $2) UNION ALL
                 (SELECT part || rest, true FROM @.visible_logs WHERE expires < 'infinity' AND expires <= $1
                  ORDER BY expires LIMIT $2)"""
        rows = await self._select(sql, before, limit)
        return [Sweep(paths.address_of(address), is_log, before) for address, is_log in rows]

    async def _used_bytes(self) -> tuple[int, int]:
        sql = "SELECT coalesce(sum(bytes), 0) AS used, coalesce(sum(evictable), 0) AS evictable FROM @.usage"
        ((used, evictable),) = await self._select(sql)
        return int(used), int(evictable)

    async def _erasure_marks(
        self, questions: dict[int, tuple[int, int, bytes]], writer: int, live: bool
    ) -> dict[int, tuple[int, list[bytes]]]:
        sql = "SELECT server_time, mark FROM @.erasure_marks($1, $2, $3, $4) LEFT JOIN unnest(marks) AS mark ON true"
        rows = await self._select(sql, writer, *questions[0])
        return {0: (rows[0][0], [mark for _, mark in rows if mark is not None])}

    async def _survey(self, expired_before: float) -> Survey:
        """Return the bytes in use, and whether this worker has expired things to sweep.

        It also trims the feed, and finishes deleting what is hidden.
        """
        sql = "SELECT * FROM @.upkeep($1, $2)"
        ((used, evictable, hiding),) = await self._fetch("read", sql, self._sweeper_id, TRIM_EVERY)
        if hiding:
            while await self._take_turn() and await self._delete_hidden(paths.ROOT):
                pass
            used, evictable = await self._used_bytes()
        if await self._expired(expired_before, 1):
            return Survey(used, evictable, await self._take_turn(), False)
        if self._has_turn:
            await self._fetch("read", "DELETE FROM @.sweeper WHERE holder = $1", self._sweeper_id)
            self._has_turn = False
        return Survey(used, evictable, False, False)

    async def _take_turn(self) -> bool:
        """Try to take or keep the turn to sweep, and tell whether this worker has it."""
        self._has_turn = bool((await self._fetch("read", "SELECT @.take_turn($1, $2)", self._sweeper_id, TURN))[0][0])
        return self._has_turn

    async def _delete_hidden(self, path: bytes) -> bool:
        return bool((await self._fetch("erase from", "SELECT @.delete_hidden($1)", path))[0][0])

    async def forget(self, erased: bytes) -> None:
        while await self._delete_hidden(erased):
            pass
        await self._scrub_feed(erased)

    async def _scrub_feed(self, erased: bytes) -> None:
        """Take the names at or below an erased path out of the feed.

        It goes a page at a time, since unpacking the names of a million writes at once would stall the loop.
        """
        sql = f"""SELECT xid::text, partition, writer, changes FROM (
                      SELECT *, sum(length(changes)) OVER (ORDER BY xid, partition, writer) AS total FROM @.feed
                      WHERE (xid, partition, writer) > ($2::text::xid8, $3, $4) AND xid < $5::text::xid8
                          AND position($1::bytea IN changes) > 0 ORDER BY xid, partition, writer LIMIT 500) AS page
                  WHERE total - length(changes) < {_SCRUB_BYTES} ORDER BY page.xid, partition, writer"""
        ((end,),) = await self._fetch("scrub", "SELECT pg_snapshot_xmax(pg_current_snapshot())::text")
        after = ["0", 0, 0]
        while page := await self._fetch("scrub", sql, erased, *after, end):
            if changed := [(*at, old, new) for *at, old in page if (new := without(old, erased)) != old]:
                await self._replace_records(changed)  # another erasure may get there first, so the page is read again
            else:
                *after, _ = page[-1]

    async def candidates(self, limit: int) -> list[Candidate]:
        sql = """SELECT part || rest, version, rank, length(value) FROM @.visible_entries WHERE rank IS NOT NULL
                 ORDER BY rank LIMIT $1"""
        rows = await self._select(sql, limit)
        if not (rows and await self._take_turn()):
            return []
        return [Candidate(*paths.address_of(at), version, rank, size, size + 150) for at, version, rank, size in rows]

    async def _replace_records(self, changed: Sequence[tuple[Any, ...]]) -> None:
        """Replace records of the feed, unless they have changed meanwhile.

        Each of `changed` is a record's key, what must still be there, and its successor.
        """
        # Locked in order, so that two erasures cannot deadlock.
        sql = """UPDATE @.feed SET changes = chosen.new FROM (
                     SELECT xid, partition, writer, new FROM unnest($1::text::text[], $2::text::bigint[],
                         $3::text::bigint[], $4::text::bytea[], $5::text::bytea[]) AS given (x, p, w, old, new)
                     JOIN @.feed ON xid = x::xid8 AND partition = p AND writer = w AND changes = old
                     ORDER BY xid, partition, writer FOR UPDATE OF feed) AS chosen
                 WHERE (feed.xid, feed.partition, feed.writer) = (chosen.xid, chosen.partition, chosen.writer)"""
        await self._fetch("scrub", sql, *zip(*changed, strict=True))

    async def _key_use(self) -> tuple[KeyUse, int]:
        ((keys, generation),) = await self._select("SELECT keys, generation FROM @.meta")
        return KeyUse.unpack(keys), generation

    async def swap_key_use(self, old: KeyUse, new: KeyUse) -> bool:
        return bool((await self._fetch("write to", "SELECT @.swap_keys($1, $2)", old.pack(), new.pack()))[0][0])

    async def rings_in_use(self, within: float) -> list[Ring]:
        sql = "SELECT ring FROM @.writers WHERE ring IS NOT NULL AND seen > now() - make_interval(secs => $1)"
        return [unpack_ring(ring) for (ring,) in await self._select(sql, within)]

    async def rewrite(self, rewrites: Sequence[Rewrite]) -> None:
        rows = [(*steps.place(each.address), each.position, sealed(each.old), sealed(each.new)) for each in rewrites]
        locks = list({steps.partition_id(each.address[0]) for each in rewrites})
        sql = """SELECT @.rewrite_values($1::text::bigint[], $2::text::bytea[], $3::text::bytea[], $4::text::bigint[],
                                         $5::text::bytea[], $6::text::bytea[])"""
        await self._fetch("write to", sql, locks, *zip(*rows, strict=True))
