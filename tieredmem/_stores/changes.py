"""What a commit tells other instances through the feed: names, never values."""

from collections.abc import Sequence

from msgpack import packb, unpackb

from .._codec import paths
from .._model import Cause, Change


def pack_changes(changes: Sequence[Change]) -> bytes:
    data: bytes = packb(changes, unicode_errors="surrogatepass")
    return data


def unpack_changes(data: bytes) -> list[Change] | None:
    """Return the changes in a record of the feed.

    Return None if the record cannot be understood, which readers must treat as a gap.
    """
    try:
        rows = unpackb(data, unicode_errors="surrogatepass")
        return [Change(Cause(cause), path, names) for cause, path, names in rows]
    except (ValueError, TypeError):
        return None


def without(data: bytes, path: bytes) -> bytes:
    """Return the feed's record with an erasure in place of the changes that name `path` or what is below it.

    A damaged one becomes empty, which is a gap too.
    """
    try:
        rows = unpackb(data, use_list=False, unicode_errors="surrogatepass")
        kept = [row for row in rows if not row[1].startswith(path) or row[0] == Cause.ERASED]
        # The write may have come after the erasure, so a reader must still drop what it has of that path.
        return data if len(kept) == len(rows) else pack_changes([*kept, Change(Cause.ERASED, paths.digest(path))])
    except (ValueError, TypeError, LookupError, AttributeError):
        return b""


def unpack_records(records: Sequence[bytes] | None) -> list[Change] | None:
    """Return the changes in all these records of the feed, or None for a gap."""
    changes: list[Change] = []
    for data in records or ():
        if (record := unpack_changes(data)) is None:
            return None
        changes += record
    return None if records is None else changes
