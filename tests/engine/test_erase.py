import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tieredmem import StoreError
from tieredmem._stores.sqlite import files, slack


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
    monkeypatch.setattr(files, "PATIENCE", 0.1)
    await mem.set("k", "a marker", durable=True)
    with closing(sqlite3.connect(path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM entries").fetchall()
        with pytest.raises(StoreError, match="long read"):
            await mem.erase()
    await mem.erase()
    assert traces(path, "a marker") == 0


@pytest.mark.parametrize("foreign", [False, True])
async def test_the_whole_file_is_wiped_only_after_another_program_has_written_it(make, path, monkeypatch, foreign):
    mem, choose, wipes = make(), random.Random(2), []
    monkeypatch.setattr(slack, "wipe", lambda file, wipe=slack.wipe: wipes.append(wipe(file)))
    for _ in range(40):
        for _ in range(400):
            user = f"user{choose.randrange(20):02}secret"
            await mem.namespace(user).set(choose.randrange(300), user * choose.randrange(1, 30))
        await mem.flush()
        if foreign:
            with closing(sqlite3.connect(path)) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    await mem.close()
    await mem.open()
    for number in range(20):
        await mem.namespace(f"user{number:02}secret").erase()
        assert traces(path, f"user{number:02}secret") == 0
    assert len(wipes) == foreign
    assert await mem._engine.store.check() == []
