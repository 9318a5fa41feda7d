"""The files here were written by the release that brought each format, from `everything.fill`. Never rewrite them."""

import lzma
from pathlib import Path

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
