"""The public handle on a conversation."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, field, replace
from datetime import datetime
from math import inf
from typing import Any, Literal, cast

from .. import _checks as checks
from .._api.lock import Lease
from .._api.namespace import Namespace
from .._checks import Duration, Key
from .._layers import Edit, Workspace
from .._text import tokens
from .._text.asking import LLM, check_prompt
from .._text.dates import Calendar, Timezone
from . import _summaries
from ._chat import Chat
from ._history import Head, History
from ._providers import _content
from ._providers._notes import ORDINARY, Record, id_of, time_of
from ._providers._parts import Message
from ._providers._registry import PROVIDERS, Format
from ._window._building import Window, draft, render, spent
from ._window._shape import Select, Shape


@dataclass(frozen=True, slots=True)
class MessageEntry:
    """A message, with what is stored beside it."""

    id: str
    """The id that `add` returned for it."""
    at: float
    """In seconds since 1970: the time given to `add`, or else when it was added, by the memory's clock."""
    author: str | None
    """The author given to `add`, as text, or None."""
    importance: float
    """The importance given to `add`."""
    message: Message = field(repr=False)
    """The message, in the format in which it was added."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ChatStats:
    """The size of a conversation, and of its window."""

    messages: int
    """How many messages the history has."""
    window_messages: int
    """The length of the list that `window` would return."""
    tokens: int
    """How many tokens the window takes, with the system prompt and the summary."""
    budget_share: float | None
    """`tokens` divided by `max_tokens`, or None if there is no such budget."""


class Conversation:
    """A history of messages, and windows of it to send to a model.

    Making one does no I/O, so make one for every message. The settings belong to the handle and are not stored.
    `max_messages` and `max_tokens` bound the window, never the history.

    Args:
        namespace: Whose conversation this is. Its `erase` and `export` cover the messages, but its `clear` does not.
        name: Tells the conversations of one namespace apart.
        system: A prompt that leads every window.
        format: The shape of the messages that you add and get in windows: `"openai"` for chat completions,
            `"openai-responses"`, `"anthropic"` or `"gemini"`. `"mistral"` and `"deepseek"` are chat completions with
            those providers' own rules.
        max_messages: The most messages in a window, beside the system prompt and the summary. With 0, a window has
            only those two.
        max_tokens: A budget for the whole window, with the system prompt and the summary.
        count_tokens: A function from a text to its number of tokens. It is called once for each message, and the count
            is stored. Each message costs 4 tokens more, and an image 1,600. A sound or a file counts by its size, or
            as an image if the message only links to it. The default is an estimate from the text's bytes.
        select: A function that takes copies of the newest messages and returns those to keep, changed or not. For one
            window it may be called again with more of the history, and with the important messages. Its result is
            made valid and cut to the limits. It does not filter the system prompt, or what `llm` reads.
        cut_step: The share of its messages, from 0 to below 1, that a window may drop at once. Its start then seldom
            moves, and a provider's prompt cache keeps hitting. It has no effect together with `select`.
        llm: An async function from a prompt to its answer, which summarises the turns that leave the window. Only
            what follows the last `</think>` of an answer is stored, with or without an opening tag.
        summary_tokens: The most tokens in a summary that `llm` writes. It is also cut to a third of `max_tokens`.
        summary_prompt: Replaces the prompt that `llm` gets. It must contain `{summary}`, the summary so far, and
            `{messages}`, the next messages. It may contain `{words}`, the length to ask for.
        summary_role: Whether the summary joins the first `"user"` message or the `"system"` one. It is made from what
            users wrote, so choose `"system"` only if you trust them.
        timezone: The zone of the dates that `llm` reads, as a name such as `"Europe/Oslo"` or a `tzinfo`. By default it
            is the machine's.
        retention: How long a message lasts after its `add`, in seconds or as a `timedelta`. An older one is gone from
            every answer at once. It leaves the store in the background after an `add`, at the latest when it is twice
            as old. Its expiry discards a summary that covers it, so a summary that starts afresh skips messages in the
            last quarter of their time.
        idle_ttl: The whole conversation expires this long after its last `add`. An `add` through a handle without this
            setting lifts the expiry.

    Raises:
        TypeError: An argument is of the wrong type.
        ValueError: A setting is out of range, or `summary_prompt` lacks a placeholder.
        LimitError: `name` takes more than 256 bytes.
    """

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
        summary_role: Literal["system", "user"] = "user",
        timezone: Timezone | None = None,
        retention: Duration | None = None,
        idle_ttl: Duration | None = None,
    ) -> None:
        if type(format) is not str or format not in PROVIDERS:
            raise ValueError(f"format must be one of: {', '.join(PROVIDERS)}")
        if system is not None and not isinstance(system, str):
            raise TypeError(f"system must be a str, not {type(system).__name__}")
        if select is not None:
            checks.function(select, "select")
        if cut_step != 0 and not (isinstance(cut_step, float) and 0 < cut_step < 1):
            raise ValueError("cut_step must be at least 0 and below 1")
        if summary_role not in ("system", "user"):
            raise ValueError("summary_role must be 'system' or 'user'")
        shape = Shape(
            PROVIDERS[format],
            system or None,
            inf if max_messages is None else checks.count(max_messages, "max_messages"),
            inf if max_tokens is None else checks.count(max_tokens, "max_tokens", least=1),
            tokens.counter(count_tokens),
            select,
            cut_step,
            summary_role,
            Calendar.of(timezone),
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

    @staticmethod
    async def names(namespace: Namespace) -> list[str]:
        """List a namespace's conversations.

        Args:
            namespace: Whose they are. Those of the namespaces below it are not listed.

        Returns:
            The names of those that hold anything, in code point order.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        return [name async for name in Workspace(namespace, b"chat").namespaces()]

    async def add(
        self,
        *messages: Any,
        importance: float = ORDINARY,
        id: Key | None = None,
        author: Key | None = None,
        at: float | datetime | None = None,
        durable: bool | None = None,
    ) -> list[str]:
        """Append messages, next to each other. If one is malformed, none is stored.

        Images, reasoning and unknown fields are kept. The history is in the order of commits, whatever the clock does.

        Args:
            *messages: Dicts or SDK objects in the conversation's format, or one list of them.
            importance: Above 0 and at most 1. Above 0.5, the messages outlast ordinary ones in windows.
            id: An id that the messages share. By default each gets its own.
            author: Who wrote them, for `transcript` and `delete`. A window names the author of a user's message.
            at: The time of messages that are brought in from elsewhere, as a datetime or seconds since 1970. `entries`
                reports it and `before` goes by it. It changes neither their order nor when `retention` removes them.
            durable: Whether to wait until they are on disk. By default they are written behind, unless their importance
                makes them durable, as with `Namespace.set`.

        Returns:
            An id for each message.

        Raises:
            ValueError: A message is not valid in the format, `importance` is out of range, or `at` is no time in the
                years 1 to 9999.
            TypeError: A message or an argument is of the wrong type.
            EncodeError: A message holds a value that cannot be stored.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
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
            labels["dated"] = checks.moment(at, "at", may_be_infinite=False)
        records, parts = self._chat.records(messages, labels)
        if records:
            if self._chat.shape.provider.binds_thinking:
                self._chat.bind_thinking(records)
            await self._chat.history.append(records, parts, importance, durable)
            self._chat.summarise_later()
        return [id_of(record) for record in records]

    async def window(self) -> Window:
        """Choose the messages to send to the model: the system prompt, the summary and the newest turns that fit.

        A *round* is one answer of the model with its reasoning, its tool calls and their results. A *turn* is a user's
        message and the rounds after it.

        - A window starts at a turn, or at the bot's opening if the bot spoke first and that still fits.
        - The roles alternate, and a user speaks first. Neighbours of one role are joined, and `[no message]` stands in
          before the bot's opening and between a tool's result and a user's message.
        - All system text is in one message, which is first. The summary joins the user's first message.
        - A call whose id is already in the window gets another.
        - A round is never split. A result moves up to its call, and a call or a result without the other is left out.
        - `system` always stays, and so do system messages that were added before the user's first.
        - Room goes to the newest turn, then the summary, then important messages, then earlier turns from the newest
          back. So the summary is left out if the newest turn leaves it no room.
        - An important message stays together with its user's message and its round. Such messages take up to half of
          the room left, the most important first, from among the newest 128 of them.
        - If the newest turn does not fit, the window has its user's message and its newest whole rounds. That message
          and the system prompt stay even if they alone exceed the budget.
        - A tool's result that exceeds `max_tokens` is cut to half of that, and ends with a mark that says so. The
          newest results are also cut if their round would not fit otherwise. The history keeps them whole.
        - A turn that an agent has withheld, since it gave a forgotten fact, is left out.
        - What a provider returns but will not take back, such as an empty answer or a Responses item's `created_by`,
          stays in the history only.

        Returns:
            A list of your own, in the conversation's format. Messages that were added in another are converted.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        chosen = await draft(self._chat.history, self._chat.shape)
        if chosen.choice.cut:
            self._chat.summarise_later()
        if self._chat.shape.provider.binds_thinking:
            self._chat.show(chosen)
        return render(chosen, self._chat.shape, thinking=True)

    async def history(self, limit: int | None = None, before: Key | float | datetime | None = None) -> list[Message]:
        """Read the newest messages as they were added, whatever the window's limits.

        Args:
            limit: The most messages to read. By default, all of them.
            before: Read only what came before this. A `datetime` or a `float` is a time, and anything else, an `int`
                too, is a message's id.

        Returns:
            The messages, oldest first.

        Raises:
            KeyError: `before` is an id that no message has.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        limit = None if limit is None else checks.count(limit, "limit")
        if before is None:
            return await self._chat.history.newest(limit, lambda record: record["message"])
        moment = checks.moment(before, "before") if isinstance(before, float | datetime) else None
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
        """Go through every message with its id, time, author and importance, reading a page at a time.

        Args:
            reverse: Whether to start at the newest message instead of the oldest.

        Yields:
            An entry for each message.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        async with aclosing(cast(Any, self._chat.history.live_entries(reverse))) as entries:
            async for _, record in entries:
                importance = record.get("importance", ORDINARY)
                yield MessageEntry(id_of(record), time_of(record), record.get("author"), importance, record["message"])

    async def transcript(self, limit: int | None = None) -> str:
        """Give the newest messages as plain text, for a person to read.

        Args:
            limit: The most messages to include. By default, all of them.

        Returns:
            The text, oldest message first, without reasoning and with control characters escaped.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        records = await self._chat.history.newest(None if limit is None else checks.count(limit, "limit"))
        return "\n".join(filter(None, (_content.describe(each["message"], each.get("author")) for each in records)))

    async def stats(self) -> ChatStats:
        """Measure the history, and the window that this handle would give now.

        Returns:
            Their sizes.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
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
        """Read the summary, without waiting for one that is being written.

        Returns:
            Its text, or None if there is none.

        Raises:
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        summary = self._chat.history.summary_in(await self._chat.history.head())
        return None if summary is None else cast(str, summary["text"])

    async def set_summary(self, text: str | None) -> None:
        """Replace the summary's text, durably. If there is no summary, this seeds one that covers no message.

        Args:
            text: The new text. None or a blank text discards the summary.

        Raises:
            TypeError: `text` is neither a str nor None.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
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
        """Summarise the older turns now, and wait for the result. The history keeps them.

        Errors that `llm` raises pass through.

        Args:
            keep: The newest turns that fit in this many messages are not summarised. By default that is the newest turn
                alone. With 0, everything is summarised.

        Returns:
            The summary, or None if there is none and there was nothing to summarise.

        Raises:
            ValueError: The conversation was made without `llm`.
            ModelError: The model answered nothing, or took over 120 s.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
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
        """Durably remove the messages that match all that is given. This reads the whole history.

        A summary that covers one of them is discarded too, also one that is being written, and so is any copy that an
        agent has kept. Traces stay in the files, which only `Namespace.erase` wipes.

        Args:
            id: A message's id, or several ids.
            author: The author that was given to `add`.
            before: A time, as a `datetime` or seconds since 1970. Unlike in `history`, it is never an id.

        Returns:
            How many messages were removed.

        Raises:
            TypeError: None of the three is given.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        if id is None and author is None and before is None:
            raise TypeError("delete needs id=, author= or before=; clear() removes everything")
        ids = None if id is None else set(checks.keys([id] if isinstance(id, Key) else id, "message's id"))
        by = None if author is None else checks.key(author, "message's author")
        moment = inf if before is None else checks.moment(before, "before")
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
        """Remove the newest message, durably, and atomically across tasks and processes.

        Returns:
            The message, or None if the history is empty.

        Raises:
            ReadOnlyError: The namespace is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        record = await self._chat.history.pop()
        return None if record is None else cast(Message, record["message"])

    async def clear(self) -> None:
        """Durably remove every message, and the summary.

        Raises:
            ReadOnlyError: The namespace is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        self._chat.shown = None
        await self._chat.history.clear()

    def turn(self, *, ttl: Duration = 30, timeout: Duration | None = None) -> AbstractAsyncContextManager[Lease]:
        """Lock this conversation in an `async with` block, against other tasks and processes that call `turn`.

        Hold it while you add the user's message, read the window, ask the model and add its answer.

        Args:
            ttl: How long others wait if the holder dies or stalls. The lease is renewed while the block runs.
            timeout: How long to wait for the lock. With 0 it tries once, and with None it waits for good.

        Returns:
            A context manager, which gives a `Lease`.

        Raises:
            LockTimeoutError: On entering: the lock was not free within `timeout`.
            LockLostError: On leaving: the lease ran out, or was erased, while the lock was held.
            RuntimeError: This task already holds the lock.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store failed. If the memory is closed, the error is `ClosedError`.
        """
        return self._chat.history.space.lock("turn", ttl=ttl, timeout=timeout)
