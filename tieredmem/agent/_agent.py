"""The public handle on everything that a bot remembers of one user."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from math import inf
from typing import Any, Literal, get_args

from .. import _checks as checks
from .._api.namespace import Namespace
from .._checks import Duration, Key
from .._layers import Erased, Fence, Workspace
from .._text.asking import LLM
from .._text.tags import defuse
from .._text.tokens import CountTokens
from ..chat import Conversation, Window, _content
from ..chat._conversation import chat_of
from ..chat._formats import Format, Kind, Part
from ..chat._notes import ORDINARY, Note, Record
from ..chat._window import Draft as WindowDraft
from ..chat._window import draft, render, spent
from ..recall import EntityMemory, KnowledgeGraph, LongTermMemory, _checks
from ..recall._fact_store import Draft
from ..recall._facts import facts_of
from ..recall._models import Embed
from . import _prompts, _sessions
from ._briefing import TAG, Item, brief, cost
from ._budget import Budget
from ._forgeries import defused
from ._judging import UNJUDGED, Judge
from ._recalling import TURN, Sources, of_sessions
from ._sessions import JOURNAL, SessionSummary
from ._start import hold_start

LongTerm = Literal["read_write", "read", "write", "off"]
Fences = tuple[Fence | None, Fence | None]  # the user's and the conversation's

_SESSIONS_SHOWN = 3
_LONGEST_KEPT = 4000  # characters of a message that are judged or searched; the history has all of it
_OPEN_TURNS = 64


class AgentMemory:
    """A conversation, facts, session summaries and a profile. Use one handle for a turn's `context` and `record`.

    Args:
        namespace: The user's namespace.
        system: A prompt that leads every window.
        llm: An async function from a prompt to its answer, which judges turns and writes summaries.
        embedder: Lets facts be found by their meaning.
        embedder_name: Names the embedder's model, as for `LongTermMemory`.
        max_tokens: The budget of a whole prompt.
        recall_tokens: The room for what is recalled for the new message, once the conversation has outgrown its
            window. By default it is a tenth of `max_tokens`, so that most of a prompt can come from a provider's cache.
        count_tokens: A function from text to its number of tokens. The default is an estimate.
        format: The provider's shape of messages.
        idle_timeout: The silence that ends a session.
        long_term: Whether to read from and write to what lasts beyond the history.
        chat: A conversation to use in place of the namespace's own, such as a group's.
        author: Stored with this user's turns.
        shared: Other memories to recall from.
        entities: Whether to fill and consult an `EntityMemory`.
        graph: Whether to fill and consult a `KnowledgeGraph`.
        max_facts: The most facts to keep.
        language: The language of the search by words.
        prompts: Replacements for the model's prompts, by name.

    Raises:
        TypeError: A setting has the wrong type.
        ValueError: A setting is out of its range.
    """

    def __init__(
        self,
        namespace: Namespace,
        *,
        system: str | None = None,
        llm: LLM | None = None,
        embedder: Embed | None = None,
        embedder_name: str | None = None,
        max_tokens: int = 4000,
        recall_tokens: int | None = None,
        count_tokens: CountTokens | None = None,
        format: Format = "openai",
        idle_timeout: Duration | None = None,
        long_term: LongTerm = "read_write",
        chat: Conversation | None = None,
        author: Key | None = None,
        shared: Iterable[LongTermMemory] = (),
        entities: bool = False,
        graph: bool = False,
        max_facts: int | None = None,
        language: str = "english",
        prompts: Mapping[str, str] | None = None,
    ) -> None:
        if long_term not in get_args(LongTerm):
            raise ValueError(f"long_term must be one of: {', '.join(get_args(LongTerm))}")
        shared = (shared,) if isinstance(shared, LongTermMemory) else tuple(shared)
        if not all(isinstance(each, LongTermMemory) for each in shared):
            raise TypeError("shared must hold LongTermMemory objects")
        if chat is not None and not isinstance(chat, Conversation):
            raise TypeError(f"chat must be a Conversation, not {type(chat).__name__}")
        self._space = Workspace(namespace, b"agent")
        self._reads, self._writes = "read" in long_term, "write" in long_term
        max_tokens = checks.count(max_tokens, "max_tokens", least=1)
        if recall_tokens is not None and (recall_tokens := checks.count(recall_tokens, "recall_tokens")) >= max_tokens:
            raise ValueError("recall_tokens must be below max_tokens")
        self._budget = Budget.of(max_tokens, recall_tokens if self._reads else 0)
        self._idle_timeout = inf if idle_timeout is None else checks.seconds(idle_timeout, "idle_timeout")
        if author is None and chat is not None:
            author = self._space.owner_name
        self._labels = {} if author is None else {"author": checks.key(author, "message's author")}
        self._open_turns: dict[str, Fences | None] = {}

        own = Conversation(
            namespace,
            system=system,
            format=format,
            max_tokens=self._budget.unsummarised(0),
            count_tokens=count_tokens,
            llm=llm,
            summary_role="user",
        )
        self._own_chat = chat is None
        self.chat = own if chat is None else chat
        self._shape = replace(chat_of(self.chat).shape, max_tokens=max_tokens, summary_role="user")
        if chat is not None:
            self._shape.system = chat_of(own).shape.system or self._shape.system
            self._shape.counter = self._shape.counter if count_tokens is None else chat_of(own).shape.counter
        self._window_tokens = inf if chat is None else chat_of(chat).shape.max_tokens

        asked = _prompts.with_defaults(prompts or {})
        self.facts = LongTermMemory(
            namespace, embedder=embedder, embedder_name=embedder_name, max_entries=max_facts, language=language
        )
        self.entities = EntityMemory(namespace, llm=llm, prompt=asked["entities"]) if entities else None
        self.graph = KnowledgeGraph(namespace, llm=llm, prompt=asked["graph"]) if graph else None
        self._sources = Sources(self.facts, shared, self.entities, self.graph)
        self._judge = self._archivist = None
        if llm is not None and self._writes:
            self._judge = Judge(self._space, llm, asked["facts"], self.facts, self.entities, self.graph)
            self._archivist = _sessions.Archivist(self._space, llm, asked, self._shape.counter)

    async def context(self, user_message: Any) -> Window:
        """Build what to send to the model. It stores no message.

        Args:
            user_message: A string, a dict or an SDK object.

        Returns:
            A window within `max_tokens`, with recalled text in it and `user_message` last.

        Raises:
            ValueError: The message is malformed, or is not a user's.
        """
        coming = Note(self._records(user_message, ())[0][0])
        said = _content.words(coming.message)[:_LONGEST_KEPT]
        fences = None
        if not self._space.readonly:
            with suppress(Erased):
                fences = await self._fences()
                await self._move_along(self._space.within(fences[0]))
            self._open_turns.pop(said, None)
            self._open_turns[said] = fences
            if len(self._open_turns) > _OPEN_TURNS:
                del self._open_turns[next(iter(self._open_turns))]

        shape, budget = self._shape, self._budget
        background, unplaced = await self._background()
        leading = cost(background, shape.counter)
        chosen = await self._window(defused(coming), budget.window(leading), fences and fences[1])
        in_window = {_content.words(note.message)[:_LONGEST_KEPT] for note in chosen.notes} | {said}
        chosen.notes = list(map(defused, chosen.notes))
        chosen.summary = chosen.summary and defuse(chosen.summary, TAG)
        left = budget.total - spent(chosen, shape)
        if leading > left:  # the new message alone needs its room
            background, leading = None, 0
        if self._reads:
            is_long = chosen.choice.cut or chosen.summary is not None
            room = min(budget.recall if is_long else budget.memory - leading, left - leading)
            briefing, items = brief([*unplaced, *await self._sources.about(said, in_window)], shape.counter, room)
            await self._sources.used(items)
            if briefing is not None:  # late, since it differs each turn, and with no more than a user's say
                chosen.notes.insert(-1, Note(self._records(briefing, ())[0][0]))
        window = render(chosen, shape)
        if background is not None:
            first = next(at for at, each in enumerate(window) if each.get("role") not in ("system", "developer"))
            window.insert(first, self._records(background, ())[0][0]["message"])
        return window

    async def _background(self) -> tuple[str | None, list[list[Item]]]:
        """The profile and the last sessions: as the text that leads the window, and as items that may not lead it.

        Only what seldom changes may lead. Counts of actions change with each one, and in a group, so does the member.
        """
        if not self._reads:
            return None, []
        written = await _sessions.written_profile(self._space)
        text = written or await _sessions.habits(self._space)
        profile, sessions = [Item("profile", text)] if text else [], of_sessions(await self.sessions(_SESSIONS_SHOWN))
        if chat_of(self.chat).history.space.has_owner_of(self._space):
            room = self._budget.memory - self._budget.recall
            leading, items = brief([profile if written else [], sessions], self._shape.counter, room)
            if leading is not None:
                return leading, [] if any(item.kind == "profile" for item in items) else [profile]
        return None, [profile, sessions]

    async def _window(self, coming: Note, tokens: int, fence: Fence | None) -> WindowDraft:
        chat, shape = chat_of(self.chat), replace(self._shape, max_tokens=min(tokens, self._window_tokens))
        history = chat.history
        chosen = await draft(history, shape, [coming])
        if chosen.choice.cut:
            self._summarise_later()
            # A summary moves the start in steps by itself, unless it has fallen behind.
            if not shape.cut_step and (chat.summariser is None or (await draft(history, shape)).choice.cut):
                await hold_start(chosen, shape, history.space.within(fence), f"start {self._budget.total}", history.ttl)
        if not chosen.notes or chosen.notes[-1].serial not in (coming.serial, 0):  # the conversation's limits forbid it
            chosen.notes.append(coming)
        return chosen

    def _summarise_later(self) -> None:
        chat = chat_of(self.chat)
        if not self._own_chat or (summariser := chat.summariser) is None:
            chat.summarise_later()
            return

        async def keep_up() -> None:
            tokens = self._budget.unsummarised(cost((await self._background())[0], self._shape.counter))
            await replace(summariser, shape=replace(chat.shape, max_tokens=tokens)).keep_up()

        chat.history.space.later("summary", keep_up)

    async def record(self, user_message: Any, *replies: Any, durable: bool | None = None) -> None:
        """Store a turn: the user's message, then the model's answers with any tool calls and results.

        Nothing is stored if the user was erased since this handle's `context` for the same message.

        Args:
            user_message: A string, a dict or an SDK object.
            *replies: The same, or one list of them. A string is the model's text.
            durable: Whether to wait until the turn is synced to disk.

        Raises:
            ValueError: A message is malformed, or the first is not a user's. Nothing is stored.
            ReadOnlyError: The namespace is read-only.
        """
        self._space.check_writable()
        records, parts = self._records(user_message, replies)
        said = _content.words(records[0]["message"])[:_LONGEST_KEPT]
        messages = (each["message"] for each in records[1:])
        answers = (_content.words(each) for each in messages if each.get("role") in ("assistant", "model"))
        answered = "\n".join(filter(None, answers))[:_LONGEST_KEPT]
        with suppress(Erased):
            fences = self._open_turns.pop(said) if said in self._open_turns else await self._fences()
            if fences is not None:
                await self._space.to_the_end(
                    lambda: self._record(records, parts, said, answered, fences, bool(durable))
                )

    async def _record(
        self, records: list[Record], parts: list[Part], said: str, answered: str, fences: Fences, durable: bool
    ) -> None:
        space, history = self._space.within(fences[0]), copy(chat_of(self.chat).history)
        history.space = history.space.within(fences[1])
        if fences[0] != fences[1]:
            async with space.edit(durable=False):
                pass  # only to check its fence
        await history.append(records, parts, ORDINARY, durable and (fences[0] != fences[1] or not self._writes))
        self._summarise_later()
        if self._writes:
            await self._keep(space, said.strip() and said, answered.strip() and answered)
            if durable:
                await space.flush()

    def _records(self, user_message: Any, replies: tuple[Any, ...]) -> tuple[list[Record], list[Part]]:
        if len(replies) == 1 and type(replies[0]) in (list, tuple):
            replies = tuple(replies[0])
        messages = [
            {"role": "assistant" if at else "user", "content": each} if isinstance(each, str) else each
            for at, each in enumerate((user_message, *replies))
        ]
        records, parts = chat_of(self.chat).records(messages, self._labels)
        if parts[0].kind is not Kind.USER:
            raise ValueError("user_message must be a user's message, and not a tool's result")
        return records, parts

    async def _fences(self) -> Fences:
        own, chats = (await self._space.fenced()).fence, chat_of(self.chat).history.space
        return own, own if chats.has_owner_of(self._space) or chats.readonly else (await chats.fenced()).fence

    async def _keep(self, space: Workspace, said: str, answered: str) -> None:
        if self._judge is None:
            lines = [f"{speaker}: {text}" for speaker, text in (("user", said), ("assistant", answered)) if text]
            fields, ttl = {"importance": ORDINARY, "category": TURN}, chat_of(self.chat).history.retention
            await facts_of(self.facts).store(
                [Draft(line, fields, None, ttl, True) for line in lines], space.fence, False
            )
            facts_of(self.facts).search.embed_later()
        elif said or answered:
            turn, ended = {"at": space.now(), "said": said, "answered": answered}, await self._is_idle()
            async with space.edit(durable=False) as edit:
                edit.append(JOURNAL, *[{"at": space.now()}] * ended, turn)
                edit.append(UNJUDGED, *[turn] * bool(said))
            await self._move_along(space)

    async def _is_idle(self) -> bool:
        last = await self._space.log(JOURNAL).tail(1)
        return bool(last) and _sessions.is_turn(last[0]) and self._space.now() - last[0]["at"] >= self._idle_timeout

    async def _move_along(self, space: Workspace) -> None:
        """Start whatever is due. That includes what a failure or a restart interrupted."""
        if self._judge is None or self._archivist is None:
            return
        if await self._is_idle():
            async with space.edit(durable=False) as edit:
                edit.append(JOURNAL, {"at": space.now()})
        if await space.log(UNJUDGED).size():
            space.later("judging", self._judge.run)
        if last := await space.log(JOURNAL).tail(1):
            space.later("sessions", self._archivist.run)
            if _sessions.is_turn(last[0]) and self._idle_timeout != inf:
                space.later("idle", lambda: self._move_along(space), due=last[0]["at"] + self._idle_timeout)

    async def end_session(self) -> None:
        """Have the turns since the last session summarised, and the profile updated, in the background."""
        self._space.check_writable()
        if self._archivist is not None:
            with suppress(Erased):
                space = await self._space.fenced()
                async with space.edit(durable=True) as edit:
                    edit.append(JOURNAL, {"at": space.now()})
                await self._move_along(space)

    async def sessions(self, limit: int | None = None) -> list[SessionSummary]:
        """The newest `limit` summaries, oldest first."""
        log = self._space.log(_sessions.SESSIONS)
        found = await (self._space.long_tail(_sessions.SESSIONS, 2**62) if limit is None else log.tail(limit))
        return [SessionSummary(each["text"], each["started"], each["ended"], each["turns"]) for each in found]

    async def profile(self) -> str | None:
        """As the model last wrote it, or until it has, the most frequent actions."""
        return await _sessions.written_profile(self._space) or await _sessions.habits(self._space) or None

    async def note_action(self, action: str, value: Key | None = None, *, count: int = 1) -> None:
        """Count something that the user did or chose, such as `("ordered", "green tea")`."""
        action, count = _checks.name(action, "action"), checks.count(count, "count", least=1)
        if value is not None:
            action += ": " + _checks.name(checks.key(value, "value"), "value")
        if self._writes:
            with suppress(Erased):
                await _sessions.count_action(await self._space.fenced(), action, count)

    async def actions(self) -> dict[str, int]:
        """The counts, highest first."""
        return await _sessions.actions(self._space)
