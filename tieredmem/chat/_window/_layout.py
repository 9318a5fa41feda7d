"""Writes chosen messages in the one shape that every provider and chat template takes.

There is at most one system message, and it is first. A user speaks next, and from then on the roles alternate, with a
round of tool calls as part of an answer. No two calls have one id.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from .._providers import _content
from .._providers._ids import CallIds
from .._providers._notes import Note
from .._providers._parts import Kind, Message
from .._providers._provider import Provider

FILLER = "[no message]"  # stands for a side that did not speak in its turn

_USER, _SYSTEM, _CALL, _RESULT = Kind.USER, Kind.SYSTEM, Kind.CALL, Kind.RESULT


class Page(NamedTuple):
    """All that goes into a window, in the provider's format."""

    system: str | None
    ranked: str | None  # a summary that has the system's rank
    quoted: Sequence[str]  # our own texts, which lead the first user's message
    notes: Sequence[Note]  # with the system messages from before the user's first
    is_final: bool  # it is sent as it is, with nothing added
    is_intact: bool  # it is the history from its start


def is_unanswered(turn: Sequence[Note]) -> bool:
    """Tell whether a turn ends in a tool's result, which a user's message may not follow."""
    for note in reversed(turn):
        if note.kind is not _SYSTEM:
            return note.kind is _RESULT
    return False


def count_fillers(notes: Sequence[Note]) -> int:
    kinds = [note.kind for note in notes if note.kind is not _SYSTEM]
    return sum(map(_needs_filler, [None, *kinds], kinds))


def _needs_filler(previous: Kind | None, kind: Kind) -> bool:
    return previous is _RESULT if kind is _USER else previous is None


def lay_out(page: Page, provider: Provider) -> tuple[list[Message], str | None]:
    """Return a window's messages, and its system prompt if the provider takes that apart."""
    instructions = [] if page.system is None else [provider.plain("system", page.system)]
    messages = [reduce(provider.join, (provider.plain("user", text) for text in page.quoted))] if page.quoted else []
    previous = _USER if page.quoted else None
    ids, prefixes = CallIds(provider), {}
    for note in page.notes:
        kind, message = note.kind, note.copy(note.message)
        if kind is _SYSTEM:
            instructions.append(message if provider.knows_developer else message | {"role": "system"})
            continue
        if _needs_filler(previous, kind):
            messages.append(provider.plain("assistant" if kind is _USER else "user", FILLER))
        if kind is _CALL or kind is _RESULT:
            ids.rename(message, note)
        if note.heading:
            message = provider.join(provider.plain("user", note.heading), message)
        if kind is previous and (kind is _USER or (kind is _RESULT and provider.joins_results)):
            messages[-1] = provider.join(messages[-1], message)
        else:
            messages.append(message)
        if provider.binds_thinking and page.is_final:
            prefixes[id(message)] = note.prefix
        previous = kind
    if page.ranked is not None:
        instructions.append(provider.plain("system", page.ranked))
    system = "\n\n".join(map(_content.words, instructions)) or None if provider.takes_system_apart else None
    provider.finish(messages, system, prefixes, page.is_intact)
    first = [reduce(provider.join, instructions)] if instructions and not provider.takes_system_apart else []
    return first + _with_answers_joined(messages, provider), system


def _with_answers_joined(messages: list[Message], provider: Provider) -> list[Message]:
    """Join answers that follow each other. This comes last, since each has its own claim to keep its thinking."""
    joined, follows_answer = list[Message](), False
    for message in messages:
        is_answer = provider.is_joinable_answer(message)
        if is_answer and follows_answer:
            joined[-1] = provider.join(joined[-1], message)
        else:
            joined.append(message)
        follows_answer = is_answer
    return joined
