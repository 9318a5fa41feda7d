"""A Redis store moves to format 3 in steps, and whoever opens it next goes on where the last one stopped."""

import re
from itertools import count

import pytest

from tests.formats import fixtures, release_0_2
from tests.formats.stored import Stored
from tests.processes.scripts import ROOT
from tieredmem import StoreError
from tieredmem._formats.redis import SCRIPT
from tieredmem._stores import make_store
from tieredmem._stores.redis import scripts, store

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
async def test_a_migration_may_stop_after_any_step(request, kind, location, make, monkeypatch):
    assert b", 1000" in SCRIPT  # smaller batches, so that each kind of work takes several
    monkeypatch.setattr(store, "MIGRATION", scripts._script_of(SCRIPT.replace(b", 1000", b", 2"), "allow-oom"))
    stored = Stored(kind, location, request)
    await fixtures.load_0_2(kind, location, request)
    released = [(node, key, node.ask("DUMP", key)) for node, key in stored.redis_keys()]
    await open_and_close(location)
    expected = await stored.contents()
    for steps in count():
        for node, key in stored.redis_keys():
            node.ask("DEL", key)
        for node, key, dumped in released:
            node.ask("RESTORE", key, 0, dumped)
        if await open_and_close(location, steps):
            break
        await open_and_close(location)
        assert await stored.contents() == expected, f"after {steps} steps"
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
