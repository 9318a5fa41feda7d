"""What the agent may use of a conversation: whole turns, and prompts. These names are not for programs."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from math import inf
from typing import Any

from .._formats.records import has_no_turn
from .._layers import Edit, Fence, Hit, Workspace
from .._layers.copies import LONGEST_COPY, copy_id
from .._text.dates import Calendar
from .._text.tokens import Counter
from ._chat import Chat
from ._conversation import Conversation
from ._history import MESSAGES, OMITTED, Head, History, id_key
from ._providers import _content
from ._providers._content import MESSAGE_TOKENS
from ._providers._notes import ORDINARY, SEARCH_HEADING, Note, Record, id_of, kind_of, time_of, without_findings
from ._providers._parts import Kind, Part
from ._providers._registry import PROVIDERS, Format
from ._summaries import summarise
from ._window._building import draft
from ._window._forgeries import MEMORY_TAG, SENT_TAG, defused, defused_text
from ._window._headings import time_heading, with_headings
from ._window._prompts import Prompt
from ._window._shape import Shape
from ._window._start import hold_start

__all__ = [
    "MEMORY_TAG",
    "MESSAGE_TOKENS",
    "PROVIDERS",
    "SEARCH_HEADING",
    "Format",
    "NewTurn",
    "Prompter",
    "Said",
    "StoredTurn",
    "Turns",
    "defused_text",
    "summarise",
    "without_findings",
]

_LONGEST_QUESTION = 1000  # characters at the end of the bot's previous message
_LOOK_BACK = 20  # messages before a turn, among which the bot's previous one is sought
_CLOCK_SKEW = 3600.0  # seconds by which two processes' messages may be out of order
_MADE_ID = re.compile("[0-9a-f]{16}")


@dataclass(frozen=True, slots=True)
class Said:
    """The words of one message."""

    id: str  # of its copy
    speaker: str
    text: str = field(repr=False)


@dataclass(slots=True)
class NewTurn:
    """A user's message and the answers to it, checked and not yet stored."""

    records: list[Record] = field(repr=False)
    parts: list[Part]

    @property
    def key(self) -> str:
        return str(self.records[0]["turn"])

    @property
    def id(self) -> str:
        return id_of(self.records[0])

    @property
    def at(self) -> float:
        return time_of(self.records[0])

    @property
    def added_at(self) -> float:
        return float(self.records[0]["at"])

    @property
    def question(self) -> str:
        return _content.words(self.records[0]["message"])[:LONGEST_COPY]

    @property
    def has_question(self) -> bool:
        return bool(self.question.strip() or _content.attached(self.records[0]["message"]))

    def take_key(self, key: str) -> None:
        """Go by a key that facts already rest on, or that its id gives."""
        self.records[0].setdefault("id", key)
        for record in self.records:
            record["turn"] = key

    def said(self) -> list[Said]:
        spoken = [self.records[0], *filter(_is_answer, self.records[1:])]
        return [Said(copy_id(each["serial"]), _speaker(each), text) for each in spoken if (text := _words([each]))]


@dataclass(slots=True)
class StoredTurn:
    """A turn in a history."""

    key: str
    records: list[Record] = field(repr=False)
    is_withheld: bool = False
    previous_answer: str = field(default="", repr=False)
    namesakes: frozenset[str] = frozenset()  # the keys of the other messages that were added with its id

    @property
    def keys(self) -> frozenset[str]:
        return self.namesakes | {self.key}

    @property
    def id(self) -> str:
        return id_of(self.records[0])

    @property
    def at(self) -> float:
        return time_of(self.records[0])

    @property
    def question(self) -> str:
        """The user's words, or failing those, what they attached."""
        first = self.records[0]
        return "" if _is_answer(first) else _words([first]) or _content.attached(first["message"])

    @property
    def answer(self) -> str:
        return _words(list(filter(_is_answer, self.records)))

    @property
    def untraced_since(self) -> float:
        """The time from which something may rest on this turn without saying so."""
        return float(self.records[0]["at"]) - _CLOCK_SKEW if has_no_turn(self.records[0]) else inf

    def has_question_of(self, other: NewTurn) -> bool:
        return bool(self.records[0]["message"] == other.records[0]["message"])


class Turns:
    """One conversation, a turn at a time."""

    def __init__(self, conversation: Conversation) -> None:
        self.chat: Chat = conversation._chat  # noqa: SLF001  this module is that handle's other face
        self._history: History = self.chat.history
        self.space: Workspace = self._history.space
        self.provider = self.chat.shape.provider
        self.retention, self.ttl = self._history.retention, self._history.ttl

    def within(self, fence: Fence | None) -> "Turns":
        fenced, history = copy(self), copy(self._history)
        fenced.space = history.space = self.space.within(fence)
        fenced._history = history  # noqa: SLF001
        return fenced

    def prepare(self, messages: Sequence[Any], **labels: Any) -> NewTurn:
        """Check a turn's messages, of which a string is text. The labels that are not None go on each."""
        dicts = [
            {"role": "assistant" if at else "user", "content": each} if isinstance(each, str) else each
            for at, each in enumerate(messages)
        ]
        records, parts = self.chat.records(dicts, {name: value for name, value in labels.items() if value is not None})
        if parts[0].kind is not Kind.USER:
            raise ValueError("user_message must be a user's message, and not a tool's result")
        for record in records:
            record["turn"] = copy_id(records[0]["serial"])
        return NewTurn(records, parts)

    async def add(self, turn: NewTurn, durable: bool, is_withheld: bool) -> None:
        if is_withheld:
            await self._history.withhold({record["serial"] for record in turn.records})
        await self._history.append(turn.records, turn.parts, ORDINARY, durable)

    async def add_once(self, turn: NewTurn, durable: bool, is_withheld: bool) -> StoredTurn | None:
        """Add a turn that has an id of the program's, unless its author has one with that id, which is returned."""
        author = turn.records[0].get("author")
        key = id_key(turn.id, author)

        async def plan(edit: Edit, head: Head) -> StoredTurn | None:
            # That key does not outlast an idle conversation's first lifetime, and an id that we made has none.
            may_be_there = self.ttl != self.retention or _MADE_ID.fullmatch(turn.id) or (await self.space.peek(key))[1]
            if may_be_there and (earlier := await self.find(turn.id, author)) is not None:
                return earlier
            edit.set(key, True, ttl=self.ttl)
            edit.append(MESSAGES, *turn.records, ttl=self.ttl)
            if is_withheld:
                head[OMITTED] = [*head.get(OMITTED, ()), *(record["serial"] for record in turn.records)]
            return None

        earlier = await self._history.change(plan, durable, appends=True)
        self._history.prune_later()
        return earlier

    async def replace(self, earlier: StoredTurn, turn: NewTurn, is_withheld: bool) -> None:
        """Put a turn in another's place. It takes that one's key and age, and its time unless it has one of its own."""
        first = earlier.records[0]
        for record in turn.records:
            record.update(turn=earlier.key, at=first["at"])
            record.update({name: first[name] for name in ("dated", "expires") if name in first and name not in record})
        await self._history.delete(self._among(await self._serials_of(earlier.keys)), turn.records, is_withheld)

    async def _withheld(self) -> set[int]:
        return set((await self._history.head()).get(OMITTED, ()))

    async def _all(self) -> AsyncIterator[StoredTurn]:
        """Yield each turn. Messages that the program added itself make turns too, from a user's up to the next."""
        omitted, turn = await self._withheld(), None
        async with self._history.entries() as entries:
            async for _, record in entries:
                if turn is None or not _continues(turn, record):
                    if turn is not None:
                        yield turn
                    turn = StoredTurn(_key_of(record), [], record["serial"] in omitted)
                turn.records.append(record)
        if turn is not None:
            yield turn

    async def find(self, id: str, author: str | None) -> StoredTurn | None:
        """Return an author's turn with this id: the newest, and for choice an agent's. It reads the whole history."""
        await self.space.catch_up()
        found = [
            turn
            async for turn in self._all()
            if id in (turn.id, turn.key) and author in (None, turn.records[0].get("author"))
        ]
        if not (live := [turn for turn in found if turn.records[0]["at"] > self._history.cutoff()]):
            return None
        recorded = [turn for turn in live if turn.records[0].get("turn")]
        return replace((recorded or live)[-1], namesakes=frozenset(turn.key for turn in found))

    def key_for(self, id: str, author: str | None) -> str:
        """Return the key of a turn with an id of the program's, by which it is found once its messages are gone."""
        return blake2b(ascii((self.space.address, id, author)).encode(), digest_size=8).hexdigest()

    async def _serials_of(self, keys: Collection[str]) -> set[int]:
        await self.space.catch_up()
        return {record["serial"] async for turn in self._all() if turn.key in keys for record in turn.records}

    @staticmethod
    def _among(serials: Collection[int]) -> Callable[[Record], bool]:
        return lambda record: record["serial"] in serials

    async def read(self, keys: Collection[str], since: float) -> dict[str, StoredTurn]:
        """Return those of some turns that may be shown to a model. It reads back to when the oldest was added."""
        await self.space.catch_up()
        omitted, cutoff = await self._withheld(), self._history.cutoff()
        found: dict[str, StoredTurn] = {}
        waiting: list[StoredTurn] = []  # for their previous answers
        later: list[Record] = []  # since the last user's message
        wanted, passed = set(keys), 0
        async with self._history.entries(reverse=True) as entries:
            async for _, record in entries:
                is_usable, passed = record["serial"] not in omitted and record["at"] > cutoff, passed + 1
                if waiting and _is_answer(record) and (text := _content.words(record["message"])):
                    for turn in waiting:
                        turn.previous_answer = text[-_LONGEST_QUESTION:] if is_usable else ""
                    waiting = []
                later[:0] = [record] * is_usable
                if kind_of(record) is Kind.USER:
                    for key in wanted & {_key_of(record), copy_id(record["serial"])}:
                        wanted.remove(key)
                        if is_usable:
                            own = [each for each in later if each.get("turn") == record.get("turn")]
                            found[key] = StoredTurn(_key_of(record), own)
                            waiting, passed = [*waiting, found[key]], 0
                    later = []
                if (not wanted or record["at"] < since - _CLOCK_SKEW) and (not waiting or passed >= _LOOK_BACK):
                    break
        return found

    async def has_all(self, turn: NewTurn) -> bool:
        """Tell whether none of a turn's messages has been deleted since it was added."""
        stored = (await self.read([turn.key], turn.added_at)).get(turn.key)
        return stored is not None and [each["serial"] for each in stored.records] == [
            each["serial"] for each in turn.records
        ]

    async def messages(self, start: float, end: float) -> AsyncIterator[Hit]:
        """Yield what users and the model have said between two times, but for the turns that are withheld."""
        omitted, now = await self._withheld(), self.space.now()
        async for _, record in self._history.live_entries(reverse=False):
            is_gone = record["serial"] in omitted or record.get("expires", inf) <= now
            is_wanted = not is_gone and start <= time_of(record) < end and kind_of(record) is not Kind.SYSTEM
            if is_wanted and (text := _words([record])):
                said = f"{_speaker(record)}: {text}"
                yield Hit("message", said, time_of(record), id_of(record), record.get("author"))

    async def withhold(self, keys: Collection[str]) -> None:
        if serials := await self._serials_of(keys):
            await self._history.withhold(serials)

    async def delete(self, keys: Collection[str]) -> None:
        if serials := await self._serials_of(keys):
            await self._history.delete(self._among(serials))

    async def clear(self, author: str | None = None) -> None:
        """Remove one author's messages, or all."""
        await self.space.catch_up()
        if author is None:
            await self._history.clear()
        elif await self._history.size():  # so that nothing is written to a group that has been erased
            await self._history.delete(lambda record: record.get("author") == author)


class Prompter:
    """Makes an agent's windows of a conversation, and has what falls out of them summarised."""

    def __init__(self, turns: Turns, own: Turns, max_tokens: int, has_counter: bool, is_personal: bool) -> None:
        """Set up the shape of the prompts that are built from `turns`.

        `own` is the agent's default conversation, which has its system prompt, model, counter and time zone.
        """
        self._chat = chat = turns.chat
        self._summariser = chat.summariser or own.chat.summariser
        self._most = inf if chat is own.chat else chat.shape.max_tokens
        self._shape = replace(chat.shape, max_tokens=max_tokens, summary_role="user", names_speakers=not is_personal)
        self._shape.system = own.chat.shape.system or chat.shape.system
        self._shape.counter = (own.chat if has_counter else chat).shape.counter
        self._shape.calendar = (chat if own.chat.shape.calendar.zone is None else own.chat).shape.calendar
        self.counter: Counter = self._shape.counter
        self.calendar: Calendar = self._shape.calendar

    def heading(self, coming: NewTurn) -> str:
        """Say what time it is, and in a group who speaks, as a prompt does before the new message."""
        shape = replace(self._shape, now=self._chat.history.space.now())
        return with_headings([Note(coming.records[0])], shape, ends_now=True)[0].heading

    def _limited(self, tokens: int) -> Shape:
        """Leave room for the time of the window's first message, which is known only once that is chosen."""
        now = self._chat.history.space.now()
        room = min(tokens, self._most) - self.counter(time_heading(SENT_TAG, self.calendar, now) + "\n\n")
        return replace(self._shape, max_tokens=max(1, room), now=now)

    async def begin(
        self, coming: NewTurn, tokens: int, fence: Fence | None, summarise_later: Callable[[], None]
    ) -> Prompt:
        history, shape = self._chat.history, self._limited(tokens)
        note = defused(Note(coming.records[0]))
        chosen = await draft(history, shape, [note])
        if chosen.choice.cut:
            summarise_later()
            # A summary moves the start in steps by itself, unless it has fallen behind.
            if not shape.cut_step and (self._summariser is None or (await draft(history, shape)).choice.cut):
                key = f"start {self._shape.max_tokens}"
                await hold_start(chosen, shape, history.space.within(fence), key, history.ttl)
        if not chosen.notes or chosen.notes[-1].serial not in (note.serial, 0):  # the conversation's limits forbid it
            chosen.notes.append(note)
        return Prompt(chosen, replace(self._shape, now=shape.now))

    def summarise_later(self, room: Callable[[], Awaitable[int]]) -> None:
        """Summarise down to the tokens that `room` gives."""
        if (summariser := self._summariser) is None:
            return

        async def keep_up() -> None:
            shape = self._limited(await room())
            await replace(summariser, history=self._chat.history, shape=shape).keep_up()

        self._chat.history.space.later("summary", keep_up)


def _key_of(record: Record) -> str:
    """Return the key of a record's turn. A message that no agent recorded goes by its id."""
    return record.get("turn") or id_of(record)


def _continues(turn: StoredTurn, record: Record) -> bool:
    key = record.get("turn")
    return key == turn.records[0].get("turn") and (key is not None or kind_of(record) is not Kind.USER)


def _is_answer(record: Record) -> bool:
    return record["message"].get("role") in ("assistant", "model")


def _speaker(record: Record) -> str:
    return "assistant" if _is_answer(record) else "user"


def _words(records: Sequence[Record]) -> str:
    text = "\n".join(filter(None, (_content.words(each["message"]) for each in records)))[:LONGEST_COPY]
    return text if text.strip() else ""
