"""Reads. Each finishes its cursors, since a half-read one would block checkpoints."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import cache
from typing import Any

from ..._codec import paths
from ..._model import NEVER, Address, Candidate, Item, LogPage, Record, Survey
from .schema import RECORD_COLUMNS, VISIBLE, pack_address, span, to_record, verified

_PAGE_BYTES = 2**20  # a page of a scan ends early past this, so that large values are not all in RAM at once
MOST_READ = 256
_TAGS = 1024
_LAST = 2**63 - 1


def read(db: sqlite3.Connection, addresses: Sequence[Address]) -> dict[Address, Record]:
    if len(addresses) == 1:  # the usual case, inlined for speed
        rows = db.execute(_READ_ONE, (bytearray(pack_address(*addresses[0])),)).fetchall()
        return {addresses[0]: to_record(rows[0])} if rows else {}
    found: dict[Address, Record] = {}
    for start in range(0, len(addresses), MOST_READ):
        some = addresses[start : start + MOST_READ]
        found |= records_in(db.execute(*reading(some)).fetchall(), some)
    return found


def reading(addresses: Sequence[Address]) -> tuple[str, list[Any]]:
    """Return a statement that reads up to `MOST_READ` entries, and its parameters."""
    if len(addresses) == 1:
        return _READ_ONE, [bytearray(pack_address(*addresses[0]))]
    bound: list[Any] = [bytearray(path + b"\0" + key.encode("utf-8", "surrogatepass")) for path, key in addresses]
    count = 1 << (len(bound) - 1).bit_length()  # padded, so that one of a few prepared statements takes them all
    return _read_many(count), bound + [0] * (count - len(bound))


def records_in(rows: Iterable[Any], addresses: Sequence[Address]) -> dict[Address, Record]:
    return {addresses[row[0]]: to_record(row) for row in rows}


@cache
def _read_many(count: int) -> str:
    numbered = ",".join(f"({number},?)" for number in range(count))
    return f"""SELECT column1, {RECORD_COLUMNS} FROM (VALUES {numbered})
               CROSS JOIN entries ON address = column2 AND {VISIBLE}"""


_READ_ONE = f"SELECT 0, {RECORD_COLUMNS} FROM entries WHERE address = ? AND {VISIBLE}"


def scan(
    db: sqlite3.Connection, path: bytes, prefix: str, after: str | None, limit: int, values: bool
) -> tuple[list[tuple[str, Record]], bool]:
    low, high = span(pack_address(path, prefix))
    if after is not None:
        low = pack_address(path, after) + b"\0"
    columns = RECORD_COLUMNS if values else RECORD_COLUMNS.replace("checksum, value", "0, NULL")
    sql = f"""SELECT address, {columns} FROM entries WHERE address >= ? AND address < ? AND {VISIBLE}
              ORDER BY address LIMIT ?"""
    page, size = [], 0
    with closing(db.execute(sql, (low, high, limit))) as cursor:
        for row in cursor:
            record = to_record(row)
            page.append((paths.to_text(row[0][len(path) + 1 :]), record))
            size += len(record.data)
            if size > _PAGE_BYTES:
                return page, True
    return page, len(page) == limit


def count(db: sqlite3.Connection, path: bytes, prefix: str, now: float) -> int:
    sql = f"SELECT count(*) FROM entries WHERE address >= ? AND address < ? AND expires_at > ? AND {VISIBLE}"
    total: int = db.execute(sql, (*span(pack_address(path, prefix)), now)).fetchall()[0][0]
    return total


def children(db: sqlite3.Connection, path: bytes, after: bytes | None, limit: int, now: float) -> list[bytes]:
    found: list[bytes] = []
    for table in ("entries", "logs"):
        sql = f"""SELECT address FROM {table} WHERE address >= ? AND address < ? AND expires_at > ? AND {VISIBLE}
                  AND NOT instr(address, x'{paths.BOOKKEEPING.hex()}') ORDER BY address LIMIT 1"""
        low = path + (b"\1" if after is None else after + paths.END)
        for _ in range(limit):  # one seek for each child, however much it holds
            rows = db.execute(sql, (low, path + paths.END, now)).fetchall()
            if not rows:
                break
            found.append(paths.child_towards(path, rows[0][0]))
            low = path + found[-1] + paths.END
    return sorted(set(found))[:limit]


def tagged(db: sqlite3.Connection, path: bytes, tag: str, after: bytes | None) -> tuple[list[bytes], bytes | None]:
    sql = "SELECT DISTINCT tag FROM tags WHERE tag > ? AND tag < ? ORDER BY tag LIMIT ?"
    rows = db.execute(sql, (after or path, path + paths.END, _TAGS)).fetchall()
    places = (paths.address_of(row[0]) for row in rows)
    return [at for at, name in places if name == tag], rows[-1][0] if len(rows) == _TAGS else None


def log_names(db: sqlite3.Connection, path: bytes, after: str | None, limit: int) -> list[str]:
    sql = f"SELECT address FROM logs WHERE address > ? AND address < ? AND {VISIBLE} ORDER BY address LIMIT ?"
    rows = db.execute(sql, (pack_address(path, after or ""), path + b"\1", limit)).fetchall()
    return [paths.address_of(address)[1] for (address,) in rows]


def read_log(
    db: sqlite3.Connection, address: Address, writer: int, limit: int, after: int, before: int | None, reverse: bool
) -> LogPage:
    # One statement, hence one snapshot.
    (issued, applied, size, expires, version), *rows = db.execute(
        f"""SELECT meta.value, ifnull((SELECT applied FROM writers WHERE ?2 AND id = ?2), 0), size, expires_at, version
            FROM meta LEFT JOIN logs ON address = ?1 AND {VISIBLE} WHERE name = 'issued'
            UNION ALL SELECT * FROM (
                SELECT position, checksum, value, 0, 0 FROM items
                WHERE log = (SELECT id FROM logs WHERE address = ?1) AND position > ?3 AND position < ?4
                ORDER BY position {"DESC" if reverse else ""} LIMIT ?5)""",
        (pack_address(*address), writer, min(after, _LAST), min(_LAST if before is None else before, _LAST), limit),
    ).fetchall()
    if version is None:
        return LogPage([], 0, NEVER, 0, issued, applied)
    items = [Item(verified(checksum, value), position) for position, checksum, value, _, _ in rows]
    return LogPage(items, size, expires, version, issued, applied)


def page_use(db: sqlite3.Connection) -> tuple[int, int]:
    """Return the bytes in use, and the number of free pages worth giving back to the file system."""
    sql = "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size, pragma_auto_vacuum"
    pages, free, page_size, can_shrink = db.execute(sql).fetchall()[0]
    spare = max(0, free - max(16, (pages - free) // 8)) if can_shrink else 0  # the next writes will want some
    return (pages - free) * page_size, spare


def survey(db: sqlite3.Connection, expired_before: float) -> Survey:
    used, spare_pages = page_use(db)
    expired, evictable = db.execute(
        """SELECT EXISTS (SELECT 1 FROM entries WHERE expires_at < 9e999 AND expires_at + stale <= ?1)
               OR EXISTS (SELECT 1 FROM logs WHERE expires_at < 9e999 AND expires_at <= ?1)
               OR EXISTS (SELECT 1 FROM meta WHERE name >= x''),
               (SELECT value FROM meta WHERE name = 'evictable')""",
        (expired_before,),
    ).fetchall()[0]
    return Survey(used, evictable, bool(expired), bool(spare_pages))


def candidates(db: sqlite3.Connection, limit: int) -> list[Candidate]:
    # An address is in its row and an index, and with each tag, in another row and another index.
    sql = """SELECT address, version, rank, length(value), length(value) + 2 * length(address) + 80 + (
                 SELECT total(3 * length(tag) + 2 * length(address) + 16) FROM tags WHERE address = entries.address)
             FROM entries WHERE rank IS NOT NULL ORDER BY rank LIMIT ?"""
    return [
        Candidate(*paths.address_of(address), version, rank, size, int(footprint))
        for address, version, rank, size, footprint in db.execute(sql, (limit,)).fetchall()
    ]
