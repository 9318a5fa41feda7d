import asyncio

import pytest

from tests.processes.scripts import HANG
from tieredmem import TieredMemory


async def change_when_told(test, path):
    async with TieredMemory(path) as mem:
        while call := await test.ask():
            method, *args = call
            user = mem.namespace("user", 17)
            await getattr(user.log("log") if method == "append" else user, method)(*args)


async def view(user):
    return await user.get("key"), await user.get("absent"), await user.log("log").tail(5)


@pytest.mark.parametrize("tier", [{}, {"l1_bytes": 0}], ids=["l1", "l2"])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("set", "key", 2), (2, None, [1])),
        (("set", "absent", 2), (1, 2, [1])),
        (("incr", "key"), (2, None, [1])),
        (("delete", "key"), (None, None, [1])),
        (("invalidate", "tag"), (None, None, [1])),
        (("append", 2), (1, None, [1, 2])),
        (("clear",), (None, None, [])),
        (("erase",), (None, None, [])),
    ],
    ids=lambda value: value[0] if isinstance(value[0], str) else "",
)
async def test_another_process_write_becomes_visible_without_flush_or_catch_up(
    location, start, make, tier, call, expected
):
    user = make(**tier).namespace("user", 17)
    await user.set("key", 1, tags=["tag"])
    await user.log("log").append(1, durable=True)
    writer = start(change_when_told, location)
    await writer.receive()
    assert await view(user) == (1, None, [1])

    await writer.ask(call)
    async with asyncio.timeout(HANG / 3):
        while await view(user) != expected:
            await asyncio.sleep(0.005)


async def test_catch_up_shows_every_commit_made_before_it(location, start, mem):
    user = mem.namespace("user", 17)
    writer = start(change_when_told, location)
    await writer.receive()
    for number in range(1, 21):
        await writer.ask(("incr", "key"))
        await mem.catch_up()
        assert await user.get("key") == number
