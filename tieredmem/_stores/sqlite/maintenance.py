"""Work on a store as a whole: walking it, changing its keys, copying, checking and shrinking it."""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import closing
from zlib import crc32

from ..._codec import paths
from ..._model import DAMAGED, NEVER, Address, Record, Rewrite
from ..keyuse import KeyUse, Ring, unpack_ring
from . import queries
from .connection import WritingConnection
from .schema import RECORD_COLUMNS, VISIBLE, pack_address, to_record

_ROWS, _BYTES = 512, 2**20
_PAGES_A_STEP = 2048


def _bounds(path: bytes, after: Address | None) -> tuple[bytes, bytes, int]:
    return path if after is None else pack_address(*after), path + paths.END, _ROWS


def walk(db: sqlite3.Connection, path: bytes, after: Address | None) -> list[tuple[Address, Record]]:
    sql = f"SELECT {{}} FROM entries WHERE address > ? AND address < ? AND {VISIBLE} ORDER BY address LIMIT ?"
    page, size = [], 0
    try:
        with closing(db.execute(sql.format(f"address, {RECORD_COLUMNS}"), _bounds(path, after))) as cursor:
            for row in cursor:
                page.append((paths.address_of(row[0]), to_record(row)))
                if (size := size + len(page[-1][1].data)) > _BYTES:
                    break
        return page
    except (sqlite3.DatabaseError, ValueError, TypeError) as error:
        if not _is_damage(error):
            raise
    # The index alone names the rows of a page that cannot be read, and leads past it.
    page = []
    for (stored,) in db.execute(sql.format("address"), _bounds(path, after)).fetchall():
        try:
            address = paths.address_of(stored)
        except ValueError:  # the next page cannot start from such a name, so it goes before the last
            page.insert(0, ((path, stored.decode(errors="replace")), Record(DAMAGED, 0, NEVER, 0.5)))
            continue
        page.append((address, _salvage(db, address)))
        after = address
        if sum(len(record.data) for _, record in page) > _BYTES:
            break
    return page if page and page[-1][0] == after else []


def _is_damage(error: Exception) -> bool:
    return not isinstance(error, sqlite3.Error) or getattr(error, "sqlite_errorcode", 0) & 255 == sqlite3.SQLITE_CORRUPT


def _salvage(db: sqlite3.Connection, address: Address) -> Record:
    try:
        return queries.read(db, [address])[address]
    except (sqlite3.DatabaseError, ValueError, TypeError, KeyError) as error:
        if not _is_damage(error):
            raise
        return Record(DAMAGED, 0, NEVER, 0.5)


def walk_logs(db: sqlite3.Connection, path: bytes, after: Address | None) -> list[Address]:
    sql = f"SELECT address FROM logs WHERE address > ? AND address < ? AND {VISIBLE} ORDER BY address LIMIT ?"
    return [paths.address_of(address) for (address,) in db.execute(sql, _bounds(path, after)).fetchall()]


def key_use(db: sqlite3.Connection) -> KeyUse:
    return KeyUse.unpack(db.execute("SELECT value FROM meta WHERE name = 'keys'").fetchall()[0][0])


def rings_in_use(db: sqlite3.Connection, within: float) -> list[Ring]:
    rows = db.execute("SELECT ring FROM writers WHERE seen > ? AND ring IS NOT NULL", (time.time() - within,))
    return [unpack_ring(ring) for (ring,) in rows.fetchall()]


def swap_key_use(db: WritingConnection, old: KeyUse, new: KeyUse) -> bool:
    with db.transaction(sync=True):
        sql = "UPDATE meta SET value = ? WHERE name = 'keys' AND value = ?"
        return bool(db.execute(sql, (new.pack(), old.pack())).rowcount)


def rewrite(db: WritingConnection, rewrites: Sequence[Rewrite]) -> None:
    with db.transaction(sync=True):
        for address, position, old, new in rewrites:
            table, column = ("entries", "address") if position is None else ("items", "position")
            sql = f"UPDATE {table} SET checksum = ?, value = ? WHERE {column} = ? AND value = ?"
            db.execute(sql, (crc32(new), new, position or pack_address(*address), old))


def copy(db: sqlite3.Connection, target: str) -> None:
    db.execute("VACUUM INTO ?", (target,))  # one snapshot; a stepped backup starts again at every write


def check(db: sqlite3.Connection) -> list[str]:
    try:
        return [line for (line,) in db.execute("PRAGMA integrity_check(20)").fetchall() if line != "ok"]
    except sqlite3.DatabaseError as error:
        if not _is_damage(error):
            raise
        return [str(error)]


def shrink(db: WritingConnection) -> bool:
    with db.turn():
        before = db.execute("PRAGMA freelist_count").fetchall()[0][0]
        db.executescript(f"PRAGMA incremental_vacuum({_PAGES_A_STEP})")
        if 0 < db.execute("PRAGMA freelist_count").fetchall()[0][0] < before:
            db.bound_log()
            return True
        db.checkpoint("TRUNCATE", 0.25)  # only a checkpoint makes the files themselves shorter
        return False
