"""A migration can be cut off anywhere, or run by many at once, and leaves a store like a new one.

PostgreSQL's own cases are in `tests/servers/test_postgres_migration.py`, and Redis's beside that.
"""

import io
import re
import signal
import sqlite3
from contextlib import ExitStack, closing
from functools import partial

import pytest

from tests.cli.conftest import run
from tests.fakes import until
from tests.formats import fixtures, release_0_2
from tests.formats.stored import Stored
from tests.processes.scripts import HANG, Script
from tieredmem import StoreError

__all__ = ["run"]

OPENS_ON_A_SIGNAL = f"""
import signal

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
mem = TieredMemory(sys.argv[1], registry=None, clock=lambda: {release_0_2.WRITTEN_AT})

async def main():
    async with mem:
        print(await mem.namespace("opened").incr("times"))

open(sys.argv[2], "w").close()
signal.sigwait([signal.SIGUSR1])
asyncio.run(main())
"""

DIES_BEFORE_A_STATEMENT = """
import sqlite3

def connect(*arguments, connect=sqlite3.connect, **options):
    db = connect(*arguments, **options)
    if isinstance(db, sqlite3.Connection):
        db.execute("PRAGMA cache_size = 1")  # so that what it has done so far reaches the log
        db.set_trace_callback(lambda sql: sys.argv[2] in sql and os._exit(9))
    return db

sqlite3.connect = connect
asyncio.run(TieredMemory(sys.argv[1], registry=None).open())
"""


async def evictable_bytes(mem):
    await mem.flush()
    return (await mem._engine.store.survey(0)).evictable_bytes


@pytest.mark.posix_only
async def test_several_processes_may_migrate_at_once(request, kind, location, make, tmp_path):
    await fixtures.load_0_2(kind, location, request)
    ready = [tmp_path / f"ready {number}" for number in range(4)]
    with ExitStack() as stack:
        scripts = [stack.enter_context(Script(OPENS_ON_A_SIGNAL, str(location), file)) for file in ready]
        await until(lambda: all(file.exists() for file in ready), HANG)
        for script in scripts:
            script.process.send_signal(signal.SIGUSR1)
        assert sorted(int(script.succeeds()) for script in scripts) == [1, 2, 3, 4]
    await release_0_2.check(make)
    await (mem := make()).erase()
    assert await evictable_bytes(mem) == 0, "they were counted once"


async def test_evictable_bytes_are_counted_as_if_the_entries_were_written_anew(
    request, kind, location, new_location, make
):
    await fixtures.load_0_2(kind, location, request)
    migrated, new = make(), make(new_location())
    await migrated.open()
    counted = await evictable_bytes(migrated)
    await migrated.export(file := io.BytesIO())
    for mem in (new, migrated):
        await mem.import_(io.BytesIO(file.getvalue()))
    anew = await evictable_bytes(new)
    assert await evictable_bytes(migrated) == anew
    # An entry that is written now also names its maker, which takes a few bytes.
    entries = file.getvalue().count(b'"evictable"')
    assert 0 <= anew - counted <= 16 * entries < counted


def schema_of(path):
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT type, name, tbl_name, ifnull(sql, '') FROM sqlite_schema").fetchall()
        names = db.execute("SELECT name FROM meta WHERE name IN ('evictable', 'issued', 'keys')").fetchall()
        settings = [db.execute(f"PRAGMA {name}").fetchall() for name in ("user_version", "auto_vacuum")]
    return {(*named, " ".join(re.sub("--.*", "", sql).split())) for *named, sql in rows}, names, settings


@pytest.mark.parametrize("name", ["store-1.db.xz", "store-0.2.db.xz"])
async def test_a_migrated_file_has_the_schema_of_a_new_one(make, path, tmp_path, name):
    fixtures.load_sqlite(name, path)
    async with make(), make(tmp_path / "new.db"):
        pass
    assert schema_of(path) == schema_of(tmp_path / "new.db")


@pytest.mark.parametrize("statement", ["RENAME tags", "CREATE TABLE erasures", "user_version = 3", "COMMIT"])
async def test_a_process_that_is_killed_while_it_migrates_leaves_the_file_as_it_was(request, make, path, statement):
    fixtures.load_sqlite("store-0.2.db.xz", path)
    stored = Stored("sqlite", path, request)
    before = await stored.contents()
    with Script(DIES_BEFORE_A_STATEMENT, path, statement) as script:
        assert script.ends() == (9, "", "")
    assert await stored.contents() == before
    await release_0_2.check_shop(make())


async def test_a_statement_that_fails_leaves_the_file_as_it_was(request, make, path):
    fixtures.load_sqlite("store-0.2.db.xz", path)
    stored, connect = Stored("sqlite", path, request), partial(sqlite3.connect, path)
    with closing(connect()) as db:
        db.execute("CREATE TABLE erasures (in_the_way)")
    before = await stored.contents()
    with pytest.raises(StoreError, match="already exists"):
        await make().open()
    assert await stored.contents() == before
    with closing(connect()) as db:
        db.execute("DROP TABLE erasures")
    await release_0_2.check_shop(make())


async def test_a_backup_of_0_2_restores_over_a_store_of_this_release(make, path, tmp_path, run):
    async with make() as mem:
        await mem.set("written later", 1)
    fixtures.load_sqlite("store-0.2.db.xz", backup := tmp_path / "backup.db")
    run("restore", path, backup, "-y")
    assert backup.read_bytes() == fixtures.read("store-0.2.db.xz")
    assert await make().get("written later") is None
    await release_0_2.check(make)
