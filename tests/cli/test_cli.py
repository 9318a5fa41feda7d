import json
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests import everything
from tests.engine.test_erase import traces
from tests.fakes import until
from tests.processes.scripts import ROOT, output_of
from tieredmem import TieredMemory


@pytest.fixture
async def bot(mem):
    """Stays open beside the command."""
    everything.register(mem)
    await everything.fill(mem.namespace("user", 42))
    await mem.drain()
    await mem.flush()
    return mem


async def test_looking_at_a_store(bot, run, path):
    await bot.set("\x1b[2J\nkey", "\x1b]0;title\x07\x9b\u202e", durable=True)
    assert run("ls", path) == "namespace user\nkey       \\x1b[2J\\nkey\n"
    assert run("get", path, "\x1b[2J\nkey") == '"\\u001b]0;title\\u0007\\u009b\\u202e"\n'
    listing = [json.loads(line) for line in run("--json", "ls", path, "user", 42, "--prefix", "e").splitlines()]
    assert listing == [{"kind": "layer", "name": "entities"}, {"kind": "log", "name": "events"}]
    assert json.loads(run("get", path, "user", 42, "others"))[2]["$object"]["state"]["item"] == "tea"
    assert run("get", path, "user", 42, "events", "--log") == '"MARKER"\n{"$tuple": [1, 2]}\n'
    assert "no such key" in run("get", path, "absent", status=1)
    assert json.loads(run("stats", path, "user", 42, "a/b", "--json"))["entries"] == 1
    assert "0 damaged" in run("check", path)


@pytest.mark.parametrize(
    "command",
    [
        "stats",
        "get k",
        "delete k",
        "invalidate t",
        "export",
        "import",
        "backup b",
        "erase a -y",
        "scrub",
        "compact",
        "rekey",
    ],
)
def test_a_typo_makes_no_store(run, tmp_path, command):
    name, *rest = command.split()
    assert "typo.db: there is no store" in run(name, "typo.db", *rest, status=1)
    assert list(tmp_path.iterdir()) == []


async def test_erase_asks_first_and_reaches_a_running_bot(bot, run, path):
    user = bot.namespace("user", 42)
    await everything.check(user)  # so that its tiers and indexes hold the user
    await bot.flush()
    run("erase", path, status=2)
    for answer in ("", "n\n"):
        assert "nothing was erased" in run("erase", path, "user", 42, input=answer, status=1)
    assert traces(path, "MARKER")
    run("erase", path, "user", 42, input="y\n")
    await bot.catch_up()
    assert traces(path, "MARKER") == bot.stats().l1_entries == bot.stats().l2_entries == 0
    assert await user.get("plain") is None


async def test_export_import_and_backup(bot, run, path, make):
    run("import", "piped.db", "user", 42, "--create", input=run("export", path, "user", 42))
    run("backup", path, "copy.db")
    assert "--force" in run("backup", path, "copy.db", status=1)
    assert "in use" in run("export", path, "-o", path, "--force", status=1)
    assert "line 1" in run("import", path, input="nonsense", status=1)
    for name in ("piped.db", "copy.db"):
        copy = make(path.with_name(name))
        everything.register(copy)
        await everything.check(copy.namespace("user", 42))


async def test_encrypting_a_plain_store(bot, run, path, make):
    key = bytes(range(32))
    assert "still open" in run("rekey", path, key=key.hex(), status=1)
    await bot.close()
    assert "SECRET" not in run("rekey", path, key="SECRET", status=2)
    run("rekey", path, key=key.hex())
    assert traces(path, "MARKER") == 0
    assert "no encryption key" in run("ls", path, status=1)
    assert run("get", path, "user", 42, "loaded", key=key.hex()) == '"MARKER"\n'
    mem = make(encryption_key=key)
    everything.register(mem)
    await everything.check(mem.namespace("user", 42))


@pytest.mark.parametrize("damage", ["value", "page"])
async def test_check_names_damage_and_export_rescues_the_rest(run, path, damage):
    async with TieredMemory(path, registry=None) as mem:
        await mem.set_many({f"k{n:04}": f"value {n:04} " * 20 for n in range(1000)})
    data = bytearray(path.read_bytes())
    at = data.index(b"value 0500")
    data[at if damage == "value" else at // 4096 * 4096] ^= 0x55
    path.write_bytes(data)
    assert "damaged" in run("check", path, status=1)
    assert "--skip-damaged" in run("export", path, "-o", "all.jsonl", status=1)
    report = json.loads(run("export", path, "-o", "rest.jsonl", "--skip-damaged", "--json"))
    assert report["values"] + report["skipped"] == 1000 and 1 <= report["skipped"] <= (1 if damage == "value" else 20)
    run("import", "new.db", "-i", "rest.jsonl", "--create")
    run("get", "new.db", "k0500", status=1)
    assert "value 0999" in run("get", "new.db", "k0999")
    assert path.read_bytes() == data and not path.with_name("all.jsonl").exists()


async def test_compact_gives_space_back(make, run, path):
    mem = make(clock=lambda: 1000.0)
    await mem.set_many({n: bytes(10_000) for n in range(500)}, ttl=1)
    await mem.set("kept", 1, durable=True)
    report = json.loads(run("compact", path, "--json"))
    assert report["bytes"] < report["bytes_before"] / 10
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(*) FROM entries").fetchall() == [(1,)]


async def test_the_manuals_commands_run(run, tmp_path):
    async with TieredMemory(tmp_path / "bot.db", registry=None) as mem:
        await mem.namespace("user", 42).set("language", "en")
    (commands,) = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "cli.md").read_text("utf-8"), re.S)
    outputs = [run(*shlex.split(line)[1:]) for line in commands.splitlines()]
    assert json.loads(outputs[-1]) == {"ok": True, "values": 1, "damaged_values": 0}


async def test_a_segment_may_look_like_an_option(mem, run, path):
    for name in ("--", "-x", "kept"):
        await mem.namespace("user", name).set("--", name, durable=True)
    assert run("get", path, "--", "user", "--", "--") == '"--"\n'
    run("erase", path, "--yes", "--", "user", "--")
    run("erase", path, "--yes", "user", "--", "-x")
    assert run("ls", path, "user") == "namespace kept\n"
    run("ls", path, "", status=2)


async def test_a_signal_ends_an_import_that_waits_for_input(tmp_path):
    command = [sys.executable, "-m", "tieredmem", "import", tmp_path / "new.db", "--create"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=ROOT) as process:
        await until((tmp_path / "new.db-wal").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 143


async def test_a_damaged_name_does_not_stop_the_rescue(run, path):
    async with TieredMemory(path, registry=None) as mem:
        await mem.set_many({f"key{n:04}": n for n in range(1000)})
    path.write_bytes(path.read_bytes().replace(b"key0500", b"key050\xff"))
    assert json.loads(run("export", path, "-o", "rest.jsonl", "--skip-damaged", "--json"))["values"] >= 990


async def test_erasing_at_once_and_scrubbing_later(mem, run, path):
    await mem.namespace("user", 42).set("k", "MARKER", durable=True)
    run("erase", path, "user", 42, "--yes", "--no-scrub")
    assert run("ls", path) == "" and traces(path, "MARKER")
    assert json.loads(run("scrub", path, "--json")).keys() == {"bytes_before", "bytes"}
    assert traces(path, "MARKER") == 0


def test_it_runs_from_a_clone_that_is_not_installed():
    program = """
        import importlib.metadata, runpy
        importlib.metadata.Distribution.discover = lambda **_: iter(())
        sys.argv[1:] = ["--version"]
        runpy.run_module("tieredmem", run_name="__main__")
    """
    assert re.fullmatch(r"\d+\.\d+\.\d+\n", output_of(program))


async def test_delete_removes_one_key_or_log_from_a_running_bot(make, run, path):
    mem = make()
    user = mem.namespace("user", 42)
    await mem.set("k", "root")
    await user.log("k").append("event")
    await user.set("k", "user", durable=True)
    assert run("delete", path, "user", 42, "k") == "deleted\n"
    await mem.catch_up()
    assert (await user.get("k"), await mem.get("k"), await user.log("k").size()) == (None, "root", 1)
    assert run("delete", path, "user", 42, "k") == "there was no such key\n"
    assert json.loads(run("delete", path, "user", 42, "k", "--log", "--json")) == {"deleted": True}
    await mem.catch_up()
    assert await user.log("k").size() == 0


async def test_invalidate_goes_below_a_namespace_only_when_asked(mem, run, path):
    spaces = [mem, mem.namespace("shop"), mem.namespace("shop", 1)]
    for space in spaces:
        await space.set("tagged", 1, tags=["prices"])
        await space.set("other", 1, tags=["stock"], durable=True)
    for options, left in [((), [1, None, 1]), (("--recursive",), [1, None, None])]:
        run("invalidate", path, "shop", "prices", *options)
        await mem.catch_up()
        assert [await space.get("tagged") for space in spaces] == left
    assert [await space.get("other") for space in spaces] == [1, 1, 1]
    assert "tag must not be empty" in run("invalidate", path, "", status=2)


async def test_rankings_and_queues_are_listed_and_survive_a_rekey(mem, run, path):
    await mem.ranking("xp").incr(1)
    await mem.queue("mail").put("a")
    await mem.queue("mail").put("b")
    await mem.close()
    assert run("ls", path) == "queue     mail\nranking   xp\n"
    assert [json.loads(line)["values"] for line in run("ls", path, "-l", "--json").splitlines()] == [2, 1]
    run("rekey", path, key="01" * 32)
    async with TieredMemory(path, encryption_key=b"\1" * 32) as mem, mem.queue("mail").take(0) as job:
        assert (await mem.ranking("xp").top(), job.value) == ([(1, 1)], "a")


async def test_a_long_listing_gives_details_and_escapes_them(make, run, path):
    mem = make(clock=lambda: 4102444800.0)
    await mem.namespace("user").set("k", 1)
    await mem.log("events").append(1, ttl=1)
    await mem.set("far", 1, ttl=1e200)
    await mem.set("plain", "x" * 2000)
    await mem.set("\x1b[2J\n", "en", ttl=60, importance=0.9, tags=["\x1b]0;\x9b\u202e"], durable=True)
    assert [re.split(" {2,}", line) for line in run("ls", path, "-l").splitlines()] == [
        ["namespace", "-", "-", "-", "-", "user"],
        ["log", "1 values", "2100-01-01T00:00:01Z", "-", "-", "events"],
        ["key", "3 B", "2100-01-01T00:01:00Z", "0.9", '["\\u001b]0;\\u009b\\u202e"]', "\\x1b[2J\\n"],
        ["key", "1 B", "after 9999", "0.5", "-", "far"],
        ["key", "2,003 B", "never", "0.5", "-", "plain"],
    ]
    about = {"kind": "key", "name": "plain", "bytes": 2003, "expires_at": None, "importance": 0.5, "tags": []}
    assert json.loads(run("ls", path, "-l", "--prefix", "p", "--json")) == about
