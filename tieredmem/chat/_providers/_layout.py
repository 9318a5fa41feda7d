"""Lays out messages as Anthropic and Gemini require. Both take the system prompt apart from the messages."""

from itertools import takewhile

from . import _content, _thinking
from ._formats import Kind, Message, gemini_field, plain
from ._notes import Note

_CACHE_MARKS = 4  # the most that Anthropic takes in a request


def for_anthropic(
    notes: list[Note], prompts: list[str], summary: str | None, thinking: bool, intact: bool
) -> tuple[list[Message], str | None]:
    """The messages and the system prompt. Without `thinking`, no thinking block stays."""
    messages = [] if summary is None else [plain("user", summary, "anthropic")]
    waiting: list[Message] = []  # a system message must follow a user's, and precede an answer or end the list
    prefixes, previous = {}, None
    for note in _with_valid_opening(notes):
        message = note.copy(note.message)
        if note.kind is Kind.SYSTEM:
            waiting.append(message)
            continue
        if message["role"] == "assistant":
            if waiting and messages and messages[-1]["role"] == "user":
                messages.append(_joined(waiting))
                waiting = []
            if _thinking.has_thinking(message):
                prefixes[id(message)] = note.prefix if thinking else _thinking.UNKNOWN
        if note.kind is Kind.RESULT and previous is Kind.RESULT:  # all of a call's results must lead one message
            blocks = [*messages[-1]["content"], *message["content"]]
            messages[-1]["content"] = sorted(blocks, key=lambda block: block["type"] != "tool_result")
        else:
            messages.append(message)
        previous = note.kind
    if waiting and messages and messages[-1]["role"] == "user":
        messages.append(_joined(waiting))
        waiting = []
    system = "\n\n".join([*prompts, *map(_content.words, waiting)]) or None
    if prefixes:
        _thinking.drop_stale(messages, system, prefixes, intact)
    _limit_cache_marks(messages)
    return messages, system


def _joined(messages: list[Message]) -> Message:
    if len(messages) == 1:
        return messages[0]
    return {"role": "system", "content": [block for message in messages for block in _thinking.blocks_of(message)]}


def _limit_cache_marks(messages: list[Message]) -> None:
    marked = [block for message in messages if type(message["content"]) is not str for block in _marked(message)]
    kept, hour_follows = 0, False
    for block in reversed(marked):
        hour = type(mark := block["cache_control"]) is dict and mark.get("ttl") == "1h"
        # Anthropic refuses a mark of five minutes before one of an hour.
        if kept == _CACHE_MARKS or (hour_follows and not hour):
            del block["cache_control"]
        else:
            kept, hour_follows = kept + 1, hour


def _marked(holder: Message) -> list[Message]:
    found = []
    for inner in (holder, holder.get("source")):
        if type(inner) is dict and type(inner.get("content")) in (list, tuple):
            found += [each for block in inner["content"] if type(block) is dict for each in _marked(block)]
    return [*found, holder] if holder.get("cache_control") else found


def for_gemini(notes: list[Note], prompts: list[str], summary: str | None) -> tuple[list[Message], str | None]:
    """The contents and the system instruction, which is the only place for system text."""
    contents = [] if summary is None else [plain("user", summary, "gemini")]
    prompts, previous = list(prompts), None
    for note in _with_valid_opening(notes):
        content = note.copy(note.message)
        if note.kind is Kind.SYSTEM:
            prompts.append(_content.words(content))
            continue
        if note.kind is Kind.RESULT and previous is Kind.RESULT:  # one turn must answer all of a turn's calls
            parts = [*contents[-1]["parts"], *content["parts"]]
            contents[-1]["parts"] = sorted(parts, key=lambda part: not gemini_field(part, "function_response"))
        elif content["role"] == "model" and contents and contents[-1]["role"] == "model":
            contents[-1]["parts"] = [*contents[-1]["parts"], *content["parts"]]  # a call must follow a user's turn
        else:
            contents.append(content)
        previous = note.kind
    return contents, "\n\n".join(prompts) or None


def _with_valid_opening(notes: list[Note]) -> list[Note]:
    """The model may speak first if it calls no tool and a user's message follows."""
    if not notes or notes[0].kind is Kind.USER:
        return notes
    opening = list(takewhile(lambda note: note.kind is not Kind.USER, notes))
    rest = notes[len(opening) :]
    return [note for note in opening if note.kind is Kind.REPLY] + rest if rest else []
