"""Brings a SQLite store from format 1 to format 3. No SQLite store had the number 2.

It is one transaction, which rewrites no entry. The columns get new names, so every statement of a worker that is still
running with the old ones fails.
"""

import sqlite3

_FROM_FORMAT_1 = """
BEGIN IMMEDIATE;
DROP TRIGGER untag_deleted;
DROP TRIGGER untag_replaced;
ALTER TABLE entries RENAME tags TO notes;
ALTER TABLE entries RENAME expires TO expires_at;
ALTER TABLE logs RENAME expires TO expires_at;
ALTER TABLE writers RENAME number TO applied;
{additions}
INSERT INTO meta SELECT 'evictable', ifnull(sum({footprint}), 0) FROM entries WHERE rank IS NOT NULL;
PRAGMA user_version = 3;
COMMIT;
"""


def migrate(db: sqlite3.Connection, additions: str, footprint: str) -> None:
    """Migrate, unless another process has just done so. The caller holds the write lock.

    `additions` makes the triggers and the table of erasures, and `footprint` is the SQL for an entry's size.
    """
    if db.execute("PRAGMA user_version").fetchall()[0][0] < 3:
        try:
            db.executescript(_FROM_FORMAT_1.format(additions=additions, footprint=footprint))
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")
