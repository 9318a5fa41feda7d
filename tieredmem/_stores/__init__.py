"""L3: one narrow protocol over bytes, and the stores that speak it. All SQL lives here."""

import os
import re

from .._extras import needs_extra
from ..errors import StoreError
from .keyuse import Ring
from .protocol import Backend
from .servers.urls import ServerURL
from .sqlite.store import SQLiteStore

_REDIS = ("redis", "rediss", "redis+cluster", "rediss+cluster")


class NoStore(SQLiteStore):
    """Stands in until a memory is given its store."""

    def __init__(self) -> None:
        super().__init__(None, None)

    async def open(self, ring: Ring = ()) -> int:
        raise StoreError("this memory has no store yet; give it one with open(store)")


def make_store(location: str | os.PathLike[str], disk_bytes: int | None) -> Backend:
    """Does no I/O."""
    path = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(path, str):
        raise TypeError(f"store must be a path, a URL or ':memory:', not {type(path).__name__}")
    if not path or "\0" in path:
        raise ValueError("store must be a path, a URL or ':memory:'")
    if re.match(r"(postgres(ql)?|rediss?(\+cluster)?):/(?!/)", path):  # as a file's name it would be quoted in errors
        raise ValueError("a server's URL needs :// and must be a str, not a Path")
    if not (url := re.match(r"\s*([a-zA-Z][a-zA-Z0-9+.-]+)://", path)):
        return SQLiteStore(None if path == ":memory:" else os.path.abspath(os.path.expanduser(path)), disk_bytes)
    if url[1] in ("postgresql", "postgres"):
        with needs_extra("postgresql"):
            from .postgres.store import PostgresStore
        return PostgresStore(ServerURL(path.strip()))
    if url[1] in _REDIS:
        with needs_extra("redis"):
            from .redis.store import RedisStore
        return RedisStore(ServerURL(path.strip()))
    # The rest may hold a password, so it is not quoted.
    raise ValueError(f"there is no store for {url[1]}:// URLs; use postgresql, {', '.join(_REDIS)} or a file's path")
