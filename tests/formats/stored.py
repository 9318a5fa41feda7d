"""Looks at a whole store from outside, to tell whether anything in it has changed."""

import sqlite3
from contextlib import closing

from tests.formats.fixtures import prefix_of, server_of

# Who is connected is no part of what a store holds: a worker that leaves may take itself off these.
_PRESENCE = ("readers", "follows", "inbox", "sweeper", "totals")


class Stored:
    """The store at a location, of any kind."""

    def __init__(self, kind, location, request):
        self.kind, self.location, self.server = kind, location, server_of(kind, request)

    def redis_keys(self, name="*"):
        nodes = getattr(self.server, "nodes", [self.server])
        return [(node, key) for node in nodes for key in node.ask("KEYS", f"{prefix_of(self.location)}:*:{name}")]

    async def contents(self):
        if self.kind == "sqlite":
            return self._of_sqlite()
        if self.kind == "postgres":
            return await self._of_postgres()
        return {key: _value(node, key) for node, key in self.redis_keys()}

    def set_format(self, number):
        if self.kind == "sqlite":
            with closing(sqlite3.connect(self.location)) as db:
                db.execute(f"PRAGMA user_version = {number}")
        elif self.kind == "postgres":
            self.server.ask(f"UPDATE {prefix_of(self.location)}.meta SET format = {number}")
        else:
            for node, key in self.redis_keys("meta"):
                node.ask("HSET", key, "format", number)

    def _of_sqlite(self):
        with closing(sqlite3.connect(self.location)) as db:
            db.row_factory = sqlite3.Row
            tables = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
            found = {name: _rows(db.execute(f"SELECT * FROM {name}")) for name in (*tables, "sqlite_schema")}
            return found | {"format": db.execute("PRAGMA user_version").fetchone()[0]}

    async def _of_postgres(self):
        import asyncpg

        prefix, db = prefix_of(self.location), await asyncpg.connect(self.server.url)
        try:
            tables = {
                name for (name,) in await db.fetch("SELECT tablename FROM pg_tables WHERE schemaname = $1", prefix)
            }
            return {name: _rows(await db.fetch(f"TABLE {prefix}.{name}")) for name in tables.difference(_PRESENCE)}
        finally:
            await db.close()


def _rows(rows):
    """Without a writer's `ring`, which it empties when it leaves."""
    return sorted(repr({**row, "ring": None}) for row in rows)


def _value(node, key):
    kind = node.ask("TYPE", key)
    if kind == b"string":
        return node.ask("GET", key)
    flat = node.ask("HGETALL", key) if kind == b"hash" else node.ask("ZRANGE", key, 0, -1, "WITHSCORES")
    return dict(zip(flat[::2], flat[1::2], strict=True))
