"""A store that a later release has migrated is left alone."""

import pytest

from tests.formats.stored import Stored
from tieredmem import StoreError

UPGRADE = "it has format 4, and this release reads up to format 3; upgrade tieredmem"


@pytest.fixture
async def stored(request, kind, location, mem):
    await mem.set("k", "kept", durable=True)
    await mem.drain()
    stored = Stored(kind, location, request)
    stored.set_format(4)
    yield stored
    stored.set_format(3)  # so that what is queued does not fail the closing


async def test_it_is_refused_at_open(stored, make):
    before = await stored.contents()
    with pytest.raises(StoreError, match=UPGRADE):
        await make().open()
    assert await stored.contents() == before


async def test_an_open_memory_is_refused_at_its_next_commit(stored, mem):
    before = await stored.contents()
    with pytest.raises(StoreError, match=UPGRADE):
        await mem.set("k", "changed", durable=True)
    with pytest.raises(StoreError, match=UPGRADE):
        await mem.erase()
    with pytest.raises(StoreError, match=UPGRADE):
        await mem.close()
    assert await stored.contents() == before


async def test_an_open_memory_is_refused_at_its_next_poll(stored, mem):
    before = await stored.contents()
    with pytest.raises(StoreError, match=UPGRADE):
        await mem.catch_up()
    assert await stored.contents() == before
