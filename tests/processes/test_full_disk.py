import errno
import resource
import subprocess
from contextlib import contextmanager

import pytest

from tests.fakes import until
from tieredmem import StoreError, TieredMemory

QUEUED = {f"queued {number}": str(number) * 2000 for number in range(20)}


@contextmanager
def size_limit(path):
    """Python ignores SIGXFSZ, so a write past the limit fails as on a full disk. Part of a commit still fits."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (path.with_name(path.name + "-wal").stat().st_size + 6000, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def ballast(path):
    file = path.with_name("ballast")
    with file.open("wb", buffering=0) as stream, pytest.raises(OSError, check=lambda e: e.errno == errno.ENOSPC):
        for _ in range(2000):
            stream.write(bytes(4096))
    yield
    file.unlink()


@pytest.fixture(params=["file size limit", pytest.param("small file system", marks=pytest.mark.heavy)])
def disk(request, tmp_path):
    """A store's path, and a context manager within which its disk is full."""
    if request.param == "file size limit":
        yield tmp_path / "memory.db", size_limit
        return
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path], capture_output=True)
    if mount.returncode:
        pytest.skip("mounting a tmpfs is not permitted here")
    yield tmp_path / "memory.db", ballast
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


async def outlast_a_full_disk(test, path, full, then):
    async with TieredMemory(path) as mem:
        await mem.set_many({"old": "on disk", "counter": 5})
    mem = TieredMemory(path)
    await mem.set("recent", 1, durable=True)

    with full(path):
        await mem.set_many(QUEUED)
        await mem.log("log").append("once")
        with pytest.raises(StoreError):
            await mem.set("important", "kept", importance=0.9)
        with pytest.raises(StoreError):
            await mem.incr("counter")
        with pytest.raises(StoreError):
            await mem.flush()
        with pytest.raises(StoreError, match=path.name):
            await mem.close()
        assert await mem.get("old") == "on disk"
        assert await mem.get_many(QUEUED) == QUEUED
        assert mem.stats().pending_writes > len(QUEUED)

    if then == "close":
        await mem.close()
    else:
        await until(lambda: not mem.stats().pending_writes)
    await test.ask()


@pytest.mark.parametrize("then", ["close", "wait"])
async def test_full_disk_fails_durable_calls_and_once_freed_every_queued_write_lands(disk, start, then):
    path, full = disk
    worker = start(outlast_a_full_disk, path, full, then)
    await worker.receive()
    worker.kill()

    async with TieredMemory(path, registry=None) as mem:
        stored = {key: value async for key, value in mem.items()}
        assert stored == {"old": "on disk", "counter": 5, "recent": 1, "important": "kept", **QUEUED}
        assert await mem.log("log").tail(5) == ["once"]
