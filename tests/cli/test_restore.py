import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.processes.scripts import Script, output_of
from tieredmem import TieredMemory

CRASH = """
    async def main():
        mem = TieredMemory(sys.argv[1], registry=None)
        await mem.set("day", "wednesday", durable=True)
        os._exit(0)
    asyncio.run(main())
"""

# The command, which sends itself a signal once the copy has passed SQLite's cache and reached the disk.
INTERRUPTED = """
    import contextlib, itertools, signal
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it ignored
    from tieredmem._cli import main, terminal
    number, steps = int(sys.argv.pop(1)), itertools.count(1)
    def progress(_bytes):
        if next(steps) == 4:
            os.kill(os.getpid(), number)
    terminal.Terminal.progress = lambda *_: contextlib.nullcontext(progress)
    sys.exit(main.main())
"""


@pytest.fixture
async def backup(path):
    """Of Monday. The store has moved on to Tuesday, and is closed."""
    async with TieredMemory(path, registry=None) as mem:
        await mem.set_many({"day": "monday", "padding": bytes(6_000_000)})
        await mem.backup(path.with_name("monday.db"))
        await mem.set_many({"day": "tuesday", "later": 1})
    return path.with_name("monday.db")


async def day(path, **options):
    async with TieredMemory(path, registry=None, **options) as mem:
        await mem.incr("writable")
        return await mem.get("day")


def names(path):
    return {each.name.removeprefix(path.name) for each in path.parent.glob(f"{path.name}*")}


def spoil_header(path):
    path.write_bytes(data := b"x" * 100 + path.read_bytes()[100:])
    return data


@pytest.mark.parametrize("left", [["-wal"], ["-wal", "-shm"], ["-wal", "-shm", "-lock"]])
async def test_a_backup_with_an_empty_log_beside_it_is_restored(run, path, backup, left):
    for suffix in left:  # as Apple's SQLite leaves them
        backup.with_name(backup.name + suffix).touch()
    run("restore", path, backup, "-y")
    assert await day(path) == "monday"


async def test_a_backup_that_is_open_is_refused_though_its_log_is_empty(run, path, backup):
    async with TieredMemory(backup, registry=None):
        assert not os.path.getsize(f"{backup}-wal")
        assert "in use" in run("restore", path, backup, "-y", status=1)


async def test_it_asks_and_then_brings_back_exactly_the_backup(run, path, backup):
    before = backup.read_bytes()
    assert "nothing was restored" in run("restore", path, backup, input="n\n", status=1)
    assert await day(path) == "tuesday"
    run("restore", path, backup, input="y\n")
    assert run("ls", path) == "key       day\nkey       padding\n"
    assert await day(path) == "monday"
    assert backup.read_bytes() == before and names(backup) == {""}


@pytest.mark.parametrize("damaged", [False, True])
async def test_it_refuses_while_an_idle_process_has_the_store_open(run, path, backup, damaged):
    async with TieredMemory(path, registry=None) as mem:
        assert await mem.get("day") == "tuesday"
        if damaged:  # by another process, since closing the file here would drop the locks
            output_of("with open(sys.argv[1], 'r+b') as file: file.write(b'x' * 100)", path)
        assert "in use" in run("restore", path, backup, "-y", status=1)
        assert names(path) == {"", "-wal", "-shm", "-lock"}
        if not damaged:
            await mem.set("day", "friday", durable=True)
            assert run("get", path, "day") == '"friday"\n'


@pytest.mark.parametrize("fate", ["kept", "deleted", "emptied", "cut short", "spoilt"])
async def test_what_a_crash_left_is_not_replayed_into_the_restored_store(run, path, backup, fate):
    output_of(CRASH, path)
    path.with_name(f"{path.name}-lock").write_bytes(b"nonsense" * 100)
    assert names(path) == {"", "-wal", "-shm", "-lock"}
    if fate == "deleted":
        path.unlink()
    elif fate == "spoilt":
        spoil_header(path)
    elif fate != "kept":
        os.truncate(path, 0 if fate == "emptied" else 8192)
    run("restore", path, backup, "-y")
    assert not names(path) & {"-wal", "-shm", "-journal"}
    assert fate != "deleted" or ".damaged-wal" in names(path)
    assert await day(path) == "monday"
    run("check", path)


async def test_a_missing_store_is_made_without_a_question_and_is_private(run, path, backup):
    run("restore", new := path.with_name("new.db"), backup)
    assert names(new) == {""} and new.stat().st_mode & 0o777 == 0o600
    assert await day(new) == "monday"


async def test_every_store_that_cannot_be_opened_is_kept(run, path, backup):
    path.chmod(0o640)
    kept = {}
    for _ in range(2):
        data = spoil_header(path)
        path.with_name(f"{path.name}-shm").touch()
        kept[json.loads(run("restore", path, backup, "-y", "--json"))["set_aside"]] = data
        assert await day(path) == "monday" and path.stat().st_mode & 0o777 == 0o640
    assert len(kept) == 2 and all((path.parent / name).read_bytes() == data for name, data in kept.items())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda _: b"", "not a tieredmem store"),
        (lambda _: b'{"tieredmem": "export"}\n' * 50, "not a database"),
        (lambda data: data[: len(data) // 2], "malformed"),
        (lambda data: data.replace(b"monday", b"mOnday"), "damaged"),
        (lambda data: data.replace(b"\0padding", b"\0pudding", 1), "damaged"),
        (lambda data: data[:63] + b"\x63" + data[64:], "upgrade"),
    ],
)
async def test_a_bad_backup_changes_nothing(run, path, backup, spoil, cause):
    backup.write_bytes(spoil(backup.read_bytes()))
    before = path.read_bytes()
    assert cause in run("restore", path, backup, "-y", status=1)
    assert path.read_bytes() == before


async def test_wrong_paths_change_nothing(run, path, backup):
    with closing(sqlite3.connect(other := path.with_name("other.db"))) as db:
        db.execute("CREATE TABLE orders (id)")
    before = other.read_bytes()
    assert "not a tieredmem store" in run("restore", other, backup, "-y", status=1)
    assert "does not exist" in run("restore", path, "typo.db", "-y", status=1)
    assert "same file" in run("restore", path, path, "-y", status=1)
    assert "side file" in run("restore", f"{path}-wal", backup, "-y", status=1)
    assert "in a file" in run("restore", ":memory:", backup, "-y", status=2)
    async with TieredMemory(path, registry=None) as mem:
        assert "in use" in run("restore", backup, path, "-y", status=1)
        assert await mem.get("day") == "tuesday" and other.read_bytes() == before


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
@pytest.mark.parametrize("damaged", [False, True])
async def test_an_interrupted_restore_loses_nothing(run, path, backup, number, status, damaged):
    if damaged:
        data = spoil_header(path)
    else:
        output_of(CRASH, path)
    with Script(INTERRUPTED, str(int(number)), "restore", path, backup, "-y") as script:
        assert script.ends() == (status, "", "")
    assert path.read_bytes() == data if damaged else await day(path) == "wednesday"
    assert number == signal.SIGKILL or names(path) == {"", "-lock"}


async def test_an_encrypted_backup_with_other_pages_needs_no_key(run, path, backup):
    key, copy = bytes(range(32)), path.with_name("copy.db")
    async with TieredMemory(path.with_name("secret.db"), registry=None, encryption_key=key) as mem:
        await mem.set("day", "sunday")
        await mem.backup(copy)
    with closing(sqlite3.connect(copy)) as db:
        db.executescript("PRAGMA page_size = 8192; VACUUM; PRAGMA journal_mode = WAL")
    run("restore", path, copy, "-y")
    assert await day(path, encryption_key=key) == "sunday" and names(copy) == {""}
