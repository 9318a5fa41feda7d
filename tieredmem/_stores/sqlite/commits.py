"""One commit as one transaction: check what it expects, apply it once, and tell the feed."""

import random
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from ..._codec import paths
from ..._model import (
    Append,
    Cause,
    Change,
    Clear,
    Commit,
    Committed,
    Conflict,
    Erase,
    Erasure,
    Invalidate,
    Op,
    Put,
    Record,
    Remove,
    Touch,
    Trim,
)
from ...errors import OutcomeUnknownError, StoreError
from ..keyuse import KeyUse, pack_ring
from ..protocol import first_positions, written_paths
from . import deletions, entries, erasures, feed, leases, queries, tidy
from .connection import WritingConnection
from .deletions import Deletions
from .lock import LockedError
from .logs import LogWriter
from .schema import VISIBLE, pack_address

_LONGEST_CLAIM = 2.0
_DELETING = 1.0  # seconds for which a large deletion may hold up its own instance's next commit
_PATIENCE_AT_CLOSE = 0.5
_SMALL_OPS, _SMALL_BYTES, _ROW_BYTES = 256, 2**18, 500
_WORK_BETWEEN_LOOKS = 256  # at the log's length: operations, 32 for each commit, and one for each 20 us


def is_small(commit: Commit) -> bool:
    """Tell whether it is sure to take little longer than its sync."""
    if commit.tidy is not None or len(commit.ops) > _SMALL_OPS:
        return False
    size = 0
    for op in commit.ops:
        if type(op) is Put:
            size += 0 if op.record is None else len(op.record.data)
        elif type(op) is Append:
            size += sum(_ROW_BYTES + len(item.data) for item in op.items)
        elif not isinstance(op, Touch | Remove):
            return False
    return size <= _SMALL_BYTES


class Committer:
    """Makes one instance's commits, on whichever writing connection it is given."""

    def __init__(self, feed_bytes: int) -> None:
        self._feed_bytes = feed_bytes
        self._work = 0.0
        self._writer = 0
        self._delete_for = 0.0  # how long to work on hidden rows after this commit

    @property
    def has_written(self) -> bool:
        return bool(self._writer)

    def commit(self, db: WritingConnection, commit: Commit) -> Committed | Conflict:
        db.sync_commits(commit.sync)
        while (outcome := self._take_turn(db, commit)) is None:
            time.sleep(random.uniform(0.0005, 0.002))  # another writer has claimed the next turn
        if seconds := self._delete_for:
            self._delete_for = 0.0
            with suppress(sqlite3.Error, OSError, StoreError):  # the commit stands, and a later sweep goes on
                deletions.finish(db, seconds)
        return outcome

    def commit_at_once(self, db: WritingConnection, commit: Commit) -> Committed | Conflict | None:
        """Make a small commit, or return None if that would mean waiting for another writer."""
        db.be_patient(False)
        db.sync_commits(commit.sync)
        try:
            return self._take_turn(db, commit)
        except LockedError:
            return None
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            return None

    def _take_turn(self, db: WritingConnection, commit: Commit) -> Committed | Conflict | None:
        with db.turn():
            started = time.monotonic()
            try:
                outcome = self._transact(db, commit)
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                    with suppress(sqlite3.Error):
                        db.checkpoint("TRUNCATE", 0)  # the log itself may be what fills the disk
                raise
            if type(outcome) is Committed:
                with suppress(sqlite3.Error):  # the commit stands, whatever becomes of these
                    self._work += 32 + len(commit.ops) + (time.monotonic() - started) / 20e-6
                    if commit.tidy is not None and tidy.shrink(db):
                        db.checkpoint("PASSIVE", 0)  # only this makes the file itself shorter
                    elif self._work >= _WORK_BETWEEN_LOOKS:
                        self._work = 0.0
                        db.bound_log()
            return outcome

    def _transact(self, db: WritingConnection, commit: Commit) -> Committed | Conflict | None:
        db.begin()
        try:
            outcome = self._apply(db, commit)
            try:
                db.execute("COMMIT")
            except sqlite3.Error as error:
                # The commit record is written last, so a failed write leaves none; after that, nobody knows.
                if error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
                    raise
                raise OutcomeUnknownError(f"{error} while committing") from error
            return outcome
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")

    def _apply(self, db: sqlite3.Connection, commit: Commit) -> Committed | Conflict | None:
        head, issued, claimant, claimed_until, applied, issued_then, keys, hiding, erased_at, paused = db.execute(
            """SELECT (SELECT ifnull(max(position), 0) FROM feed), issued.value,
                      (SELECT value FROM meta WHERE name = 'claimant'),
                      (SELECT value FROM meta WHERE name = 'claimed_until'), ifnull(applied, 0), writers.issued,
                      (SELECT value FROM meta WHERE name = 'keys'), EXISTS (SELECT 1 FROM meta WHERE name >= x''),
                      (SELECT max(at) FROM erasures), EXISTS (SELECT 1 FROM meta WHERE name = 'paused')
               FROM meta AS issued LEFT JOIN writers ON id = ? WHERE name = 'issued'""",
            (commit.writer,),
        ).fetchall()[0]
        now = time.time()
        if paused:
            leases.resume_after_crash(db)
        if applied >= commit.number:  # a retry; writing again makes this transaction sync what the first did not
            db.execute("UPDATE writers SET seen = ? WHERE id = ?", (now, commit.writer))
            return Committed(first_positions(commit.ops, issued_then), None)
        if commit.expected or commit.expected_logs:
            if claimant != commit.writer and now < claimed_until <= now + _LONGEST_CLAIM:
                return None
            if claimant:
                _claim(db, 0, 0)
        if (refusal := _refusal(db, commit, head, erased_at)) is not None:
            if commit.claim:
                _claim(db, commit.writer, now + min(commit.claim, _LONGEST_CLAIM))
            return refusal
        if not (commit.ops or commit.sync or commit.tidy):
            return Committed((), None)

        if commit.ops and (noted := KeyUse.unpack(keys).written_with(commit.ring)) is not None:
            db.execute("UPDATE meta SET value = ? WHERE name = 'keys'", (noted.pack(),))
        deleted = Deletions(db, bool(hiding))
        logs = LogWriter(db, issued, deleted)
        changes = _run(db, commit, logs, deleted, version=head + 1)
        if deleted.begun or (deleted.hiding and commit.tidy is not None):
            self._delete_for = _DELETING if deleted.begun else _DELETING / 10
        new_head = feed.publish(db, head, commit.writer, changes, self._feed_bytes) if changes else head
        if commit.tidy is not None and (dropped := tidy.tidy(db, commit.tidy)):
            changes = _by_path(Cause.DROPPED, map(paths.address_of, dropped))
            feed.publish(db, new_head, feed.NOBODY, changes, self._feed_bytes)
        if logs.issued != issued:
            db.execute("UPDATE meta SET value = ? WHERE name = 'issued'", (logs.issued,))
        row = commit.writer, commit.number, issued, now, pack_ring(commit.ring)
        db.execute("REPLACE INTO writers VALUES (?, ?, ?, ?, ?)", row)
        self._writer = commit.writer
        return Committed(first_positions(commit.ops, issued) if logs.issued != issued else (), (head, new_head))

    def leave(self, db: WritingConnection) -> None:
        """Try to note in the store that this writer no longer uses its keys. It is called before closing."""
        if self._writer:
            with suppress(sqlite3.Error, OSError, StoreError), db.turn(_PATIENCE_AT_CLOSE):
                db.execute("UPDATE writers SET ring = NULL WHERE id = ?", (self._writer,))
            self._writer = 0


def _claim(db: sqlite3.Connection, writer: int, until: float) -> None:
    db.execute("REPLACE INTO meta VALUES ('claimant', ?), ('claimed_until', ?)", (writer, until))


def _refusal(db: sqlite3.Connection, commit: Commit, head: int, erased_at: int | None) -> Conflict | None:
    stored = queries.read(db, list(commit.expected))
    wrong = {at: stored.get(at) for at, record in commit.expected.items() if _stamp(stored.get(at)) != _stamp(record)}
    sql = f"SELECT ifnull((SELECT version FROM logs WHERE address = ? AND {VISIBLE}), 0)"
    wrong_logs = [
        address
        for address, version in commit.expected_logs.items()
        if db.execute(sql, (pack_address(*address),)).fetchall()[0][0] != version
    ]
    behind = (
        bool(commit.guards)
        and head != commit.seen
        and feed.breaks_any(feed.page(db, commit.seen, commit.writer).changes, commit.guards)
    )
    unheeded: tuple[Erasure, ...] = ()
    if erased_at is not None and erasures.may_concern(db, erased_at, commit.issued):
        found = erasures.since(db, written_paths(commit.ops), commit.issued, commit.writer)
        unheeded = tuple(each for each in found if each.mark not in commit.heeded)
    if wrong or wrong_logs or behind or unheeded:
        return Conflict(wrong, wrong_logs, behind, erasures=unheeded)
    return None


def _stamp(record: Record | None) -> tuple[int, float] | None:
    return None if record is None else (record.version, record.expires)


def _run(db: sqlite3.Connection, commit: Commit, logs: LogWriter, deleted: Deletions, version: int) -> list[Change]:
    changes: list[Change] = []
    for kind, ops in _runs(commit.ops):
        if kind is Erase:
            deleted.delete_under([op.path for op in ops])
            erasures.record(db, [op.path for op in ops], commit.writer)
            changes += [Change(Cause.ERASED, paths.digest(op.path)) for op in ops]
        elif kind is Clear:
            deleted.delete_under([op.path + b"\0" for op in ops])
            changes += [Change(Cause.CLEARED, op.path) for op in ops]
        elif kind is Invalidate:
            deleted.delete_tagged([pack_address(op.path, op.tag) for op in ops])
            changes += _by_path(Cause.INVALIDATED, ((op.path, op.tag) for op in ops))
        else:
            if deleted.hiding:
                deleted.make_way({pack_address(op.path, op.key) for op in ops})
            if kind is Put:
                changes += [Change(Cause.WRITTEN, path, list(keys)) for path, keys in entries.put(db, ops).items()]
                continue
            if kind is Touch:
                entries.touch(db, ops)
            else:
                logs.apply(ops, version)
            changes += _by_path(Cause.WRITTEN, ((op.path, op.key) for op in ops))
    return changes


def _runs(ops: Sequence[Op]) -> list[tuple[type, list[Any]]]:
    """Group neighbouring operations of the same kind. All operations on logs count as appends."""
    runs: list[tuple[type, list[Any]]] = []
    for kind, run in groupby(ops, type):
        kind = Append if kind is Trim or kind is Remove else kind
        if runs and runs[-1][0] is kind:
            runs[-1][1].extend(run)
        else:
            runs.append((kind, list(run)))
    return runs


def _by_path(cause: Cause, addresses: Any) -> list[Change]:
    names: dict[bytes, dict[str, None]] = {}
    for path, name in addresses:
        names.setdefault(path, {})[name] = None
    return [Change(cause, path, list(found)) for path, found in names.items()]
