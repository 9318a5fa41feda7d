"""The files here were written by the release that brought each format, from `everything.fill`. Never rewrite them."""

import lzma
from pathlib import Path

import asyncpg
import msgpack
import pytest

from tests import everything

HERE = Path(__file__).parent


@pytest.mark.parametrize(("name", "key"), [("store-1.db.xz", None), ("store-1-encrypted.db.xz", bytes(range(32)))])
async def test_a_released_store_opens_whole(make, path, name, key):
    path.write_bytes(lzma.decompress((HERE / name).read_bytes()))
    mem = make(encryption_key=key)
    everything.register(mem)
    await everything.check(mem.namespace("user", 42))
    await mem.namespace("user", 42, "a/b", 7).invalidate("t", durable=True)
    assert await mem.namespace("user", 42, "a/b", 7).count() == 0


async def test_a_released_export_imports_whole(mem):
    everything.register(mem)
    await mem.import_(HERE / "export-1.jsonl")
    await everything.check(mem.namespace("user", 42))


@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_a_released_store_on_a_server_opens_whole(request, kind, make):
    server = request.getfixturevalue(kind)
    if kind == "postgres":
        db = await asyncpg.connect(server.url)
        await db.execute(lzma.decompress((HERE / "postgres-1.sql.xz").read_bytes()).decode())
        await db.close()
    else:
        for key, dumped in msgpack.unpackb(lzma.decompress((HERE / "redis-1.msgpack.xz").read_bytes())).items():
            server.ask("RESTORE", key, 0, dumped)
    mem = make(f"{server.url}?prefix=format_1")
    everything.register(mem)
    await everything.check(mem.namespace("user", 42))


@pytest.mark.parametrize("kind", ["postgres"])
async def test_format_2_on_postgresql_opens_whole_with_a_clear_half_done(postgres, make):
    db = await asyncpg.connect(postgres.url)
    await db.execute(lzma.decompress((HERE / "postgres-2.sql.xz").read_bytes()).decode())
    await db.close()
    mem = make(f"{postgres.url}?prefix=format_2")
    everything.register(mem)
    assert await mem.namespace("user", 43).count() == 0
    await everything.check(mem.namespace("user", 42))
