"""What the tests of PostgreSQL's own ways share."""

import asyncio

import asyncpg
import pytest


@pytest.fixture
async def db(postgres, location):
    """A connection of the test's own, on which the store's tables need no prefix."""
    connection = await asyncpg.connect(postgres.url, server_settings={"search_path": location.rpartition("=")[2]})
    yield connection
    await connection.close()


async def until(db, query):
    async with asyncio.timeout(20):
        while not await db.fetchval(query):
            await asyncio.sleep(0.01)
