"""A large deletion takes effect at once, and frees its space in steps."""

import random
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.fakes import listed
from tieredmem import StoreError, TieredMemory
from tieredmem._stores.sqlite import deletions


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=60m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a tmpfs is not permitted here")
    yield tmp_path / "memory.db"
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


async def fill(space):
    for start in range(0, 13_000, 500):
        await space.set_many({number: bytes([number % 251]) * 2000 for number in range(start, start + 500)}, tags=["t"])
        await space.log("log").append(*[b"v" * 300] * 50, durable=True)


DELETIONS = {
    "clear": lambda space: space.clear(durable=True),
    "erase": lambda space: space.erase(scrub=False),
    "invalidate": lambda space: space.invalidate("t", durable=True),
}


@pytest.mark.heavy
@pytest.mark.parametrize("how", DELETIONS)
async def test_most_of_a_disk_can_be_deleted_and_filled_again(small_disk, how):
    async with TieredMemory(small_disk, registry=None) as mem:
        space = mem.namespace("big")
        await fill(space)
        await DELETIONS[how](space)
        assert await space.count() == 0
        await mem.drain()
        await fill(mem.namespace("next"))


@pytest.mark.heavy
async def test_a_scrub_without_room_says_so_and_the_data_stays_unreadable(small_disk):
    async with TieredMemory(small_disk, registry=None) as mem:
        await fill(mem.namespace("big"))
        await mem.namespace("user").set("k", 1)
        with pytest.raises(StoreError, match="no room for a copy"):
            await mem.namespace("user").erase()
        assert await mem.namespace("user").count() == 0
        await mem.namespace("big").erase()


@pytest.mark.parametrize("seed", range(4))
async def test_what_is_hidden_never_shows_and_never_takes_a_later_write_with_it(make, path, monkeypatch, seed):
    choose, finish = random.Random(seed), deletions.finish
    monkeypatch.setattr(deletions, "STEP", 3)
    monkeypatch.setattr(deletions, "finish", lambda db, within=0: None)  # as if every committer died at once
    mem = make(l1_bytes=0, l2_bytes=0)
    names = [("a",), ("a", "x"), ("ab",), ("b",)]
    keys, logs = {name: {} for name in names}, {name: [] for name in names}

    async def compare():
        for name in names:
            space = mem.namespace(*name)
            values = {key: value for key, (value, _) in keys[name].items()}
            assert dict(await listed(space.items())) == await space.get_many(list("0123456789")) == values
            assert (await space.count(), await space.log("l").tail(999)) == (len(values), logs[name])
        assert await listed(mem.namespaces()) == sorted({name[0] for name in names if keys[name] or logs[name]})

    for step in range(120):
        name, tag = choose.choice(names), choose.choice("tu")
        space = mem.namespace(*name)
        match choose.choice(["set"] * 4 + ["append"] * 2 + ["clear", "erase", "invalidate", "clear log"]):
            case "set":
                chosen = choose.sample("0123456789", choose.randint(1, 7))
                await space.set_many(dict.fromkeys(chosen, step), tags=[tag])
                keys[name] |= dict.fromkeys(chosen, (step, tag))
            case "append":
                await space.log("l").append(*[step] * 3)
                logs[name] += [step] * 3
            case "clear":
                await space.clear()
                keys[name], logs[name] = {}, []
            case "erase":
                await space.erase(scrub=False)
                for below in (each for each in names if each[: len(name)] == name):
                    keys[below], logs[below] = {}, []
            case "invalidate":
                await space.invalidate(tag)
                keys[name] = {key: held for key, held in keys[name].items() if held[1] != tag}
            case _:
                await space.log("l").clear()
                logs[name] = []
        if choose.random() < 0.7:
            await mem.flush()
            await compare()
    monkeypatch.setattr(deletions, "finish", finish)
    await mem.scrub()
    await compare()
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT (SELECT count(*) FROM entries), (SELECT count(*) FROM items)").fetchone()
    assert rows == (sum(map(len, keys.values())), sum(map(len, logs.values())))
