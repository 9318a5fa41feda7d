"""Turns as the agent's queues hold them.

An entry names its messages and copies none, so whatever removes a message from its conversation also takes it out of
the queues. It has `at`, `serial` (the user's message), `replies` (serials), `author`, `size`, and unless the
conversation is the namespace's default one, `chat` (its address). Other handles cannot reach a conversation in another
store, so its entries are copies instead, with the fields of a `Turn`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf
from typing import Any

from .._formats.records import upgrade_queued_turn
from .._layers import Workspace
from ..chat._history import OMITTED, History
from ..chat._providers import _content
from ..chat._providers._notes import Record, id_of

Entry = dict[str, Any]

LONGEST_KEPT = 4000  # characters of a message that are judged or searched; the history has all of it
_LONGEST_QUESTION = 1000  # characters at the end of the bot's previous message
_LOOK_BACK = 20  # messages before a turn, among which the bot's previous one is sought
_CLOCK_SKEW = 3600.0  # seconds by which two processes' messages may be out of order


@dataclass(frozen=True, slots=True)
class Turn:
    """An exchange, with its text."""

    at: float
    said: str = field(repr=False)
    answered: str = field(repr=False)
    asked: str = field(repr=False)
    """The bot's previous message."""
    id: str | None
    """That of the user's message."""
    author: str | None

    def transcript(self, with_question: bool = False) -> str:
        """Quoted, so that one speaker cannot forge the other."""
        speakers = (
            ("assistant, before", self.asked * with_question),
            ("user", self.said),
            ("assistant", self.answered),
        )
        lines = (f"{speaker}: {json.dumps(text, ensure_ascii=False)}" for speaker, text in speakers if text)
        return "\n".join((f"date: {datetime.fromtimestamp(self.at, UTC):%A %Y-%m-%d}", *lines))


def is_turn(entry: Entry) -> bool:
    return "serial" in entry or is_copy(entry)


def is_copy(entry: Entry) -> bool:
    return "said" in entry


def copied_turn(entry: Entry) -> Turn:
    """Return the turn of an entry that is a copy."""
    return Turn(**upgrade_queued_turn(entry))


def size_of(entry: Entry) -> int:
    """Count the characters that were said and answered in an entry's turn."""
    if is_copy(entry):
        turn = copied_turn(entry)
        return len(turn.said + turn.answered)
    return int(entry["size"])


def is_answer(record: Record) -> bool:
    return record["message"].get("role") in ("assistant", "model")


def words_of(records: Sequence[Record]) -> str:
    text = "\n".join(filter(None, (_content.words(each["message"]) for each in records)))[:LONGEST_KEPT]
    return text if text.strip() else ""


@dataclass(slots=True)
class Chats:
    """The conversations that a user's queued turns are in."""

    space: Workspace
    default: History
    current: History

    async def entry(self, records: Sequence[Record], author: str | None, size: int) -> Entry:
        """For messages that have just been added to the current conversation."""
        first, space = records[0], self.current.space
        replies = [each["serial"] for each in records[1:] if is_answer(each)]
        entry = {"at": self.space.now(), "serial": first["serial"], "replies": replies, "author": author, "size": size}
        if not space.has_store_of(self.space):
            turn = (await _read(self.current, [entry])).get(first["serial"], Turn(0, "", "", "", None, None))
            texts = {"said": turn.said, "answered": turn.answered, "asked": turn.asked}
            return {"at": entry["at"], "id": id_of(first), "author": author, **texts}
        return entry if space.address == self.default.space.address else entry | {"chat": space.address}

    def of(self, address: bytes | None) -> History:
        space, wanted = self.current.space, address or self.default.space.address
        if space.has_store_of(self.space) and space.address == wanted:
            return self.current
        return self.default if address is None else History(self.space.at(address), inf, inf)

    async def turns(self, entries: Sequence[Entry]) -> list[Turn]:
        """Those of which something is left."""
        named, found = [each for each in entries if "serial" in each], dict[int, Turn]()
        for address in {each.get("chat") for each in named}:
            found |= await _read(self.of(address), [each for each in named if each.get("chat") == address])
        turns = (copied_turn(each) if is_copy(each) else found.get(each["serial"]) for each in filter(is_turn, entries))
        return [turn for turn in turns if turn is not None and (turn.said or turn.answered)]


async def _read(history: History, entries: Sequence[Entry]) -> dict[int, Turn]:
    """One pass from the newest message back to the oldest of these turns."""
    await history.space.catch_up()
    omitted, cutoff = set((await history.head()).get(OMITTED, ())), history.cutoff()
    firsts, replies = {each["serial"] for each in entries}, {serial for each in entries for serial in each["replies"]}
    floor = min(each["at"] for each in entries) - _CLOCK_SKEW
    found: dict[int, Record] = {}
    asked: dict[int, str] = {}
    waiting: list[int] = []  # turns whose previous message is yet to come
    since = 0
    async with history.entries(reverse=True) as stored:
        async for _, record in stored:
            serial, since = record["serial"], since + 1
            usable = serial not in omitted and record["at"] > cutoff
            if waiting and is_answer(record) and (text := _content.words(record["message"])):
                asked |= dict.fromkeys(waiting, text[-_LONGEST_QUESTION:] if usable else "")
                waiting = []
            if usable and (serial in firsts or serial in replies):
                found[serial] = record
            if serial in firsts:
                firsts.remove(serial)
                waiting, since = [*waiting, serial], 0
            if (not firsts or record["at"] < floor) and (not waiting or since >= _LOOK_BACK):
                break
    return {
        serial: Turn(
            each["at"],
            words_of([found[serial]]),
            words_of([found[reply] for reply in each["replies"] if reply in found]),
            asked.get(serial, ""),
            id_of(found[serial]),
            each["author"],
        )
        for each in entries
        if (serial := each["serial"]) in found
    }
