from tests.audit import audit
from tests.fakes import Rig, until
from tieredmem._codec import paths
from tieredmem._engine.services import warmer


async def warm(make, **options):
    mem = make(warm_start=True, **options)
    await mem.drain()
    return mem


async def stored_names(mem):
    pages = [page async for page in mem._engine.scans.pages(paths.WARM, "", True)]
    return b"".join(record.data for page in pages for _, record in page)


async def test_what_was_in_ram_is_there_again_after_a_restart(make):
    cold = make()
    await cold.set_many(dict.fromkeys(range(3000), "unused"), durable=True)
    first = await warm(make)
    await first.get_many(range(1500))
    await first.namespace("user", 1).set("language", {"code": "en"})
    await first.log("log").append(*range(10))
    await first.log("log").tail(4)
    await first.close()
    await cold.set(5, "changed meanwhile", durable=True)

    second = await warm(make)
    assert (second.stats().l3_hits, second.stats().misses) == (0, 0)
    reads = Rig.of(second).calls["read"], Rig.of(second).calls["read_log"]
    assert (await second.get_many(range(1500)))[5] == "changed meanwhile"
    assert await second.namespace("user", 1).get("language") == {"code": "en"}
    assert await second.log("log").tail(4) == [6, 7, 8, 9]
    assert (Rig.of(second).calls["read"], Rig.of(second).calls["read_log"]) == reads
    assert second.stats().l1_entries < 1510
    assert [name async for name in second.namespaces()] == ["user"]
    audit(second)


async def test_opening_does_not_wait_for_it_and_it_undoes_no_write(make):
    first = await warm(make)
    await first.set_many({"a": "old", "b": "old"})
    await first.close()
    second = make(warm_start=True)
    pause = Rig.of(second).pause("read", after=True)
    await second.open()
    await pause.reached.wait()
    await second.delete("a", durable=True)
    pause.resume()
    await second.drain()
    assert await second.get_many(["a", "b"]) == {"b": "old"}


async def test_a_run_that_ends_before_it_has_read_the_list_leaves_it(make):
    first = await warm(make)
    await first.set_many(dict.fromkeys(range(20)))
    await first.close()
    second = make(warm_start=True)
    Rig.of(second).pause("scan")
    await second.get(0)
    await second.close()
    assert (await warm(make)).stats().l1_entries >= 20


async def test_an_erasure_by_any_process_removes_the_user_s_names_for_good(make, monkeypatch):
    monkeypatch.setattr(warmer, "_SAVE_EVERY", 0.01)
    mem, eraser = await warm(make), make()
    await mem.namespace("user", "secret-name").set("secret-key", 1, durable=True)
    writes = mem.stats().writes
    await until(lambda: mem.stats().writes > writes)
    await mem.flush()
    assert b"secret-name" in await stored_names(eraser)
    Rig.of(mem).failing.add("read_feed")  # so it goes on listing the user
    await eraser.namespace("user", "secret-name").erase()
    assert b"secret" not in await stored_names(eraser)
    writes = mem.stats().writes
    await until(lambda: mem.stats().writes > writes)
    Rig.of(mem).heal()
    await mem.close()
    assert b"secret" not in await stored_names(eraser)


async def test_a_scrub_takes_deleted_keys_names_out_of_the_files(make, path):
    mem = await warm(make)
    await mem.set("secret-key", 1)
    await mem.close()
    other = make()
    await other.delete("secret-key")
    await other.scrub()
    assert not [file for file in path.parent.iterdir() if b"secret" in file.read_bytes()]
