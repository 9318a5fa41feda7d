"""The change feed: a bounded table of what each commit touched.

A position is an offset in bytes, as if the records lay end to end, so trimming to a size is one range delete.
"""

import sqlite3
import time
from collections.abc import Sequence

from ..._codec import paths
from ..._model import Cause, Change, FeedPage, Guard
from ..changes import pack_changes, unpack_records

FEED_BYTES = 4 * 2**20  # a few seconds of the fastest writer, against a poll every 40 ms
_RECORD_BYTES = 256  # charged to each record, which bounds their number too
NOBODY = 0  # the writer of records that every instance must read, their author included


def position(db: sqlite3.Connection) -> int:
    head: int = db.execute("SELECT ifnull(max(position), 0) FROM feed").fetchall()[0][0]
    return head


def publish(db: sqlite3.Connection, head: int, writer: int, changes: Sequence[Change], keep_bytes: int) -> int:
    data = pack_changes(changes)
    new_head = head + len(data) + _RECORD_BYTES
    db.execute("INSERT INTO feed VALUES (?, ?, ?, ?, ?)", (new_head, head, writer, time.time(), data))
    step = keep_bytes // 16
    if head // step != new_head // step:
        db.execute("DELETE FROM feed WHERE position <= ?", (new_head - keep_bytes,))
    return new_head


def page(db: sqlite3.Connection, since: int, writer: int) -> FeedPage:
    # One statement, hence one snapshot.
    (head, oldest, applied), *records = db.execute(
        """SELECT (SELECT ifnull(max(position), 0) FROM feed),
                  (SELECT previous FROM feed WHERE position > ?1 ORDER BY position LIMIT 1),
                  ifnull((SELECT applied FROM writers WHERE id = ?2), 0)
           UNION ALL SELECT changes, 0, 0 FROM feed WHERE position > ?1 AND writer != ?2""",
        (since, writer),
    ).fetchall()
    if head != since and oldest != since:
        return FeedPage(head, None, {0: applied})
    return FeedPage(head, unpack_records([data for data, _, _ in records]), {0: applied})


def breaks_any(changes: Sequence[Change] | None, guards: Sequence[Guard]) -> bool:
    if changes is None:
        return True
    keys: dict[bytes, set[str]] = {}
    tags: dict[bytes, set[str]] = {}
    for guard in guards:
        keys.setdefault(guard.path, set()).add(guard.key)
        tags.setdefault(guard.path, set()).update(guard.tags or ())
    for cause, path, names in changes:
        if cause is Cause.ERASED:
            if any(path == paths.digest(above) for guarded in keys for above in paths.lineage(guarded)):
                return True
        elif path.endswith(paths.BELOW):
            if any(at.startswith(paths.parent(path)) and not tags[at].isdisjoint(names) for at in tags):
                return True
        elif path in keys and (
            cause is Cause.CLEARED
            or (cause is Cause.WRITTEN and not keys[path].isdisjoint(names))
            or (cause is Cause.INVALIDATED and not tags[path].isdisjoint(names))
        ):
            return True
    return False
