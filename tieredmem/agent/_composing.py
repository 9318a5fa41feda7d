"""Puts a prompt together: the conversation's window, with recalled text before and after it."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._layers import Fence
from ..chat import Window
from ..chat.turns import NewTurn, Prompter
from ._briefing import Item, brief, cost, framed, in_turn
from ._budget import Budget
from ._recalling import Background, Recaller


@dataclass(slots=True)
class Composer:
    """Makes one agent's prompts, and has what falls out of them summarised."""

    prompter: Prompter
    budget: Budget
    recaller: Recaller | None

    async def compose(self, coming: NewTurn, fence: Fence | None, may_recall: bool) -> Window:
        counter, budget, recaller = self.prompter.counter, self.budget, self.recaller if may_recall else None
        background = await self._background(recaller)
        leading, late, fixed = background.leading, None, background.tokens
        prompt = await self.prompter.begin(coming, budget.window(fixed), fence, self.summarise_later)
        left = budget.total - prompt.tokens
        if fixed > left and background.leads:  # the new message needs the room, and only pinned facts do not yield
            leading = framed(background.pinned)
            fixed, background.placed = cost(leading, counter), ()
        if recaller is not None:
            room = min(budget.recall if prompt.is_long else max(budget.recall, budget.memory - fixed), left - fixed)
            found = await recaller.about(coming.question, prompt.texts | {coming.question}, background.sessions)
            pinned = () if background.leads else background.pinned
            late = await self._recall(recaller, found, background, room, pinned)  # it differs each turn
        window = prompt.finish(leading, late)
        window.overflowed = fixed > left
        return window

    async def briefing(self, coming: NewTurn, may_recall: bool) -> str:
        """Return all that a prompt would add to its messages, as one text."""
        counter, heading = self.prompter.counter, self.prompter.heading(coming)
        if self.recaller is None or not may_recall:
            return heading
        background = await self.recaller.background(counter, self.budget.memory, 0)
        found = await self.recaller.about(coming.question, (), background.sessions)
        room = self.budget.memory - counter(heading)
        recalled = await self._recall(self.recaller, found, background, room, background.pinned)
        return heading if recalled is None else f"{recalled}\n\n{heading}"

    async def _recall(
        self, recaller: Recaller, found: list[list[Item]], background: Background, room: int, pinned: Sequence[Item]
    ) -> str | None:
        """Build the recalled text that fits in `room`, and count the uses of what is shown.

        Room goes to the vital facts, those that match first, then to the other matches, then to the other facts.
        """
        matches, vital = in_turn([*found, *background.unplaced]), {item.text for item in background.vital}
        ordered = [*(item for item in matches if item.text in vital), *background.vital, *matches]
        wanted = [item for item in ordered if item.text not in background.placed]
        text, items = brief(wanted, self.prompter.counter, room, pinned, background.spare)
        await recaller.used([*items, *(item for item in matches if item.text in background.placed)])
        return text

    async def _background(self, recaller: Recaller | None) -> Background:
        if recaller is None:
            return Background()
        return await recaller.background(
            self.prompter.counter, self.budget.memory, self.budget.memory - self.budget.recall
        )

    def summarise_later(self) -> None:
        async def room() -> int:
            return self.budget.unsummarised((await self._background(self.recaller)).tokens)

        self.prompter.summarise_later(room)
