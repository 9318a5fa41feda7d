"""Restores a store from a backup. It needs no engine, since the store must be closed and may be missing or damaged."""

import os

from .._stores.sqlite import restoring
from .files import refuse_store
from .full_scan import Progress


def locate(backup: str, store: str) -> tuple[str, str]:
    """Return the real paths of the backup and the store, or raise if the one could not take the other's place."""
    backup, store = (os.path.realpath(os.path.expanduser(each)) for each in (backup, store))
    if not os.path.exists(backup):
        raise FileNotFoundError(f"{backup} does not exist")
    if not os.path.isdir(folder := os.path.dirname(store)):
        raise FileNotFoundError(f"the folder {folder} does not exist")
    for path in (backup, store):
        if os.path.exists(path) and not os.path.isfile(path):
            raise ValueError(f"{path} is not an ordinary file")
    if os.path.exists(store) and os.path.samefile(backup, store):
        raise ValueError("the backup and the store are the same file")
    if store.endswith(("-wal", "-shm", "-lock")) and os.path.exists(store.rpartition("-")[0]):
        raise ValueError(f"{store} is a side file of another store")
    refuse_store(backup, store)
    return backup, store


def restore(backup: str, store: str, progress: Progress) -> str | None:
    """Replace the store with a backup, and return the new name of a damaged file that was set aside, if any.

    It blocks.
    """
    return restoring.restore(*locate(backup, store), progress)
