"""L3: one narrow protocol over bytes, and the stores that speak it. All SQL lives here."""

import os
import re

from .._extras import needs_extra
from ..errors import StoreError
from .keyuse import Ring
from .protocol import Backend
from .servers.urls import ServerURL
from .sqlite.store import SQLiteStore

_POSTGRES = re.compile(r"postgres(ql)?(\+asyncpg)?")
_REDIS = re.compile(r"(redis|valkey)s?(\+cluster|\+sentinel)?|unix")
# A file of such a name is never what was meant. None of these is quoted in an error, since it may hold a password.
_MISTAKES = {
    r"""\s*['"`].*:/""": "the store's URL is in quotes; remove them",
    r"\s*\w+:\w[\w+]*://": "the store's URL has a prefix, such as jdbc:; start it with postgresql:// or redis://",
    r"\s*\w+=\w[\w+]*://": "the store's URL starts with a name and =; give the URL alone",
    r"\s*(postgres|redis|valkey)[\w+]*:/(?!/)": "a server's URL needs :// and must be a str, not a Path",
    r"""(?i)\s*['"]?(\w+\s*=\s*\S*[\s;]+)*(host|hostaddr|server|dbname|user|password|port)\s*=""": (
        "the store looks like a connection string; write it as postgresql://user:password@host/database"
    ),
    r"\s*(?![\w+]+://)([^/\\\s]*:\S*@[\w.-]+(:\d+)?|[\w.-]{2,}:\d{2,5})(/\w*)?\s*$": (
        "the store looks like a server's address; start it with postgresql:// or redis://, or for a file, with ./"
    ),
}


class NoStore(SQLiteStore):
    """Stands in until a memory is given its store."""

    def __init__(self) -> None:
        super().__init__(None, None)

    async def open(self, ring: Ring = ()) -> int:
        raise StoreError("this memory has no store yet; give it one with open(store)")


def make_store(location: str | os.PathLike[str], disk_bytes: int | None) -> Backend:
    """Return the store that a path or a URL names, not yet open. It does no I/O."""
    path = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(path, str):
        raise TypeError(f"store must be a path, a URL or ':memory:', not {type(path).__name__}")
    if not path or "\0" in path:
        raise ValueError("store must be a path, a URL or ':memory:'")
    for mistake, advice in _MISTAKES.items():
        if re.match(mistake, path):
            raise ValueError(advice)
    if not (url := re.match(r"\s*([a-zA-Z][a-zA-Z0-9+.-]+)://", path)):
        return SQLiteStore(None if path == ":memory:" else os.path.abspath(os.path.expanduser(path)), disk_bytes)
    if _POSTGRES.fullmatch(url[1].lower()):
        with needs_extra("postgresql"):
            from .postgres.store import PostgresStore
        return PostgresStore(ServerURL(path.strip()))
    if _REDIS.fullmatch(url[1].lower()):
        with needs_extra("redis"):
            from .redis.store import RedisStore
        return RedisStore(ServerURL(path.strip()))
    # The rest may hold a password, so it is not quoted.
    raise ValueError(f"there is no store for {url[1]}:// URLs; use postgresql://, redis:// or a file's path")
