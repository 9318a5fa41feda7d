"""Brings the layers' stored records to their current shapes.

A layer calls the function for a kind of record wherever it reads one. Each is pure, and leaves a current record's
fields as they are.
"""

from typing import Any

Record = dict[str, Any]


def upgrade_queued_turn(record: Record) -> Record:
    """Return an entry of the agent's queues. Release 0.1 queued a copy of each turn: `at`, `said` and `answered`."""
    if "said" not in record:  # it names its messages, or marks the end of a session
        return record
    return {"id": None, "author": None, "asked": "", **record}


def upgrade_session(record: Record) -> Record:
    """Return a session's summary. Release 0.1 did not note the `ids` of the messages that it covers."""
    return {"ids": [], **record}


def upgrade_fact(record: Record) -> Record:
    """Return a long-term memory. Release 0.1 did not note who stored it, and 0.2 did so only for a model's.

    One without an origin counts as the program's, so that no model removes it.
    """
    return {"judged": False, **record}


def upgrade_entity(record: Record) -> Record:
    """Return an entity. Release 0.1 did not note whether the program `set` it.

    One without an origin counts as a model's, so that `observe` goes on updating it.
    """
    return {"set": False, **record}


def upgrade_triple(record: Record) -> Record:
    """Return a triple. Release 0.1 did not note whether the program added it.

    One without an origin counts as a model's, so that `observe` can replace it once it is out of date.
    """
    return {"set": False, **record}
