"""A kill cannot tell a synced commit from one in the page cache, so these tests watch the system calls."""

import re

import pytest

from tests.processes.scripts import needs, output_of

pytestmark = pytest.mark.heavy

PROGRAM = """
async def main():
    mem = TieredMemory(sys.argv[1], flush_interval=3600)
    other = TieredMemory(sys.argv[1])
    await mem.open()
    await other.open()  # the last connection to close would sync for SQLite's own reasons

    async def batch(required):
        async with mem.batch() as b:
            b.set("batched", required, importance=0.5 if required else 0.9)
            if required:
                b.require("absent", None)

    async def after(first, second):
        await first
        await second

    calls = {
        "important set": lambda: mem.set("a", 1, importance=0.8),
        "durable set": lambda: mem.set("b", 1, durable=True),
        "durable delete": lambda: mem.delete("b", durable=True),
        "important append": lambda: mem.log("log").append(1, importance=0.9),
        "important batch": lambda: batch(False),
        "atomic batch": lambda: batch(True),
        "add": lambda: mem.add("c", 1),
        "incr": lambda: mem.incr("c"),
        "update": lambda: mem.update("c", lambda n: n + 1),
        "pop": lambda: mem.pop("c"),
        "flush": lambda: after(mem.set("d", 1), mem.flush()),
        "flush of an unsynced commit": lambda: after(mem.incr("e", durable=False), mem.flush()),
        "concurrent": lambda: asyncio.gather(*(mem.set(n, n, durable=True) for n in range(100))),
        "plain set": lambda: mem.set("f", 1, importance=0.79),
        "important set, not durable": lambda: mem.set("f", 2, importance=1, durable=False),
        "plain delete": lambda: mem.delete("a"),
        "plain append": lambda: mem.log("log").append(2),
        "incr, not durable": lambda: mem.incr("g", durable=False),
        "close": lambda: after(mem.set("h", 1), mem.close()),
    }
    for name, call in calls.items():
        await mem.flush()
        os.write(1, f"begin {name}".encode())
        await call()
        os.write(1, b"end")
    await other.close()

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    """For each call, what was done to the write-ahead log before it returned: "write" and "sync", in order."""
    folder = tmp_path_factory.mktemp("syncs")
    trace = folder / "trace"
    # With only successful calls wanted, strace prints each as one line, at the moment when it returns.
    options = ["-f", "-y", "-s", "64", "-e", "trace=write,pwrite64,fsync,fdatasync", "-e", "status=successful"]
    output_of(PROGRAM, folder / "memory.db", under=[needs("strace"), *options, "-o", trace])
    events, current = {}, []
    for line in trace.read_text().splitlines():
        if marker := re.search(r' write\(1<.*>, "(?:begin (.*)|end)"', line):
            current = events[marker[1]] = []
        elif call := re.search(r" (\w+)\(\d+<[^>]*-wal>", line):
            current.append("sync" if "sync" in call[1] else "write")
    return events


@pytest.mark.parametrize(
    "call",
    [
        "important set",
        "durable set",
        "durable delete",
        "important append",
        "important batch",
        "atomic batch",
        "add",
        "incr",
        "update",
        "pop",
        "flush",
        "flush of an unsynced commit",
        "close",
    ],
)
def test_durable_call_returns_only_after_its_commit_is_synced(events, call):
    assert "write" in events[call] and events[call][-1] == "sync"


@pytest.mark.parametrize("call", ["plain set", "important set, not durable", "plain delete", "plain append"])
def test_plain_write_does_not_wait_for_the_disk(events, call):
    assert events[call] == []


def test_atomic_that_is_not_durable_commits_without_a_sync(events):
    assert set(events["incr, not durable"]) == {"write"}


def test_concurrent_durable_writes_share_a_sync(events):
    assert 1 <= events["concurrent"].count("sync") <= 2
