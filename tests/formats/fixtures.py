"""Puts a released store where a test's `location` says, and looks at a store's rows from outside.

A server's fixture goes under the location's own prefix, so it can be loaded many times on one server.
"""

import io
import lzma
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

HERE = Path(__file__).parent
KEY = bytes(range(32))  # of the encrypted ones
RELEASE_0_2 = {
    "sqlite": "store-0.2.db.xz",
    "postgres": "postgres-0.2.sql.xz",
    "redis": "redis-0.2.msgpack.xz",
    "cluster": "redis-0.2-shards.msgpack.xz",
}


def read(name):
    data = (HERE / name).read_bytes()
    return lzma.decompress(data) if name.endswith(".xz") else data


def prefix_of(location):
    return parse_qs(urlsplit(location).query)["prefix"][0]


def load_sqlite(name, path):
    path.write_bytes(read(name))


async def load_postgres(name, location):
    import asyncpg

    dump = read(name).decode()
    schema = re.search(r"^CREATE SCHEMA (\w+);", dump, re.M)[1]
    db = await asyncpg.connect(location.partition("?")[0])
    try:
        await db.execute(dump.replace(schema, prefix_of(location)))
    finally:
        await db.close()


def load_redis(name, location, server):
    """`server` is a `Redis` or a `Cluster`. Each key keeps its hash tag, and so its slot."""
    import msgpack

    for key, dumped in msgpack.unpackb(read(name)).items():
        own = prefix_of(location).encode() + key[key.index(b":{") :]
        _node_of(own, server).ask("RESTORE", own, 0, dumped)


async def load_export(name, namespace):
    await namespace.import_(io.BytesIO(read(name)))


def _node_of(key, server):
    if not hasattr(server, "nodes"):
        return server
    slot = server.nodes[0].ask("CLUSTER", "KEYSLOT", key)
    port = next(owner[1] for low, high, owner, *_ in server.nodes[0].ask("CLUSTER", "SLOTS") if low <= slot <= high)
    return next(node for node in server.nodes if node.port == port)


async def load(name, location, server=None):
    """Any store's fixture, by its name."""
    if name.startswith("store-"):
        load_sqlite(name, location)
    elif name.startswith("postgres-"):
        await load_postgres(name, location)
    else:
        load_redis(name, location, server)


async def load_0_2(kind, location, request):
    """The store that release 0.2 wrote on this kind of store."""
    await load(RELEASE_0_2[kind], location, server_of(kind, request))


def server_of(kind, request):
    return None if kind == "sqlite" else request.getfixturevalue(kind)


def raw_rows(kind, location, server=None):
    """The addresses of all entries, and the number of all logs' values. Hidden ones count."""
    if kind == "sqlite":
        with closing(sqlite3.connect(location)) as db:
            addresses = [address for (address,) in db.execute("SELECT address FROM entries")]
            return addresses, db.execute("SELECT count(*) FROM items").fetchone()[0]
    prefix = prefix_of(location)
    if kind == "postgres":
        addresses = server.ask(f"""SELECT encode(part || rest, 'hex') FROM "{prefix}".entries""").split()
        return list(map(bytes.fromhex, addresses)), int(server.ask(f'SELECT count(*) FROM "{prefix}".items'))
    nodes = getattr(server, "nodes", [server])
    patterns = f"{prefix}:*:data", f"{prefix}:*:values:*"  # before and after the migration
    keys = [(node, key) for node in nodes for pattern in patterns for key in node.ask("KEYS", pattern)]
    fields = [field for node, key in keys if node.ask("TYPE", key) == b"hash" for field in node.ask("HKEYS", key)]
    return [field[1:] for field in fields if field[:1] == b"e"], sum(field[:1] == b"i" for field in fields)
