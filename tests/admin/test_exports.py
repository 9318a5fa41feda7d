import asyncio
import io
import json
import os
import re
import stat
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import everything
from tests.chat.messages import user
from tests.codec.test_values import nested, spelled, values
from tests.fakes import Rig, listed
from tieredmem import ClosedError, ExportFormatError, ReadOnlyError, TieredMemory
from tieredmem.chat import Conversation

HEADER, FOOTER = '{"tieredmem": "export", "format": 3}\n', '{"end": true}\n'
GOOD = '{"key": "k", "value": 1}\n'
names = st.text(st.characters(exclude_categories=()), min_size=1, max_size=5)


async def test_every_layer_moves_to_another_namespace_store_and_key(make, tmp_path):
    source, stranger, target = make(), make(), make(tmp_path / "other.db", encryption_key=bytes(32))
    everything.register(source)
    everything.register(target)
    await everything.fill(source.namespace("user", 1))
    await source.namespace("user", 10).set("k", "someone else's")
    await source.drain()
    await source.flush()
    file = tmp_path / "export.jsonl"
    count = await stranger.namespace("user", 1, readonly=True).export(file)  # which knows none of the classes
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 or sys.platform == "win32"
    assert "someone" not in file.read_text("utf-8")
    await Conversation(target.namespace("new"), "support").add(user("replaced"))
    assert [await target.namespace("new").import_(file) for _ in range(2)] == [count, count]
    await everything.check(target.namespace("new"))


@given(st.lists(st.tuples(st.lists(names, max_size=2), names, values, st.booleans()), max_size=6))
def test_any_data_round_trips(records):
    async def dump(mem):
        return [
            (spelled(await space.log(name).tail(9)), entry and (spelled(entry.value), entry.tags, entry.expires_at))
            for path, name, _, _ in records
            for space in [mem.namespace(*path)]
            for entry in [await space.entry(name)]
        ]

    async def check():
        async with TieredMemory(":memory:", registry=None) as source, TieredMemory(":memory:", registry=None) as target:
            for path, name, value, in_log in records:
                space = source.namespace(*path)
                await (space.log(name).append(value) if in_log else space.set(name, value, ttl=999, tags=[name]))
            await source.export(file := io.BytesIO())
            assert all(line.isprintable() or not line.isascii() for line in file.getvalue().decode().splitlines())
            await target.import_(io.BytesIO(file.getvalue()))
            assert await dump(target) == await dump(source)

    asyncio.run(check())


async def test_the_deepest_value_and_a_long_log_round_trip(mem):
    await mem.namespace("a").set("deep", nested(128, lambda value: {1: value}))
    await mem.namespace("a").log("long").append(*range(2000))
    await mem.namespace("a").export(file := io.StringIO())
    await mem.namespace("b").import_(io.StringIO(file.getvalue()))
    assert await mem.namespace("b").get("deep") == await mem.namespace("a").get("deep")
    assert await mem.namespace("b").log("long").tail(9999) == list(range(2000))


async def test_ordinary_values_are_ordinary_json_and_the_expired_are_left_out(mem, clock):
    await mem.set("k", {"茶": [1, None]})
    await mem.set("expired", 1, ttl=1)
    clock.advance(1)
    async with mem.lock("held"):
        await mem.export(file := io.StringIO())
    assert file.getvalue() == HEADER + '{"namespace": [], "key": "k", "value": {"茶": [1, null]}}\n' + FOOTER


async def test_an_imported_conversation_does_not_keep_the_old_ones_summary(mem):
    await Conversation(mem.namespace("a")).add(user("new"))
    await Conversation(mem.namespace("b")).set_summary("old")
    await mem.namespace("a").export(file := io.StringIO())
    await mem.namespace("b").import_(io.StringIO(file.getvalue()))
    assert await Conversation(mem.namespace("b")).window() == [user("new")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "not JSON"),
        ("[1]", "not a JSON object"),
        ('{"key": "SECRET"}', "no value"),
        ('{"key": "", "value": 1}', "empty"),
        ('{"key": "a", "key": "b", "value": 1}', "twice"),
        ('{"key": "k", "value": 1, "ttl": 5}', "may have only"),
        ('{"key": "k", "value": {"$uuid": "SECRET"}}', "malformed"),
        ('{"key": "k", "value": {"$set": [[]]}}', "malformed"),
        ('{"key": "k", "value": 1, "expires_at": NaN}', "expires_at"),
        ('{"key": "k", "value": 1, "importance": 7}', "importance"),
        ('{"key": "k", "value": 1, "namespace": [{"layer": "log"}]}', "unknown layer"),
        ('{"log": "k", "value": 1}', "index"),
        ('{"key": "k", "value": ' + "[" * 2000 + "]" * 2000 + "}", "nested"),
        ('{"key": "k", "value": "\udcff"}', "UTF-8"),
    ],
    ids=lambda text: ascii(text[:40]),
)
async def test_a_bad_line_is_named_before_anything_changes(mem, line, cause):
    text = HEADER + GOOD * 999 + "\n" + line + "\n" + FOOTER
    with pytest.raises(ExportFormatError, match=f"line 1002: .*{cause}") as raised:
        await mem.import_(io.BytesIO(text.encode(errors="surrogateescape")))
    assert "SECRET" not in str(raised.value)
    assert mem.stats().writes == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "empty"), (GOOD, "header"), (HEADER + GOOD, "cut short"), (HEADER.replace("3", "4") + FOOTER, "upgrade")],
)
async def test_what_is_not_a_whole_export_is_refused(mem, text, cause):
    with pytest.raises(ExportFormatError, match=cause):
        await mem.import_(io.StringIO(text))
    assert await mem.count() == 0


async def test_a_file_as_windows_saves_it_imports_from_a_pipe(mem, rig):
    reading, writing = os.pipe()
    os.write(writing, (HEADER + "\n" + GOOD + FOOTER + HEADER + FOOTER).replace("\n", "\r\n").encode("utf-8-sig"))
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert await mem.import_(pipe) == 1
    assert await listed(mem.items()) == [("k", 1)] and rig.commits[-1].sync


async def test_a_failed_export_leaves_the_earlier_one_and_none_can_replace_the_store(mem, rig, path):
    target = path.with_name("export.jsonl")
    await mem.export(target)
    before, pause = sorted(path.parent.iterdir()), rig.pause("commit")
    await mem.set("k", 1)
    exporting = asyncio.create_task(mem.export(target))
    await pause.reached.wait()
    exporting.cancel()
    await asyncio.wait([exporting])
    assert (sorted(path.parent.iterdir()), json.loads(target.read_text().splitlines()[1])) == (before, {"end": True})
    for call in (mem.export, mem.import_):
        with pytest.raises(ValueError, match="in use"):
            await call(path)
    with pytest.raises(ReadOnlyError):
        await mem.namespace(readonly=True).import_(target)


@pytest.mark.parametrize("by", ["cancellation", "failure"])
async def test_an_interrupted_import_says_how_far_it_got_and_can_be_run_again(make, caplog, by):
    source, target = make(":memory:"), make(max_pending_bytes=50_000)
    await source.set_many({number: number for number in range(900)})
    await source.log("log").append(*range(900))
    await source.export(file := io.BytesIO())
    await target.open()
    pause = Rig.of(target).pause("commit", after=True)
    importing = asyncio.create_task(target.import_(io.BytesIO(file.getvalue())))
    await pause.reached.wait()
    closing = asyncio.ensure_future(target.close()) if by == "failure" else importing.cancel()
    pause.resume()
    with pytest.raises((asyncio.CancelledError, ClosedError)) as raised:
        await importing
    assert re.search(r"stopped after [\d,]+ of 1,800 values; run it again", f"{raised.value} {caplog.text}")
    if by == "failure":
        await closing
    await target.open()
    assert await target.import_(io.BytesIO(file.getvalue())) == 1800
    assert (await target.count(), await target.log("log").tail(2000)) == (900, list(range(900)))
