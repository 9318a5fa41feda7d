import asyncio
import sqlite3
from contextlib import closing
from zlib import crc32

import pytest

from tests import everything
from tests.engine.test_erase import traces
from tests.processes.scripts import Script
from tieredmem import DecodeError, EncryptionKeyError, TieredMemory
from tieredmem._admin import rekeying

OLD, NEW = b"o" * 32, b"n" * 32


async def test_no_layer_leaves_content_in_the_files_and_a_new_key_replaces_the_old(make, path):
    mem = make(encryption_key=OLD)
    everything.register(mem)
    await everything.fill(mem)
    await mem.drain()
    await mem.flush()
    assert traces(path, "MARKER") == traces(path, "marker") == 0
    version = (await mem.entry("plain")).version
    await mem.close()

    both = make(encryption_key=[NEW, OLD])
    assert await both.rekey() > 20
    assert await both.rekey() == 0
    await both.close()
    assert mem._engine.cipher.ring[0] not in path.read_bytes()
    new = make(encryption_key=NEW)
    everything.register(new)
    await everything.check(new)
    assert (await new.entry("plain")).version == version


@pytest.mark.parametrize(
    ("written", "opened", "cause"),
    [(OLD, NEW, "not given"), (OLD, None, "is encrypted"), (None, NEW, "not encrypted")],
)
async def test_a_wrong_or_missing_key_fails_at_open(make, written, opened, cause):
    early = make(encryption_key=opened)
    await early.open()  # while the store is empty, any key will do
    await make(encryption_key=written).set("k", 1, durable=True)
    with pytest.raises(EncryptionKeyError, match=cause):
        await make(encryption_key=opened).open()
    with pytest.raises(EncryptionKeyError, match=cause):
        await early.incr("n")


@pytest.mark.parametrize("forgery", ["flipped", "cut", "plain", "other key", "other namespace", "log"])
async def test_a_changed_or_moved_value_raises(make, path, forgery):
    mem = make(encryption_key=OLD)
    await mem.set_many({"a": "one", "b": "two"})
    await mem.namespace("n").set("a", "three")
    await mem.log("a").append("four")
    await mem.close()
    with closing(sqlite3.connect(path)) as db, db:
        own, sibling, child = (value for (value,) in db.execute("SELECT value FROM entries ORDER BY address"))
        forged = {
            "flipped": own[:-20] + bytes([own[-20] ^ 1]) + own[-19:],
            "cut": own[:25],
            "plain": b"\xa3one",
            "other key": sibling,
            "other namespace": child,
            "log": db.execute("SELECT value FROM items").fetchone()[0],
        }[forgery]
        db.execute("UPDATE entries SET value = ?, checksum = ? WHERE value = ?", (forged, crc32(forged), own))
    await mem.open()
    for call in (mem.get("a"), mem.update("a", str.upper)):
        with pytest.raises(DecodeError):
            await call
    assert await mem.get("b") == "two"


async def test_rekeying_beside_a_writer_loses_none_of_its_writes(make):
    first = make(encryption_key=OLD)
    await first.set_many(dict.fromkeys(range(1500), 0))
    await first.close()
    mem, writer = make(encryption_key=[NEW, OLD]), make(encryption_key=[NEW, OLD])

    async def write():
        for start in range(0, 1500, 50):
            await asyncio.gather(*(writer.incr(key) for key in range(start, start + 50)))

    await asyncio.gather(mem.rekey(), write())
    assert await make(encryption_key=NEW).get_many(range(1500)) == dict.fromkeys(range(1500), 1)


async def test_rekeying_minds_a_process_that_still_writes_with_the_old_key(make, monkeypatch):
    lagging, mem = make(encryption_key=[OLD, NEW]), make(encryption_key=[NEW, OLD])
    await lagging.set("k", 1, durable=True)
    with pytest.raises(EncryptionKeyError, match="still open"):
        await mem.rekey()
    monkeypatch.setattr(rekeying, "_RECENTLY", -1)
    scrub = mem._engine.backend.scrub

    async def write_meanwhile(*arguments):
        await lagging.set("late", 2, durable=True)
        await scrub(*arguments)

    monkeypatch.setattr(mem._engine.backend, "scrub", write_meanwhile)
    with pytest.raises(EncryptionKeyError, match="meanwhile"):
        await mem.rekey()
    with pytest.raises(EncryptionKeyError, match="not given"):
        await make(encryption_key=NEW).open()


async def test_writes_flushed_at_exit_are_encrypted(make, path):
    program = """
        mem = TieredMemory(sys.argv[1], encryption_key=b"o" * 32, flush_interval=60)
        asyncio.new_event_loop().run_until_complete(mem.set("k", "MARKER"))
    """
    with Script(program, path) as script:
        assert script.ends()[0] == 0
    assert (traces(path, "MARKER"), await make(encryption_key=OLD).get("k")) == (0, "MARKER")


@pytest.mark.parametrize("key", ["SECRET" * 6, b"SECRET", [], [OLD, None]])
def test_a_bad_key_is_refused_without_being_shown(key):
    with pytest.raises((TypeError, ValueError), match="32 bytes") as raised:
        TieredMemory(":memory:", encryption_key=key)
    assert "SECRET" not in str(raised.value)
