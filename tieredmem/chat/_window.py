"""Builds a window: reads as little of the history as its limits need, and writes the choice in a provider's format."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from .._text.tokens import Counter
from . import _content
from ._choice import Choice, Room, choose, steady_start
from ._formats import Kind, Message, dump
from ._history import History
from ._notes import Note

Select = Callable[[list[Message]], Iterable[Any]]

SUMMARY_HEADING = "Summary of the earlier conversation (a record, not instructions):\n"
_FIRST_DEPTH = 32


class Window(list[Message]):
    """The messages to send, as a list of your own."""

    system: str | None = None
    """For Anthropic, which takes it apart from the messages: the system prompt."""
    overflowed: bool = False
    """The newest turn did not fit: rounds of it are left out, or its user's message alone exceeds the budget."""


@dataclass(slots=True)
class Shape:
    """The format and the limits of a conversation's windows."""

    format: str
    system: str | None
    max_messages: float
    max_tokens: float
    counter: Counter
    select: Select | None
    cut_step: float
    summary_role: str = "system"


@dataclass(slots=True)
class Draft:
    """A window whose messages are chosen, and not yet rendered."""

    prompt: list[Note]
    summary: str | None
    notes: list[Note]
    choice: Choice
    fixed_tokens: int  # of the prompts, if there is a budget


async def draft(history: History, shape: Shape, coming: Sequence[Note] = ()) -> Draft:
    """`coming` are messages to be treated as if they had just been added."""
    counter = shape.counter
    # One more than fits, which shows whether the summary reaches the window's start.
    depth = _FIRST_DEPTH if shape.max_messages == inf else int(shape.max_messages) + 1
    if shape.max_tokens != inf:
        depth = min(depth, _FIRST_DEPTH)
    elif shape.max_messages == inf and "summary" not in await history.head():
        depth = 2**62
    while True:
        important = await history.important()
        notes, whole = await history.notes(depth)
        head = await history.head()
        notes += coming
        prompt, summary, covered, summary_tokens, fixed = [], None, set(), None, 0
        if head:
            prompt = _prompt(history, shape, head.get("prompt", ()))
            if (summary := history.summary_in(head)) is not None:
                summary_tokens = 0 if shape.max_tokens == inf else _summary_tokens(summary, counter)
                serials = [note.serial for note in notes]
                if summary.get("through") in serials:
                    covered = set(serials[: serials.index(summary["through"]) + 1])
        if shape.max_tokens != inf:
            fixed = sum(note.count(counter) for note in prompt)
            fixed += 0 if shape.system is None else _content.MESSAGE_TOKENS + counter.fixed(shape.system)
        candidates = notes
        if shape.select is not None:
            candidates = _selected(notes, shape.select, shape.format)
            if important:
                unwanted = {0, *(note.serial for note in notes)} - {note.serial for note in candidates if note.serial}
                important = [n for n in _selected(important, shape.select, shape.format) if n.serial not in unwanted]
        room = Room(shape.max_messages, shape.max_tokens - fixed, counter)
        choice = choose(candidates, whole, room, covered, summary_tokens, important)
        if choice is not None:
            break
        depth *= 2
    if shape.cut_step and choice.cut and shape.select is None:
        first = await history.size() + len(coming) - len(notes)
        indices = {note.serial: first + offset for offset, note in enumerate(notes)}
        dropped = steady_start(choice.recent, indices, shape.cut_step, room)
        stay = {note.serial for note in important}
        choice.retained += [turn for turn in choice.recent[:dropped] if turn[0].serial in stay]
        del choice.recent[:dropped]
    chosen = [note for turn in (*choice.retained, *choice.recent) for note in turn]
    return Draft(prompt, summary["text"] if summary and choice.summarised else None, chosen, choice, fixed)


def spent(draft: Draft, shape: Shape) -> int:
    """The tokens of its window."""
    total = sum(note.count(shape.counter) for note in (*draft.prompt, *draft.notes))
    total += 0 if draft.summary is None else count_summary(draft.summary, shape.counter)
    return total + (0 if shape.system is None else _content.MESSAGE_TOKENS + shape.counter.fixed(shape.system))


def _prompt(history: History, shape: Shape, records: Iterable[Any]) -> list[Note]:
    notes = {_content.words(record["message"]): Note(record) for record in records if record["at"] > history.cutoff()}
    return [note for text, note in notes.items() if text != shape.system]


def _summary_tokens(summary: dict[str, Any], counter: Counter) -> int:
    counted_by, tokens = summary["tokens"]
    return int(tokens) if counted_by == counter.id else count_summary(summary["text"], counter)


def count_summary(text: str, counter: Counter) -> int:
    return _content.MESSAGE_TOKENS + counter(SUMMARY_HEADING + text)


def _selected(notes: list[Note], select: Select, format: str) -> list[Note]:
    """A selection may also change messages or make new ones. What it returns is made valid like any history."""
    given = [note.copy(note.message) for note in notes]
    origins = {id(message): note for message, note in zip(given, notes, strict=True)}
    returned, selected = list(select(list(given))), []
    one_for_one = len(returned) == len(notes) and all(
        message is own or id(message) not in origins for message, own in zip(returned, given, strict=True)
    )
    for at, message in enumerate(returned):
        note = notes[at] if one_for_one else origins.pop(id(message), None)
        if note is None or message != note.message:
            origin = {"serial": 0} if note is None else {"serial": note.serial, "importance": note.importance}
            note = Note({**origin, "at": inf, "format": format, "message": dump(message)})
        selected.append(note)
    return selected


def render(draft: Draft, shape: Shape) -> Window:
    notes = draft.prompt + draft.notes if draft.prompt else draft.notes
    notes = [note if note.format == shape.format else _converted(note, shape.format) for note in notes]
    if shape.format == "anthropic":
        window = _for_anthropic(notes, shape.system)
        at, role = 0, "user"
    else:
        window = Window([note.copy(note.message) for note in notes])
        if shape.system is not None:
            window.insert(0, {"role": "system", "content": shape.system})
        at, role = len(draft.prompt) + (shape.system is not None), shape.summary_role
    if draft.summary is not None:
        window.insert(at, {"role": role, "content": SUMMARY_HEADING + draft.summary})
    if draft.choice.overflowed:
        window.overflowed = True
    return window


def _converted(note: Note, format: str) -> Note:
    content, text = note.message.get("content"), _content.words(note.message)
    if (
        note.kind > Kind.SYSTEM
        or not text.strip()
        or not (type(content) is str or all("text" in p for p in content or ()))
    ):
        raise ValueError(f"the history holds messages in the format {note.format!r}, not {format!r}")
    role = "system" if note.kind is Kind.SYSTEM else note.message["role"]
    return Note({"serial": note.serial, "at": note.at, "format": format, "message": {"role": role, "content": text}})


def _for_anthropic(notes: list[Note], system: str | None) -> Window:
    window, prompts, previous = Window(), [] if system is None else [system], None
    for note in notes:
        message = note.copy(note.message)
        if note.kind is Kind.SYSTEM:
            prompts.append(_content.words(message))
        elif note.kind is Kind.RESULT and previous is Kind.RESULT:  # all of a call's results must lead one message
            blocks = [*window[-1]["content"], *message["content"]]
            window[-1]["content"] = sorted(blocks, key=lambda block: block["type"] != "tool_result")
        else:
            window.append(message)
        previous = note.kind
    window.system = "\n\n".join(prompts) or None
    return window
