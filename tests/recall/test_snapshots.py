import io
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.engine.test_erase import traces
from tests.fakes import Pause
from tests.recall.models import Embedder, texts
from tieredmem._layers import RecordSet
from tieredmem._layers.snapshots import SnapshotStore
from tieredmem.recall import LongTermMemory
from tieredmem.recall._search import _snapshots
from tieredmem.recall._search._index import FactIndex

SIZE = 300
QUERIES = ["tea", "what pet has Ana", "note 17 Paris", "牛奶", "quokka"]


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(_snapshots, "LEAST_RECORDS", 550)
    monkeypatch.setattr(_snapshots, "LEAST_CHANGES", 100)
    monkeypatch.setattr(_snapshots, "_LULL", 0.001)


@pytest.fixture
def indexed(monkeypatch):
    """The keys of the records that indexes are given."""
    keys, apply = [], FactIndex.apply

    def noting(index, rows):
        keys.extend(key for key, _, _ in rows)
        apply(index, rows)

    monkeypatch.setattr(FactIndex, "apply", noting)
    return keys


def facts_in(memory, readonly=False, **options):
    return LongTermMemory(
        memory.namespace("user", "usersecret", readonly=readonly), **{"embedder": Embedder(), **options}
    )


def records_in(memory):
    """They write as the first release does, which knows of no snapshot."""
    return RecordSet(memory.namespace("user", "usersecret"), b"recall", "default")


async def stored(memory):
    await memory.catch_up()
    pages = memory._engine.scans.pages(records_in(memory).snapshots._path, "", True)
    return {key: record.data async for page in pages for key, record in page}


async def names_the_author(memory):
    return any(b"authorsecret" in data for data in (await stored(memory)).values())


async def fill(memory, drain=True):
    words = ["tea", "a dog", "Paris", "牛奶", "coffee and a cat"]
    items = [
        {"id": n, "text": f"{['Ana', 'Bo'][n % 2]}: note {n} on {words[n % 5]}", "category": f"c{n % 3}"}
        | {"metadata": {"shelf": n % 4}, "importance": 0.1 + n / 400}
        for n in range(SIZE)
    ]
    await facts_in(memory).remember("a quokka", id="odd", author="authorsecret", ttl=5000, importance=0.01)
    await facts_in(memory).remember_many(items, sequence=True)
    if drain:
        await memory.drain()


async def answers(memory, **options):
    facts = facts_in(memory, readonly=True, **options)
    filters = [{}, {"category": "c1"}, {"where": {"shelf": 2}}]
    found = [await facts.recall(query, **each) for query in QUERIES for each in filters]
    stats = await facts.stats()
    return [[(hit.id, round(hit.score, 4)) for hit in hits] for hits in found], stats.by_category, stats.unembedded


async def built_answers(make, **options):
    """Under another budget the snapshot is foreign."""
    return await answers(make(l2_bytes=2**27), **options)


def hold_the_write(monkeypatch):
    pause, write = Pause(), SnapshotStore.write

    async def held(*arguments):
        monkeypatch.setattr(SnapshotStore, "write", write)
        await pause.hold()
        await write(*arguments)

    monkeypatch.setattr(SnapshotStore, "write", held)
    return pause


async def test_the_first_restart_indexes_no_record_and_answers_the_same(mem, make, indexed):
    await fill(mem)
    indexed.clear()
    restored = await answers(make())
    assert indexed == [] and all(restored[0][0])
    assert restored == await built_answers(make) and len(indexed) > 2 * SIZE


async def test_another_interpreter_can_use_the_snapshot(make, path):
    await fill(make())
    script = f"""if True:
        import asyncio
        from tests.recall.models import Embedder
        from tieredmem import TieredMemory
        from tieredmem.recall import LongTermMemory
        from tieredmem.recall._search import _index
        from tieredmem.testing import FakeClock
        del _index.FactIndex._add_rows  # so that it cannot build an index
        async def main():
            async with TieredMemory({str(path)!r}, clock=FakeClock()) as mem:
                facts = LongTermMemory(mem.namespace("user", "usersecret"), embedder=Embedder())
                print((await facts.recall("17", where={{"shelf": 1}}))[0].id)
        asyncio.run(main())"""
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"17"


async def test_only_what_changed_is_read_again_whoever_changed_it(mem, make, clock, indexed):
    await fill(mem)
    facts, old = facts_in(mem), records_in(mem)
    await facts.remember("Bo: a new quokka", id="new")
    await facts.remember("Ana: now on Lima", id=0)
    await facts.update(5, category="c1", metadata={"shelf": 2})
    await facts.recall("note 17")
    await old.delete("m10", "u10", "v10", "v15", durable=True)
    await mem.flush()
    await mem.close()
    clock.advance(6000)
    indexed.clear()
    restored = await answers(make())
    assert 0 < len(indexed) < 30
    assert restored == await built_answers(make)
    assert not {"odd", "10"} & {id for hits in restored[0] for id, _ in hits}


async def test_writes_that_are_still_queued_are_seen(mem, make):
    await fill(mem)
    later = make(flush_interval=60)
    await later.open()
    await records_in(later).delete("m10", durable=False)
    assert (await facts_in(later).stats()).entries == SIZE


async def test_a_write_during_the_loading_is_seen(mem, make, monkeypatch):
    await fill(mem)
    later, records_of = make(), SnapshotStore.records_of

    async def meanwhile(store, keys):
        await records_in(later).remove(["m10"], durable=True)
        async for page in records_of(store, keys):
            yield page

    monkeypatch.setattr(SnapshotStore, "records_of", meanwhile)
    await facts_in(later).stats()
    assert (await facts_in(later).stats()).entries == SIZE


async def test_many_writes_renew_the_snapshot_from_the_last(mem, make, indexed):
    await fill(mem)
    entries = len(await stored(mem))
    indexed.clear()
    await facts_in(mem).remember_many(f"Ana: more tea {n}" for n in range(110))
    await mem.drain()
    assert len(indexed) < 2 * SIZE and len(await stored(mem)) == entries
    indexed.clear()
    restored = await answers(make())
    assert indexed == [] and restored == await built_answers(make)


@pytest.mark.parametrize(
    "options", [{"language": "french"}, {"embedder": Embedder("other")}, {"embedder": Embedder(size=32)}]
)
async def test_a_foreign_snapshot_is_ignored(make, path, indexed, options):
    await fill(make())
    indexed.clear()
    assert await answers(make(), **options) == await built_answers(make, **options)
    assert len(indexed) > 4 * SIZE


async def test_a_snapshot_of_another_layout_is_ignored(mem, make, indexed, monkeypatch):
    await fill(mem)
    monkeypatch.setattr(_snapshots, "_MADE_BY", "a later release")
    indexed.clear()
    await answers(make())
    assert len(indexed) > 2 * SIZE


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE entries SET value = x'00' WHERE rowid = (SELECT max(rowid) - 3 FROM entries)",
        "DELETE FROM entries WHERE rowid = (SELECT max(rowid) - 3 FROM entries)",
        "UPDATE entries SET value = x'00' WHERE instr(address, CAST('head' AS BLOB))",
        """UPDATE entries SET (value, checksum) = (SELECT value, checksum FROM entries
               WHERE instr(address, CAST('snapshot' AS BLOB)) AND substr(address, -2) = CAST(' 2' AS BLOB))
           WHERE instr(address, CAST('snapshot' AS BLOB)) AND substr(address, -2) = CAST(' 1' AS BLOB)""",
    ],
    ids=["flipped", "lost", "head", "swapped"],
)
async def test_a_damaged_snapshot_is_ignored_and_replaced(make, path, indexed, damage):
    await fill(mem := make())
    expected = await answers(mem)
    await mem.close()
    with closing(sqlite3.connect(path)) as db, db:
        assert db.execute(damage).rowcount == 1
    indexed.clear()
    assert await answers(make()) == expected and len(indexed) > 2 * SIZE
    await facts_in(later := make()).stats()
    await later.drain()
    indexed.clear()
    assert await answers(make()) == expected and indexed == []


async def test_a_small_memory_stores_none(mem):
    await facts_in(mem).remember_many(f"note {n}" for n in range(265))
    await facts_in(mem).recall("note")
    await mem.drain()
    assert await stored(mem) == {}


REMOVALS = {
    "forget": lambda memory: facts_in(memory).forget("odd"),
    "prune": lambda memory: facts_in(memory).prune(SIZE),
    "clear": lambda memory: facts_in(memory).clear(),
    "erase": lambda memory: memory.namespace("user", "usersecret").erase(scrub=False),
}


@pytest.mark.parametrize("removal", REMOVALS)
async def test_removing_deletes_the_snapshot(mem, make, removal):
    await fill(mem)
    assert await stored(mem)
    await REMOVALS[removal](make())
    assert await stored(mem) == {}


@pytest.mark.parametrize("removal", REMOVALS)
async def test_a_snapshot_from_before_a_removal_cannot_land_after_it(mem, make, monkeypatch, removal):
    await fill(mem)
    pause = hold_the_write(monkeypatch)
    await facts_in(mem).remember_many([{"id": n, "text": f"note {n}"} for n in range(40)])
    await pause.reached.wait()
    await REMOVALS[removal](make())
    pause.resume()
    await mem.drain()
    assert not await stored(mem) or removal in ("forget", "prune")
    assert not await names_the_author(mem)


@pytest.mark.parametrize("under_way", [False, True])
@pytest.mark.parametrize("how", ["expired", "deleted by the first release"])
async def test_a_scrub_leaves_no_trace_in_a_snapshot(make, path, clock, monkeypatch, how, under_way):
    mem, other = make(), make()
    await fill(mem)
    assert await names_the_author(mem)
    if under_way:
        pause = hold_the_write(monkeypatch)
        await facts_in(mem).remember_many(f"more {n}" for n in range(60))
        await pause.reached.wait()
    if how == "expired":
        clock.advance(6000)
    else:
        await records_in(other).remove(["modd", "vodd"], durable=True)
    await other.scrub()
    if under_way:
        pause.resume()
    await mem.drain()
    assert traces(path, "authorsecret") == 0
    clock.advance(_snapshots.CHECK_EVERY)
    await mem.drain()
    assert "head" in await stored(mem) and traces(path, "authorsecret") == 0


async def test_an_erasure_and_a_later_scrub_leave_no_name(make, path):
    await fill(mem := make())
    await mem.namespace("user", "usersecret").erase(scrub=False)
    await mem.scrub()
    assert traces(path, "usersecret") == traces(path, "authorsecret") == 0


async def test_no_snapshot_is_begun_after_an_erasure(make, path, monkeypatch):
    mem, pause, claim = make(), Pause(), SnapshotStore.claim

    async def held(*arguments):
        monkeypatch.setattr(SnapshotStore, "claim", claim)
        await pause.hold()
        return await claim(*arguments)

    monkeypatch.setattr(SnapshotStore, "claim", held)
    await fill(mem, drain=False)
    await pause.reached.wait()
    await make().namespace("user", "usersecret").erase()
    pause.resume()
    await mem.drain()
    assert traces(path, "usersecret") == 0


async def test_a_snapshot_is_encrypted_and_is_not_exported(make, path, indexed):
    key = os.urandom(32)
    await fill(mem := make(encryption_key=key))
    assert await stored(mem) and traces(path, "authorsecret") == 0
    await mem.export(file := io.StringIO())
    assert "snapshot" not in file.getvalue()
    indexed.clear()
    assert texts(await facts_in(make(encryption_key=key), readonly=True).recall("quokka", 1)) == ["a quokka"]
    assert indexed == []
