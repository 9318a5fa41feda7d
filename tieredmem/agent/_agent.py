"""The public handle on everything that a bot remembers of one user."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import datetime
from math import inf
from typing import Any, Literal, get_args

from .. import _checks as checks
from .._api.namespace import Namespace
from .._checks import Duration, Key
from .._layers import Erased, Fence, Workspace
from .._text.asking import LLM
from .._text.tokens import CountTokens
from ..chat import Conversation, Window
from ..chat._conversation import chat_of
from ..chat._providers import _content
from ..chat._providers._formats import Format, Kind, Part
from ..chat._providers._notes import ORDINARY, Note, Record, id_of
from ..recall import EntityMemory, KnowledgeGraph, LongTermMemory, _checks
from ..recall._memory._handle import facts_of
from ..recall._memory._store import Draft
from ..recall._models import Embed
from ..recall._search._filters import Filter
from . import _prompts, _sessions, _tools
from ._budget import Budget
from ._composing import Composer
from ._forgetting import Forgetter, omit, states
from ._judging import TURN, UNJUDGED, Judge, fence_for, queue_of
from ._queues import Worker
from ._recalling import Sources
from ._searching import Searcher, SearchHit
from ._sessions import JOURNAL, SessionSummary
from ._traces import Traces
from ._turns import LONGEST_KEPT, Chats, is_answer, is_turn, words_of

LongTerm = Literal["read_write", "read", "write", "off"]
Fences = tuple[Fence | None, Fence | None]  # the user's and the conversation's

_OPEN_TURNS = 64
_TOOL_HITS = 8
_ASKED_FOR = 0.8  # the importance of what the model chose to remember
_BEFORE_EXPIRY = 0.9  # of a conversation's lifetime: a session must end while its messages are there to summarise


@dataclass(slots=True)
class _OpenTurn:
    """What passes from a turn's `context` to its `record`."""

    fences: Fences | None = None  # None if the user was erased as it began
    id: str | None = None  # for the user's message, once a fact names it as its source
    forgotten: list[Traces] = field(default_factory=list)


class AgentMemory:
    """A user's conversation, facts, session summaries and profile.

    Make one for each message, and use it for both `context` and `record`. It needs the `recall` extra.

    Args:
        namespace: The user's namespace.
        system: A prompt that leads every window.
        llm: An async function from a prompt to its answer, which judges turns and writes summaries. Without one, what
            was said is kept as it is, and there are no sessions.
        embedder: An async function from a list of texts to their vectors, so that facts are found by meaning too.
        embedder_name: Names the embedder's model, as for `LongTermMemory`.
        max_tokens: The budget of a whole prompt. Recalled text takes up to a third, or more if pinned facts need it.
        recall_tokens: The room for what is recalled for the new message, once the conversation has outgrown its window.
            By default it is a tenth of `max_tokens`, so that most of a prompt can come from a provider's cache. That
            default is at least 120 tokens, or a third of a budget below 360.
        count_tokens: A function from text to its number of tokens. The default is an estimate.
        format: The provider's shape of messages and tools, as for `Conversation`.
        idle_timeout: Ends a session after this much silence, to within a second. It is in seconds or a `timedelta`.
            After a restart, or beyond the 4,096 latest users of a process, the silence is noticed at the user's next
            turn. A session also ends at 200 turns.
        long_term: `"read_write"` recalls and keeps. `"read"` recalls but keeps nothing beyond the history, `"write"` is
            the reverse, and `"off"` does neither.
        chat: A conversation to use in place of the namespace's own, such as a group's.
        facts: A memory to write facts to in place of the namespace's own, such as a group's. Both are recalled from. It
            must be in the same `TieredMemory`.
        author: Stored with this user's facts, and with their turns in a group. By default it is the namespace's last
            segment.
        shared: Other memories to recall from, such as a handbook. Only their use counts are written.
        entities: Whether to fill and consult an `EntityMemory`. It costs one more model call whenever turns are judged.
        graph: Whether to fill and consult a `KnowledgeGraph`. It costs one more model call too.
        max_facts: The most facts to keep, as `max_entries` is for `LongTermMemory`.
        language: The language of the search by words, as for `LongTermMemory`.
        prompts: Replacements for the model's prompts, by name. `"facts"` has `{text}` and `{known}`, and asks for a
            JSON list of objects with `fact`, `category`, `importance`, `turn` (its turn's number) and `replaces` (a
            known fact's number). `"session"` has `{summary}`, `{messages}` and `{words}`. `"profile"` has `{profile}`,
            `{session}`, `{actions}` and `{words}`. `"entities"` and `"graph"` are the `prompt` of `EntityMemory` and of
            `KnowledgeGraph`.

    Raises:
        TypeError: A setting has the wrong type.
        ValueError: A setting is out of its range, a prompt is unknown or lacks a placeholder, or `facts` is in another
            `TieredMemory` or has no `author` to go with it.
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
        facts: LongTermMemory | None = None,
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
        if facts is not None and not isinstance(facts, LongTermMemory):
            raise TypeError(f"facts must be a LongTermMemory, not {type(facts).__name__}")
        self._space = space = Workspace(namespace, b"agent", own_fence=True)
        if facts is not None and not facts_of(facts).space.has_store_of(space):
            raise ValueError("facts must be in the same TieredMemory as the namespace")
        self._reads, self._writes = "read" in long_term, "write" in long_term
        max_tokens = checks.count(max_tokens, "max_tokens", least=1)
        if recall_tokens is not None and (recall_tokens := checks.count(recall_tokens, "recall_tokens")) >= max_tokens:
            raise ValueError("recall_tokens must be below max_tokens")
        budget = Budget.of(max_tokens, recall_tokens if self._reads else 0)
        self._idle_timeout = inf if idle_timeout is None else checks.seconds(idle_timeout, "idle_timeout")
        if author is None and chat is not None:
            author = self._space.owner_name
        self._labels = {} if author is None else {"author": checks.key(author, "message's author")}
        self._author = self._labels.get("author", space.owner_name)
        if facts is not None and self._author is None:
            raise ValueError("facts needs an author, or a member's own namespace")
        self._open_turns: dict[str, _OpenTurn] = {}
        self._turn: _OpenTurn | None = None  # the one that tool calls belong to

        own = Conversation(
            namespace,
            system=system,
            format=format,
            max_tokens=budget.unsummarised(0),
            count_tokens=count_tokens,
            llm=llm,
        )
        self.chat = own if chat is None else chat
        """The `Conversation`: the one that was passed, or else the namespace's default one."""
        history = chat_of(self.chat).history
        if idle_timeout is not None:
            self._idle_timeout = min(self._idle_timeout, _BEFORE_EXPIRY * history.ttl)
        self._shape = shape = replace(chat_of(self.chat).shape, max_tokens=max_tokens, summary_role="user")
        if chat is not None:
            shape.system = chat_of(own).shape.system or shape.system
            shape.counter = shape.counter if count_tokens is None else chat_of(own).shape.counter

        asked = _prompts.with_defaults(prompts or {})
        own_facts = LongTermMemory(
            namespace, embedder=embedder, embedder_name=embedder_name, max_entries=max_facts, language=language
        )
        self.facts = own_facts if facts is None else facts
        """The `LongTermMemory` that facts go to: the one that was passed, or else the namespace's default one."""
        self.entities = EntityMemory(namespace, llm=llm, prompt=asked["entities"]) if entities else None
        """The namespace's default `EntityMemory`, or None without `entities=True`."""
        self.graph = KnowledgeGraph(namespace, llm=llm, prompt=asked["graph"]) if graph else None
        """The namespace's default `KnowledgeGraph`, or None without `graph=True`."""
        self._queue = queue = UNJUDGED if facts is None else queue_of(facts, space)
        memories = (self.facts,) if queue == UNJUDGED else (own_facts, self.facts)
        sources = Sources(space, list(dict.fromkeys((*memories, *shared))), self.entities, self.graph, self._author)
        self._composer = Composer(
            space, chat_of(self.chat), chat_of(own), shape, budget, sources if self._reads else None
        )
        self._searcher = Searcher(space, history, self.facts, self._author)
        self._chats = chats = Chats(space, chat_of(own).history, history)
        worker = Worker(space, Workspace(namespace, b"agent", "work", own_fence=True), llm)
        self._forgetter = Forgetter(worker, queue, chats, self.facts, own_facts, self._author, shape.counter)
        self._judge = self._archivist = None
        if llm is not None and self._writes:
            self._judge = Judge(worker, queue, chats, llm, asked["facts"], self.facts, self.entities, self.graph)
            self._archivist = _sessions.Archivist(worker, chats, llm, asked, shape.counter)

    async def context(self, user_message: Any) -> Window:
        """Build what to send to the model. It stores no message.

        Args:
            user_message: A string, a dict or an SDK object.

        Returns:
            A window within `max_tokens`, with the pinned facts and recalled text in it, and `user_message` last. It
            overflows only if the system prompt, the pinned facts and the message alone exceed the budget.

        Raises:
            ValueError: The message is malformed, or is not a user's.
            StoreError: The store failed.
        """
        coming = Note(self._records(user_message, ())[0][0])
        said, fences = _content.words(coming.message)[:LONGEST_KEPT], None
        if not self._space.readonly:
            with suppress(Erased):
                fences = await self._fences()
                await self._move_along(self._space.within(fences[0]))
            self._turn = self._open_turns[said] = self._open_turns.pop(said, _OpenTurn())
            self._turn.fences = fences
            if len(self._open_turns) > _OPEN_TURNS:
                del self._open_turns[next(iter(self._open_turns))]
        return await self._composer.compose(coming, said, fences and fences[1])

    async def record(self, user_message: Any, *replies: Any, durable: bool | None = None) -> None:
        """Store a turn: the user's message, then the model's answers with any tool calls and results.

        It waits for a commit, and never for a model. If the user or their group was erased or cleared since this
        handle's `context` for the same message, it stores nothing and returns as usual.

        Args:
            user_message: A string, a dict or an SDK object.
            *replies: The same, or one list of them. A string is the model's text.
            durable: Whether to wait until the turn is synced to disk.

        Raises:
            ValueError: A message is malformed, or the first is not a user's. Nothing is stored.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        self._space.check_writable()
        records, parts = self._records(user_message, replies)
        turn = self._open_turns.pop(_content.words(records[0]["message"])[:LONGEST_KEPT], None)
        if turn is self._turn:
            self._turn = None
        with suppress(Erased):
            begun = turn or _OpenTurn(await self._fences())
            if begun.id is not None:
                records[0]["id"] = begun.id
            if (fences := begun.fences) is not None:
                await self._space.to_the_end(
                    lambda: self._record(records, parts, begun.forgotten, fences, bool(durable))
                )

    async def _record(
        self, records: list[Record], parts: list[Part], forgotten: Sequence[Traces], fences: Fences, durable: bool
    ) -> None:
        space, history = self._space.within(fences[0]), copy(chat_of(self.chat).history)
        history.space = history.space.within(fences[1])
        if fences[0] != fences[1] or forgotten:
            async with space.edit(durable=False):
                pass  # only to check its fence
        # A request to forget, and its answer, often repeat the fact.
        if omitted := {each["serial"] for each in records if any(states(traces, each) for traces in forgotten)}:
            await omit(history, omitted)
        await history.append(records, parts, ORDINARY, durable and (fences[0] != fences[1] or not self._writes))
        self._composer.summarise_later()
        if self._writes:
            await self._keep(space, records, omitted)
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

    async def _keep(self, space: Workspace, records: list[Record], omitted: set[int]) -> None:
        kept = [each for each in records if each["serial"] not in omitted]
        said = words_of([each for each in kept if each is records[0]])
        answered = words_of(list(filter(is_answer, kept)))
        if self._judge is None:
            lines = [f"{speaker}: {text}" for speaker, text in (("user", said), ("assistant", answered)) if text]
            fields, facts = self._fields(ORDINARY, TURN, id_of(records[0])), facts_of(self.facts)
            drafts = [Draft(line, fields, None, chat_of(self.chat).history.retention, True) for line in lines]
            await facts.store(drafts, await fence_for(facts, space), False)
            facts.search.embed_later()
        elif said or answered:
            turn, ended = await self._chats.entry(records, self._author, len(said + answered)), await self._is_idle()
            async with space.edit(durable=False) as edit:
                edit.append(JOURNAL, *[{"at": space.now()}] * ended, turn)
                edit.append(self._queue, *[turn] * bool(said))
            await self._move_along(space)

    def _fields(self, importance: float, category: str, source: str | None) -> dict[str, Any]:
        """Of a memory that comes from the conversation, and not from the program."""
        origin = {"judged": True, "at": self._space.now(), "source": source, "author": self._author}
        return {"importance": importance, "category": category} | {k: v for k, v in origin.items() if v is not None}

    async def _is_idle(self) -> bool:
        last = await self._space.log(JOURNAL).tail(1)
        return bool(last) and is_turn(last[0]) and self._space.now() - last[0]["at"] >= self._idle_timeout

    async def _move_along(self, space: Workspace) -> None:
        """Start whatever is due. That includes what a failure or a restart interrupted."""
        if self._judge is None or self._archivist is None:
            return
        if await self._is_idle():
            async with space.edit(durable=False) as edit:
                edit.append(JOURNAL, {"at": space.now()})
        if await space.log(self._queue).size():
            space.later("judging" + self._queue.removeprefix(UNJUDGED), self._judge.run)
        if last := await space.log(JOURNAL).tail(1):
            space.later("sessions", self._archivist.run)
            if is_turn(last[0]) and self._idle_timeout != inf:
                space.later("idle", lambda: self._move_along(space), due=last[0]["at"] + self._idle_timeout)

    async def end_session(self) -> None:
        """Have the turns since the last session summarised, and the profile updated, in the background.

        The window stays as it is. Without an `llm`, or if `long_term` does not write, this does nothing.

        Raises:
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        self._space.check_writable()
        if self._archivist is not None:
            with suppress(Erased):
                space = await self._space.fenced()
                async with space.edit(durable=True) as edit:
                    edit.append(JOURNAL, {"at": space.now()})
                await self._move_along(space)

    async def sessions(self, limit: int | None = None) -> list[SessionSummary]:
        """Read the summaries of the sessions that have ended.

        Args:
            limit: How many of the newest to return. By default all are.

        Returns:
            The summaries, oldest first.

        Raises:
            StoreError: The store failed.
        """
        log = self._space.log(_sessions.SESSIONS)
        found = await (self._space.long_tail(_sessions.SESSIONS, 2**62) if limit is None else log.tail(limit))
        return [SessionSummary(each["text"], each["started"], each["ended"], each["turns"]) for each in found]

    async def profile(self) -> str | None:
        """Read the user's profile.

        Returns:
            The profile as the model last wrote it. Until it has, the most frequent actions, or None if there are none.

        Raises:
            StoreError: The store failed.
        """
        return await _sessions.written_profile(self._space) or await _sessions.habits(self._space) or None

    async def note_action(self, action: str, value: Key | None = None, *, count: int = 1) -> None:
        """Count something that the user did or chose, for their profile.

        It counts only if `long_term` writes. Past 500 kinds of action, the rarest is dropped.

        Args:
            action: What they did, such as `"ordered"`.
            value: What they chose, such as `"green tea"`. Each value is counted on its own.
            count: How many times, at least 1.

        Raises:
            ValueError: The action or the value is blank or has more than 500 characters, or `count` is below 1.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        action, count = _checks.name(action, "action"), checks.count(count, "count", least=1)
        if value is not None:
            action += ": " + _checks.name(checks.key(value, "value"), "value")
        if self._writes:
            with suppress(Erased):
                await _sessions.count_action(await self._space.fenced(), action, count)

    async def actions(self) -> dict[str, int]:
        """Read what `note_action` counted.

        Returns:
            The counts, highest first, such as `{"ordered: green tea": 1}`.

        Raises:
            StoreError: The store failed.
        """
        return await _sessions.actions(self._space)

    async def search(
        self, query: str, k: int = 5, *, after: float | datetime | None = None, before: float | datetime | None = None
    ) -> list[SearchHit]:
        """Search the facts, the session summaries and the conversation's messages.

        Each search reads the whole conversation.

        Args:
            query: What to look for. Summaries and messages are matched by their words.
            k: The most hits to return.
            after: Only what is from this time on, as a datetime or seconds since 1970.
            before: Only what is from before this time.

        Returns:
            The best fact, session and message, then the second best of each, and so on.

        Raises:
            TypeError: An argument has the wrong type.
            ValueError: `k` is negative.
            StoreError: The store failed.
        """
        start = None if after is None else _checks.moment(after, "after")
        end = None if before is None else _checks.moment(before, "before")
        query = _checks.text(query, "query", may_be_blank=True)
        return await self._searcher.search(query, checks.count(k, "k"), Filter(after=start, before=end))

    async def forget(self, *ids: Key) -> int:
        """Durably remove facts and their history, with their traces in entities, graph, summaries and profile.

        It calls no model. It finds traces by the fact's words, and in doubt removes too much rather than too little:

        - Relations that hint at the fact go, and so do such sentences of entities, summaries and the profile.
        - A summary that covers the fact's turn and shows none of its words goes whole. The profile is then written
          again from the sessions that remain.
        - The fact's turn, and other messages that state it, are no longer judged, summarised or searched. They stay in
          the conversation.

        It reaches the agent's `chat`, the namespace's default conversation, and those of the open session.

        Args:
            *ids: The ids of facts, pinned or not.

        Returns:
            How many of them there were.

        Raises:
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        self._space.check_writable()
        return await self._forget(checks.keys(ids, "memory's id"), by_model=False)

    async def _forget(self, ids: Sequence[str], by_model: bool) -> int:
        count = 0
        with suppress(Erased):
            space = await self._space.fenced()
            count, traces = await self._forgetter.forget(space, ids, by_model)
            if traces is not None:
                for turn in self._open_turns.values():
                    turn.forgotten.append(traces)
                await self._move_along(space)
        return count

    async def clear(self) -> None:
        """Durably remove all that the agent keeps of this user, with the work that is queued or running.

        That is the conversation, the facts (pinned ones too), entities, graph, sessions, profile and actions. Of a
        group's conversation and memory, it is what has this user as its author. The namespace's own keys stay.

        Raises:
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        self._space.check_writable()
        await self._space.to_the_end(self._forgetter.clear)

    def tools(self) -> list[dict[str, Any]]:
        """Define `search_memory`, `remember` and `forget` for the model.

        Those that `long_term` or a read-only namespace does not allow are left out.

        Returns:
            A list of your own, to pass as a request's `tools` in the agent's format. For Gemini it goes in the
            request's config.
        """
        return _tools.definitions(self._shape.format, self._tool_names())

    def _tool_names(self) -> list[str]:
        writes = self._writes and not (self._space.readonly or facts_of(self.facts).space.readonly)
        return ["search_memory"] * self._reads + ["remember"] * writes + ["forget"] * (writes and self._reads)

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Run the model's call of one of `tools`. It sees no pinned fact, and changes none that the program stored.

        Args:
            name: The tool's name.
            arguments: A dict, or its JSON text.

        Returns:
            The result to give to the model. For an unknown tool or bad arguments, it says what is wrong, as it does for
            a `remember` that `max_facts` leaves no room for.

        Raises:
            StoreError: The store failed.
        """
        try:
            given = _tools.arguments_of(name, arguments, self._tool_names())
            if name == "search_memory":
                within = Filter(
                    after=_tools.moment(given, "after"), before=_tools.moment(given, "before"), pinned=False
                )
                hits = await self._searcher.search(_tools.text(given, "query"), _TOOL_HITS, within, True)
                return _tools.listing(hits, self._author)
            if name == "remember":
                return await self._remember(_tools.text(given, "text"))
            ids = _tools.ids(given)
            count = await self._forget(ids, by_model=True)
            rest = " The others do not exist, or only the application may remove them." * (count < len(ids))
            return f"Forgot {count} of {len(ids)}.{rest}"
        except _tools.BadCall as error:
            return f"Error: {error}."

    async def _remember(self, text: str) -> str:
        turn, facts = self._turn, facts_of(self.facts)
        with suppress(Erased):
            if (fences := await self._fences() if turn is None else turn.fences) is not None:
                if turn is not None and turn.id is None:
                    turn.id = f"{self._space.serial():016x}"
                draft = Draft(text, self._fields(_ASKED_FOR, "other", None if turn is None else turn.id))
                fence = await fence_for(facts, self._space.within(fences[0]))
                (id,), unembedded = await facts.store([draft], fence, durable=True)
                if facts.max_entries is not None and await self.facts.get(id) is None:
                    return "Not remembered: this user's memory is full."
                await facts.embed(unembedded)
                return f"Remembered, with the id {id}."
        return "Not remembered: this user's memory has just been cleared."
