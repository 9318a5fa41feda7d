import os

import pytest
from hypothesis import HealthCheck, settings

from tests.fakes import Rig
from tieredmem import TieredMemory
from tieredmem.testing import FakeClock

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=1500)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "memory.db"


@pytest.fixture
async def make(path, clock):
    """Makes memories on the test's file, each with a `Rig` around its store, and closes them afterwards."""
    made = []

    def make(store=path, **options):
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
