"""What a provider's format must supply. The defaults are those that most formats share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple, Protocol

from . import _content
from ._parts import Kind, Message, Part


class Chosen(Protocol):
    """A message that goes into a window."""

    kind: Kind
    message: Message
    copy: Callable[[Message], Message]
    prefix: int | None


@dataclass(slots=True)
class Call:
    """A function call, and its result once that is found."""

    id: str
    name: str
    arguments: str | Message
    result: str | None = None
    failed: bool = False

    def as_text(self) -> str:
        return _content.as_json(self.arguments)

    def as_dict(self) -> Message:
        """A model may write arguments that are no JSON object, which Anthropic and Gemini cannot take as they are."""
        try:
            parsed = json.loads(self.as_text() or "{}", parse_constant=str)
        except (ValueError, RecursionError):
            parsed = None
        return parsed if type(parsed) is dict else {"input": self.arguments}


class Result(NamedTuple):
    """What a function returned."""

    id: str | None
    name: str | None  # which finds its call if it has no id
    text: str
    failed: bool


class Image(NamedTuple):
    """An image in a user's message."""

    url: str
    media_type: str | None = None  # with `data`, if the URL holds the image itself
    data: str | None = None


class Page(NamedTuple):
    """All that goes into a window, in the provider's format."""

    system: str | None
    prompt: Sequence[Chosen]  # the system messages from before the user's first
    summary: str | None
    summary_role: str
    notes: Sequence[Chosen]
    is_final: bool  # it is sent as it is, with nothing added
    is_intact: bool  # it is the history from its start

    def prompts(self) -> list[str]:
        return [*([] if self.system is None else [self.system]), *(_content.words(n.message) for n in self.prompt)]

    def with_valid_opening(self) -> Sequence[Chosen]:
        """For a provider at which the model may speak first only if it calls no tool and a user's message follows."""
        notes = self.notes
        if not notes or notes[0].kind is Kind.USER:
            return notes
        opening = list(takewhile(lambda note: note.kind is not Kind.USER, notes))
        rest = notes[len(opening) :]
        return [note for note in opening if note.kind is Kind.REPLY] + list(rest) if rest else []


class Provider(ABC):
    """One format of messages and tools."""

    name: ClassVar[str]
    splits_answers: ClassVar[bool] = False  # into several items
    binds_thinking: ClassVar[bool] = False  # to the window that it answered; see `_thinking.py`

    def accept(self, message: Message) -> Message:
        """Return a given message as it is stored."""
        return message

    @abstractmethod
    def classify(self, message: Message) -> Part:
        """Raise `ValueError` for a message that the provider would refuse."""

    @abstractmethod
    def sendable(self, message: Message) -> Message:
        """Leave out what the provider's responses hold and its requests may not."""

    def plain(self, role: str, text: str) -> Message:
        return {"role": role, "content": text}

    def lay_out(self, page: Page) -> tuple[list[Message], str | None]:
        """Return a window's messages, and its system prompt if the provider takes that apart."""
        messages = [] if page.system is None else [self.plain("system", page.system)]
        messages += [note.copy(note.message) for note in page.prompt]
        if page.summary is not None:
            messages.append(self.plain(page.summary_role, page.summary))
        return messages + [note.copy(note.message) for note in page.notes], None

    @abstractmethod
    def calls(self, message: Message, ids: tuple[str, ...]) -> Iterator[Call]:
        """Read the function calls of a message that makes some."""

    @abstractmethod
    def result_places(self, message: Message) -> list[tuple[Message, str]]:
        """Return where a message of results holds each function's: a dict within it, and a key."""

    def result_text(self, result: Any) -> str:
        return "\n".join(_content.lines(result))

    def result_of(self, text: str) -> Any:
        return text

    def results(self, message: Message, ids: tuple[str, ...]) -> Iterator[Result]:
        for holder, key in self.result_places(message):
            yield Result(ids[0], None, self.result_text(holder.get(key)), False)

    @abstractmethod
    def write_round(self, text: str, calls: list[Call]) -> Iterator[Message]:
        """Write an answer that makes calls, and their results."""

    def text_part(self, text: str) -> Message:
        return {"type": "text", "text": text}

    @abstractmethod
    def image_part(self, image: Image) -> Message | None:
        """Return None if the provider cannot take it."""

    def user_message(self, parts: list[Message]) -> Message:
        return {"role": "user", "content": parts}

    @abstractmethod
    def tools(self, functions: list[Message]) -> list[Message]:
        """Define functions, each of which has a `name`, a `description` and the JSON schema of its `parameters`."""
