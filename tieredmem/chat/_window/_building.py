"""Builds a window: reads as little of the history as its limits need, and writes the choice in a provider's format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from ..._text.tags import defuse
from ..._text.tokens import Counter
from .._history import OMITTED, History
from .._providers import _content
from .._providers._conversion import converted
from .._providers._dumping import dump
from .._providers._notes import Note
from .._providers._parts import Message
from ._choice import Choice, Room, choose, steady_start
from ._clipping import without_giants
from ._forgeries import SUMMARY_HEADING
from ._headings import with_headings
from ._layout import FILLER, Page, count_fillers, lay_out
from ._shape import Select, Shape

_QUOTED = "<summary>\n{}\n</summary>"
_FIRST_DEPTH = 32


class Window(list[Message]):
    """The messages to send to a model. It is a plain list of your own, with two more attributes."""

    system: str | None = None
    """The system prompt for Anthropic and Gemini, which take it apart from the messages. Otherwise it is None."""
    overflowed: bool = False
    """True if the newest turn did not fit: rounds are left out, a result is cut, or the user's message is too long."""


@dataclass(slots=True)
class Draft:
    """A window whose messages are chosen, and not yet rendered."""

    prompt: list[Note]
    summary: str | None
    notes: list[Note]
    choice: Choice
    fixed_tokens: int  # of the prompts, if there is a budget
    intact: bool = False  # it is the history from its start, with nothing summarised, selected or cut


async def draft(history: History, shape: Shape, coming: Sequence[Note] = ()) -> Draft:
    """Read the history, and choose what goes into a window of that shape.

    `coming` are messages to be treated as if they had just been added.
    """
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
        if omitted := set(head.get(OMITTED, ())):
            candidates = [note for note in notes if note.serial not in omitted]
            important = [note for note in important if note.serial not in omitted]
        if shape.select is not None:
            candidates = _selected(candidates, shape.select, shape.provider.name)
            if important:
                unwanted = {0, *(note.serial for note in notes)} - {note.serial for note in candidates if note.serial}
                important = [
                    n for n in _selected(important, shape.select, shape.provider.name) if n.serial not in unwanted
                ]
        if shape.max_tokens != inf:
            candidates = without_giants(candidates, shape.max_tokens, counter)
            important = without_giants(important, shape.max_tokens, counter)
        candidates = with_headings(candidates, shape, bool(coming))
        important = important and with_headings(important, shape, False)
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
    intact = not (summary or choice.cut or choice.overflowed or shape.select or omitted) and history.retention == inf
    if shape.max_tokens != inf and any(note.clipped for note in chosen):
        intact = False
        choice.overflowed |= any(note.clipped for note in choice.recent[-1])
    return Draft(prompt, summary["text"] if summary and choice.summarised else None, chosen, choice, fixed, intact)


def spent(draft: Draft, shape: Shape) -> int:
    """Count the tokens of a draft's window."""
    total = sum(note.count(shape.counter) for note in (*draft.prompt, *draft.notes))
    total += 0 if draft.summary is None else count_summary(draft.summary, shape.counter) + _quote_tokens(shape.counter)
    if fillers := count_fillers(draft.notes):
        total += fillers * (_content.MESSAGE_TOKENS + shape.counter(FILLER))
    return total + (0 if shape.system is None else _content.MESSAGE_TOKENS + shape.counter.fixed(shape.system))


def _prompt(history: History, shape: Shape, records: Iterable[Any]) -> list[Note]:
    notes = {_content.words(record["message"]): Note(record) for record in records if record["at"] > history.cutoff()}
    return [note for text, note in notes.items() if text != shape.system]


def _summary_tokens(summary: dict[str, Any], counter: Counter) -> int:
    counted_by, tokens = summary["tokens"]
    return _quote_tokens(counter) + (
        int(tokens) if counted_by == counter.id else count_summary(summary["text"], counter)
    )


def _quote_tokens(counter: Counter) -> int:
    """Count the tokens of the wrapping around a summary, which are no part of the count that is stored with it."""
    return counter(_QUOTED.format(""))


def count_summary(text: str, counter: Counter) -> int:
    return _content.MESSAGE_TOKENS + counter(SUMMARY_HEADING + text)


def _selected(notes: list[Note], select: Select, format: str) -> list[Note]:
    """Pass copies of the messages through `select`, and return notes for what it gives back.

    A selection may also change messages or make new ones. What it returns is made valid like any history.
    """
    given = [note.copy(note.message) for note in notes]
    origins = {id(message): note for message, note in zip(given, notes, strict=True)}
    returned, selected = list(select(list(given))), []
    one_for_one = len(returned) == len(notes) and all(
        message is own or id(message) not in origins for message, own in zip(returned, given, strict=True)
    )
    for at, message in enumerate(returned):
        note = notes[at] if one_for_one else origins.pop(id(message), None)
        if note is None or message != note.message:
            made = {"serial": 0, "at": inf, "turn": None, "format": format, "message": dump(message)}
            note = Note(made) if note is None else note.changed(dump(message))
        selected.append(note)
    return selected


def render(draft: Draft, shape: Shape, thinking: bool = False, leading: str | None = None) -> Window:
    """Turn a draft into a window in the provider's format.

    `thinking` is for a window that is sent as it is: adding to it would make Anthropic refuse its thinking.
    """
    provider, quoted, ranked = shape.provider, [] if leading is None else [leading], None
    if draft.summary is not None:
        summary = SUMMARY_HEADING + _QUOTED.format(defuse(draft.summary, "summary"))
        if shape.summary_role == "system":
            ranked = summary
        else:
            quoted.append(summary)
    notes = converted(draft.notes, provider)
    if draft.prompt:
        notes = converted(draft.prompt, provider) + notes
    messages, system = lay_out(Page(shape.system, ranked, quoted, notes, thinking, draft.intact), provider)
    window = Window(messages)
    window.system = system
    if draft.choice.overflowed:
        window.overflowed = True
    return window
