"""Files that appear whole or not at all, readable by their owner only, and never in a store's place."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

from .._stores.sqlite.restoring import is_unclosed
from .._stores.syncing import sync_file, sync_folder
from .._threads.waiting import offload

File = str | os.PathLike[str] | IO[Any]


def refuse_store(path: str, store: str | None) -> None:
    """Raise ValueError if `path` belongs to a store that is in use, or that was not closed.

    Even reading a store's file would drop this process's locks on it.
    """
    own = () if store is None else (os.path.realpath(store) + suffix for suffix in ("", "-wal", "-shm", "-lock"))
    beside = path.endswith(("-wal", "-shm", "-lock")) and os.path.exists(path.rpartition("-")[0])
    if os.path.realpath(path) in own or beside or is_unclosed(path):
        raise ValueError(f"{path} belongs to a store that is in use, or that was not closed")


def _begin(path: str, store: str | None) -> str:
    refuse_store(path, store)
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is not an ordinary file")
    folder, name = os.path.split(path)
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"the folder {folder} does not exist")
    descriptor, draft = tempfile.mkstemp(".partial", name[:100] + ".", folder)
    os.close(descriptor)
    return draft


def _publish(draft: str, path: str) -> None:
    with open(draft, "r+b") as file:
        sync_file(file.fileno())
    os.replace(draft, path)
    sync_folder(os.path.dirname(path))


@asynccontextmanager
async def drafting(target: str | os.PathLike[str], store: str | None) -> AsyncIterator[str]:
    """Yield the path of an empty file, which takes the target's place if the block succeeds."""
    path = os.path.realpath(os.path.expanduser(target))
    draft = _begin(path, store)  # not on a thread, where a cancellation would orphan it
    try:
        yield draft
        await offload(_publish, draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise
