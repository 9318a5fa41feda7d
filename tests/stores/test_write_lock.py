"""Before SQLite 3.51.3, a checkpoint that overlaps another connection's commit can lose data.

Every writer therefore holds a lock on `<file>-lock` around its commits and checkpoints.
"""

import _sqlite3
import asyncio
import ctypes
import sqlite3
import sys
from contextlib import closing, contextmanager, nullcontext

import pytest

from tieredmem import TieredMemory
from tieredmem._stores.sqlite.lock import WriteLock

VERSION = sqlite3.sqlite_version_info
HAS_THE_BUG = {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}.get(VERSION[:2], (3, 51, 3)) > VERSION
AMPLE = 0.5  # for work that ignored the lock to show; a slow machine can only hide a fault, not invent one


@contextmanager
def write_lock(path):
    with closing(WriteLock(str(path))) as lock:
        lock.acquire(30, outlast=False)
        yield


async def hold_the_lock(test, path):
    """Says which files changed meanwhile. Reading them in the test's process would drop its SQLite locks."""
    files = [path, path.with_name(path.name + "-wal")]
    with write_lock(path):
        before = {file: file.read_bytes() for file in files}
        await test.ask()
        return [file.name for file in files if file.read_bytes() != before[file]]


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda mem: mem.set("key", 2, durable=True), id="durable set"),
        pytest.param(lambda mem: mem.incr("key", durable=False), id="atomic"),
        pytest.param(lambda mem: mem.drain(), id="sweep"),
    ],
)
async def test_no_commit_happens_while_another_process_holds_the_lock(mem, path, clock, start, call):
    await mem.set("expiring", 1, ttl=60)
    await mem.set("key", 1, durable=True)
    holder = start(hold_the_lock, path)
    await holder.receive()
    clock.advance(62)
    waiting = asyncio.create_task(call(mem))
    await asyncio.sleep(AMPLE)

    await mem.set("plain", "accepted")
    assert await mem.get("absent") is None
    assert not waiting.done()
    assert await holder.ask("release") == []
    await waiting


async def test_no_checkpoint_happens_while_another_process_holds_the_lock(mem, rig, path, start):
    await mem.set("key", 1, durable=True)
    between_commit_and_checkpoint = rig.pause("scrub")
    erasing = asyncio.create_task(mem.erase())
    await between_commit_and_checkpoint.reached.wait()
    holder = start(hold_the_lock, path)
    await holder.receive()
    between_commit_and_checkpoint.resume()
    await asyncio.sleep(AMPLE)

    assert await holder.ask("release") == []
    await erasing


def before_next_munmap(action):
    """Uses the hook by which SQLite's own tests replace system calls. The result must be kept alive."""
    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    library.sqlite3_vfs_find.restype = ctypes.POINTER(ctypes.c_void_p)
    vfs = library.sqlite3_vfs_find(None)
    munmap_type = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
    munmap, actions = munmap_type(("munmap", ctypes.CDLL(None))), [action]

    @munmap_type
    def hook(address, size):
        if actions:
            actions.pop()()
        return munmap(address, size)

    setter_type = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, munmap_type)
    set_system_call = setter_type(vfs[18])  # xSetSystemCall's place in struct sqlite3_vfs, with 64-bit pointers
    assert set_system_call(vfs, b"munmap", hook) == sqlite3.SQLITE_OK
    return hook


async def checkpoint_slowly(test, path, locking):
    """A checkpoint unmaps the file just after it has read the log's length, which is where the race is."""

    def let_a_commit_in():
        test.send("checkpointing")
        test.connection.poll(AMPLE if locking else 30)

    with closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(path)) as other:
        db.execute("PRAGMA mmap_size = 100000000").fetchall()
        db.execute("SELECT count(*) FROM entries").fetchall()
        await test.ask("mapped")
        with write_lock(path) if locking else nullcontext():
            other.execute("PRAGMA wal_checkpoint").fetchall()  # complete, so the next commit restarts the log
            _hook = before_next_munmap(let_a_commit_in)
            db.execute("PRAGMA wal_checkpoint").fetchall()
    await test.receive()


async def commit_survives_the_race(path, start, locking):
    async with TieredMemory(path, registry=None) as mem:
        await mem.set("key", "old")
    async with TieredMemory(path, registry=None) as mem:
        checkpointer = start(checkpoint_slowly, path, locking)
        assert await checkpointer.receive() == "mapped"
        await mem.set("long log", bytes(400_000), durable=True)
        assert await checkpointer.ask() == "checkpointing"
        await mem.set("restarts the log", 1, durable=True)
        await checkpointer.ask("committed")
        await mem.set("key", "new", durable=True)  # in a part of the log that the checkpoint has marked as copied
    async with TieredMemory(path, registry=None) as mem:
        return await mem.get("key") == "new"


forces_the_race = pytest.mark.skipif(
    not HAS_THE_BUG or sys.platform != "linux" or sys.maxsize < 2**32,
    reason="needs 64-bit Linux and a SQLite that has the bug",
)


@forces_the_race
async def test_checkpoint_that_ignores_the_lock_can_lose_a_commit(tmp_path, start):
    """Shows that the next test forces the real race. A reader that happens to be active can spoil an attempt."""
    for attempt in range(5):
        if not await commit_survives_the_race(tmp_path / f"{attempt}.db", start, locking=False):
            return
    pytest.fail("no commit was lost")


@forces_the_race
async def test_checkpoint_under_the_lock_loses_no_commit(path, start):
    assert await commit_survives_the_race(path, start, locking=True)
