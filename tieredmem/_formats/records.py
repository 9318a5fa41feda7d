"""Brings the layers' stored records to their current shapes.

A layer calls the function for a kind of record wherever it reads one. Each is pure, and leaves a current record's
fields as they are.
"""

from collections.abc import Sequence
from typing import Any

Record = dict[str, Any]


def has_no_turn(message: Record) -> bool:
    """Tell whether a message is from before 0.3, which did not note its turn, nor all that was derived from it."""
    return "turn" not in message


def has_no_origin(record: Record) -> bool:
    return "origin" not in record


def _origin(turns: list[str], is_partial: bool) -> list[Any]:
    """Return the stored origin of an old record that came from these turns.

    What releases before 0.3 stored is private, since they did not note where it was said.
    """
    return [turns, 0, False, is_partial] if turns or is_partial else []


def upgrade_queued_turn(record: Record) -> Record:
    """Return a turn in the agent's queues. Release 0.1 queued a copy of each, and 0.2 named its messages' serials."""
    if "turn" in record:
        return record
    common = {"at": record["at"], "added": record["at"], "author": record.get("author"), "chat": record.get("chat")}
    if "said" not in record:
        return common | {"turn": f"{record['serial']:016x}", "size": record["size"]}
    texts = [record["said"], record["answered"], record.get("asked", "")]
    return common | {"turn": record.get("id") or "", "size": len(texts[0] + texts[1]), "texts": texts}


def upgrade_session(record: Record) -> Record:
    """Return a session's summary. Release 0.2 noted its turns' `ids` but no conversation, and 0.1 neither."""
    if "origin" in record:
        return record
    ids = record.get("ids", [])
    common = {"at": record["ended"], "added": record["started"], "author": None, "size": 0, "chat": None}
    return record | {"origin": _origin(ids, not ids), "entries": [common | {"turn": id} for id in ids]}


def upgrade_fact(record: Record) -> Record:
    """Return a long-term memory. Release 0.1 did not note who stored it, and 0.2 did so only for a model's.

    Any other counts as the program's, so that no model removes it. A model's has its turn as its `source`.
    """
    if "origin" in record:
        return record
    is_traced = record.get("judged") and isinstance(record.get("source"), str)
    return {"judged": False, **record, "origin": _origin([record["source"]] if is_traced else [], False)}


def is_unlinked_copy(memory: Record, messages: Sequence[str]) -> bool:
    """Tell whether a memory is a copy of one of these, made before 0.3. Only its text then says which it copies."""
    if "origin" in memory or memory.get("category") != "turn":
        return False
    text = "\n" + memory["text"].partition(": ")[2] + "\n"
    return any(f"\n{words}\n" in text for words in messages)


def upgrade_named(record: Record) -> Record:
    """Return an entity or a triple. Release 0.1 did not note whether the program stored it, nor 0.2 its turns.

    One that does not say counts as a model's, so that `observe` goes on updating it.
    """
    if "origin" in record:
        return record
    return {"set": False, **record, "origin": _origin([], not record.get("set"))}
