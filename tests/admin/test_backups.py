import asyncio
import os
import stat
import sys
from types import SimpleNamespace

import pytest

from tests import everything
from tieredmem._admin.restoring import restore


@pytest.mark.parametrize("in_memory", [False, True])
async def test_a_backup_is_a_private_store_with_every_earlier_write(make, path, in_memory):
    mem, copy = make(":memory:" if in_memory else path, flush_interval=60), path.with_name("copy.db")
    everything.register(mem)
    await everything.fill(mem)
    await mem.drain()
    await mem.set("queued", 1)
    copy.write_text("an older backup")
    await mem.backup(copy)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600 or sys.platform == "win32"
    restored = make(copy)
    everything.register(restored)
    await everything.check(restored)
    assert await restored.get("queued") == 1
    await restored.namespace("a/b").erase()
    with pytest.raises(ValueError, match="in use"):
        await mem.backup(copy)


@pytest.mark.skipif(sys.platform != "win32", reason="these are Windows' paths")
@pytest.mark.parametrize("prefix", ["\\\\?\\", "\\\\.\\"])
async def test_a_store_is_backed_up_and_restored_by_a_path_that_starts_like_a_share(make, path, prefix):
    mem, copy, restored = make(prefix + str(path)), f"{prefix}{path}.copy", f"{prefix}{path}.restored"
    await mem.set("stock", 5)
    await mem.backup(copy)
    restore(copy, restored, lambda _: None)
    assert await make(restored).get("stock") == 5


@pytest.mark.posix_only
async def test_on_macos_a_copy_and_its_folder_are_synced_past_the_drives_cache(mem, path, monkeypatch):
    synced = []
    monkeypatch.setattr("tieredmem._stores.syncing.sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", lambda descriptor, call: synced.append((os.fstat(descriptor).st_ino, call)))
    for write, copy in (mem.backup, path.with_name("copy.db")), (mem.export, path.with_name("copy.jsonl")):
        await write(copy)
        assert synced[-2:] == [(copy.stat().st_ino, 51), (copy.parent.stat().st_ino, 51)]


async def test_a_backup_beside_a_writer_is_of_one_moment(make, path):
    mem, writer = make(), make()
    await writer.set_many({f"m{n}": bytes(1000) for n in range(5000)} | {"a": 0, "z": 0}, durable=True)

    async def write():
        for number in range(10**9):
            await writer.set_many({"a": number, "z": number}, durable=True)

    writing, seen = asyncio.create_task(write()), []
    for number in range(4):
        await mem.backup(path.with_name(f"{number}.db"))
        seen.append(await make(path.with_name(f"{number}.db")).get_many(["a", "z"]))
    writing.cancel()
    assert all(each["a"] == each["z"] for each in seen) and seen[0] != seen[-1]
