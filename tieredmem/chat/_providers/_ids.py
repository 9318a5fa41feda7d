"""Keeps the ids of a window's tool calls distinct, since some servers number them afresh in each turn."""

import string
from hashlib import blake2b

from ._notes import Note
from ._parts import Kind, Message
from ._provider import Provider

_ALPHABET = string.ascii_letters + string.digits
_LENGTH = 9  # Mistral takes nothing but nine letters and digits, and every other provider takes those too


def new_id(serial: int, number: int) -> str:
    """Make an id for one of a message's calls, which is the same in every window."""
    digest = blake2b(f"{serial} {number}".encode(), digest_size=_LENGTH).digest()
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest)


class CallIds:
    """The ids of one window, as it is written from its start."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._taken: set[str] = set()
        self._latest: dict[str, str] = {}  # by the id that a call was added with

    def rename(self, message: Message, note: Note) -> None:
        for number, (holder, key) in enumerate(self._provider.id_places(message)):
            given = id = holder[key]
            if note.kind is Kind.CALL:
                while id in self._taken or not self._provider.takes_id(id):
                    id, number = new_id(note.serial, number), number + 1
                self._taken.add(id)
                self._latest[given] = id
            holder[key] = self._latest.get(given, given)
