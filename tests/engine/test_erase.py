import asyncio
import random
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from tests.fakes import Rig, until
from tieredmem import StoreError
from tieredmem._stores.sqlite import connection, scrubbing


def traces(path, marker):
    """Read by another process: closing the file in this one would drop SQLite's locks."""
    script = f"import os; print(sum(open(name, 'rb').read().count({marker.encode()}) for name in os.listdir()))"
    return int(subprocess.check_output([sys.executable, "-S", "-c", script], cwd=path.parent))


async def test_nothing_of_an_erased_namespace_is_left_in_the_files(make, path):
    mem, other, choose = make(), make(), random.Random(1)
    users = [f"user{number:02}secret" for number in range(20)]
    for step in range(12_000):  # enough churn to split, merge and rewrite pages
        user = choose.choice(users)
        space, key = mem.namespace("user", user), f"{user}{choose.randrange(200)}"
        match choose.randrange(4):
            case 0:
                await space.delete(key)
            case 1:
                await space.namespace("below").log(key[:13]).append(user * choose.randrange(1, 9))
            case _:
                await space.set(key, user * choose.choice([1, 5, 30, 900]), tags=[key], ttl=choose.random() * 99 + 9)
        if step % 200 == 0:
            await mem.flush()
    for user in users[:-1]:
        await other.namespace("user", user).get_many([f"{user}{n}" for n in range(200)])
        await mem.namespace("user", user).set("queued", user)
        await mem.namespace("user", user).erase()
        assert traces(path, user) == 0
        await other.catch_up()
        assert other.stats().l1_entries == 0
    assert traces(path, users[-1]) > 0
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_erase_raises_if_a_reader_keeps_the_data_in_the_files(mem, path, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE", 0.1)
    await mem.set("k", "a marker", durable=True)
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM entries").fetchall()
        with pytest.raises(StoreError, match="long read"):
            await mem.erase()
    await mem.erase()
    assert traces(path, "a marker") == 0


async def test_an_erasure_without_a_scrub_is_durable_and_a_later_scrub_removes_its_traces(mem, make, rig, path):
    user = mem.namespace("user", "marker")
    await user.set("k", "a marker", tags=["marker"], durable=True)
    epoch = await user.epoch()
    await user.erase(scrub=False)
    assert rig.commits[-1].sync and not rig.calls["scrub"]
    assert await make().namespace("user", "marker").count() == 0
    assert traces(path, "marker") > 0
    await make().scrub()
    assert traces(path, "marker") == 0
    assert await user.epoch() != epoch


async def test_a_scrub_removes_whatever_was_deleted_in_any_way_and_others_still_hear_of_it(mem, make, path, clock):
    other = make()
    await mem.set_many({"marker 1": 1, "old": "marker 2", "stays": "kept"})
    await mem.set("tagged", 3, tags=["marker 3"])
    await mem.namespace("marker 4").log("marker 5").append("marker 6", durable=True)
    assert await other.get("marker 1") == 1
    deaf = Rig.of(other).pause("read_feed")
    await deaf.reached.wait()
    await mem.delete("marker 1")
    await mem.set("old", "new")
    await mem.invalidate("marker 3")
    await mem.namespace("marker 4").clear()
    await mem.set("marker 7", "marker 8", ttl=1, durable=True)
    clock.advance(3)
    await mem.scrub()
    assert (traces(path, "marker"), traces(path, "kept")) == (0, 1)
    deaf.resume()
    await other.catch_up()
    assert await other.get_many(["marker 1", "old", "stays"]) == {"old": "new", "stays": "kept"}


async def test_concurrent_erasures_share_scrubs(mem, rig, path):
    users = [mem.namespace("user", number) for number in range(100)]
    await asyncio.gather(*(user.set("k", "marker", durable=True) for user in users))
    await asyncio.gather(*(user.erase() for user in users))
    assert 1 <= rig.calls["scrub"] <= 3 and traces(path, "marker") == 0


async def test_an_erasure_during_a_scrub_gets_the_next_one(mem, rig, path):
    await mem.namespace("late").set("k", "marker", durable=True)
    pause = rig.pause("scrub", after=True)
    first = asyncio.create_task(mem.scrub())
    await pause.reached.wait()
    second = asyncio.create_task(mem.namespace("late").erase())
    await mem.flush()
    first.cancel()
    pause.resume()
    await second
    assert traces(path, "marker") == 0


async def test_writers_outwait_a_long_scrub_and_reads_go_on(mem, make, path, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE", 0.5)
    begun, may_end, vacuum = threading.Event(), threading.Event(), scrubbing._vacuum
    monkeypatch.setattr(scrubbing, "_vacuum", lambda *args: (begun.set(), may_end.wait(30), vacuum(*args)))
    await mem.set("k", 1, durable=True)
    scrub = asyncio.create_task(mem.scrub())
    await until(begun.is_set)
    other = make()
    writes = asyncio.gather(other.incr("n"), mem.incr("n"))
    assert not (await asyncio.wait([writes], timeout=1.5))[0]
    assert (await other.get("k"), await mem.count()) == (1, 1)
    may_end.set()
    await scrub
    assert sorted(await writes) == [1, 2]


async def test_a_write_between_an_erasure_and_its_scrub_is_still_heard_of(mem, make, rig, path):
    reader, writer = make(), make()
    pause = rig.pause("scrub")
    erasing = asyncio.create_task(mem.namespace("user").erase())
    await pause.reached.wait()
    await reader.catch_up()
    assert await reader.namespace("user").get("k") is None
    deaf = Rig.of(reader).pause("read_feed")
    await deaf.reached.wait()
    await writer.namespace("user").set("k", 1, durable=True)
    pause.resume()
    await erasing
    deaf.resume()
    await reader.catch_up()
    assert await reader.namespace("user").get("k") == 1


async def test_a_scrub_leaves_every_kind_of_store_as_it_was(mem):
    await mem.set("k", 1)
    await mem.scrub()
    assert await mem.count() == 1
