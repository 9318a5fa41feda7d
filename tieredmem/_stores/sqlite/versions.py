"""Compares the versions of all the entries at a path with some that are known, without a Python object for each."""

import sqlite3
from collections.abc import Callable, Sequence

from ..._codec import paths
from ...errors import StoreError
from . import files, slots
from .schema import VISIBLE, in_bulk, pack_address, span

# Going by rowid reads each page once, which takes half the time of going by address.
_VERSIONS = f"""SELECT ifnull(group_concat(version), ''), ifnull(group_concat(rowid), '') FROM entries WHERE rowid IN (
                    SELECT rowid FROM entries WHERE address >= ? AND address < ?
                    AND {VISIBLE})"""
_ADDRESSES = "SELECT address FROM entries WHERE rowid IN (VALUES {})"


def keys_by_version(file: str, path: bytes, choose: Callable[[str, str], Sequence[int]]) -> list[str]:
    """Return the keys of the rows that `choose` picks, given all versions and their rows' numbers, joined by commas.

    It blocks, and has a connection of its own so that no other read queues behind it.
    """

    def compare(db: sqlite3.Connection) -> list[str]:
        db.execute("BEGIN")  # rows keep their numbers only within a transaction
        rows = choose(*db.execute(_VERSIONS, span(pack_address(path, ""))).fetchall()[0])
        found = (address for cursor in in_bulk(db, _ADDRESSES, 1, rows) for (address,) in cursor.fetchall())
        return [paths.address_of(address)[1] for address in found]

    try:
        return slots.run_once(lambda: files.connect_reader(file), compare)
    except sqlite3.Error as error:
        raise StoreError(f"cannot read the store {file}: {error}") from error
