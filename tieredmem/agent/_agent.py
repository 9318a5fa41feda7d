"""The public handle on everything that a bot remembers of one user."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from math import inf
from typing import Any, Literal, get_args

from .. import _checks as checks
from .._api.namespace import Namespace
from .._checks import Duration, Key
from .._layers import Erased, Query, Workspace
from .._text.asking import LLM
from .._text.dates import Timezone
from .._text.tokens import CountTokens
from ..chat import Conversation, Window
from ..chat.turns import PROVIDERS, Format, Prompter, Turns
from ..recall import EntityMemory, KnowledgeGraph, LongTermMemory
from ..recall.sources import Embed, Entities, Facts, Lesson, Relations, checked_name, checked_text
from . import _prompts, _sessions, _tools
from ._archiving import Archivist
from ._budget import Budget
from ._composing import Composer
from ._forgetting import Forgetter
from ._judging import Judge, note_forgotten, queue_of
from ._places import Chat, Places
from ._queues import Worker
from ._recalling import Recaller, SearchHit
from ._recording import OpenTurn, Recorder
from ._sessions import Sessions, SessionSummary

LongTerm = Literal["read_write", "read", "write", "off"]

_OPEN_TURNS = 64
_TOOL_HITS = 8
_ASKED_FOR = 0.8  # the importance of what the model chose to remember
_BEFORE_EXPIRY = 0.9  # of a conversation's lifetime: a session must end while its messages are there to summarise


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
        format: The provider's shape of messages and tools, as for `Conversation`. By default it is that of `chat`, or
            else `"openai"`.
        timezone: The user's time zone, as a name such as `"Europe/Oslo"` or a `tzinfo`. Every date that a model reads
            or writes is in it. By default it is that of `chat`, or else the machine's.
        idle_timeout: Ends a session after this much silence, to within a second. It is in seconds or a `timedelta`.
            After a restart, or beyond the 4,096 latest users of a process, the silence is noticed at the user's next
            turn. A session also ends at 200 turns.
        long_term: `"read_write"` recalls and keeps. `"read"` recalls but keeps nothing beyond the history, `"write"` is
            the reverse, and `"off"` does neither.
        chat: A conversation to use in place of the namespace's default one. It must be in the same `TieredMemory`. One
            outside the namespace is a group's, where the model is shown only what was said in that group.
        share_private: Whether, in a group, the model is shown all that is remembered of this user.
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
            JSON list of objects with `fact`, `category`, `importance`, `turn` (its turn's number), `replaces` (a
            known fact's number) and `until` (a date).
            `"session"` has `{summary}`, `{messages}` and `{words}`. `"profile"` has `{profile}`,
            `{session}`, `{actions}` and `{words}`. `"entities"` and `"graph"` are the `prompt` of `EntityMemory` and of
            `KnowledgeGraph`.

    Raises:
        TypeError: A setting has the wrong type.
        ValueError: A setting is out of its range or contradicts `chat` or `facts`, a prompt is unknown or lacks a
            placeholder, or `chat` or `facts` is in another `TieredMemory` or has no `author` to go with it.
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
        format: Format | None = None,
        timezone: Timezone | None = None,
        idle_timeout: Duration | None = None,
        long_term: LongTerm = "read_write",
        chat: Conversation | None = None,
        share_private: bool = False,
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
        _check_given(space, chat, format, facts, max_facts)
        self._reads, self._writes = "read" in long_term, "write" in long_term
        max_tokens = checks.count(max_tokens, "max_tokens", least=1)
        if recall_tokens is not None and (recall_tokens := checks.count(recall_tokens, "recall_tokens")) >= max_tokens:
            raise ValueError("recall_tokens must be below max_tokens")
        budget = Budget.of(max_tokens, recall_tokens if self._reads else 0)
        asked = _prompts.with_defaults(prompts or {})
        name = space.owner_name if author is None else checks.key(author, "message's author")
        self._message_author = None if author is None and chat is None else name

        own_chat = Conversation(
            namespace,
            system=system,
            format=format or "openai",
            max_tokens=budget.unsummarised(0),
            count_tokens=count_tokens,
            llm=llm,
            timezone=timezone,
        )
        own_facts = LongTermMemory(
            namespace, embedder=embedder, embedder_name=embedder_name, max_entries=max_facts, language=language
        )
        self.chat = own_chat if chat is None else chat
        """The `Conversation`: the one that was passed, or else the namespace's default one."""
        self.facts = own_facts if facts is None else facts
        """The `LongTermMemory` that facts go to: the one that was passed, or else the namespace's default one."""
        self.entities = EntityMemory(namespace, llm=llm, prompt=asked["entities"]) if entities else None
        """The namespace's default `EntityMemory`, or None without `entities=True`."""
        self.graph = KnowledgeGraph(namespace, llm=llm, prompt=asked["graph"]) if graph else None
        """The namespace's default `KnowledgeGraph`, or None without `graph=True`."""

        self._places = places = _places(space, name, own_chat, self.chat, own_facts, self.facts)
        self._audience = None if share_private else places.current.group or None
        worker = Worker(space, Workspace(namespace, b"agent", "work", own_fence=True), llm)
        self._sessions = sessions = Sessions(space, worker.gate, language)
        named: list[Entities | Relations] = [
            *([Entities(self.entities)] if self.entities else []),
            *([Relations(self.graph)] if self.graph else []),
        ]
        shared_facts = [Facts(each, False, name) for each in shared]
        prompter = Prompter(
            places.current.turns, places.default.turns, max_tokens, count_tokens is not None, places.current.is_personal
        )
        self._recaller = Recaller(space, self._audience, places, shared_facts, sessions, named, prompter.calendar)
        self._composer = Composer(prompter, budget, self._recaller if self._reads else None)
        self._forgetter = Forgetter(
            worker, places, sessions, lambda: (Entities(EntityMemory(namespace)), Relations(KnowledgeGraph(namespace)))
        )
        judge = archivist = None
        if llm is not None and self._writes:
            judge = Judge(worker, places, llm, asked["facts"], named, prompter.calendar)
            archivist = Archivist(worker, places, llm, asked, prompter.counter, prompter.calendar)
        idle = inf if idle_timeout is None else checks.seconds(idle_timeout, "idle_timeout")
        idle = min(idle, inf if idle_timeout is None else _BEFORE_EXPIRY * places.current.turns.ttl)
        self._recorder = Recorder(
            space, places, self._forgetter, self._writes, judge, archivist, idle, self._composer.summarise_later
        )
        self._open_turns: dict[str, OpenTurn] = {}
        self._turn: OpenTurn | None = None  # the one that tool calls belong to

    async def context(self, user_message: Any) -> Window:
        """Build what to send to the model. It stores no message.

        Args:
            user_message: A string, a dict or an SDK object.

        Returns:
            A window within `max_tokens`. Its last message has the recalled text, the time and then `user_message`. It
            overflows only if the system prompt, the pinned facts and that message with its time exceed the budget.

        Raises:
            ValueError: The message is malformed, or is not a user's.
            StoreError: The store failed.
        """
        coming = self._places.current.turns.prepare([user_message], author=self._message_author)
        turn, may_recall = await self._open_turn(coming.question, has_window=True)
        return await self._composer.compose(coming, turn.fences and turn.fences[1], may_recall)

    async def briefing(self, query: str) -> str:
        """Build the text that `context` would add, for a framework that keeps the history itself. It stores no message.

        Put it before the user's message, and pass the turn to `record` on this handle. It leaves nothing out for being
        in a window, and has no summary of the conversation.

        Args:
            query: What the user has just said.

        Returns:
            The recalled text, within a third of `max_tokens` beside the pinned facts, and then the time.

        Raises:
            TypeError: `query` is not a str.
            StoreError: The store failed.
        """
        if not isinstance(query, str):
            raise TypeError(f"query must be a str, not {type(query).__name__}")
        coming = self._places.current.turns.prepare([query], author=self._message_author)
        _, may_recall = await self._open_turn(coming.question, has_window=False)
        return await self._composer.briefing(coming, may_recall)

    async def _open_turn(self, question: str, has_window: bool) -> tuple[OpenTurn, bool]:
        """Note that a turn begins, and resume any work that is due. Also returns whether anything may be recalled."""
        turn, fences = OpenTurn(), None
        if not self._space.readonly:
            with suppress(Erased):
                fences = await self._recorder.fences()
            turn = self._turn = self._open_turns[question] = self._open_turns.pop(question, turn)
            turn.fences, turn.has_window = fences, has_window
            if len(self._open_turns) > _OPEN_TURNS:
                del self._open_turns[next(iter(self._open_turns))]
        may_recall = await self._finish_forgetting()
        if fences is not None:
            with suppress(Erased):
                await self._recorder.move_along(self._space.within(fences[0]))
        return turn, may_recall

    async def _finish_forgetting(self) -> bool:
        """Finish what a crash has cut short, or another process is still doing. Returns False if it cannot."""
        if not await self._forgetter.is_unfinished():
            return True
        if not self._space.readonly:
            with suppress(Erased):
                await self._forgetter.finish(await self._space.fenced())
        return not self._space.readonly

    async def record(
        self,
        user_message: Any,
        *replies: Any,
        id: Key | None = None,
        at: float | datetime | None = None,
        durable: bool | None = None,
    ) -> str:
        """Store a turn: the user's message, then the model's answers with any tool calls and results.

        It waits for a commit, and never for a model. If the user or their group was erased or cleared since this
        handle's `context` or `briefing` for this turn, it stores nothing and returns as usual.

        Args:
            user_message: A string, a dict or an SDK object.
            *replies: The same, or one list of them. A string is the model's text.
            id: An id that the turn's messages share. If this user has a turn with that id in the conversation, it is
                replaced where it stands, and what was learnt from it is learnt again. That serves for an edit and for
                a regenerated reply.
            at: When it was said, for a turn that is brought in from elsewhere: a datetime or seconds since 1970.
            durable: Whether to wait until the turn is synced to disk.

        Returns:
            The turn's id, for `retract` or a later `record`.

        Raises:
            ValueError: A message is malformed, or the first is not a user's. Nothing is stored.
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        self._space.check_writable()
        if len(replies) == 1 and type(replies[0]) in (list, tuple):
            replies = tuple(replies[0])
        places, messages = self._places, (user_message, *replies)
        is_default = places.facts is places.own_facts and places.current.turns.space.has_owner_of(self._space)
        is_copied = self._writes and self._recorder.judge is None
        turn = places.current.turns.prepare(
            messages,
            id=None if id is None else checks.key(id, "turn's id"),
            dated=None if at is None else checks.moment(at, "at", may_be_infinite=False),
            author=self._message_author,
            copy=places.facts.space.address if is_copied and not is_default else None,
        )
        opened = self._close_turn(turn.question)
        if opened is not None and opened.key is not None:
            turn.take_key(opened.key)
        with suppress(Erased):
            begun = opened or OpenTurn(await self._recorder.fences())
            if begun.fences is not None:
                await self._space.to_the_end(lambda: self._recorder.record(turn, begun, id is not None, bool(durable)))
        return turn.id

    def _close_turn(self, question: str) -> OpenTurn | None:
        """Take the open turn for `question` off the list and return it, or None if there is none.

        A program may change a message between the two calls, so the latest `context` stands in for a match.
        """
        opened = self._open_turns.pop(question, None)
        if opened is None and self._turn is not None:
            opened = self._turn
            self._open_turns = {asked: each for asked, each in self._open_turns.items() if each is not opened}
        if opened is self._turn:
            self._turn = None
        return opened

    async def retract(self, id: Key) -> bool:
        """Durably delete one of this user's turns from the conversation, with all that rests on it alone.

        Its facts go, unless another turn said the same, and a fact that one of them had replaced is back. The summaries
        and the profile that drew on it are made again without it.

        Args:
            id: What `record` returned.

        Returns:
            Whether the conversation had such a turn. What was learnt from it goes either way.

        Raises:
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        self._space.check_writable()
        id, was_there = checks.key(id, "turn's id"), False
        with suppress(Erased):
            was_there = await self._recorder.retract(space := await self._space.fenced(), id)
            await self._after_forgetting(space)
        return was_there

    async def _after_forgetting(self, space: Workspace) -> None:
        self._composer.summarise_later()
        await self._recorder.move_along(space)

    async def end_session(self) -> None:
        """Have the turns since the last session summarised, and the profile updated, in the background.

        The window stays as it is. Without an `llm`, or if `long_term` does not write, this does nothing.

        Raises:
            ReadOnlyError: The namespace is read-only.
            StoreError: The store could not commit it.
        """
        self._space.check_writable()
        if self._recorder.archivist is not None:
            with suppress(Erased):
                space = await self._space.fenced()
                await self._recorder.end_session(space, durable=True)
                await self._recorder.move_along(space)

    async def sessions(self, limit: int | None = None) -> list[SessionSummary]:
        """Read the summaries of the sessions that have ended.

        Args:
            limit: How many of the newest to return. By default all are.

        Returns:
            The summaries, oldest first. A session has one for what was said in private, and one for each group.

        Raises:
            StoreError: The store failed.
        """
        found = [each.summary for each in await self._sessions.read(None, all=True)]
        return found if limit is None else found[max(0, len(found) - checks.count(limit, "limit")) :]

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
        action, count = checked_name(action, "action"), checks.count(count, "count", least=1)
        if value is not None:
            action += ": " + checked_name(checks.key(value, "value"), "value")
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
        """Search the facts, the session summaries and the messages of all the user's conversations.

        In a group it finds only what was said there, and what is `shared`. Each search reads every message.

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
        start = -inf if after is None else checks.moment(after, "after")
        end = inf if before is None else checks.moment(before, "before")
        text = checked_text(query, "query", may_be_blank=True)
        return await self._search(Query(text, checks.count(k, "k"), self._audience, start, end, with_pinned=True))

    async def _search(self, query: Query) -> list[SearchHit]:
        return await self._recaller.search(query) if await self._finish_forgetting() else []

    async def forget(self, *ids: Key) -> int:
        """Durably remove facts and their history, and keep the turns that gave them from every model.

        Those turns stay in the conversation's `history`, but reach no window, search or model again. Nor does the turn
        that is open on this handle, which has asked to forget. The other facts, entities and relations that rest on
        them go too. The summaries and the profile that drew on them are withheld until they are made again.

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
        left, count = list(dict.fromkeys(ids)), 0
        with suppress(Erased):
            space = await self._space.fenced()
            for facts in await self._recaller.own_memories():
                is_current = facts.space.address == self._places.facts.space.address
                doomed, withholding = await facts.sources_of(left, by_model or not is_current, self._audience)
                if not doomed:
                    continue
                if self._turn is not None:
                    self._turn.has_forgotten = True
                await note_forgotten(space, facts, queue_of(self._places, facts), doomed.values())
                await self._forgetter.withhold(space, withholding, "withheld", partial(facts.remove, list(doomed)))
                left, count = [id for id in left if id not in doomed], count + len(doomed)
            if count:
                await self._after_forgetting(space)
        return count

    async def clear(self) -> None:
        """Durably remove all that the agent keeps of this user, with the work that is queued or running.

        That is all their conversations, the facts (pinned ones too), entities, graph, sessions, profile and actions.
        Of each group's conversation and memory, it is what has this user as its author.
        The namespace's own keys stay.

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
        return self._places.current.turns.provider.tools(_tools.functions(self._tool_names()))

    def _tool_names(self) -> list[str]:
        writes = self._writes and not (self._space.readonly or self._places.facts.space.readonly)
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
                calendar = self._recaller.calendar
                start = _tools.moment(given, "after", calendar) or -inf
                end = _tools.moment(given, "before", calendar) or inf
                hits = await self._search(Query(_tools.text(given, "query"), _TOOL_HITS, self._audience, start, end))
                return _tools.listing(hits, self._places.facts.author, calendar)
            if name == "remember":
                return await self._remember(_tools.text(given, "text"))
            ids = _tools.ids(given)
            return _tools.forgetting(await self._forget(ids, by_model=True), len(ids))
        except _tools.BadCall as error:
            return f"Error: {error}."

    async def _remember(self, text: str) -> str:
        turn, facts = self._turn or OpenTurn(), self._places.facts
        with suppress(Erased):
            if (fences := turn.fences if turn is self._turn else await self._recorder.fences()) is not None:
                space = self._space.within(fences[0])
                if turn is self._turn and turn.key is None:
                    turn.key = f"{space.serial():016x}"
                origin = self._recorder.origin(turn.key)
                turn.remembered.append(Lesson(text, origin, _ASKED_FOR, "other", space.now(), turn.key, facts.author))
                await self._places.note(space)
                (id,) = await facts.learn(turn.remembered[-1:], await facts.fence_for(space), durable=True)
                if await self.facts.get(id) is None:
                    return "Not remembered: this user's memory is full."
                return f"Remembered, with the id {id}."
        return "Not remembered: this user's memory has just been cleared."


def _check_given(
    space: Workspace, chat: Conversation | None, format: str | None, facts: LongTermMemory | None, max_facts: int | None
) -> None:
    """Refuse a conversation or a memory that an erasure could not reach, and the settings that they would override."""
    if chat is not None and not Turns(chat).space.has_store_of(space):
        raise ValueError("chat must be in the same TieredMemory as the namespace")
    if chat is not None and format is not None and PROVIDERS.get(format) is not Turns(chat).provider:
        raise ValueError("chat has another format; give format= to the Conversation")
    if facts is not None and not Facts.space_of(facts).has_store_of(space):
        raise ValueError("facts must be in the same TieredMemory as the namespace")
    if facts is not None and max_facts is not None:
        raise ValueError("max_facts is for the namespace's own memory; give max_entries= to the one passed as facts=")


def _places(
    space: Workspace, author: str | None, own_chat: Conversation, chat: Conversation, own_facts: LongTermMemory,
    facts: LongTermMemory,
) -> Places:  # fmt: skip
    default = current = Chat(Turns(own_chat), True, author)
    if chat is not own_chat:
        current = Chat(turns := Turns(chat), space.covers(turns.space), author)
    own = given = Facts(own_facts, True, author)
    if facts is not own_facts:
        given = Facts(facts, space.covers(Facts.space_of(facts)), author)
    if author is None and not (current.is_personal and given.is_personal):
        raise ValueError("a group's chat or facts needs an author, or a member's own namespace")
    return Places(space, default, current, own, given)
