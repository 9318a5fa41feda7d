"""The public handle on a conversation."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, field, replace
from datetime import datetime
from math import inf, isfinite
from numbers import Real
from typing import Any, Literal, cast

from .. import _checks as checks
from .._api.lock import Lease
from .._api.namespace import Namespace
from .._checks import Duration, Key
from .._layers import Edit, Workspace
from .._text import tokens
from .._text.asking import LLM, check_prompt
from . import _content, _summaries
from ._chat import Chat
from ._formats import CLASSIFY, Format, Message
from ._history import Head, History
from ._notes import ORDINARY, Record, id_of, time_of
from ._window import Select, Shape, Window, draft, render, spent


@dataclass(frozen=True, slots=True)
class MessageEntry:
    """A message, with what is stored beside it."""

    id: str
    at: float
    """The time given to `add`, or else when it was added, by the memory's clock."""
    author: str | None
    importance: float
    message: Message = field(repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatStats:
    """The size of a conversation, and of its window."""

    messages: int
    """In the history."""
    window_messages: int
    tokens: int
    """In the window, with the system prompt and the summary."""
    budget_share: float | None
    """`tokens` over `max_tokens`."""


class Conversation:
    """A history of messages, and windows of it to send to a model. It holds no state, so make one for every message."""

    __slots__ = ("_chat",)
    _chat: Chat

    def __init__(
        self,
        namespace: Namespace,
        name: Key = "default",
        *,
        system: str | None = None,
        format: Format = "openai",
        max_messages: int | None = None,
        max_tokens: int | None = None,
        count_tokens: tokens.CountTokens | None = None,
        select: Select | None = None,
        cut_step: float = 0.0,
        llm: LLM | None = None,
        summary_tokens: int = 500,
        summary_prompt: str = _summaries.PROMPT,
        summary_role: Literal["system", "user"] = "system",
        retention: Duration | None = None,
        idle_ttl: Duration | None = None,
    ) -> None:
        if type(format) is not str or format not in CLASSIFY:
            raise ValueError(f"format must be one of: {', '.join(CLASSIFY)}")
        if system is not None and not isinstance(system, str):
            raise TypeError(f"system must be a str, not {type(system).__name__}")
        if select is not None:
            checks.function(select, "select")
        if cut_step != 0 and not (isinstance(cut_step, float) and 0 < cut_step < 1):
            raise ValueError("cut_step must be at least 0 and below 1")
        if summary_role not in ("system", "user"):
            raise ValueError("summary_role must be 'system' or 'user'")
        shape = Shape(
            format,
            system or None,
            inf if max_messages is None else checks.count(max_messages, "max_messages"),
            inf if max_tokens is None else checks.count(max_tokens, "max_tokens", least=1),
            tokens.counter(count_tokens),
            select,
            cut_step,
            summary_role,
        )
        history = History(
            Workspace(namespace, b"chat", checks.key(name, "conversation's name")),
            inf if retention is None else checks.seconds(retention, "retention"),
            inf if idle_ttl is None else checks.seconds(idle_ttl, "idle_ttl"),
        )
        summariser = None
        if llm is not None:
            checks.function(llm, "llm")
            check_prompt(summary_prompt, "summary_prompt", "summary", "messages")
            summary_tokens = checks.count(summary_tokens, "summary_tokens", least=1)
            summariser = _summaries.Summariser(history, shape, llm, summary_tokens, summary_prompt)
        self._chat = Chat(history, shape, summariser)

    async def add(
        self,
        *messages: Any,
        importance: float = ORDINARY,
        id: Key | None = None,
        author: Key | None = None,
        at: float | datetime | None = None,
        durable: bool | None = None,
    ) -> list[str]:
        """Append messages, next to each other: all of them, or if one is malformed, none.

        Args:
            *messages: Dicts or SDK objects in the conversation's format, or one list of them.
            importance: From 0 to 1. Above 0.5, the messages outlast ordinary ones in windows.
            id: An id that the messages share. By default each gets its own.
            author: Who wrote them.
            at: The time of messages that are brought in from elsewhere, as a datetime or seconds since 1970. It
                changes neither their order nor when `retention` removes them.
            durable: Whether to wait until they are in the store.

        Returns:
            The messages' ids.

        Raises:
            ValueError: A message is not valid in the format, or `at` is not finite.
            TypeError: A message or an argument is of the wrong type.
        """
        if len(messages) == 1 and type(messages[0]) in (list, tuple):
            messages = tuple(messages[0])
        labels: Record = {}
        if importance != ORDINARY:
            labels["importance"] = importance = checks.importance(importance)
        if id is not None:
            labels["id"] = checks.key(id, "message's id")
        if author is not None:
            labels["author"] = checks.key(author, "message's author")
        if at is not None:
            labels["dated"] = _moment(at, "at")
            if not isfinite(labels["dated"]):
                raise ValueError("at must be finite")
        records, parts = self._chat.records(messages, labels)
        if records:
            if self._chat.shape.format == "anthropic":
                self._chat.bind_thinking(records)
            await self._chat.history.append(records, parts, importance, durable)
            self._chat.summarise_later()
        return [id_of(record) for record in records]

    async def window(self) -> Window:
        """The system prompt, the summary and the newest turns that fit, valid to send as they are.

        Returns:
            A list of your own, in the conversation's format. Messages that were added in another are converted.
        """
        chosen = await draft(self._chat.history, self._chat.shape)
        if chosen.choice.cut:
            self._chat.summarise_later()
        if self._chat.shape.format == "anthropic":
            self._chat.show(chosen)
        return render(chosen, self._chat.shape, thinking=True)

    async def history(self, limit: int | None = None, before: Key | float | datetime | None = None) -> list[Message]:
        """The newest `limit` messages as they were added, oldest first. `before` is an id, or a time."""
        limit = None if limit is None else checks.count(limit, "limit")
        if before is None:
            return await self._chat.history.newest(limit, lambda record: record["message"])
        moment = _moment(before) if isinstance(before, float | datetime) else None
        id = None if moment is not None else checks.key(before, "message's id")
        found: list[Message] = []
        reached = moment is not None
        async with aclosing(cast(Any, self.entries(reverse=True))) as entries:
            async for entry in entries:
                if reached and len(found) == limit:
                    break
                if entry.id == id:
                    reached, found = True, []
                elif reached and (moment is None or entry.at < moment):
                    found.append(entry.message)
        if not reached:
            raise KeyError("no message has that id")
        return found[::-1]

    async def entries(self, *, reverse: bool = False) -> AsyncIterator[MessageEntry]:
        """Every message with its id, time, author and importance, read a page at a time."""
        async with aclosing(cast(Any, self._chat.history.live_entries(reverse))) as entries:
            async for _, record in entries:
                importance = record.get("importance", ORDINARY)
                yield MessageEntry(id_of(record), time_of(record), record.get("author"), importance, record["message"])

    async def transcript(self, limit: int | None = None) -> str:
        """The newest `limit` messages as plain text, without reasoning, and with control characters escaped."""
        records = await self._chat.history.newest(None if limit is None else checks.count(limit, "limit"))
        return "\n".join(filter(None, (_content.describe(each["message"], each.get("author")) for each in records)))

    async def stats(self) -> ChatStats:
        shape = self._chat.shape
        chosen = await draft(self._chat.history, shape)
        total = spent(chosen, shape)
        return ChatStats(
            messages=await self._chat.history.live_size(),
            window_messages=len(render(chosen, shape, thinking=True)),
            tokens=total,
            budget_share=None if shape.max_tokens == inf else total / shape.max_tokens,
        )

    async def summary(self) -> str | None:
        summary = self._chat.history.summary_in(await self._chat.history.head())
        return None if summary is None else cast(str, summary["text"])

    async def set_summary(self, text: str | None) -> None:
        """Replace the summary's text, or if there is none, seed one that covers no message. None discards it."""
        if text is not None and not isinstance(text, str):
            raise TypeError(f"a summary must be a str or None, not {type(text).__name__}")

        async def plan(_edit: Edit, head: Head) -> None:
            current = self._chat.history.summary_in(head)
            head.pop("summary", None)
            head.pop("seed", None)
            if text and text.strip():
                covering = current is not None and "through" in current
                head["summary" if covering else "seed"] = (current or {}) | _summaries.stored(
                    text, self._chat.shape.counter
                )

        await self._chat.history.change(plan, durable=True)

    async def compact(self, keep: int | None = None) -> str | None:
        """Summarise now all but the newest turns that fit in `keep` messages, and return the summary.

        By default the newest turn stays; with 0, nothing does.
        """
        if self._chat.summariser is None:
            raise ValueError("compact needs a Conversation made with llm=")
        messages = 1 if keep is None else checks.count(keep, "keep")
        kept = replace(self._chat.shape, max_messages=messages, max_tokens=inf, select=None, cut_step=0.0)
        await self._chat.summariser.run(kept, timeout=None)
        return await self.summary()

    async def delete(
        self,
        *,
        id: Key | Iterable[Key] | None = None,
        author: Key | None = None,
        before: float | datetime | None = None,
    ) -> int:
        """Remove the messages that match all that is given, and any summary that covers one. Returns how many."""
        if id is None and author is None and before is None:
            raise TypeError("delete needs id=, author= or before=; clear() removes everything")
        ids = None if id is None else set(checks.keys([id] if isinstance(id, Key) else id, "message's id"))
        by = None if author is None else checks.key(author, "message's author")
        moment = inf if before is None else _moment(before)
        removed = await self._chat.history.delete(
            lambda record: (
                (ids is None or id_of(record) in ids)
                and (by is None or record.get("author") == by)
                and time_of(record) < moment
            )
        )
        self._chat.summarise_later()
        return removed

    async def pop(self) -> Message | None:
        """Atomically remove and return the newest message."""
        record = await self._chat.history.pop()
        return None if record is None else cast(Message, record["message"])

    async def clear(self) -> None:
        """Remove every message, and the summary."""
        self._chat.shown = None
        await self._chat.history.space.clear(durable=True)

    def turn(self, *, ttl: Duration = 30, timeout: Duration | None = None) -> AbstractAsyncContextManager[Lease]:
        """A lock, so that one task in one process at a time reads the window, asks the model and adds its answer."""
        return self._chat.history.space.lock("turn", ttl=ttl, timeout=timeout)


def chat_of(conversation: Conversation) -> Chat:
    return conversation._chat  # noqa: SLF001  the agent composes this, and a public name would be for good


def _moment(value: Any, what: str = "before") -> float:
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, bool) or not isinstance(value, Real) or value != value:
        raise TypeError(f"{what} must be a datetime or seconds since 1970, not {type(value).__name__}")
    return float(value)
