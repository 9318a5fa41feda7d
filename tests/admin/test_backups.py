import asyncio
import stat

import pytest

from tests import everything


@pytest.mark.parametrize("in_memory", [False, True])
async def test_a_backup_is_a_private_store_with_every_earlier_write(make, path, in_memory):
    mem, copy = make(":memory:" if in_memory else path, flush_interval=60), path.with_name("copy.db")
    everything.register(mem)
    await everything.fill(mem)
    await mem.drain()
    await mem.set("queued", 1)
    copy.write_text("an older backup")
    await mem.backup(copy)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    restored = make(copy)
    everything.register(restored)
    await everything.check(restored)
    assert await restored.get("queued") == 1
    await restored.namespace("a/b").erase()
    with pytest.raises(ValueError, match="in use"):
        await mem.backup(copy)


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
