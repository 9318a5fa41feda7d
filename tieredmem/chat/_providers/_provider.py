"""What a provider's format must supply. The defaults are those that most formats share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from . import _content
from ._parts import Message, Part

Prefixes = dict[int, int | None]  # by a message's `id()`: the checksum that its thinking is bound to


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
        """Return the call's arguments as a dict, under "input" if they are not one.

        A model may write arguments that are no JSON object, which Anthropic and Gemini cannot take as they are.
        """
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


class Provider(ABC):
    """One format of messages and tools."""

    name: ClassVar[str]  # as records hold it
    takes_system_apart: ClassVar[bool] = False  # from the messages
    knows_developer: ClassVar[bool] = True  # as a role
    joins_results: ClassVar[bool] = False  # all of a round's are in one message
    checks_foreign_ids: ClassVar[bool] = False  # some servers of this format refuse the ids that others make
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

    def join(self, first: Message, second: Message) -> Message:
        """Make one message of two by the same side. The second one's other fields prevail."""
        contents = first.get("content"), second.get("content")
        content: str | list[Message] | None
        if all(each is None or type(each) is str for each in contents):
            content = "\n\n".join(filter(None, contents)) or None
        else:
            content = [*self.parts(first), *self.parts(second)]
        return first | second | {"role": first["role"], "content": content}

    def parts(self, message: Message) -> list[Message]:
        content = message.get("content")
        return [self.text_part(content)] if content and type(content) is str else list(content or ())

    def is_joinable_answer(self, message: Message) -> bool:
        return bool(message["role"] == "assistant")

    def finish(self, messages: list[Message], system: str | None, prefixes: Prefixes, is_intact: bool) -> None:  # noqa: B027
        """Apply the provider's own rules to a window. It `is_intact` if it is the history from its start."""

    @abstractmethod
    def id_places(self, message: Message) -> list[tuple[Message, str]]:
        """Return where a message of calls or results holds each call's id: a dict within it, and a key."""

    def takes_id(self, id: str) -> bool:
        return True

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
        """Write an image as a part of a message, or return None if the provider cannot take it."""

    def user_message(self, parts: list[Message]) -> Message:
        return {"role": "user", "content": parts}

    @abstractmethod
    def tools(self, functions: list[Message]) -> list[Message]:
        """Define functions, each of which has a `name`, a `description` and the JSON schema of its `parameters`."""
