"""Writers go on while another program does to their file what people do to any live SQLite database.

`TIEREDMEM_DISTURBANCES=1000` adds that many.
"""

import asyncio
import os
import random
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing
from itertools import count

import pytest

from tieredmem import TieredMemory

DISTURBANCES = int(os.environ.get("TIEREDMEM_DISTURBANCES", "0"))
WRITERS = 3
SLOTS = 200  # each writer's keys, which it overwrites in turn, so that the file stays small and the log does not


def value_of(number):
    return {"number": number, "filler": f"{number:08}" * (20 + number * 7919 % 900)}


async def write(test, path, writer):
    choose = random.Random(writer)
    async with TieredMemory(path, registry=None) as mem:
        own = mem.namespace("writer", writer)
        for number in count():
            durable = choose.random() < 0.05
            await own.set(number % SLOTS, value_of(number), durable=durable)
            if durable:
                await own.set(f"kept {number}", number, durable=True)
                test.send(("written", number))
            if choose.random() < 0.001:
                guest = mem.namespace("guest", writer, number)
                await guest.set("k", value_of(number), durable=True)
                await guest.erase(scrub=choose.random() < 0.2)
                test.send(("erased", number))


def truncate_on_the_heels_of_a_checkpoint(db, path):
    """The main file's time changes when a writer checkpoints. This follows within a millisecond or so."""
    deadline = time.monotonic() + 1
    db.execute("PRAGMA busy_timeout = 0")
    before = path.stat().st_mtime_ns
    while path.stat().st_mtime_ns == before and time.monotonic() < deadline:
        time.sleep(0.0002)
    while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] and time.monotonic() < deadline:
        pass


def back_up(db, path):
    with closing(sqlite3.connect(path.with_name("copy"))) as copy:
        db.backup(copy)
        assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def vacuum_into(db, path):
    db.execute("VACUUM INTO ?", (str(path.with_name("copy")),))


def check(db, path):
    assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def read_for_long(db, path):
    db.execute("BEGIN").execute("SELECT count(*) FROM entries").fetchall()
    time.sleep(0.3)


def statement(sql):
    return lambda db, path: db.execute(sql).fetchall()


BY_SQL = {
    "truncate on its heels": truncate_on_the_heels_of_a_checkpoint,
    **{mode: statement(f"PRAGMA wal_checkpoint({mode})") for mode in ("PASSIVE", "FULL", "RESTART", "TRUNCATE")},
    "VACUUM": statement("VACUUM"),
    ".backup": back_up,
    "VACUUM INTO": vacuum_into,
    "integrity_check": check,
    "long read": read_for_long,
}


def by_sql(path, name):
    """Returns whether it was done: the operator may find the database busy."""
    path.with_name("copy").unlink(missing_ok=True)
    with closing(sqlite3.connect(path, timeout=2, isolation_level=None)) as db:
        try:
            BY_SQL[name](db, path)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 255 != sqlite3.SQLITE_BUSY:
                raise
            return False
    return True


async def verify(mem, writer, heard):
    own = {key: value async for key, value in mem.namespace("writer", writer).items()}
    acknowledged = [number for what, number in heard if what == "written"]
    assert [own.get(f"kept {number}") for number in acknowledged] == acknowledged
    slots = {key: value for key, value in own.items() if key.isdigit()}
    last = max((value["number"] for value in slots.values()), default=-1)
    assert last >= max(acknowledged, default=-1)
    moment = {str(number % SLOTS): value_of(number) for number in range(max(0, last + 1 - SLOTS), last + 1)}
    assert slots == moment, "the writer's data is no past moment"
    for number in (number for what, number in heard if what == "erased"):
        assert await mem.namespace("guest", writer, number).count() == 0
    return len(acknowledged)


@pytest.mark.timeout(300 + 3 * DISTURBANCES)
async def test_no_acknowledged_write_is_lost_whatever_an_operator_does(path, start):
    choose, done, heard = random.Random(12), Counter(), {}
    kinds = [*BY_SQL, "SIGSTOP", "kill -9"]
    plan = choose.choices(kinds, k=DISTURBANCES) + kinds + ["truncate on its heels"] * 100  # the narrowest race
    choose.shuffle(plan)

    async def hire():
        writer = len(heard)
        worker = start(write, path, writer)
        heard[writer] = [await worker.receive()]
        return writer, worker

    working = dict([await hire() for _ in range(WRITERS)])
    for kind in plan:
        writer, worker = choose.choice(list(working.items()))
        if kind == "SIGSTOP":
            worker.signal(signal.SIGSTOP)
            await asyncio.sleep(choose.uniform(0.02, 0.3))
            worker.signal(signal.SIGCONT)
        elif kind == "kill -9":
            working.pop(writer).kill()
            heard[writer] += worker.last_words()
            working.update([await hire()])
        elif not by_sql(path, kind):
            kind = "found busy"
        done[kind] += 1
        for writer, worker in working.items():
            while worker.has_message:
                heard[writer].append(await worker.receive())
    for writer, worker in working.items():
        worker.kill()
        heard[writer] += worker.last_words()

    assert by_sql(path, "integrity_check")
    async with TieredMemory(path, registry=None) as mem:
        acknowledged = sum([await verify(mem, writer, messages) for writer, messages in heard.items()])
    print(f"{acknowledged} acknowledged writes of {len(heard)} writers outlasted {dict(done)}")
    assert acknowledged > len(plan) and done["found busy"] < len(plan) / 4
