"""A Redis store moves to format 3 in steps, and whoever opens it next goes on where the last one stopped."""

import re
from itertools import count

import pytest

from tests.formats import fixtures, release_0_2
from tests.formats.stored import Stored
from tests.processes.scripts import ROOT
from tieredmem import StoreError
from tieredmem._stores import make_store

FOR_A_MIGRATION = ("type", "exists", "rename", "set")


async def open_and_close(location, steps=float("inf")):
    """Returns whether so many steps were enough. Each is one script on one shard."""
    backend, taken = make_store(location, None), count()
    take = backend._migration_step

    async def take_some(step, shards):
        answers = {}
        for shard in shards:
            if next(taken) >= steps:
                raise StoreError("cut off")
            answers |= await take(step, [shard])
        return answers

    backend._migration_step = take_some
    try:
        await backend.open()
    except StoreError as error:
        assert "cut off" in str(error)
        return False
    await backend.close()
    return True


@pytest.mark.parametrize("kind", ["redis", "cluster"])
async def test_a_migration_may_stop_after_any_step(request, kind, location, make):
    stored = Stored(kind, location, request)
    await fixtures.load_0_2(kind, location, request)
    released = [(node, key, node.ask("DUMP", key)) for node, key in stored.redis_keys()]
    steps, expected = 0, None
    while True:
        is_done = await open_and_close(location, steps)
        await open_and_close(location)
        rows = [node.ask("HGETALL", key) for node, key in stored.redis_keys("values:*")]
        found = {name: row for each in rows for name, row in zip(each[::2], each[1::2], strict=True) if name != b"#"}
        assert found == (expected := expected or found) and not stored.redis_keys("old *"), f"after {steps} steps"
        if is_done:
            break
        steps += 1 + steps // 6
        for node, key in stored.redis_keys():
            node.ask("DEL", key)
        for node, key, dumped in released:
            node.ask("RESTORE", key, 0, dumped)
    assert steps > 3 * len(stored.redis_keys("meta"))
    await release_0_2.check(make)


@pytest.mark.parametrize("lacking", FOR_A_MIGRATION)
@pytest.mark.parametrize("kind", ["redis"])
async def test_a_user_who_may_not_migrate_is_told_what_to_grant_and_moves_nothing(
    request, kind, redis, location, make, lacking
):
    await fixtures.load_0_2(kind, location, request)
    stored, page = Stored(kind, location, request), (ROOT / "docs" / "scaling.md").read_text()
    rules = re.search(r"ACL SETUSER bot (.*)", page)[1].replace("~tieredmem", "~" + fixtures.prefix_of(location))
    url, before = re.sub("//.*@", "//migrator:secret@", location), await stored.contents()
    redis.ask("ACL", "SETUSER", "migrator", *rules.split(), *(f"+{each}" for each in FOR_A_MIGRATION), f"-{lacking}")
    try:
        with pytest.raises(StoreError, match=r"grant it \+type \+exists \+rename \+set"):
            await make(url).open()
        assert await stored.contents() == before
        redis.ask("ACL", "SETUSER", "migrator", f"+{lacking}")
        async with make(url) as mem:
            await release_0_2.check_shop(mem)
    finally:
        redis.ask("ACL", "DELUSER", "migrator")
