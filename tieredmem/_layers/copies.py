"""Messages that an agent with no model has copied into a long-term memory, and that go when the messages do.

A copy's id is its message's serial. This is all that a conversation knows of how memories are stored.
"""

from collections.abc import Iterable, Sequence

from .._codec import paths
from .._formats.records import is_unlinked_copy
from .record_set import RecordSet
from .workspace import Workspace

MEMORY, USES, VECTOR, HISTORY = KINDS = "m", "u", "v", "h"  # each starts one of a memory's keys
LONGEST_COPY = 4000  # characters of a message that are copied, judged or searched

_PER_COMMIT = 128


def copy_id(serial: int) -> str:
    return f"{serial:016x}"


def keys_of(ids: Iterable[str]) -> list[str]:
    return [kind + id for id in dict.fromkeys(ids) for kind in KINDS]


async def drop_copies(chat: Workspace, address: bytes | None, serials: Sequence[int], unlinked: Sequence[str]) -> None:
    """Delete the copies in the memory at `address`, by default that of the conversation's owner.

    `unlinked` are the words of messages whose copies may have other ids.
    """
    place = chat.at(address or chat.owner[1] + paths.RESERVED + b"recall\0" + paths.segment("default"))
    records = RecordSet(place.owner_namespace, b"recall", place.name)
    ids = list(map(copy_id, serials))
    if unlinked:
        ids += [key[1:] async for key, memory in records.items(MEMORY) if is_unlinked_copy(memory, unlinked)]
    for start in range(0, len(ids), _PER_COMMIT):
        await records.remove(keys_of(ids[start : start + _PER_COMMIT]), durable=True)
