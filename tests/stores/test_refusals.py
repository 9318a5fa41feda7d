"""A file that cannot be used gives a clear error, and nothing in its folder changes."""

import os
import random
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tieredmem import StoreError, TieredMemory

NOBODY = 65534


def contents(folder):
    return {str(file.relative_to(folder)): file.is_file() and file.read_bytes() for file in folder.rglob("*")}


async def assert_refused_untouched(path, folder, reason):
    before = contents(folder)
    mem = TieredMemory(path, registry=None)
    for call in (mem.open, lambda: mem.get("key"), lambda: mem.set("key", 1), lambda: mem.incr("key")):
        with pytest.raises(StoreError, match=reason) as refusal:
            await call()
        assert path.name in str(refusal.value)
    await mem.close()
    assert contents(folder) == before


async def make_store(path):
    async with TieredMemory(path, registry=None) as mem:
        await mem.set_many(dict.fromkeys(range(200), "x" * 200))


@pytest.mark.parametrize("data", [random.Random(0).randbytes(20_000), b"notes\n", b"\n"], ids=["noise", "text", "byte"])
async def test_file_that_is_no_database_is_refused(path, data):
    path.write_bytes(data)
    await assert_refused_untouched(path, path.parent, "not a (database|tieredmem store)")


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: bytes(100) + data[100:], id="header"),
        pytest.param(lambda data: data[:100] + b"\xff" * 3996 + data[4096:], id="schema"),
        pytest.param(lambda data: data[:4096] + b"\xff" * (len(data) - 4096), id="tables"),
        pytest.param(lambda data: data[: len(data) // 2], id="truncated"),
    ],
)
async def test_corrupt_store_is_refused(path, damage):
    await make_store(path)
    path.write_bytes(damage(path.read_bytes()))
    await assert_refused_untouched(path, path.parent, "not a database|malformed")


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
async def test_another_programs_database_is_refused(path, journal):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE entries (x); INSERT INTO entries VALUES (1)")
    await assert_refused_untouched(path, path.parent, "not a tieredmem store")


async def write_and_crash(test, path):
    db = sqlite3.connect(path)
    db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (x); INSERT INTO notes VALUES (1)")
    await test.ask()


@pytest.mark.parametrize("beside", [[], ["-lock"]], ids=["alone", "where a store once was"])
async def test_another_programs_database_keeps_its_leftover_wal(path, start, beside):
    for suffix in beside:
        Path(f"{path}{suffix}").touch()
    owner = start(write_and_crash, path)
    await owner.receive()
    owner.kill()
    assert Path(f"{path}-wal").stat().st_size
    await assert_refused_untouched(path, path.parent, "not a tieredmem store")


@pytest.mark.parametrize("copied", [False, True], ids=["in place", "copied without side files"])
async def test_newer_format_is_refused(path, copied):
    await make_store(path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    if copied:
        path = path.rename(path.with_name("copy.db"))
    await assert_refused_untouched(path, path.parent, "format 99.*upgrade")


async def test_missing_folder_is_refused_and_not_created(tmp_path):
    await assert_refused_untouched(tmp_path / "missing" / "memory.db", tmp_path, "folder does not exist")


async def test_folder_in_place_of_the_file_is_refused(path):
    path.mkdir()
    await assert_refused_untouched(path, path.parent, "is a folder")


async def open_without_permission(test, exists, protected):
    await make_store(":memory:")  # imports all that is needed while the interpreter's files are still readable
    if os.getuid() == 0:  # root may write anywhere
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        path = Path(name, "memory.db")
        if exists:
            await make_store(path)
        (path if protected == "file" else path.parent).chmod(0o500)
        await assert_refused_untouched(path, path.parent, f"{protected} is not writable")
    return "refused"


@pytest.mark.parametrize(("exists", "protected"), [(False, "folder"), (True, "folder"), (True, "file")])
@pytest.mark.posix_only
async def test_unwritable_folder_or_file_is_refused(start, exists, protected):
    assert await start(open_without_permission, exists, protected).receive() == "refused"


async def test_refused_memory_opens_once_the_cause_is_gone(tmp_path, make):
    mem = make(tmp_path / "later" / "memory.db")
    with pytest.raises(StoreError):
        await mem.open()
    (tmp_path / "later").mkdir()
    assert await mem.incr("key") == 1
