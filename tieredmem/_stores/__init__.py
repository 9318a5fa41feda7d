"""L3: one narrow protocol over bytes, and the stores that speak it. All SQL lives here."""

import os
import re

from .protocol import Store
from .sqlite.store import SQLiteStore


def make_store(location: str | os.PathLike[str], disk_bytes: int | None) -> Store:
    """Does no I/O."""
    path = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(path, str):
        raise TypeError(f"store must be a path or ':memory:', not {type(path).__name__}")
    if not path or "\0" in path:
        raise ValueError("store must be a path or ':memory:'")
    if url := re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+)://", path):  # the rest may hold a password, so it is not quoted
        raise ValueError(f"there is no store for {url[1]}:// URLs; pass a file's path or ':memory:'")
    return SQLiteStore(None if path == ":memory:" else os.path.abspath(os.path.expanduser(path)), disk_bytes)
