"""A worker of an earlier release, taken out of git, cannot use a store of this format and does it no harm."""

import json
import signal
import subprocess
from unittest.mock import AsyncMock, patch

import pytest

from tests.fakes import Rig
from tests.formats import fixtures
from tests.formats.stored import Stored
from tests.processes.scripts import ROOT, Script, lacking, needs

pytestmark = pytest.mark.heavy

RELEASES = {"0.1": "f25e501", "0.2": "74f1109"}
ERASED = [f"doomed {number}" for number in range(5000)]

STARTING = """
async def main():
    mem = TieredMemory(sys.argv[1], registry=None)
    user = mem.namespace("user", "erased")
    for call in (mem.open, lambda: user.get("doomed 4999"), user.count, lambda: user.set("k", 1, durable=True)):
        try:
            print("answered", await call())
        except tieredmem.StoreError as error:
            print(error)

assert tieredmem.__file__.startswith(os.getcwd())
asyncio.run(main())
"""

# Each call has a memory of its own, so that none fails only because an earlier one did.
RUNNING = """
import json, signal

async def keys(user):
    return [key async for key in user.keys()]

async def lock(user):
    async with user.lock("lock"):
        pass

async def close(mem, user):
    await user.set("queued", "before closing")
    await mem.close()

CALLS = {
    "get": lambda mem, user: user.get("k"),
    "keys": lambda mem, user: keys(user),
    "count": lambda mem, user: user.count(),
    "tail": lambda mem, user: user.log("log").tail(9),
    "set": lambda mem, user: user.set("k", "changed", durable=True),
    "incr": lambda mem, user: user.incr("n"),
    "erase": lambda mem, user: user.erase(),
    "lock": lambda mem, user: lock(user),
    "catch_up": lambda mem, user: mem.catch_up(),
    "drain": lambda mem, user: mem.drain(),
    "flush": lambda mem, user: mem.flush(),
    "close": close,
}

async def outcome(name, mem):
    try:
        return name, repr(await asyncio.wait_for(CALLS[name](mem, mem.namespace("user", 1)), 30))
    except tieredmem.StoreError:
        return name, "StoreError"

async def main():
    async with TieredMemory(sys.argv[1], registry=None) as first:
        await first.namespace("user", 1).set_many({"k": "kept", "n": 1})
        await first.namespace("user", 1).log("log").append("kept")
    for name in CALLS:
        memories[name] = TieredMemory(sys.argv[1], registry=None, flush_interval=3600, max_staleness=3600)
        await memories[name].namespace("worker", name).set("started", True, durable=True)
    await memories["flush"].namespace("user", 1).set("queued", "before the migration")
    migrated = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, migrated.set)
    print("ready")
    await migrated.wait()
    print(json.dumps(dict(await asyncio.gather(*(outcome(*each) for each in memories.items())))))

assert tieredmem.__file__.startswith(os.getcwd())
memories = {}  # they are still open at the exit, which tries their queued writes once more
asyncio.run(main())
"""


@pytest.fixture(scope="module", params=RELEASES)
def old_worker(request, tmp_path_factory):
    """Runs a program on one release's package."""
    folder = tmp_path_factory.mktemp("release").resolve()
    commit = RELEASES[request.param]
    archive = subprocess.run([needs("git"), "archive", commit, "tieredmem"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        lacking(f"git does not have release {request.param}, which is commit {commit}")
    subprocess.run([needs("tar"), "-x"], input=archive.stdout, cwd=folder, check=True)
    return lambda program, location: Script(program, str(location), cwd=folder, env={"PYTHONPATH": str(folder)})


async def erase_and_stop(mem):
    """Erases thousands of keys, and closes before their rows have been deleted."""

    Rig.of(mem).failing.add("survey")
    mem._engine.backend.forget = AsyncMock()
    user = mem.namespace("user", "erased")
    await user.set_many(dict.fromkeys(ERASED, "secret"), durable=True)
    with patch("tieredmem._stores.sqlite.deletions.finish"):
        await user.erase(scrub=False)
    await mem.close()


async def is_told_to_upgrade(old_worker, stored):
    before = await stored.contents()
    with old_worker(STARTING, stored.location) as script:
        answers = script.ends()[1].splitlines()
    assert ["format 3" in each and "upgrade tieredmem" in each for each in answers] == [True] * 4, answers
    assert await stored.contents() == before


async def test_one_that_starts_on_a_new_store_is_told_to_upgrade_and_reads_nothing_erased(
    request, kind, location, make, old_worker
):
    await erase_and_stop(make())
    stored = Stored(kind, location, request)
    assert len(fixtures.raw_rows(kind, location, stored.server)[0]) > 1000, "they are only hidden"
    await is_told_to_upgrade(old_worker, stored)


async def test_one_that_starts_on_a_migrated_store_is_told_to_upgrade(request, kind, location, make, old_worker):
    await fixtures.load_0_2(kind, location, request)
    async with make():
        pass
    await is_told_to_upgrade(old_worker, Stored(kind, location, request))


async def fails_and_does_no_harm(old_worker, url, stored, make):
    with old_worker(RUNNING, url) as script:
        assert script.process.stdout.readline() == "ready\n", script.ends()
        await erase_and_stop(make())
        before = await stored.contents()
        script.process.send_signal(signal.SIGUSR1)
        _, output, errors = script.ends()
    assert output, errors
    outcomes = json.loads(output)
    assert outcomes == dict.fromkeys(outcomes, "StoreError")
    assert await stored.contents() == before
    user = make().namespace("user", 1)
    assert await user.get_many(["k", "n", "queued"]) == {"k": "kept", "n": 1}
    assert await user.log("log").tail(9) == ["kept"]


async def test_one_that_runs_through_the_migration_fails_at_every_call_and_harms_nothing(
    request, kind, location, make, old_worker
):
    await fails_and_does_no_harm(old_worker, location, Stored(kind, location, request), make)


@pytest.mark.parametrize("kind", ["redis", "cluster"])
async def test_one_that_may_lose_data_does_not_take_the_migrated_store_for_a_broken_one(
    request, kind, location, make, old_worker
):
    url = f"{location}&allow_data_loss=1&allow_eviction=1"
    await fails_and_does_no_harm(old_worker, url, Stored(kind, location, request), make)
