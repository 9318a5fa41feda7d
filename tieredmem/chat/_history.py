"""How a conversation is stored.

- The log `messages` holds a record for each message, and is the truth.
- The log `important` holds copies of the important ones, and of what they need to be valid, so that a window can keep
  them without reading the history between.
- The key `head` holds copies of the system messages that open the history (`prompt`), the `summary` and its `seed`.
  Its `omitted` are the serials of the messages that are withheld, which reach no window, search or model again.
- A key for each id that an agent's turn was given says that the id is taken.

Whatever removes a message rewrites the head, and whatever is derived from messages is written only if the head is as
it was before they were read. So nothing that was deleted, in any process, comes back. Messages are named by serial and
not by position, which an import does not keep.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import aclosing
from functools import partial
from hashlib import blake2b
from itertools import takewhile
from math import inf
from typing import Any, NamedTuple, TypeVar, cast

from .._api.log import LogEntry
from .._formats.records import has_no_turn
from .._layers import Edit, Stored, Tail, Workspace, until_it_lands
from .._layers.copies import LONGEST_COPY, drop_copies
from ._providers import _content
from ._providers._notes import ORDINARY, Note, Record, id_of
from ._providers._parts import Kind, Part
from ._providers._rounds import arrange

T = TypeVar("T")
Head = dict[str, Any]

MESSAGES, IMPORTANT, HEAD = "messages", "important", "head"
OMITTED = "omitted"
_IMPORTANT_KEPT = 128
_OPENING = 32  # messages that may come before the user's first, if those among them are to count as the prompt
_AT_ONCE = 2048  # more messages are read a page at a time, since one read of them all would hold up the loop
_PRUNED = "pruned"
_PRUNE_EVERY = 3600.0


class Found(NamedTuple):
    """A stored message."""

    position: int
    record: Record
    is_summarised: bool  # it lies before the summary's end


def id_key(id: str, author: str | None) -> str:
    return "id " + blake2b(ascii((id, author)).encode(), digest_size=12).hexdigest()


def _begin(expires: float, found: dict[str, Stored], edit: Edit) -> None:
    if not found:
        edit.put(HEAD, {}, expires)


def _opening_prompt(records: list[Record], parts: list[Part]) -> list[Record]:
    """Return the system messages that come before the first user's message."""
    opening = takewhile(lambda pair: pair[1].kind is not Kind.USER, zip(records, parts, strict=True))
    return [record for record, part in opening if part.kind is Kind.SYSTEM]


class History:
    """One conversation's stored messages, and its head."""

    __slots__ = ("retention", "space", "ttl")

    def __init__(self, space: Workspace, retention: float, idle_ttl: float) -> None:
        self.space = space
        self.retention = retention
        self.ttl = min(retention, idle_ttl)

    def cutoff(self) -> float:
        """Return the time up to which messages count as deleted, whether or not they have been yet."""
        return -inf if self.retention == inf else self.space.now() - self.retention

    async def head(self) -> Head:
        return (await self.space.peek(HEAD))[0] or {}

    def summary_in(self, head: Head) -> dict[str, Any] | None:
        summary = head.get("summary")
        return cast(Head, summary) if summary is not None and summary["oldest"] > self.cutoff() else head.get("seed")

    async def notes(self, count: int, log: str = MESSAGES) -> Tail[Note]:
        tail = await self.space.parsed_tail(log, count, Note)
        if self.retention != inf:
            cutoff = self.cutoff()
            live = [note for note in tail.values if note.at > cutoff]
            return Tail(live, tail.whole or (bool(tail.values) and tail.values[0].at <= cutoff))
        return tail

    async def important(self) -> list[Note]:
        return (await self.notes(_IMPORTANT_KEPT, IMPORTANT)).values

    async def newest(self, count: int | None, pick: Callable[[Record], Record] = lambda record: record) -> list[Record]:
        """Return the newest `count` records, or all, oldest first and without those that have expired.

        `pick` takes what is wanted of each as it is read, since to free many at once would hold up the loop.
        """
        wanted = 2**62 if count is None else count
        records, cutoff = await self.space.long_tail(MESSAGES, min(wanted, _AT_ONCE)), self.cutoff()
        if len(records) == _AT_ONCE < wanted:
            async with self.entries(reverse=True, limit=count) as entries:
                return [pick(record) async for _, record in entries if record["at"] > cutoff][::-1]
        return [pick(record) for record in records if record["at"] > cutoff]

    def entries(self, **bounds: Any) -> "aclosing[Any]":
        """Open an iterator over the log's entries, expired ones included, for an `async with` block."""
        return aclosing(cast(Any, self.space.log(MESSAGES).entries(**bounds)))

    async def live_entries(self, reverse: bool) -> AsyncIterator[LogEntry]:
        cutoff = self.cutoff()
        async with self.entries(reverse=reverse) as entries:
            async for entry in entries:
                if entry.value["at"] > cutoff:
                    yield entry

    async def size(self) -> int:
        return await self.space.log(MESSAGES).size()

    async def live_size(self) -> int:
        return await self.size() - (len(await self._expired()) if self.retention != inf else 0)

    async def append(self, records: list[Record], parts: list[Part], importance: float, durable: bool | None) -> None:
        space, first = self.space, parts[0].kind
        if first is not Kind.USER and _opening_prompt(records, parts) and await self._no_user_so_far():
            await self._append_with_context(records, parts, importance, durable)
        elif importance <= ORDINARY:
            if first is Kind.RESULT and (owed := await self._owed(records, parts)):
                await space.append((IMPORTANT,), owed, self.ttl, importance, False)
            await space.append((MESSAGES,), records, self.ttl, importance, durable, (IMPORTANT,), (HEAD,))
        elif first is Kind.USER:
            await space.append((MESSAGES, IMPORTANT), records, self.ttl, importance, durable, (), (HEAD,))
        else:
            await self._append_with_context(records, parts, importance, durable)
        self.prune_later()

    def prune_later(self) -> None:
        if self.retention != inf:
            self.space.later("retention", self._prune)

    async def _no_user_so_far(self) -> bool:
        notes, whole = await self.notes(_OPENING)
        return whole and all(note.kind is not Kind.USER for note in notes)

    async def _owed(self, records: list[Record], parts: list[Part]) -> list[Record]:
        """Return the records that answer important calls, without which those calls could not stay."""
        unanswered: set[str] = set()
        for note in await self.important():
            (unanswered.update if note.kind is Kind.CALL else unanswered.difference_update)(note.ids)
        pairs = zip(records, parts, strict=True)
        return [record for record, part in pairs if part.kind is Kind.RESULT and unanswered.intersection(part.ids)]

    async def _append_with_context(
        self, records: list[Record], parts: list[Part], importance: float, durable: bool | None
    ) -> None:
        async def plan(edit: Edit, head: Head) -> None:
            if (prompt := _opening_prompt(records, parts)) and await self._no_user_so_far():
                head.setdefault("prompt", []).extend(prompt)
            edit.append(MESSAGES, *records, ttl=self.ttl)
            if importance > ORDINARY:
                edit.append(IMPORTANT, *await self._context_of(records), *records, ttl=self.ttl)

        await self.change(plan, self.space.is_durable(durable, importance), appends=True)

    async def _context_of(self, records: list[Record]) -> list[Record]:
        """Return the stored user's message that began the turn of `records`, and the start of their round."""
        depth = 16
        while True:
            before = await self.newest(depth)
            notes = [Note(record) for record in (*before, *records)]
            asked = [note for note in notes[: len(before)] if note.kind is Kind.USER]
            if asked or len(before) < depth:
                break
            depth *= 4
        ordered, continuing = arrange(notes)
        needed = {note.serial for note in asked[-1:]}
        if notes[len(before)] in ordered:
            index = ordered.index(notes[len(before)])
            while ordered[index] in continuing:
                index -= 1
                needed.add(ordered[index].serial)
        else:  # a call that has no result yet
            for note in reversed(notes[: len(before)]):
                if note.kind is not Kind.REASONING:
                    break
                needed.add(note.serial)
        return [record for record in before if record["serial"] in needed]

    async def change(self, plan: Callable[[Edit, Head], Awaitable[T]], durable: bool, appends: bool = False) -> T:
        """Run `plan`, which may change the head that it is given, until it lands on the state that it read."""

        async def attempt() -> T:
            head, version = await self.versioned_head()
            await self.space.catch_up()
            async with self.space.edit(durable) as edit:
                result = await plan(edit, head)
                await self.put_head(edit, head, version, appends)
            return result

        async with self.space.in_line("change"):
            return await until_it_lands(attempt)

    async def versioned_head(self) -> tuple[Head, int]:
        """Return the head and its version.

        The head is made if absent, since an absence would look the same after the conversation was cleared or erased.
        """
        while (found := await self.space.peek(HEAD))[1] is None:
            await self.space.transact([HEAD], partial(_begin, self.space.now() + await self._lifetime()), durable=False)
        return cast(tuple[Head, int], found)

    async def put_head(self, edit: Edit, head: Head, version: int, appends: bool = False) -> None:
        edit.require(HEAD, version)
        if head:
            edit.set(HEAD, head, ttl=self.ttl if appends else await self._lifetime())
        else:
            edit.delete(HEAD)

    async def _lifetime(self) -> float:
        expiry = await self.space.expiry(MESSAGES)
        return self.ttl if expiry is None else max(expiry - self.space.now(), 1e-3)

    async def delete(
        self, doomed: Callable[[Record], bool], instead: Sequence[Record] = (), withheld: bool = False
    ) -> int:
        """Remove some messages with their copies, and put any others where the first of them was."""

        async def plan(edit: Edit, head: Head) -> list[Found]:
            end = await self.space.log(MESSAGES).end()
            found = await self._find(head, doomed)
            await self._drop_copies(found)
            await self._remove(edit, head, found)
            if instead and found:
                edit.require(log=MESSAGES, end=end)
                await self._insert(edit, found, instead)
                if withheld:
                    head[OMITTED] = [*head.get(OMITTED, ()), *(record["serial"] for record in instead)]
            return found

        found = await self.change(plan, durable=True, appends=bool(instead))
        await self._drop_copies(found)  # again, since a turn's copies are stored after its messages
        return sum(each.record["at"] > self.cutoff() for each in found)

    async def _find(self, head: Head, wanted: Callable[[Record], bool]) -> list[Found]:
        """Return the messages that `wanted` accepts, newest first."""
        through, is_summarised, found = head.get("summary", {}).get("through"), False, []
        async with self.entries(reverse=True) as entries:
            async for position, record in entries:
                is_summarised = is_summarised or record["serial"] == through
                if wanted(record):
                    found.append(Found(position, record, is_summarised))
        return found

    async def _insert(self, edit: Edit, removed: list[Found], records: Sequence[Record]) -> None:
        """Put `records` where the first of the removed messages was.

        A log only grows at its end, so the later messages are moved behind the new ones.
        """
        gone = {each.position for each in removed}
        async with self.entries(after=min(gone)) as entries:
            later = [entry async for entry in entries if entry.position not in gone]
        edit.remove(MESSAGES, [entry.position for entry in later])
        edit.append(MESSAGES, *records, *(entry.value for entry in later), ttl=self.ttl)
        edit.set(id_key(id_of(records[0]), records[0].get("author")), True, ttl=self.ttl)

    async def withhold(self, serials: Collection[int]) -> None:
        """Keep some messages, which may be yet to come, from every window and summary."""

        async def plan(_edit: Edit, head: Head) -> None:
            if new := set(serials).difference(head.get(OMITTED, ())):
                head[OMITTED] = [*head.get(OMITTED, ()), *new]
                if "summary" in head:
                    _discard_summary_of(head, await self._find(head, lambda record: record["serial"] in new))

        await self.change(plan, durable=True)

    async def pop(self) -> Record | None:
        async def plan(edit: Edit, head: Head) -> list[Found]:
            async with self.entries(reverse=True, limit=1) as entries:
                found = [Found(at, record, False) async for at, record in entries if record["at"] > self.cutoff()]
            await self._remove(edit, head, found)
            return found

        found = await self.change(plan, durable=True)
        await self._drop_copies(found)
        return found[0].record if found else None

    async def clear(self) -> None:
        self.space.check_writable()
        await self.space.catch_up()
        found = await self._find({}, _may_have_a_copy)
        await self._drop_copies(found)
        await self.space.clear(durable=True)
        await self._drop_copies(found)

    async def _drop_copies(self, found: list[Found]) -> None:
        by_memory: dict[bytes | None, list[Record]] = {}
        for each in found:
            if _may_have_a_copy(each.record):
                by_memory.setdefault(each.record.get("copy"), []).append(each.record)
        for address, records in by_memory.items():
            unlinked = (_content.words(each["message"])[:LONGEST_COPY] for each in records if has_no_turn(each))
            await drop_copies(self.space, address, [each["serial"] for each in records], [*filter(None, unlinked)])

    async def _remove(self, edit: Edit, head: Head, found: list[Found]) -> None:
        if not found:
            return
        records = [each.record for each in found]
        serials = {record["serial"] for record in records}
        edit.remove(MESSAGES, [each.position for each in found])
        copies = self.space.log(IMPORTANT).entries()
        edit.remove(IMPORTANT, [position async for position, record in copies if record["serial"] in serials])
        asked = (each for each in records if each.get("turn") and each["message"].get("role", "user") == "user")
        edit.delete(*{id_key(each["id"], each.get("author")) for each in asked if "id" in each})
        if prompt := [record for record in head.pop("prompt", ()) if record["serial"] not in serials]:
            head["prompt"] = prompt
        if omitted := [serial for serial in head.pop(OMITTED, ()) if serial not in serials]:
            head[OMITTED] = omitted
        _discard_summary_of(head, found)

    async def _expired(self) -> list[Found]:
        found, cutoff = [], self.cutoff()
        async with self.entries() as entries:
            async for position, record in entries:
                if record["at"] > cutoff:
                    break
                found.append(Found(position, record, True))
        return found

    async def _prune(self) -> None:
        async def plan(edit: Edit, head: Head) -> None:
            await self._remove(edit, head, await self._expired())

        if not await self.space.contains(_PRUNED):
            if await self._expired():
                await self.change(plan, durable=False)
            await self.space.set(_PRUNED, True, ttl=min(self.retention / 10, _PRUNE_EVERY), durable=False)


def _discard_summary_of(head: Head, found: list[Found]) -> None:
    if (summary := head.get("summary")) and any(
        each.record["serial"] == summary["through"] or (each.is_summarised and each.record["at"] >= summary["oldest"])
        for each in found
    ):
        del head["summary"]


def _may_have_a_copy(record: Record) -> bool:
    return record.get("turn", True) is not None
