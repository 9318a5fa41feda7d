import pytest

from tieredmem import TieredMemory


@pytest.fixture
def stored(location):
    """Another worker's view of the store that the program uses."""
    memory = TieredMemory(location, registry=None)
    yield memory.sync
    memory.sync.close()
