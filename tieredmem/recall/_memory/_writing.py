"""Decides what a write does to the stored memories: which id a text gets, what it merges with and what it replaces.

Beside the keys that the index reads, a memory may have `h` and its id: its history, a list of `[id, memory, expires]`,
oldest first. That key expires and is deleted with the memory.
"""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from ..._formats.records import upgrade_fact
from ..._layers import Edit, Origin, Stored
from ..._layers.copies import HISTORY, MEMORY, USES, VECTOR, keys_of

# A history is rewritten whole, so an id that is written again and again must not grow without end.
_MOST_VERSIONS = 100
_MOST_HISTORY_CHARACTERS = 500_000

Fields = dict[str, Any]
Version = Sequence[Any]  # id, memory, expires


@dataclass(slots=True)
class Draft:
    """A memory to be stored. It is a model's if its fields have `judged`."""

    text: str
    fields: Fields
    id: str | None = None
    ttl: float = inf
    follows: bool = False  # the draft before it, in a dialogue
    replaces: Sequence[str] = ()

    @property
    def judged(self) -> bool:
        return bool(self.fields.get("judged"))


class Named(NamedTuple):
    """A draft with its id, and that of the turn before it."""

    id: str
    draft: Draft
    after: str


def protected(memory: Fields) -> bool:
    """Tell whether only the program may change or remove a memory."""
    return bool(memory.get("pinned") or not upgrade_fact(memory)["judged"])


def origin_of(memory: Fields) -> Origin:
    return Origin.unpack(upgrade_fact(memory)["origin"])


def name(
    drafts: Sequence[Draft], previous: str, digest: Callable[[str], str], stored: Mapping[str, Fields]
) -> list[Named]:
    """Give each draft an id.

    Repeats get one id, unless `stored` shows that it was given another text, or that another author has it.
    """
    named: list[Named] = []
    held = dict(stored)
    for draft in drafts:
        after = (named[-1].id if named else previous) if draft.follows else ""
        id = draft.id
        if id is None:
            gist, author = gist_of(draft.text), draft.fields.get("author")
            group = Origin.unpack(draft.fields.get("origin", [])).group  # what was said in a group stays apart
            id = digest(f"{after} {gist}" + f"\0{group}" * bool(group))
            while (holder := held.get(id)) is not None:
                if gist_of(holder["text"]) != gist:
                    id = digest(id)
                elif author is not None and holder.get("author", author) != author:
                    id = digest(f"{id}\0{author}")
                else:
                    break
        held[id] = {**(held.get(id, {}) if draft.id is None else {}), **draft.fields, "text": draft.text}
        named.append(Named(id, draft, after))
    return named


@dataclass(slots=True)
class Change:
    """One transaction's writes. `found` follows them, so that each sees those before it."""

    found: dict[str, Stored]
    edit: Edit
    now: float
    serial: Callable[[], int]

    def store(self, batch: Sequence[Named]) -> None:
        affirmed = {id for id, _, _ in batch}
        for id, draft, after in batch:
            earlier = self.found.get(MEMORY + id)
            replaced = [
                version
                for old in draft.replaces
                if old != id and not (draft.judged and old in affirmed)
                for version in self._retire(old, draft.judged)
            ]
            if draft.judged and earlier is not None and protected(earlier.value):
                continue
            memory = {"text": draft.text, "origin": [], **draft.fields, "judged": draft.judged, "created": self.now}
            expires = self.now + draft.ttl
            if after:
                memory["after"] = after
            if earlier is not None and draft.id is None:
                memory, expires = _merged(earlier.value, memory), max(expires, earlier.expires)
            self.put(id, memory, expires, replaced)

    def put(self, id: str, memory: Fields, expires: float, replaced: Sequence[Version] = ()) -> None:
        """Write a memory, and keep its other keys in step with it."""
        earlier = self.found.get(MEMORY + id)
        history = [*self.history(id), *replaced]
        if earlier is not None and earlier.value["text"] == memory["text"]:
            for key in (USES + id, VECTOR + id):
                if key in self.found and self.found[key].expires != expires:
                    self._set(key, self.found[key].value, expires, 0.1)
        elif earlier is not None:
            history.append([id, earlier.value, earlier.expires])
            self._delete(USES + id, VECTOR + id)
        if history:
            self._set(HISTORY + id, _bounded(history), expires, 0.01)
        elif HISTORY + id in self.found:
            self._delete(HISTORY + id)
        memory = memory | {"updated": self.now, "serial": self.serial()}
        self._set(MEMORY + id, memory, expires, memory["importance"])

    def history(self, id: str) -> list[Version]:
        return history_in(self.found, id, self.now)

    def remove(self, id: str) -> None:
        self._delete(*keys_of([id]))

    def _retire(self, id: str, judged: bool) -> list[Version]:
        """Remove a memory if the writer may, and return what its successor's history gains."""
        old = self.found.get(MEMORY + id)
        if old is None or (judged and protected(old.value)):
            return []
        versions = [*self.history(id), [id, old.value, old.expires]]
        self.remove(id)
        return versions

    def _set(self, key: str, value: Any, expires: float, importance: float) -> None:
        self.edit.put(key, value, expires, importance)
        self.found[key] = Stored(value, expires)

    def _delete(self, *keys: str) -> None:
        self.edit.delete(*keys)
        for key in keys:
            self.found.pop(key, None)


def history_in(found: Mapping[str, Stored], id: str, now: float) -> list[Version]:
    """Return a memory's earlier versions, except those that would have expired by now."""
    if MEMORY + id not in found or HISTORY + id not in found:
        return []
    return [version for version in found[HISTORY + id].value if version[2] > now]


def _merged(earlier: Fields, repeat: Fields) -> Fields:
    memory = earlier | repeat | {"text": earlier["text"], "created": earlier["created"]}
    if repeat["judged"]:
        memory["origin"] = origin_of(earlier).joined(origin_of(repeat)).pack()
    memory["importance"] = max(repeat["importance"], earlier["importance"])
    return memory


def _bounded(history: Sequence[Version]) -> list[Version]:
    kept: list[Version] = []
    room = _MOST_HISTORY_CHARACTERS
    for version in sorted(history, key=lambda each: (each[1]["updated"], each[1]["serial"]))[::-1][:_MOST_VERSIONS]:
        room -= len(repr(version))
        if kept and room < 0:
            break
        kept.append(version)
    return kept[::-1]


def gist_of(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split()).rstrip(".。 ")
