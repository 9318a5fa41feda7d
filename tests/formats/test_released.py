"""The files here were written by the release that they are named for. Never rewrite them.

Those named for a format hold `everything.fill`. `release_0_1.py` and `release_0_2.py` say what the others hold.
"""

import io
import json
from functools import partial

import pytest

from tests import everything
from tests.fakes import Rig
from tests.formats import fixtures, release_0_1, release_0_2


@pytest.mark.parametrize(("name", "key"), [("store-1.db.xz", None), ("store-1-encrypted.db.xz", fixtures.KEY)])
async def test_a_released_store_opens_whole(make, path, name, key):
    fixtures.load_sqlite(name, path)
    mem = make(encryption_key=key)
    everything.register(mem)
    await everything.check(mem.namespace("user", 42))
    await mem.namespace("user", 42, "a/b", 7).invalidate("t", durable=True)
    assert await mem.namespace("user", 42, "a/b", 7).count() == 0


async def test_a_released_export_imports_whole(mem):
    everything.register(mem)
    await fixtures.load_export("export-1.jsonl", mem)
    await everything.check(mem.namespace("user", 42))


@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_a_released_store_on_a_server_opens_whole(request, kind, location, make):
    name = {"postgres": "postgres-1.sql.xz", "redis": "redis-1.msgpack.xz"}[kind]
    await fixtures.load(name, location, request.getfixturevalue(kind))
    mem = make()
    everything.register(mem)
    await everything.check(mem.namespace("user", 42))


@pytest.mark.parametrize("kind", ["postgres"])
async def test_format_2_on_postgresql_opens_whole_with_a_clear_half_done(location, make):
    await fixtures.load_postgres("postgres-2.sql.xz", location)
    mem = make()
    everything.register(mem)
    assert await mem.namespace("user", 43).count() == 0
    await everything.check(mem.namespace("user", 42))


async def test_an_agent_of_0_1_goes_on_where_it_stopped(make, path):
    fixtures.load_sqlite("store-0.1-agent.db.xz", path)
    await release_0_1.check(make())


@pytest.mark.parametrize("kind", ["redis"])
async def test_what_0_1_wrote_into_a_store_of_0_2_is_whole(request, kind, location, make):
    await fixtures.load_0_2(kind, location, request)
    await release_0_1.check(make())


async def test_a_store_of_0_2_opens_whole(request, kind, location, make):
    await fixtures.load_0_2(kind, location, request)
    await release_0_2.check(make)


async def test_an_encrypted_store_of_0_2_opens_whole(make, path):
    fixtures.load_sqlite("store-0.2-encrypted.db.xz", path)
    await release_0_2.check(partial(make, encryption_key=fixtures.KEY))


async def test_an_export_of_0_2_imports_whole(mem, make):
    await fixtures.load_export("export-0.2.jsonl.xz", mem)
    await release_0_2.check(make, imported=True)


async def finishes_the_deletion(mem, raw_rows):
    addresses, values = raw_rows()
    assert sum(b"doomed" in address for address in addresses) > len(release_0_2.ERASED_KEYS) / 2
    assert values > sum(release_0_2.ERASED_LOGS.values()) / 2

    sweep = Rig.of(mem).pause("survey")  # or the rows would be gone before they could show
    await release_0_2.check_deletion(mem)
    sweep.resume()
    await mem.drain()

    addresses, values = raw_rows()
    assert [address[-11:] for address in addresses if b"doomed" in address] == [b"doomed 2000"]
    await mem.export(file := io.BytesIO())
    assert values == sum("log" in json.loads(line) for line in file.getvalue().splitlines()), (
        "only live values are left"
    )


async def test_a_deletion_that_0_2_began_is_finished(request, kind, location, make):
    await fixtures.load_0_2(kind, location, request)
    await finishes_the_deletion(make(), partial(fixtures.raw_rows, kind, location, fixtures.server_of(kind, request)))
    await release_0_2.check_deletion(make())


async def test_a_deletion_that_0_2_began_in_an_encrypted_store_is_finished(make, path):
    fixtures.load_sqlite("store-0.2-encrypted.db.xz", path)
    await finishes_the_deletion(make(encryption_key=fixtures.KEY), partial(fixtures.raw_rows, "sqlite", path))
    await release_0_2.check_deletion(make(encryption_key=fixtures.KEY))
