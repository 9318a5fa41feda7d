"""Removes facts together with what was derived from the same words, or all that an agent keeps."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._formats.records import upgrade_session
from .._layers import Edit, Erased, Workspace
from .._text.tokens import Counter
from ..chat._history import OMITTED, Head, History
from ..chat._providers import _content
from ..chat._providers._formats import CLASSIFY, Kind
from ..chat._providers._notes import Record, id_of
from ..chat._summaries import stored
from ..errors import ConflictError
from ..recall import EntityMemory, KnowledgeGraph, LongTermMemory, Memory, Triple
from ..recall._memory._handle import facts_of
from ..recall._named._entities import redact
from ..recall._named._graph import forget_where
from ._judging import FROM_A_TURN, TURN, UNJUDGED
from ._queues import Worker
from ._sessions import JOURNAL, LONGEST_OWED, PROFILE, SESSIONS
from ._traces import Traces
from ._turns import Chats, Turn, copied_turn, is_copy, is_turn

_REVISION = "revision"  # keeps two calls from each writing back what the other removed
_NEIGHBOURS, _COPIES = 20, 200  # the related facts, and the kept turns, that are looked at for each forgotten text


def states(traces: Traces, record: Record) -> bool:
    return traces.stated_in("\n".join(_content.lines(record["message"])))


async def omit(history: History, serials: Collection[int]) -> None:
    """Keep these messages out of summaries, searches and the judge's sight."""

    async def plan(_edit: Edit, head: Head) -> None:
        head[OMITTED] = sorted({*head.get(OMITTED, ()), *serials})

    await history.change(plan, durable=False)


@dataclass(slots=True)
class Forgetter:
    """Reaches every place where an agent keeps something of one user."""

    worker: Worker
    queue: str
    chats: Chats
    facts: LongTermMemory
    own_facts: LongTermMemory
    author: str | None
    counter: Counter

    async def forget(self, space: Workspace, ids: Sequence[str], by_model: bool) -> tuple[int, Traces | None]:
        """The facts go last, so that a call that was interrupted can be made again. `space` is fenced."""
        facts = facts_of(self.facts)
        doomed = await facts.read([(id, 0.0) for id in dict.fromkeys(ids)])
        if by_model:
            fixed = await facts.protected([each.id for each in doomed])
            doomed = [each for each in doomed if each.id not in fixed and self.is_own(each)]
        if not doomed:
            return 0, None
        ids = [each.id for each in doomed]
        versions = doomed + [old for id in ids for old in await facts.history(id)]
        sources = {each.source for each in versions if isinstance(each.source, str)}
        near = {m.id: m for each in versions for m in await facts.peek(each.text, _NEIGHBOURS, (TURN, _COPIES))}
        others = [each for each in near.values() if each.id not in ids]
        staying = (each.text for each in others if each.category != TURN)
        traces = Traces((each.text for each in versions), staying, facts.search.language)

        for history in await self._histories():
            await self._from_chat(history, traces, sources)
        await self._from_sessions(space, traces, sources)
        await self._from_entities_and_graph(traces, by_model)
        turns = (each for each in others if each.category == TURN and self.is_own(each))
        copies = [
            m.id for m in turns if traces.stated_in(m.text) or (isinstance(m.source, str) and m.source in sources)
        ]
        await facts.forget(copies, judged=by_model)
        return len(await facts.forget(ids, judged=by_model)), traces

    def is_own(self, memory: Memory) -> bool:
        return self.queue == UNJUDGED or memory.author == self.author

    async def _histories(self) -> list[History]:
        addresses = {each.get("chat") for each in await self.worker.space.long_tail(JOURNAL, 2**62)}
        histories = dict.fromkeys((self.chats.current, self.chats.of(None), *map(self.chats.of, addresses)))
        return [each for each in histories if not each.space.readonly and (await each.size() or await each.head())]

    async def _from_chat(self, history: History, traces: Traces, sources: Collection[str]) -> None:
        """The messages stay in the history. Writing the head also stops a summary that is being made of them."""
        private = history.space.has_owner_of(self.worker.space)

        async def plan(_edit: Edit, head: Head) -> None:
            omitted, summary = set(head.get(OMITTED, ())), head.get("summary")
            covered, derived, in_source = summary is not None, False, False
            async with history.entries() as entries:
                async for _, record in entries:
                    if CLASSIFY[record["format"]](record["message"]).kind is Kind.USER:
                        in_source = id_of(record) in sources
                    if in_source or ((private or record.get("author") == self.author) and states(traces, record)):
                        derived |= covered and record["serial"] not in omitted
                        omitted.add(record["serial"])
                    covered = covered and summary is not None and record["serial"] != summary["through"]
            if omitted:
                head[OMITTED] = sorted(omitted)
            # A member has a say over a group's summary only if it covers something that they said of the fact.
            for name in head.keys() & (("summary", "seed") if private else ("summary",) * derived):
                if text := traces.removed_from(head[name]["text"], derived and name == "summary"):
                    head[name] |= stored(text, self.counter)
                else:
                    del head[name]

        await history.change(plan, durable=True)

    async def _from_sessions(self, space: Workspace, traces: Traces, sources: Collection[str]) -> None:
        """In the commit that stops running work, which has read what is being removed."""
        while True:
            await space.catch_up()
            with suppress(ConflictError):
                async with space.edit(durable=True) as edit:
                    edit.require(_REVISION, (await space.peek(_REVISION))[1])
                    edit.set(_REVISION, 0)
                    await self._rewrite(space, edit, traces, sources)
                    self.worker.gate.lower_fence(edit)
                return

    async def _rewrite(self, space: Workspace, edit: Edit, traces: Traces, sources: Collection[str]) -> None:
        edit.require(log=SESSIONS, end=await space.log(SESSIONS).end())
        entries = [entry async for entry in space.log(SESSIONS).entries()]
        sessions = [upgrade_session(entry.value) for entry in entries]
        kept: list[dict[str, Any]] = []
        for each in sessions:
            covers_a_source = any(id in sources for id in each["ids"])
            if text := traces.removed_from(each["text"], covers_a_source):
                kept.append(each | {"text": text})
        if changed := kept != sessions:
            edit.trim(SESSIONS, through=entries[-1].position)
            edit.append(SESSIONS, *kept)

        profile, version = await space.peek(PROFILE)
        edit.require(PROFILE, version)
        if profile:
            text, owed = (traces.removed_from(profile.get(part, ""), changed) for part in ("text", "owed"))
            if not text:  # the next session's end writes it afresh, and if none is open, an end is marked for that
                owed, profile["habits"] = "\n".join(each["text"] for each in kept)[-LONGEST_OWED:], ""
                if owed and not any(map(is_turn, await space.log(JOURNAL).tail(1))):
                    edit.append(JOURNAL, {"at": space.now()})
            edit.set(PROFILE, profile | {"text": text, "owed": owed})

        def is_trace(turn: Turn) -> bool:
            return turn.id in sources or traces.stated_in(f"{turn.asked} {turn.said} {turn.answered}")

        for log in {JOURNAL, UNJUDGED, self.queue}:  # only for the entries that hold a copy of their text
            copies = {at: copied_turn(each) async for at, each in space.log(log).entries() if is_copy(each)}
            edit.remove(log, [at for at, turn in copies.items() if is_trace(turn)])

    async def _from_entities_and_graph(self, traces: Traces, by_model: bool) -> None:
        """Whether or not this handle uses them."""
        namespace = self.worker.space.owner_namespace
        await redact(EntityMemory(namespace), lambda e: traces.removed_from(e.description, about=e.name), by_model)

        def is_trace(triple: Triple) -> bool:
            hinted = traces.hinted_in(f"{triple.subject} {triple.predicate} {triple.object}")
            return hinted and (not by_model or triple.source == FROM_A_TURN)

        await forget_where(KnowledgeGraph(namespace), is_trace, by_model)

    async def clear(self) -> None:
        """The fences fall first, so that nothing that is under way writes behind the rest."""
        space, current = self.worker.space, self.chats.current
        async with space.edit(durable=False) as edit:
            edit.clear()
            space.lower_fence(edit)
            self.worker.gate.lower_fence(edit)
        with suppress(Erased):
            if not current.space.has_owner_of(space):
                if self.author is not None:
                    await current.delete(lambda record: record.get("author") == self.author)
            elif current.space.address != self.chats.default.space.address:
                await current.space.clear(durable=False)
        await self.chats.default.space.clear(durable=False)
        if not facts_of(self.facts).space.has_owner_of(space):
            await self.facts.forget(*(each.id for each in await self.facts.list() if each.author == self.author))
        elif self.facts is not self.own_facts:
            await self.facts.clear()
        for layer in (EntityMemory(space.owner_namespace), KnowledgeGraph(space.owner_namespace), self.own_facts):
            await layer.clear()
