"""Stores a turn, and queues or copies it for long-term memory."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf

from .._layers import Fence, Origin, Withholding, Workspace
from ..chat.turns import NewTurn, StoredTurn, Turns
from ..recall.sources import TURN, Lesson
from ._archiving import Archivist
from ._forgetting import Forgetter
from ._judging import UNJUDGED, Judge, queue_of
from ._places import Places
from ._sessions import JOURNAL, REBUILDS
from ._turns import Queued, is_turn

Fences = tuple[Fence | None, Fence | None]  # the user's and the conversation's

_ORDINARY = 0.5
_OTHER_KEYS = "keys of "  # and the key that an id gives: those that its turn took before the id was known


@dataclass(slots=True)
class OpenTurn:
    """What passes from a turn's `context` to its `record`."""

    fences: Fences | None = None  # None if the user was erased as it began
    key: str | None = None  # once a fact rests on it
    remembered: list[Lesson] = field(default_factory=list)
    has_forgotten: bool = False  # so it may well repeat the fact, and is withheld
    has_window: bool = True  # if not, a framework keeps the history, and nobody reads a summary of ours


@dataclass(slots=True)
class Recorder:
    """Makes one agent's writes, and starts the work that follows from them."""

    space: Workspace
    places: Places
    forgetter: Forgetter
    keeps: bool  # anything beyond the history
    judge: Judge | None
    archivist: Archivist | None
    idle_timeout: float
    summarise_later: Callable[[], None]

    async def fences(self) -> Fences:
        own, chat = (await self.space.fenced()).fence, self.places.current.turns.space
        if own is None or chat.has_owner_of(self.space) or chat.readonly:
            return own, own
        return own, own._replace(also=(await chat.fenced()).fence)

    async def record(self, turn: NewTurn, opened: OpenTurn, has_id: bool, durable: bool) -> None:
        assert opened.fences is not None
        space, turns = self.space.within(opened.fences[0]), self.places.current.turns.within(opened.fences[1])
        await self.places.note(space)
        earlier, is_withheld = None, opened.has_forgotten
        syncs = durable and (opened.fences[0] != opened.fences[1] or not self.keeps or is_withheld)
        if has_id:
            await self._give_key(space, turn, opened)
            earlier = await turns.add_once(turn, syncs, is_withheld)
        else:
            await turns.add(turn, syncs, is_withheld)
        if earlier is not None:
            is_withheld |= earlier.is_withheld and earlier.has_question_of(turn)
            await self._replace(space, turns, earlier, turn, opened, is_withheld)
        if opened.has_window:
            self.summarise_later()
        if self.keeps and not is_withheld:
            await (self._copy(space, turn) if self.judge is None else self._queue(space, turn, earlier is None))
            if durable:
                await space.flush()
        await self.move_along(space)

    async def _give_key(self, space: Workspace, turn: NewTurn, opened: OpenTurn) -> None:
        key = self.places.current.key_for(turn.id)
        if opened.key in (None, key):
            turn.take_key(key)
        else:
            async with space.edit(durable=False) as edit:
                edit.append(_OTHER_KEYS + key, opened.key)

    async def retract(self, space: Workspace, id: str) -> bool:
        """Delete a turn with what rests on it, and return whether the conversation had it.

        What was learnt from a turn goes even if its messages have gone before.
        """
        chat = self.places.current
        key = chat.key_for(id)
        keys = frozenset([key, *[entry.value async for entry in space.log(_OTHER_KEYS + key).entries()]])
        if (turn := await chat.turns.find(id, chat.speaker)) is None:
            await self.forgetter.withhold(space, Withholding(keys | {id}), "replaced")
        else:
            await self.forgetter.withhold(space, Withholding(keys | turn.keys, turn.untraced_since), "deleted")
        return turn is not None

    async def _replace(
        self, space: Workspace, turns: Turns, earlier: StoredTurn, turn: NewTurn, opened: OpenTurn, is_withheld: bool
    ) -> None:
        withholding = Withholding(earlier.keys | {turn.key}, earlier.untraced_since)
        await self.forgetter.withhold(space, withholding, "replaced", lambda: turns.replace(earlier, turn, is_withheld))
        if opened.remembered and not is_withheld:
            lessons = [replace(each, origin=self.origin(turn.key), source=turn.id) for each in opened.remembered]
            await self.places.facts.learn(lessons, await self.places.facts.fence_for(space))

    def origin(self, key: str | None) -> Origin:
        return Origin(frozenset(filter(None, [key])), self.places.current.group, is_repeated=True)

    async def _copy(self, space: Workspace, turn: NewTurn) -> None:
        facts, turns = self.places.facts, self.places.current.turns
        like = Lesson("", self.origin(turn.key), _ORDINARY, TURN, turn.at, turn.id, facts.author, ttl=turns.retention)
        if lessons := [replace(like, text=f"{said.speaker}: {said.text}", id=said.id) for said in turn.said()]:
            ids = await facts.learn(lessons, await facts.fence_for(space))
            if not await turns.has_all(turn):  # whoever has deleted or withheld it came too early for the copies
                await facts.memory.forget(*ids)

    async def _queue(self, space: Workspace, turn: NewTurn, is_new: bool) -> None:
        if not (size := sum(len(said.text) for said in turn.said())):
            return
        places = self.places
        address = None if places.current is places.default else places.current.turns.space.address
        entry = Queued(space.now(), turn.key, turn.added_at, places.facts.author, size, address)._asdict()
        has_ended = await self._is_idle()
        async with space.edit(durable=False) as edit:
            edit.append(JOURNAL, *[{"at": space.now()}] * has_ended, *[entry] * is_new)
            edit.append(queue_of(places), *[entry] * turn.has_question)

    async def _is_idle(self) -> bool:
        last = await self.space.log(JOURNAL).tail(1)
        return bool(last) and is_turn(last[0]) and self.space.now() - last[0]["at"] >= self.idle_timeout

    async def end_session(self, space: Workspace, durable: bool) -> None:
        async with space.edit(durable) as edit:
            edit.append(JOURNAL, {"at": space.now()})

    async def move_along(self, space: Workspace) -> None:
        """Start whatever is due. That includes what a failure or a restart interrupted."""
        if self.judge is None or self.archivist is None:
            return
        if await self._is_idle():
            await self.end_session(space, durable=False)
        if await space.log(queue := queue_of(self.places)).size():
            space.later("judging" + queue.removeprefix(UNJUDGED), partial(self._work, self.judge.run))
        last = await space.log(JOURNAL).tail(1)
        if last or await space.log(REBUILDS).tail(1):
            space.later("sessions", partial(self._work, self.archivist.run))
        if last and is_turn(last[0]) and self.idle_timeout != inf:
            space.later("idle", lambda: self.move_along(space), due=last[0]["at"] + self.idle_timeout)

    async def _work(self, run: Callable[[], Awaitable[None]]) -> None:
        """Run a piece of background work, and then finish any withholding that is unfinished.

        Work stops at a withholding that is unfinished, and goes on after it.
        """
        await run()
        if await self.forgetter.is_unfinished():
            await self.forgetter.finish(space := await self.space.fenced())
            self.summarise_later()
            await self.move_along(space)
