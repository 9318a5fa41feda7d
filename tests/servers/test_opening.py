import asyncio
import datetime
import ipaddress
import traceback

import asyncpg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bench import servers
from tests import everything
from tests.cli.conftest import run
from tests.conftest import SERVERS, started
from tieredmem import StoreError, TieredMemory

__all__ = ["run"]

on_servers = pytest.mark.parametrize("kind", SERVERS)


async def works(url):
    async with TieredMemory(url, registry=None) as mem:
        await mem.namespace("user", 1).set("plain", 1)
        return await mem.incr("n")


@on_servers
async def test_many_open_a_new_store_together_and_prefixes_keep_apps_apart(location, new_location, make):
    assert sorted(await asyncio.gather(*(works(location) for _ in range(8)))) == list(range(1, 9))
    await make(new_location()).erase()
    assert (await works(new_location()), await works(location)) == (1, 9)


@pytest.mark.parametrize(
    ("settings", "cause", "opt_out"),
    [
        ({"maxmemory_policy": "allkeys-lru"}, "evicts keys", "allow_eviction=1"),
        ({"appendonly": "no"}, "cannot make a write durable", "allow_data_loss=1"),
        ({"appendfsync": "no"}, "cannot make a write durable", "allow_data_loss=1"),
    ],
)
async def test_a_redis_that_may_lose_data_is_refused_unless_the_url_opts_out(settings, cause, opt_out):
    with started(servers.Redis, **settings) as server:
        with pytest.raises(StoreError, match=f"{cause}.*{opt_out}"):
            await works(server.url)
        assert server.ask("DBSIZE") == 0
        assert await works(f"{server.url}?{opt_out}") == 1


async def test_syncing_every_second_will_do_only_where_it_can_be_waited_for():
    with started(servers.Redis, appendfsync="everysec") as server:
        if server.ask("COMMAND", "INFO", "WAITAOF") == [None]:
            with pytest.raises(StoreError, match="appendfsync to always"):
                await works(server.url)
            return
        async with TieredMemory(server.url, registry=None) as mem:
            await mem.incr("n", durable=False)
            server.ask("CONFIG", "RESETSTAT")
            await mem.flush()
            assert b"cmdstat_waitaof" in server.ask("INFO", "commandstats")


async def test_a_postgres_without_fsync_is_refused():
    with started(servers.Postgres, fsync="off") as server:
        with pytest.raises(StoreError, match="allow_data_loss=1"):
            await works(server.url)
        assert await works(server.url + "?allow_data_loss=1") == 1


async def test_the_wrong_scheme_for_a_redis_says_which_is_right(redis, cluster):
    with pytest.raises(StoreError, match="use redis://"):
        await works(redis.url.replace("redis:", "redis+cluster:"))
    with pytest.raises(StoreError, match=r"use redis\+cluster://"):
        await works(cluster.nodes[0].url)


@on_servers
async def test_a_newer_format_is_refused(request, kind, location):
    await works(location)
    server, prefix = request.getfixturevalue(kind), location.rpartition("=")[2]
    if kind == "postgres":
        db = await asyncpg.connect(server.url)
        await db.execute(f"UPDATE {prefix}.meta SET format = 99")
        await db.close()
    else:
        node = getattr(server, "nodes", [server])[0]
        for key in node.ask("KEYS", f"{prefix}:*:meta"):
            node.ask("HSET", key, "format", 99)
    with pytest.raises(StoreError, match="format 99"):
        await works(location)


@on_servers
@pytest.mark.parametrize("password", ["WRONGWORD", "WRONG/WORD", "WRONG#WORD", "1?WRONG=WORD", "[WRONG", "WRONG@WORD"])
async def test_a_password_is_in_no_error_and_no_log(location, password, caplog):
    caplog.set_level("DEBUG")
    url = location.replace("s3cret%2Fpw", password)
    with pytest.raises((StoreError, ValueError)) as raised:
        await works(url)
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert password[:5] not in shown and "WORD" not in shown


@pytest.mark.parametrize("scheme", ["postgresql", "redis", "redis+cluster"])
async def test_an_absent_server_is_named(scheme):
    port = servers.free_port()
    with pytest.raises(StoreError, match=f"cannot open the store .*127.0.0.1:{port}") as raised:
        await works(f"{scheme}://bot:SECRET@127.0.0.1:{port}")
    assert "SECRET" not in str(raised.value)


@pytest.mark.parametrize("kind", ["pooler"])
async def test_everything_works_through_a_transaction_pooler(location, make):
    mem = make()
    everything.register(mem)
    _, *counts = await asyncio.gather(everything.fill(mem.namespace("u")), *(works(location) for _ in range(6)))
    await mem.drain()
    await everything.check(mem.namespace("u"))
    assert sorted(counts) == list(range(1, 7))


async def test_redis_over_tls(tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem, file, port = serialization.Encoding.PEM, tmp_path / "server.pem", servers.free_port()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem) + private)
    with started(servers.Redis, tls_port=port, tls_cert_file=file, tls_key_file=file, tls_auth_clients="no") as server:
        url = server.url.replace("redis:", "rediss:").replace(str(server.port), str(port))
        assert await works(f"{url}?ssl_ca_certs={file}") == 1
        with pytest.raises(StoreError, match="certificate"):
            await works(url)


@on_servers
async def test_moving_from_sqlite_with_the_command(location, tmp_path, make, run):
    source, key = make(tmp_path / "old.db"), bytes(range(32))
    everything.register(source)
    await everything.fill(source.namespace("user", 42))
    await source.drain()
    await source.close()
    exported = run("export", "old.db")
    assert "no store under that prefix; pass --create" in run("import", location, input=exported, status=1)
    run("import", location, "--create", input=exported)
    assert run("export", location) == exported
    run("rekey", location, key=key.hex())
    assert "0 damaged" in run("check", location, key=key.hex())
    assert "server's own tools" in run("backup", location, "copy.db", key=key.hex(), status=1)
    moved = make(encryption_key=key)
    everything.register(moved)
    await everything.check(moved.namespace("user", 42))


def test_a_url_that_has_lost_a_slash_is_not_taken_for_a_file():
    with pytest.raises(ValueError, match="needs ://"):
        TieredMemory("postgresql:/bot:SECRET@db/bots")
