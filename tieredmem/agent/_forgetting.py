"""Withholds turns, and all that was derived from them, or removes all that an agent keeps.

A withholding takes several commits. It is noted first and struck off last, and whoever finds one noted finishes it
before anything is recalled or derived.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from .._layers import Source, Withholding, Workspace, group_number
from ._judging import queue_of
from ._places import Place, Places
from ._queues import WITHHOLDINGS, Fate, Noted, Worker, note_withholding
from ._sessions import JOURNAL, REBUILDS, Sessions
from ._turns import Queued, is_turn


@dataclass(slots=True)
class Forgetter:
    """Reaches every place where an agent keeps something of one user."""

    worker: Worker
    places: Places
    sessions: Sessions
    named: Callable[[], Sequence[Source]]  # the entities and the graph, whether or not this handle uses them

    async def withhold(
        self, space: Workspace, withholding: Withholding, fate: Fate, first: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Note a withholding, and then carry it out.

        `space` is fenced. `first` changes the turns' messages, if that is not what `fate` does.
        """
        address = self.places.current.turns.space.address if fate == "deleted" else None
        noted = await note_withholding(space, withholding, fate, address)
        if first is not None:
            await first()
        if not await self.finish(space, noted):  # another caller has struck it off, perhaps before `first` was done
            await self._carry_out(space, noted)

    async def is_unfinished(self) -> bool:
        return bool(await self.worker.space.log(WITHHOLDINGS).tail(1))

    async def finish(self, space: Workspace, own: Noted | None = None) -> bool:
        """Carry out all that are noted, and return whether `own` was among them."""
        entries = [(position, Noted(*value)) async for position, value in space.log(WITHHOLDINGS).entries()]
        for position, noted in entries:
            await self._carry_out(space, noted)
            async with space.edit(durable=True) as edit:
                edit.remove(WITHHOLDINGS, [position])
        return any(noted == own for _, noted in entries)

    async def _carry_out(self, space: Workspace, noted: Noted) -> None:
        """Apply a noted withholding to the messages, the queues and every source.

        The messages come first, and the sessions next, since that stops the work which has read them.
        """
        withholding = Withholding(frozenset(noted.turns), noted.since, noted.group)
        if noted.fate == "withheld":
            await self.places.withhold(withholding)
        elif noted.fate == "deleted":
            await self.places.chat_at(noted.chat).turns.delete(withholding.turns)
        memories = await self.places.memories()
        await self._drop_queued(space, withholding, [queue_of(self.places, each) for each in memories])
        sources: Sequence[Source] = (replace(self.sessions, space=space), *memories, *self.named())
        for source in sources:
            await source.withhold(withholding)

    async def _drop_queued(self, space: Workspace, withholding: Withholding, queues: Sequence[str]) -> None:
        """Remove the queued entries that hold a withheld turn's text, or the name of an erased group.

        Most entries hold only a turn's key, and stay.
        """

        def must_go(queued: Queued) -> bool:
            if queued.texts is not None:
                return queued.turn in withholding.turns or queued.at >= withholding.since
            return queued.chat is not None and group_number(queued.chat) == withholding.group

        for log in (JOURNAL, REBUILDS, *queues):
            if gone := [
                at async for at, each in space.log(log).entries() if is_turn(each) and must_go(Queued.of(each))
            ]:
                async with space.edit(durable=False) as edit:
                    edit.remove(log, gone)

    async def leave(self, place: Place) -> None:
        """Give up what the user has of a place that has been erased."""
        space = await self.worker.space.fenced()
        if place.kind == "chat" and not place.is_personal:
            await self.withhold(space, Withholding(frozenset(), group=group_number(place.address)), "replaced")
        await self.places.strike(space, place)

    async def clear(self) -> None:
        sources: Sequence[Source] = (self.sessions, self.places, *self.named())
        for source in sources:
            await source.clear()
