"""Formats 1 and 2 become format 3 all at once or not at all."""

import asyncio
from zlib import crc32

import pytest

from tests import everything
from tests.formats import fixtures
from tests.formats.stored import Stored
from tests.servers.postgres import db, until
from tieredmem import StoreError

__all__ = ["db"]

pytestmark = pytest.mark.parametrize("kind", ["postgres"])

# The order of a table's columns is left out: those that a migration adds come last.
LAYOUT = """WITH own AS (SELECT * FROM pg_class WHERE relnamespace = $1::text::regnamespace)
    SELECT replace(line, $1, '') FROM (
        SELECT concat_ws(' ', relname, relkind, relpersistence, reloptions) FROM own
        UNION ALL SELECT concat_ws(' ', relname, attname, format_type(atttypid, atttypmod), attnotnull, attstorage,
                pg_get_expr(adbin, adrelid))
            FROM own JOIN pg_attribute ON attrelid = own.oid
                LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE attnum > 0 AND NOT attisdropped
        UNION ALL SELECT pg_get_indexdef(oid) FROM own WHERE relkind = 'i'
        UNION ALL SELECT relname || pg_get_viewdef(oid) FROM own WHERE relkind = 'v'
        UNION ALL SELECT pg_get_triggerdef(t.oid) FROM own JOIN pg_trigger AS t ON tgrelid = own.oid
        UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = $1::text::regnamespace
    ) AS lines (line) ORDER BY 1"""


@pytest.fixture(params=[1, 2])
async def released(request, location):
    """The store's format."""
    await fixtures.load_postgres(f"postgres-{request.param}.sql.xz", location)
    return request.param


async def whole(mem):
    everything.register(mem)
    await everything.check(mem.namespace("user", 42))


async def test_many_may_migrate_at_once(released, make, db):
    await asyncio.gather(*(make().open() for _ in range(4)))
    assert await db.fetchval("SELECT format FROM meta") == 3
    await whole(make())


async def test_a_migrated_store_is_like_a_new_one_and_keeps_its_counts(released, make, db, location, new_location):
    last = await db.fetchval("SELECT max(position) FROM items WHERE log IN (SELECT id FROM logs)")
    mem, new = make(), new_location()
    await make(new).open()
    await mem.namespace("user", 42).log("new").append(1, durable=True)
    assert await db.fetchval("SELECT max(position) FROM items") > last
    await db.execute("SET search_path = ''")  # so that both name their objects in full
    layouts = [[line for (line,) in await db.fetch(LAYOUT, fixtures.prefix_of(url))] for url in (location, new)]
    assert layouts[0] == layouts[1]
    await db.execute("RESET search_path")
    await mem.erase()
    assert tuple(await db.fetchrow("SELECT sum(bytes), sum(evictable) FROM usage")) == (0, 0)


async def test_a_migration_that_is_cut_off_leaves_the_store_as_it_was(request, released, make, db, location):
    stored, prefix = Stored("postgres", location, request), fixtures.prefix_of(location)
    before = await stored.contents(), await db.fetch(LAYOUT, prefix)
    await db.execute("BEGIN; CREATE TABLE erasures (n int)")  # having dropped and renamed all else, it waits for this
    opening = asyncio.create_task(make().open())
    for _ in range(2):  # the script is sent once more
        await until(db, "SELECT count(*) FROM pg_locks WHERE NOT granted")
        await db.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE NOT granted")
    with pytest.raises(StoreError):
        await opening
    await db.execute("ROLLBACK")
    assert await db.fetchval("SELECT format FROM meta") == released
    assert (await stored.contents(), await db.fetch(LAYOUT, prefix)) == before
    await whole(make())


async def test_a_store_that_0_2_migrates_first_is_taken_the_rest_of_the_way(make, db, location):
    prefix = fixtures.prefix_of(location)
    await fixtures.load_postgres("postgres-1.sql.xz", location)
    await db.execute("SELECT pg_advisory_lock($1)", crc32(prefix.encode()))  # as 0.2 holds it while it migrates
    opening = asyncio.create_task((mem := make()).open())
    await until(db, "SELECT count(*) FROM pg_locks WHERE NOT granted")
    await db.execute(f"DROP SCHEMA {prefix} CASCADE")
    await fixtures.load_postgres("postgres-2.sql.xz", location)
    await db.execute("SELECT pg_advisory_unlock_all()")
    await opening
    await whole(mem)
