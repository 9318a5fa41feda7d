"""What people and other programs do to a store's files while it is open."""

import asyncio
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from tests.processes.scripts import Script
from tieredmem import StoreError, TieredMemory
from tieredmem._stores.sqlite.lock import WriteLock


def beside(path, suffix):
    return path.with_name(path.name + suffix)


async def old_worker(test, path):
    mem = TieredMemory(path, registry=None)
    for number in range(300):
        await mem.set(number % 100, "old" * (number % 90), durable=True)
    await test.ask()
    with pytest.raises(StoreError, match="deleted, moved or replaced"):
        await mem.set("late", 1, durable=True)
    with suppress(StoreError):
        await mem.close()


async def test_a_worker_of_the_store_that_was_swapped_out_leaves_the_new_one_untouched(tmp_path, start):
    path = tmp_path / "data" / "memory.db"
    path.parent.mkdir()
    old = start(old_worker, path)
    await old.receive()
    path.parent.rename(tmp_path / "retired")
    path.parent.mkdir()
    values = {str(number): f"new {number}" * 150 for number in range(5000)}
    async with TieredMemory(path, registry=None) as new:
        await new.set_many(values, durable=True)
        await old.ask()
        old.kill()
        assert beside(path, "-wal").exists()
        await new.set("last", 1, durable=True)
    async with TieredMemory(path, registry=None) as new:
        assert {key: value async for key, value in new.items()} == values | {"last": 1}
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize("suffix", ["", "-wal", "-shm"])
@pytest.mark.posix_only
async def test_a_durable_write_raises_while_a_file_is_away_and_lands_once_it_is_back(mem, make, path, suffix):
    await mem.set("before", 1, durable=True)
    beside(path, suffix).rename(path.with_name("elsewhere"))
    for call in (mem.set("during", 2, durable=True), mem.incr("n"), mem.scrub(), mem.catch_up()):
        with pytest.raises(StoreError, match=f"{path.name}{suffix} was deleted, moved or replaced"):
            await call
    path.with_name("elsewhere").rename(beside(path, suffix))
    await mem.close()
    assert await make().get_many(["before", "during", "n"]) == {"before": 1, "during": 2}


@pytest.mark.posix_only
def test_writes_queued_at_exit_are_reported_lost_if_the_store_was_deleted(path):
    program = """
        import os
        loop, mem = asyncio.new_event_loop(), TieredMemory(sys.argv[1], flush_interval=60)
        loop.run_until_complete(mem.set("k", 1))
        os.remove(sys.argv[1])
    """
    with Script(program, path) as script:
        assert "queued writes were lost at exit" in script.ends()[-1]
    assert not path.exists()


@pytest.mark.posix_only
async def test_writers_share_a_new_lock_file_if_theirs_is_deleted(mem, make, path):
    other = make()
    await other.open()
    beside(path, "-lock").unlink()
    await asyncio.gather(*(each.incr("n") for each in (mem, other) for _ in range(20)))
    assert await mem.incr("n") == 41
    lock = WriteLock(str(path))
    lock.acquire(1, outlast=False)
    write = asyncio.ensure_future(other.incr("n"))
    assert not (await asyncio.wait([write], timeout=0.1))[0]
    lock.close()
    assert await write == 42


def can_write(path):
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('PRAGMA journal_mode = DELETE')"
    return not subprocess.run([sys.executable, "-S", "-c", script, path], capture_output=True).returncode


async def test_the_programs_own_connection_keeps_its_locks(mem, path):
    await mem.set("k", 1, durable=True)
    with closing(sqlite3.connect(path)) as own:
        own.execute("SELECT count(*) FROM entries").fetchall()
        await mem.erase()
        await mem.backup(path.with_name("copy.db"))
        await mem.close()
        await mem.open()
        await mem.close()
        assert not can_write(path), "leaving WAL mode needs every other connection gone"
    assert can_write(path)


async def test_python_never_opens_the_files(make, path):
    opened, listening = [], [True]
    sys.addaudithook(lambda event, args: opened.append(str(args[0])) if listening and event == "open" else None)
    try:
        mem = make()
        await mem.set_many(dict.fromkeys(range(3000), "x" * 3000), durable=True)
        await mem.erase()
        await mem.close()
    finally:
        listening.clear()
    assert {name for name in opened if name.startswith(str(path))} == {f"{path}-lock"}


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="needs root")
async def test_side_files_made_by_root_take_the_owner_and_mode_of_the_store(mem, path):
    await mem.backup(restored := path.with_name("theirs.db"))
    shutil.chown(restored, 4321, 4322)
    restored.chmod(0o660)
    async with TieredMemory(restored, registry=None) as as_root:
        await as_root.set("k", 1, durable=True)
        files = [beside(restored, suffix).stat() for suffix in ("-lock", "-wal", "-shm")]
    assert {(file.st_uid, file.st_gid, stat.S_IMODE(file.st_mode)) for file in files} == {(4321, 4322, 0o660)}


async def stay_in_a_commit(test, path):
    lock = WriteLock(str(path))
    lock.acquire(5, outlast=False)
    db = sqlite3.connect(path, isolation_level=None)
    db.execute("BEGIN IMMEDIATE").execute("DELETE FROM entries")
    await test.ask()


@pytest.mark.posix_only
async def test_opening_and_reading_do_not_wait_for_a_writer_that_is_stopped(mem, make, path, start):
    await mem.set("k", 1, durable=True)
    writer = start(stay_in_a_commit, path)
    await writer.receive()
    writer.signal(signal.SIGSTOP)
    async with make() as reader:  # waiting for the lock would raise
        assert (await reader.get("k"), await reader.count()) == (1, 1)
    writer.kill()


async def test_a_sqlite_that_is_too_old_is_named(make, path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(StoreError, match=r"3\.31\.1.*3\.33\.0"):
        await make().open()
    assert not path.exists()
