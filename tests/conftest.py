import inspect
import os
import sys
import uuid
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from bench import servers
from tests import light
from tests.fakes import Rig
from tests.processes.scripts import lacking
from tieredmem import TieredMemory
from tieredmem.testing import FakeClock

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=1500)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

SERVERS = ("postgres", "redis", "cluster")
MANY_CASES = 7
HEAVY_PATHS = [Path(__file__).parent / path for path in light.HEAVY_PATHS]


def pytest_addoption(parser):
    parser.addoption("--light", action="store_true", help="only the tests that need just Python and the `test` extra")


def pytest_configure(config):
    if config.getoption("light"):
        light.activate()


def pytest_report_header():
    return ["light tests only: `make test-all` adds those that need servers or large packages"] if light.active else []


def in_heavy_path(path):
    return any(path.is_relative_to(each) for each in HEAVY_PATHS)


def pytest_ignore_collect(collection_path):
    return True if light.active and in_heavy_path(collection_path) else None


def kind_of(item):
    return getattr(getattr(item, "callspec", None), "params", {}).get("kind")


def pytest_itemcollected(item):
    """Every test that `--light` leaves out bears the mark, so `-m heavy` is exactly the rest."""
    if in_heavy_path(item.path) or kind_of(item) in SERVERS or set(SERVERS) & set(getattr(item, "fixturenames", ())):
        item.add_marker("heavy")


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix_only"):
        pytest.skip("not on Windows")


def pytest_generate_tests(metafunc):
    """A test that uses `make`, `mem` or `location` runs on every kind of store, unless it also takes `path`."""
    chosen = metafunc.definition.iter_markers("parametrize")
    if "kind" in metafunc.fixturenames and not any("kind" in (mark.args[0], *mark.args[0]) for mark in chosen):
        one_file = "path" in inspect.signature(metafunc.function).parameters
        marked = metafunc.definition.get_closest_marker("sqlite_only")
        metafunc.parametrize("kind", ["sqlite"] if one_file or marked else ["sqlite", *SERVERS])


def pytest_collection_modifyitems(config, items):
    if light.active:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("heavy")])
        items[:] = [item for item in items if not item.get_closest_marker("heavy")]
    share_among_servers(items)


def share_among_servers(items):
    """Of a test with many cases, SQLite runs all and each server a share, to keep the suite short."""
    cases = defaultdict(list)
    for item in items:
        if (kind := kind_of(item)) in SERVERS:
            cases[item.function, kind].append(item)
    spared = {
        item
        for (_, kind), found in cases.items()
        for number, item in enumerate(found)
        if len(found) >= MANY_CASES and number % len(SERVERS) != SERVERS.index(kind)
    }
    items[:] = [item for item in items if item not in spared]


def started(server, *arguments, **options):
    """Without its program the test is skipped, except in CI, where that would go unnoticed."""
    light.refuse(server.__name__)
    try:
        return server(*arguments, **options)
    except servers.Missing as error:
        lacking(str(error))


@pytest.fixture(scope="session")
def postgres():
    with started(servers.Postgres) as server:
        yield server


@pytest.fixture(scope="session")
def pooler(postgres):
    with started(servers.Pooler, postgres) as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with started(servers.Redis) as server:
        yield server


@pytest.fixture(scope="session")
def cluster():
    with started(servers.Cluster) as server:
        yield server


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory.db"


@pytest.fixture
def new_location(request, kind, tmp_path):
    """Names another empty store of the test's kind."""
    if kind == "sqlite":
        return lambda: tmp_path / f"{uuid.uuid4().hex}.db"
    url = request.getfixturevalue(kind).url
    return lambda: f"{url}?prefix=t{uuid.uuid4().hex[:12]}"


@pytest.fixture
def location(kind, path, new_location):
    return path if kind == "sqlite" else new_location()


@pytest.fixture
async def make(location, clock):
    """Makes memories on the test's store, each with a `Rig` around it, and closes them afterwards."""
    made = []

    def make(store=location, **options):
        memory = TieredMemory(store, **{"clock": clock, "registry": None, **options})
        made.append((memory, Rig.install(memory)))
        return memory

    yield make
    for memory, rig in made:
        rig.heal()
        await memory.close()


@pytest.fixture
async def mem(make):
    memory = make()
    await memory.open()
    return memory


@pytest.fixture
def rig(mem):
    return Rig.of(mem)


@pytest.fixture
def patient(monkeypatch):
    """Calls that give the store only a moment wait for it, however busy the machine is."""
    monkeypatch.setattr("tieredmem._engine.feed.READ_WAITS", 20)
    monkeypatch.setattr("tieredmem._engine.services.locks.holds.ONE_ANSWER", 20)
