"""Format 1 becomes format 2 all at once or not at all, and workers that know only format 1 are told."""

import asyncio
import lzma
from pathlib import Path

import asyncpg
import pytest

from tests import everything
from tests.servers.postgres import db, until
from tieredmem import StoreError

__all__ = ["db"]

pytestmark = pytest.mark.parametrize("kind", ["postgres"])

# The statements with which release 1 polls and commits.
OLD_POLL = """SELECT snapshot, epoch, applied, records IS NOT NULL, record
    FROM news($1, $2, $3) LEFT JOIN unnest(records) AS record ON true"""
OLD_COMMIT = """SELECT verdict, numbers::text[], behind FROM commit(
    $1, $2, $3, $4, $5::text::int[], $6, $7, $8, $9, $10, $11::text::int[],
    $12::text::text[], $13::text::bytea[], $14::text::bytea[], $15::text::int[], $16::text::bigint[],
    $17::text::bigint[], $18::text::float8[], $19::text::float8[], $20::text::float8[], $21::text::float8[],
    $22::text::bytea[], $23::text::int[], $24::text::int[], $25, $26, $27, $28)"""
OLD_CALLS = [
    (OLD_POLL, "1:1:", "", 7),
    (OLD_COMMIT, 7, 1, b"", 1, "{}", "", "", b"", 0, 0, *["{}"] * 14, *[b""] * 4),
    ("SELECT FROM shards WHERE id = 1 FOR NO KEY UPDATE",),  # the next step of a commit that the migration held up
]
LAYOUT = """SELECT table_name::text, column_name || ' ' || udt_name || is_nullable || coalesce(column_default, '')
    FROM information_schema.columns WHERE table_schema = $1 AND table_name != 'shards'
    UNION ALL SELECT tablename, replace(indexdef, $1, '') FROM pg_indexes WHERE schemaname = $1 ORDER BY 1, 2"""


@pytest.fixture(autouse=True)
async def format_1(postgres, location):
    dump = lzma.decompress((Path(__file__).parents[1] / "formats" / "postgres-1.sql.xz").read_bytes()).decode()
    connection = await asyncpg.connect(postgres.url)
    await connection.execute(dump.replace("format_1", location.rpartition("=")[2]))
    await connection.close()


async def whole(mem):
    everything.register(mem)
    await everything.check(mem.namespace("user", 42))


async def test_many_may_migrate_at_once_and_old_workers_are_then_told_to_upgrade(make, db):
    for call in OLD_CALLS:
        await db.fetch(*call)
    await asyncio.gather(*(make().open() for _ in range(4)))
    for call in OLD_CALLS:
        with pytest.raises(asyncpg.RaiseError, match="format 2; upgrade tieredmem"):
            await db.fetch(*call)
    await whole(make())


async def test_a_migrated_store_is_like_a_new_one_and_keeps_its_counts(make, db, location, new_location):
    last = await db.fetchval("SELECT max(position) FROM items")
    mem, new = make(), new_location()
    await make(new).open()
    await mem.namespace("user", 42).log("new").append(1, durable=True)
    assert await db.fetchval("SELECT max(position) FROM items") > last
    layouts = [await db.fetch(LAYOUT, url.rpartition("=")[2]) for url in (location, new)]
    assert layouts[0] == layouts[1]
    await mem.erase()
    assert await db.fetchval("SELECT sum(bytes) FROM usage") == 0


async def test_a_migration_that_is_cut_off_leaves_format_1(make, db):
    await db.execute("BEGIN; CREATE TABLE usage (n int)")  # having dropped the old feed, it waits for this
    opening = asyncio.create_task(make().open())
    for _ in range(2):  # the script is sent once more
        await until(db, "SELECT count(*) FROM pg_locks WHERE NOT granted")
        await db.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE NOT granted")
    with pytest.raises(StoreError):
        await opening
    await db.execute("ROLLBACK")
    assert await db.fetchval("SELECT format FROM meta") == 1
    for call in OLD_CALLS:
        await db.fetch(*call)
    await whole(make())
